# Removes what tritonup put on this host, but for packages. Run it as root: bash @{UNINSTALL}
set -euo pipefail
rm -f @{DEPLOYER_FILE}
systemctl stop @{UNDO_UNIT} '@{HEAD_START_UNIT}-*' 2> /dev/null || true
[ ! -e @{ROOT}/certificate/keeper/remove.sh ] || bash @{ROOT}/certificate/keeper/remove.sh
for unit in @{AGENT_UNIT} @{GATEWAY_UNIT} @{TRITON_UNIT}; do
    [ -e "/etc/systemd/system/$unit" ] || continue
    systemctl disable --quiet --now "$unit"
    systemctl reset-failed "$unit" 2> /dev/null || true
    rm "/etc/systemd/system/$unit"
done
if [ -e /etc/systemd/system/@{FRONT}@.service ]; then
    systemctl stop '@{FRONT}@*' 2> /dev/null || true
    systemctl reset-failed '@{FRONT}@*' 2> /dev/null || true
    rm -f /etc/systemd/system/{,multi-user.target.wants/}@{FRONT}@*.service
fi
if [ -e @{ROOT}/nginx-masked ]; then
    rm -f /etc/systemd/system/multi-user.target.wants/nginx.service
    systemctl unmask nginx.service
fi
rm -f /etc/systemd/system/@{VOLUME_UNIT} @{VOLUME_UNIT_LINK}
[ ! -d /run/systemd/system ] || systemctl daemon-reload

if docker info &> /dev/null; then
    docker rm --force @{CONTAINER} tritonup-build{,-front} &> /dev/null || true
    docker network rm tritonup &> /dev/null || true
    # Without force, so that an image stays if a container of yours uses it.
    for image in $(docker images tritonup-models --format '{{.Repository}}:{{.Tag}}') \
        $(cat @{ROOT}/pulled 2> /dev/null); do
        docker rmi "$image" &> /dev/null || true
    done
fi
iptables --wait --list-rules 2> /dev/null | grep -E -- '-o tritonup0 .*-j (DROP|REJECT)|port @{HTTP_PORT}:@{GRPC_PORT} |127.0.0.1/32 .*--dport @{FRONT_PORT} ' |
    sed 's/^-A/-D/' | xargs -r -L 1 iptables --wait || true
! getent passwd @{GATEWAY_USER} > /dev/null || userdel --force @{GATEWAY_USER}
rm -f /etc/needrestart/conf.d/tritonup.conf
for mounted in @{KEPT_WEIGHTS} @{VOLUME}; do
    ! mountpoint --quiet $mounted || umount --lazy $mounted
done
shopt -s dotglob
rm -rf --one-file-system /run/tritonup-gateway @{DEAD_MODELS} @{RUN} @{ROOT}/*
# It stays if you made it a mount point or a link.
rmdir @{ROOT} 2> /dev/null || true
