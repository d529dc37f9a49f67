"""A host installs the packages of `apt.txt` into the image."""

from dataclasses import replace

import pytest

from provisioning.connection import connect
from provisioning.deploy import deploy
from tests.provisioning.served_host import ServedHost
from tests.support.triton import write_scale_model
from tests.tritonup.app.support import REQUIREMENTS, ask, write
from tritonup.app.release import build_app
from tritonup.app.source import AppSpec
from tritonup.errors import DeployError
from tritonup.images import STANDARD
from tritonup.progress import silent

pytestmark = [pytest.mark.integration, pytest.mark.exhaustive]

IMAGE = "with-mirror:1"
# The rig's image names no mirror, where NVIDIA's names Ubuntu's.
BUILD = f"""
    set -e; docker pull --quiet {STANDARD.name}
    docker create --name draft {STANDARD.name}
    docker cp /etc/apt/sources.list draft:/etc/apt/
    docker cp /usr/share/keyrings/rig.asc draft:/usr/share/keyrings/
    docker commit draft {IMAGE}; docker rm draft
"""
NEEDS = 'import ctypes\nctypes.CDLL("libnpth.so.0")\n'
SCRIPT = """
import numpy as np
from pytriton.decorators import batch
from pytriton.model_config import Tensor
from pytriton.triton import Triton

with Triton() as triton:
    x, y = (Tensor(name=name, dtype=np.float32, shape=(1,)) for name in "xy")
    triton.bind("scale", batch(lambda x: {"y": 3 * x}), [x], [y])
    triton.serve()
"""


def test_a_library_is_missing_until_apt_txt_names_it_for_a_model_and_for_an_app(rig, tmp_path):
    host = rig.host(flavour="preinstalled")
    host.run(BUILD, timeout=600)
    site = ServedHost(host, tmp_path / "models")
    site.wanted = replace(site.wanted, image=IMAGE, rented=True)
    folder = write_scale_model(site.models)
    write(folder, {"1/model.py": NEEDS + (folder / "1/model.py").read_text()})

    with pytest.raises(DeployError, match=r"(?s)libnpth\.so\.0: cannot open.*apt\.txt"):
        site.deploy()
    write(folder, {"apt.txt": "libnotthere0"})
    with pytest.raises(DeployError, match=r"(?s)Unable to locate package libnotthere0.*apt\.txt"):
        site.deploy()
    write(folder, {"apt.txt": "libnpth0"})
    site.deploy()
    assert site.ask("scale") == 2

    files = {"s.py": NEEDS + SCRIPT, "apt.txt": "libnpth0", "requirements.txt": REQUIREMENTS}
    app = write(tmp_path / "app", files)
    with connect(site.access) as remote:
        deploy(remote, build_app(AppSpec(app / "s.py", app)), site.wanted, silent)
    with site.client() as client:
        assert ask(client) == 3
