#!/bin/sh
# Usage, in a private mount namespace: chroot.sh LOWER UPPER WORK SHARE SCRIPT
set -eu
mkdir "$3/work" "$3/root"
# "volatile" skips every fsync, which halves the time that dpkg takes.
mount -t overlay -o "lowerdir=$1,upperdir=$2,workdir=$3/work,volatile" overlay "$3/root"
mount -t proc proc "$3/root/proc"
[ -z "$4" ] || mount --bind "$4" "$3/root/mnt"
exec chroot "$3/root" sh -euc "$5"
