# Removes what tritonup put on this host, but for packages. Run it as root: bash @{UNINSTALL}
set -euo pipefail
for unit in @{GATEWAY_UNIT} @{TRITON_UNIT}; do
    [ -e "/etc/systemd/system/$unit" ] || continue
    systemctl disable --quiet --now "$unit"
    systemctl reset-failed "$unit" 2> /dev/null || true
    rm "/etc/systemd/system/$unit"
done
if [ -e @{ROOT}/nginx-masked ]; then
    rm -f /etc/systemd/system/multi-user.target.wants/nginx.service
    systemctl unmask nginx.service
fi
[ ! -d /run/systemd/system ] || systemctl daemon-reload

if docker info &> /dev/null; then
    docker rm --force @{CONTAINER} tritonup-build &> /dev/null || true
    docker network rm tritonup &> /dev/null || true
    # Without force, so that an image stays if a container of yours uses it.
    for image in $(docker images tritonup-models --format '{{.Repository}}:{{.Tag}}') \
        $(cat @{ROOT}/pulled 2> /dev/null); do
        docker rmi "$image" &> /dev/null || true
    done
fi
iptables --wait --delete DOCKER-USER -o tritonup0 ! -i tritonup0 -m conntrack --ctstate NEW -j DROP \
    2> /dev/null || true
shopt -s dotglob
rm -rf --one-file-system /run/tritonup-gateway @{ROOT}/*
# It stays if you made it a mount point or a link.
rmdir @{ROOT} 2> /dev/null || true
