#!/bin/sh
# One boot of a test host. It starts in mount and network namespaces of its own, which end with it.
# Environment: NAME, FOLDER, LOWER, CGROUPS, ROUTER (a namespace), GATEWAY, LINK, ADDRESS,
# and DISKS (options that bind their devices).
set -eu
PRIVATE=198.19.${ADDRESS#198.18.}
for cgroup in $CGROUPS; do
    mkdir -p "$cgroup"
    echo $$ > "$cgroup/cgroup.procs"
done

ip -n "$ROUTER" link del "$LINK" 2>/dev/null || true
ip -batch - <<END
link set lo up
link add eth0 type veth peer name $LINK netns $ROUTER
address add $ADDRESS/32 dev eth0
address add $PRIVATE/32 dev eth0
link set eth0 up
route add default via $GATEWAY dev eth0 onlink src $ADDRESS
route add ${PRIVATE%.*}.0/24 via $GATEWAY dev eth0 onlink src $PRIVATE
END
ip -n "$ROUTER" -batch - <<END
link set $LINK up
route add $ADDRESS/32 dev $LINK
route add $PRIVATE/32 dev $LINK
END

cd "$FOLDER"
mkdir -p disk root /run/systemd/nspawn
mount -t tmpfs tmpfs /run/systemd/nspawn
mount -o loop,nobarrier,noinit_itable disk.img disk
mkdir -p disk/upper disk/work disk/docker
mount -t overlay -o "lowerdir=$LOWER,upperdir=disk/upper,workdir=disk/work,index=off" overlay root
if [ -d seed ]; then
    cp -r seed/. root/
    chroot root sh -eu /first-boot.sh
    rm -r seed root/first-boot.sh
fi

# Docker's overlays cannot lie on an overlay, so its folder comes straight from the disk.
export SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1 SYSTEMD_SECCOMP=0 SYSTEMD_NSPAWN_API_VFS_WRITABLE=network
exec systemd-nspawn --boot --quiet --directory=root --machine="$NAME" --register=no --keep-unit \
    --capability=all --drop-capability=CAP_SYS_TIME,CAP_SYS_MODULE \
    --network-namespace-path="/proc/$$/ns/net" --bind="$FOLDER/disk/docker:/var/lib/docker" \
    --resolv-conf=off --timezone=off --link-journal=no --console=read-only ${DISKS:-}
