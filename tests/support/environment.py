"""An environment in which no test can reach the caller's accounts."""

import os
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent

_PERSONAL = (
    *("AWS_", "DIGITALOCEAN_", "DO_", "PULUMI_", "KUBECONFIG", "SSH_AUTH_SOCK"),
    *("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "WANDB_", "TRITONUP_LIVE_"),
)
# Port 9 on loopback refuses at once, so a call that no stand-in expects fails and goes nowhere.
_NOWHERE = "http://127.0.0.1:9"


def scrubbed():
    env = {name: value for name, value in os.environ.items() if not name.startswith(_PERSONAL)}
    return env | {
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": _NOWHERE,
        "DIGITALOCEAN_API_URL": _NOWHERE,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
        "PULUMI_SKIP_UPDATE_CHECK": "true",
        "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
    }
