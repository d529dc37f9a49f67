# Runs in the image, and prints `name=value` lines.
echo "cuda=${CUDA_VERSION:-}"
[ -x /opt/tritonserver/bin/tritonserver ] && echo has=triton
timeout 60 /opt/tritonserver/bin/tritonserver --help < /dev/null 2>&1 |
    grep -q -e --http-max-input-size && echo has=input-limit
[ -x /opt/nvidia/nvidia_entrypoint.sh ] && echo entrypoint=/opt/nvidia/nvidia_entrypoint.sh
for folder in /opt/tritonserver/backends/*; do
    name=${folder##*/}
    if [ -e "$folder/libtriton_$name.so" ] || [ -e "$folder/model.py" ]; then echo "backend=$name"; fi
done
python3 - 2> /dev/null <<'END'
from importlib import metadata

for name in ("numpy", "torch", "torchaudio", "torchvision", "vllm"):
    try:
        print(f"pin={name}=={metadata.version(name)}")
    except metadata.PackageNotFoundError:
        pass
END
exit 0
