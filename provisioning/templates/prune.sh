# Keeps the models and images of the proven release, of the one before, and of the record on
# standard input: a release that failed is often tried again after a small change.
exclusively
cd @{ROOT}
records=$(cat; cat proven previous 2> /dev/null || true)
@{STORE_COMMAND} prune $(sed -nE 's/^model=(\S+) .*/\1/p' <<< "$records")
# These hold secrets, so only those in use stay.
for service in triton gateway; do
    version=$(sed -n "s/^$service=//p" proven 2> /dev/null || true)
    find $service -mindepth 1 -maxdepth 1 -type d ! -name "${version:-none}" -exec rm -rf {} +
done
for image in $(sed -n 's/^image=\(tritonup-models:\)/\1/p' <<< "$records"); do
    base=$(docker image inspect --format '{{index .Config.Labels "tritonup.base"}}' "$image" || true)
    records+=$'\n'"image=$base"
done
touch pulled
for image in $(docker images tritonup-models --format '{{.Repository}}:{{.Tag}}') $(cat pulled); do
    if ! grep -qxF "image=$image" <<< "$records" && docker rmi "$image"; then
        sed -i "\\|^$image\$|d" pulled
    fi
done
