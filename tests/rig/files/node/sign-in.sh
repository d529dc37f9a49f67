#!/bin/sh
# A kubeconfig's credential plugin. Its first call has the rig start the cluster, and waits for it.
cd "$(dirname "$0")" && touch wanted || exit
until [ -e ready ]; do
    [ ! -e failed ] || { cat failed >&2; exit 1; }
    sleep 0.2
done
cat credential.json
