# Not `docker build`: the files are only mounted, so no password in them reaches a layer.
trap 'docker rm --force tritonup-build &> /dev/null; rm -rf @{ROOT}/build' EXIT
docker rm --force tritonup-build &> /dev/null || true
docker run --name tritonup-build --user 0 --env NVIDIA_VISIBLE_DEVICES=void \
    --volume @{ROOT}/build:/run/tritonup:ro --entrypoint sh @{base} -c '
        . /run/tritonup/env && PIP_BREAK_SYSTEM_PACKAGES=1 PIP_ROOT_USER_ACTION=ignore \
        exec python3 -m pip install --no-cache-dir --no-input --disable-pip-version-check \
            --constraint /run/tritonup/constraints.txt --requirement /run/tritonup/requirements.txt'
docker commit tritonup-build @{tag}
