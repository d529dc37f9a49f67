# This adds one entry to daemon.json. A reload is enough, and the user's containers run on.
nvidia-ctk runtime configure --runtime=docker
systemctl reload docker.service
until [[ $(docker info --format '{{json .Runtimes}}') == *'"nvidia":'* ]]; do sleep 0.2; done
