"""The provider's program, from conda-forge, in the rig's cache."""

import shutil
from pathlib import Path

from tests.rig.cache import RigError, cached
from tritonup import conda

PACKAGE = "terraform-provider-aws=6.46.0"


def program() -> Path:
    def build(folder):
        if not (client := conda.client()):
            raise RigError("the real AWS provider comes from conda-forge: install micromamba")
        conda.create(client, folder / "conda", PACKAGE)
        (found,) = (folder / "conda/plugins").rglob("terraform-provider-aws_v*")
        found.resolve().rename(folder / "terraform-provider-aws")
        shutil.rmtree(folder / "conda")

    return cached("aws-provider", [PACKAGE], build) / "terraform-provider-aws"
