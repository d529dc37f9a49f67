# Keeps the models and images of the proven release, of the one before, and of the record on
# standard input: a release that failed is often tried again after a small change.
exclusively
cd @{ROOT}
tried=$(cat)
records=$(echo "$tried"; cat proven previous 2> /dev/null || true)
@{STORE_COMMAND} prune $(sed -nE 's/^model=(\S+) .*/\1/p' <<< "$records")
if cmp -s proven <(echo "$tried"); then rm -rf @{HEAD_START}; fi
# These hold secrets, so only those in use stay.
for service in triton gateway; do
    version=$(sed -n "s/^$service=//p" proven 2> /dev/null || true)
    find $service -mindepth 1 -maxdepth 1 -type d ! -name "${version:-none}" -exec rm -rf {} +
done
for image in $(sed -n 's/^image=\(tritonup-models:\)/\1/p' <<< "$records"); do
    base=$(docker image inspect --format '{{index .Config.Labels "tritonup.base"}}' "$image" || true)
    records+=$'\n'"image=$base"
done
# Without its tag or its digest, Docker would forget the other too.
id_of() { docker image inspect --format '{{.Id}}' "$1" 2> /dev/null || true; }
pinned() {
    for used in $(sed -n 's/^image=//p' <<< "$records"); do
        if [[ $1$used == *@* && $(id_of "$1") == "$(id_of "$used")" ]]; then return 0; fi
    done
    return 1
}
touch pulled
for image in $(docker images tritonup-models --format '{{.Repository}}:{{.Tag}}') $(cat pulled); do
    if ! grep -qxF "image=$image" <<< "$records" && ! pinned "$image" && docker rmi "$image"; then
        sed -i "\\|^$image\$|d" pulled
    fi
done
