"""Become the server, in the environment that `install.py` made: `serve.py WORK COMMAND…`."""

import os
import secrets
import sys

ENTRY_POINT = "/opt/nvidia/nvidia_entrypoint.sh"  # It sets up CUDA, and runs its arguments.
# Stands in the command for the value of a header that opens Triton's closed routes.
UNKNOWN_TO_ALL = "@RANDOM@"

if __name__ == "__main__":
    work, *command = sys.argv[1:]
    if command[0].endswith("/tritonserver"):
        command = [word.replace(UNKNOWN_TO_ALL, secrets.token_hex(16)) for word in command]
    # Triton's Python backend follows the first python3 on the PATH.
    os.environ["PATH"] = f"{work}/python/bin:{os.environ['PATH']}"
    # Defaults, so that the stack's `env` can change them. The runtime always sets some HOME.
    if not os.access(os.environ.get("HOME", "/"), os.W_OK):
        os.environ["HOME"] = f"{work}/home"
    os.environ.setdefault("HF_HOME", f"{work}/home/huggingface")
    os.environ.setdefault("USER", "triton")  # PyTorch asks, and the id may have no name.
    os.environ.setdefault("PYTHONUNBUFFERED", "1")
    command = [ENTRY_POINT, *command] if os.access(ENTRY_POINT, os.X_OK) else command
    os.execv(command[0], command)
