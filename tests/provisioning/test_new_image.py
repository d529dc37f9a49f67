"""A host that is new, with an image like NVIDIA's newer ones: it has vLLM, and a limit on input."""

import json
import shutil
from dataclasses import replace

import pytest

from provisioning import layout
from tests.provisioning.served_host import ServedHost
from tests.support.triton import wait_for, write_scale_model
from tritonup.errors import DeployError
from tritonup.images import STANDARD

pytestmark = [pytest.mark.integration, pytest.mark.exhaustive]

IMAGE = "newer:1"
# The real Triton is too old for the option, so this takes it and notes it.
LAUNCHER = """#!/bin/bash
[ "$1" != --help ] || { echo '  --http-max-input-size <integer>' >&2; exit 1; }
for word; do
    shift
    if [[ $word == --http-max-input-size=* ]]; then echo "$word"; else set -- "$@" "$word"; fi
done
exec /opt/tritonserver/real/tritonserver "$@"
"""
BUILD = f"""
    set -e; docker pull --quiet {STANDARD.name}
    docker run --interactive --name draft --entrypoint sh {STANDARD.name} -ec '
        mv bin real; mkdir bin backends/vllm; touch backends/vllm/model.py
        cat > bin/tritonserver; chmod +x bin/tritonserver'
    docker commit draft {IMAGE}; docker rm draft
"""
# Fails if another instance is loading, as vLLM can.
ALONE = """Path("/tmp/loading").mkdir(); __import__("time").sleep(1); Path("/tmp/loading").rmdir()
        self.factor ="""


def write_jealous_model(repository, name, **options):
    folder = write_scale_model(repository, name, **options)
    for code in folder.glob("*/model.py"):
        if "/tmp/loading" not in code.read_text():
            code.write_text(code.read_text().replace("self.factor =", ALONE))


@pytest.fixture(scope="module")
def host(rig):
    host = rig.host(flavour="preinstalled")
    host.run(BUILD, input=LAUNCHER, timeout=600)
    return host


@pytest.fixture
def site(host, tmp_path):
    site = ServedHost(host, tmp_path)
    site.wanted = replace(site.wanted, image=IMAGE, rented=True)
    yield site
    site.sh(f"bash {layout.UNINSTALL}")


def test_a_first_deployment_stops_at_the_hubs_refusal_before_triton_starts(site):
    folder = write_scale_model(site.models)
    (folder / "config.pbtxt").write_text('backend: "vllm"')
    (folder / "1/model.json").write_text(json.dumps({"model": "meta-llama/gated"}))
    (folder / "requirements.txt").write_text("huggingface_hub")
    lines = []
    with pytest.raises(DeployError, match=r"(?s)refuses meta-llama/gated.*HF_TOKEN.*still bills"):
        site.deploy(report=lines.append)
    assert "Examining the host" in lines
    assert "Starting Triton" not in "".join(lines)


def test_nothing_loads_side_by_side_at_the_start_in_an_update_or_after_a_boot(site):
    write_jealous_model(site.models, "one", config="instance_group { count: 2 kind: KIND_CPU }")
    write_jealous_model(site.models, "other")
    site.deploy()
    container = site.container()
    assert "--http-max-input-size=2147483647" in site.log()

    shutil.rmtree(site.models / "other")
    for version in (1, 2):
        options = {"version": version, "factor": 3, "config": "version_policy { all {} }"}
        write_jealous_model(site.models, "versions", **options)
    site.deploy()
    assert (site.ask("versions"), site.container()) == (3, container)

    site.host.reboot()
    assert wait_for(lambda: site.answer("one")) == 2
    assert "FileExistsError" not in site.log()
