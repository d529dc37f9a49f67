# Not `docker build`: the files are only mounted, so no password in them reaches a layer.
trap 'rm -rf @{folder}' EXIT
# The build of an interrupted update may still be running, and may make this very layer.
exec 9> @{RUN}/@{lane}.lock
flock 9
if docker image inspect @{tag} &> /dev/null; then exit 0; fi
trap 'docker rm --force tritonup-@{lane} &> /dev/null; rm -rf @{folder}' EXIT
docker rm --force tritonup-@{lane} &> /dev/null || true
docker run --name tritonup-@{lane} --user 0 --env NVIDIA_VISIBLE_DEVICES=void @{mounts} \
    --volume @{folder}:/run/tritonup:ro --entrypoint sh @{base} -c '
        export PIP_NO_CACHE_DIR=1
        . /run/tritonup/env && PIP_BREAK_SYSTEM_PACKAGES=1 PIP_ROOT_USER_ACTION=ignore \
        exec python3 -m pip install --no-input --disable-pip-version-check \
            --constraint /run/tritonup/constraints.txt --requirement /run/tritonup/requirements.txt'
# prune.sh keeps the image that the label names for as long as this one.
docker commit --change "LABEL tritonup.base="@{base} tritonup-@{lane} @{tag}
