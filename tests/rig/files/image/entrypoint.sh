#!/bin/bash
# NVIDIA's images print a banner on standard output before they run the command.
printf '\n=============================\n== Triton Inference Server ==\n=============================\n\n'
printf 'NVIDIA Release %s (stand-in)\n\n' "$NVIDIA_TRITON_SERVER_VERSION"
[ -e /dev/nvidiactl ] || printf 'WARNING: The NVIDIA Driver was not detected.\n\n'
exec "${@:-bash}"
