name=tritonup-$(basename @{folder})
trap 'docker rm --force "$name" &> /dev/null || true; rm -rf @{folder}' EXIT
docker run --name "$name" --user 0 --security-opt no-new-privileges \
    --env NVIDIA_VISIBLE_DEVICES=void --env HF_HOME=/root/.cache/huggingface \
    --env HF_HUB_DISABLE_PROGRESS_BARS=1 --volume @{ROOT}/cache:/root/.cache \
    --volume @{folder}:/run/tritonup:ro --entrypoint sh @{image} \
    -c '. /run/tritonup/env && exec python3 /run/tritonup/fetch.py'
