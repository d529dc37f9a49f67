# All that Triton does for a model's environment from release 25.08 on, where `bin/activate` must
# exist and is never run. The rig's Triton runs it, so this takes its place.
export VIRTUAL_ENV="${BASH_SOURCE[0]%/bin/activate}"
export VIRTUAL_ENV_PROMPT="($VIRTUAL_ENV)" PATH="$VIRTUAL_ENV/bin:$PATH"
