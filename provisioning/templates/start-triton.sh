# Runs Triton. The arguments name the models to load.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
mkdir -p -m 700 @{ROOT}/cache
. "$here/gpu-options.sh"

docker network inspect tritonup &> /dev/null ||
    docker network create --opt com.docker.network.bridge.name=tritonup0 tritonup > /dev/null
bash "$here/fence"

backends=()
for name in @{portable}; do
    backends+=(--volume "$here/backends/$name:/opt/tritonserver/backends/$name:ro")
done

docker rm --force @{CONTAINER} &> /dev/null || true
# It ends with this run of the service. An app has none.
if [ -e "$here/revive.py" ]; then python3 -B -E -S -X utf8 "$here/revive.py" & fi
# The container reads its variables from a file, since `docker inspect` shows those passed here.
exec docker run --rm --name @{CONTAINER} --user 0 --security-opt no-new-privileges \
    --network tritonup --publish 127.0.0.1:@{HTTP_PORT}:8000 \
    --publish 127.0.0.1:@{GRPC_PORT}:8001 --publish 127.0.0.1:@{METRICS_PORT}:8002 \
    --shm-size 8g --ulimit memlock=-1 --ulimit stack=67108864 --ulimit nofile=65536 \
    --log-driver json-file --log-opt max-size=20m --log-opt max-file=5 \
    --volume @{MODELS}:/models:ro --volume @{ROOT}/cache:/root/.cache \
    --volume "$here/env:/run/tritonup/env:ro" \
    --volume "$here/causes.py:/run/tritonup/causes.py:ro" \
    --env HF_HOME=/root/.cache/huggingface --env PYTHONUNBUFFERED=1 \
    "${gpu[@]}" "${backends[@]}" --entrypoint @{entrypoint} @{image} \
    sh -c 'python3 -I /run/tritonup/causes.py 2> /dev/null; . /run/tritonup/env && exec "$@"' sh \
    @{command} "$@"
