#!/bin/bash
# The first process of an instance's namespaces: instance.sh FOLDER COMMAND…
# It ends, and all others with it, when COMMAND does or when its standard input closes.
set -e
ip link set lo up
mount -t tmpfs tmpfs /dev/shm
mount --bind "$1/ml" "$1/ml"
mount -o remount,bind,ro "$1/ml"
exec 3>&1 >>"$1/log" 2>&1
echo ready >&3
read -r _
shift
cat <&0 >/dev/null &
"$@" </dev/null 3>&- &
wait -n
