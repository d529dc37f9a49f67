# Mounts the cache's volume. This also runs at each boot, before Docker, whose layers lie there.
set -euo pipefail
device=@{device}
if ! mountpoint --quiet @{VOLUME}; then
    while [ ! -b "$device" ]; do
        [ $SECONDS -lt 15 ] || { echo "$device is not attached." >&2; exit 1; }
        sleep 0.2
    done
    # DigitalOcean's images mount a volume by themselves. A deleted droplet leaves only a journal
    # to replay, and anything worse puts the content in doubt.
    verdict=0
    findmnt --source "$device" > /dev/null || e2fsck -p "$device" > /dev/null 2>&1 || verdict=$?
    if ((verdict & 4)); then e2fsck -y "$device" > /dev/null 2>&1 || true; fi
    mkdir -p -m 700 @{VOLUME}
    mount -t ext4 -o noatime "$device" @{VOLUME}
    if ((verdict & 4)); then rm -rf @{KEPT}; fi
fi
# Not under a release that serves from it.
if [ -e @{KEPT}/doubted ] && [ ! -e @{VOLUME_UNIT_LINK} ]; then rm -rf @{KEPT}; fi
mkdir -p @{KEPT}/weights
mkdir -p -m 700 @{ROOT}/cache
mkdir -p @{KEPT_WEIGHTS}
mountpoint --quiet @{KEPT_WEIGHTS} || mount --bind -o ro @{KEPT}/weights @{KEPT_WEIGHTS}
