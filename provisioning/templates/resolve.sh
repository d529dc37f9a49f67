# Prints pip's report of what it would add to the image.
name=tritonup-$(basename @{folder})
trap 'docker rm --force "$name" &> /dev/null || true; rm -rf @{folder}' EXIT
# A pip before 25.3 would download every package for this, so a newer one goes first if there is one.
docker run --name "$name" --user 0 --env NVIDIA_VISIBLE_DEVICES=void @{mounts} \
    --volume @{folder}:/run/tritonup:ro --entrypoint sh @{base} -c '
        export PIP_NO_CACHE_DIR=1
        . /run/tritonup/env && export PIP_BREAK_SYSTEM_PACKAGES=1 PIP_ROOT_USER_ACTION=ignore
        set -- python3 -m pip install --no-input --disable-pip-version-check
        # The pip of a head start is recent, and has the packages in its cache.
        [ -z "${PIP_NO_CACHE_DIR:-}" ] ||
            "$@" --retries 0 --no-compile --target /tmp/newer "pip>=25.3" > /dev/null 2>&1
        PYTHONPATH=/tmp/newer${PYTHONPATH:+:$PYTHONPATH} "$@" --dry-run --report /tmp/plan.json \
            --constraint /run/tritonup/constraints.txt \
            --requirement /run/tritonup/requirements.txt > /dev/null && cat /tmp/plan.json'
