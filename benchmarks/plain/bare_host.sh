# What someone would run by hand on a bare host, one step after the other.
# `install IMAGE` comes before the models are copied, and `launch IMAGE` after.
set -euo pipefail
export DEBIAN_FRONTEND=noninteractive
if [ "$1" = install ]; then
    apt-get update -q
    apt-get install -qy docker.io nginx rsync curl
    toolkit=https://nvidia.github.io/libnvidia-container
    curl -fsSL $toolkit/gpgkey > /usr/share/keyrings/nvidia.asc
    echo "deb [signed-by=/usr/share/keyrings/nvidia.asc] $toolkit/stable/deb/\$(ARCH) /" \
        > /etc/apt/sources.list.d/nvidia.list
    apt-get update -q
    apt-get install -qy nvidia-container-toolkit
    nvidia-ctk runtime configure --runtime=docker
    systemctl restart docker
    docker pull -q "$2"
else
    docker run -d --gpus all --shm-size 1g -p 127.0.0.1:28000:8000 -v /models:/models "$2" \
        tritonserver --model-repository=/models
    echo 'server { listen 8000; location / { proxy_pass http://127.0.0.1:28000; } }' \
        > /etc/nginx/conf.d/triton.conf
    systemctl reload nginx
    until curl -fs http://127.0.0.1:8000/v2/health/ready; do sleep 0.2; done
fi
