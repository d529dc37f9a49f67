import shutil
from pathlib import Path

import numpy as np

from tests.support.environment import CHECKOUT

SCRIPTS = Path(__file__).with_name("scripts")
EXAMPLE = CHECKOUT / "examples/pytriton"
KEY = "wandb-only-for-this-test"
# The example's, so that every test shares one environment.
REQUIREMENTS = (EXAMPLE / "requirements.txt").read_text()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def copy_scripts(folder):
    shutil.copytree(SCRIPTS, folder, dirs_exist_ok=True)
    files = {"data/factor.txt": "2", "logs/old/first.log": "", "requirements.txt": REQUIREMENTS}
    return write(folder, files)


def ask(client, model="scale", x=1):
    return client.infer(model, {"x": np.float32([[x]])})["y"].item()
