# After a boot, the device nodes may not exist until something has used the driver.
nvidia-smi -L > /dev/null
nvidia-modprobe --unified-memory --create-nvidia-device-file=0 2> /dev/null || true
gpu=(--runtime nvidia --env NVIDIA_VISIBLE_DEVICES=all)
# systemd revokes at each daemon-reload the devices that Docker itself did not declare.
for node in /dev/nvidia*; do
    if [ -c "$node" ]; then gpu+=(--device "$node"); fi
done
