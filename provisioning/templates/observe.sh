# Prints facts, one `name=value` a line, and changes nothing. Any of these commands may be missing.
set +e +o pipefail
exec 2> /dev/null
facts() { sed "s|^|$1=|"; }
room() {
    folder=$2
    while [ ! -d "$folder" ]; do folder=$(dirname "$folder"); done
    stat --file-system --format "$1=$(stat --format %d "$folder") %a %S" "$folder"
}

(. /etc/os-release && echo "system=$PRETTY_NAME")
[ -d /run/systemd/system ] && echo has=systemd
[ -s /etc/ssl/certs/ca-certificates.crt ] && echo has=ca-certificates
grep -q . /proc/net/if_inet6 && echo has=ipv6
for program in apt-get curl docker nginx nvidia-container-runtime nvidia-smi python3 rsync; do
    command -v "$program" > /dev/null && echo "has=$program"
done
[ "$(systemctl show --property LoadState --value docker.service)" = loaded ] && echo has=docker.service
[ -e @{ROOT}/nginx-masked ] && echo has=masked-nginx
[ -e @{PROVEN} ] && echo has=proven
[ -d @{HEAD_START} ] && echo has=head-start
find @{HUB_CACHE}/*--*/blobs -maxdepth 0 ! -empty | awk -F / '{ print "hub=" $(NF - 1) }'
(. /etc/os-release && find @{KEPT}/debs -mindepth 1 -maxdepth 1 -mtime -30 -printf '%f\n' |
    sed -n "s/^$ID-$VERSION_ID-/kept=/p")
grep -rlE '^[^#]*libnvidia-container' /etc/apt/sources.list /etc/apt/sources.list.d \
    --include '*.list' --include '*.sources' | xargs -r grep -L tritonup | facts toolkit_source

if [ @{gpu} = 1 ]; then
    timeout 60 nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>&1 | facts driver
    dpkg-query --show --showformat '${db:Status-Abbrev} ${binary:Package} ${Version}\n' \
        '*nvidia*' 'cuda-drivers*' 'libcuda*' | facts package
fi

data=/var/lib/docker
if systemctl is-active --quiet docker.service; then
    echo has=running-docker
    info=$(docker info --format '{{.DockerRootDir}}{{range $name, $_ := .Runtimes}}{{println}}{{$name}}{{end}}')
    data=${info%%$'\n'*}
    tail -n +2 <<< "$info" | facts runtime
    docker image inspect @{image} > /dev/null && echo has=image
elif [ -s @{ROOT}/pulled ]; then
    echo has=unlisted-images
fi
room image_disk "${data:-/var/lib/docker}"
room release_disk @{MODELS}
grep -ohE '[0-9a-f]{64}' @{MODELS}/store/*.json | cut -c -16 | facts file
find @{MODELS}/incoming -type f -links 1 -printf '%s\n' | awk '{ n += $1 } END { printf "partial=%.0f\n", n }'

awk '$4 == "0A" { sub(/.*:/, "", $2); print $2 }' /proc/net/tcp | facts listening
awk '$4 == "0A" { sub(/.*:/, "", $2); print $2 }' /proc/net/tcp6 | facts listening
systemctl is-active --quiet @{GATEWAY_UNIT} && facts own_port < @{RUN}/gateway/ports
[ -e @{ROOT}/boot ] && printf 'own_port=%s\n' @{HTTP_PORT} @{GRPC_PORT} @{METRICS_PORT}
systemctl list-units --no-legend '@{FRONT}@*' | grep -q running && echo own_port=@{FRONT_PORT}
exit 0
