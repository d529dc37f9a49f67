gpu=(--env NVIDIA_VISIBLE_DEVICES=void)
