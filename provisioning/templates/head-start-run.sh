# Runs a download on the host itself, as a user that can read no secret of ours and write nowhere else.
unit=@{HEAD_START_UNIT}-$(basename @{folder})
trap 'systemctl stop "$unit" 2> /dev/null || true; rm -rf @{folder}' EXIT
chmod -R a+rX @{folder}
systemd-run --quiet --wait --pipe --collect --unit "$unit" --working-directory /mnt \
    --property DynamicUser=yes --property User=@{HEAD_START_UNIT} --property ProtectHome=yes \
    --property TimeoutStopSec=2 --property BindPaths=@{HEAD_START}/shared:/mnt \
    --property BindReadOnlyPaths=@{folder}:/srv sh -e /srv/run < /dev/null
