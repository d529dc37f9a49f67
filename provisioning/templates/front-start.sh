# Runs the OpenAI front, if this version is the proven one or is on trial.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
version=${here##*/}
grep -qsxF "front=$version" @{PROVEN} @{FRONT_RUN}/trial || exit 78
usage=$(dirname @{FRONT_USAGE_LOG})
mkdir -p -m 700 @{RUN} @{FRONT_RUN} @{ROOT}/cache "$usage"
if [ ! -e @{FRONT_RUN}/settings.json ]; then
    sed -n 's/^front_settings=//p' @{PROVEN} > @{FRONT_RUN}/settings.json
fi
bash "$here/fence"

docker rm --force @{FRONT}-"$version" &> /dev/null || true
# In the host's network, where two versions can share a port on loopback. -S keeps the image's
# packages out. Not --read-only, since `env` may move Hugging Face's cache anywhere.
exec docker run --rm --name @{FRONT}-"$version" --user 0 --cap-drop ALL \
    --security-opt no-new-privileges --network host --ulimit nofile=65536 \
    --log-driver json-file --log-opt max-size=5m --log-opt max-file=2 \
    --volume @{MODELS}:/models:ro --volume @{ROOT}/cache:/root/.cache \
    --volume "$here:/front:ro" --volume @{FRONT_RUN}:/settings:ro --volume "$usage:$usage" \
    --env NVIDIA_VISIBLE_DEVICES=void --env HF_HOME=/root/.cache/huggingface \
    --env PYTHONPATH=@{FRONT_PACKAGES} --workdir /front --entrypoint sh @{image} \
    -c '. ./env && exec python3 -B -S -u "$@"' sh @{arguments}
