#!/bin/bash
# NVIDIA's images print a banner on standard output before they run the command.
printf '\n=============================\n== Triton Inference Server ==\n=============================\n\n'
printf 'NVIDIA Release %s (stand-in)\n\n' "$NVIDIA_TRITON_SERVER_VERSION"

# The node has no device plugin, so a pod has a GPU unless its spec says that it wants none.
has_driver() {
    [ -e /dev/nvidiactl ] || [[ -n $KUBERNETES_SERVICE_HOST && $NVIDIA_VISIBLE_DEVICES != void ]]
}
# `nvidia-smi` works without the unified memory's device, and CUDA does not. There is only GPU 0.
has_cuda() {
    [[ ${CUDA_VISIBLE_DEVICES-0} == 0* ]] && [[ -e /dev/nvidia-uvm || -n $KUBERNETES_SERVICE_HOST ]]
}
if ! has_driver; then
    printf 'WARNING: The NVIDIA Driver was not detected.\n\n'
elif has_cuda; then
    # The real Triton cannot use the stand-in GPU, so this says what it would log on a real one.
    printf 'I%(%m%d %T)T.000000 1 cuda_memory_manager.cc:107] %s\n' -1 \
        '"CUDA memory pool is created on device 0 with size 67108864"' >&2
fi
exec "${@:-bash}"
