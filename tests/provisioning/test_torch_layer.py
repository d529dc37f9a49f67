"""Which packages a host keeps apart from the other requirements, and that on a real host."""

import pytest

from provisioning import layout
from provisioning.torch_layer import plan_torch_layer
from tests.provisioning.served_host import ServedHost
from tests.rig import downloads
from tests.support.triton import write_scale_model
from tests.support.wheels import write_wheel
from tritonup.errors import DeployError


def item(name, *needs, content="same", **more):
    source = {"url": f"https://index/{name}", "archive_info": {"hashes": {"sha256": content}}}
    about = {"name": name, "version": "1.0", "requires_dist": list(needs)}
    return {name: {"metadata": about, "download_info": source, **more}}


TORCH = {
    **item("torch", "sympy", "cuda_toolkit[cublas]==1.0; platform_system == 'Linux'", "triton"),
    **item("cuda-toolkit", "nvidia-cublas; extra == 'cublas'", "nvidia-unused; extra == 'other'"),
    **item("nvidia-cublas"),
    **item("triton"),
    **item("sympy"),
}


def test_the_layer_has_torch_and_its_cuda_whatever_else_is_required():
    layer = plan_torch_layer("base", ["--pre", "torch"], TORCH)
    more = TORCH | item("nvidia-ml-py") | item("sympy", content="newer")

    pins = ("cuda-toolkit==1.0", "nvidia-cublas==1.0", "torch==1.0", "triton==1.0")
    assert layer.requirements == ("--pre", *pins)
    assert plan_torch_layer("base", ["torch>=1", "nvidia-ml-py"], more).tag == layer.tag
    assert plan_torch_layer("base", ["sympy"], item("sympy")) is None


def test_another_image_or_another_build_of_a_package_is_another_layer():
    rebuilt = TORCH | item("nvidia-cublas", content="other")
    plans = [("base", [], TORCH), ("other", [], TORCH), ("base", [], rebuilt)]

    assert len({plan_torch_layer(*plan).tag for plan in plans}) == 3


def test_a_torch_from_a_url_is_installed_by_the_users_own_line():
    line, direct = "Torch @ https://me:password@index/torch.whl", item("torch", is_direct=True)

    assert plan_torch_layer("base", [line], direct).requirements == (line,)
    assert plan_torch_layer("base", ["https://index/torch.whl"], direct) is None


@pytest.mark.integration
@pytest.mark.exhaustive
def test_a_host_installs_torch_once_and_keeps_it_while_a_release_needs_it(
    rig, tmp_path, monkeypatch
):
    def deploy(*lines):
        (model / "requirements.txt").write_text("\n".join(lines))
        said = []
        site.deploy(report=said.append)
        return "\n".join(said)

    def installed():
        return set(site.sh(f"docker exec {layout.CONTAINER} pip freeze").split()) - {
            "numpy==1.26.4"
        }

    def torch_layers():
        return site.sh("docker images --quiet --no-trunc 'tritonup-models:torch-*'").split()

    wheels = [write_wheel(tmp_path, name) for name in ("nvidia_cublas", "old", "new", "other")]
    wheels.append(write_wheel(tmp_path, "torch", "2.0", requires=["nvidia-cublas"]))
    wheels.append(write_wheel(tmp_path, "torch", "1.0"))
    wheels.append(write_wheel(tmp_path, "vision", requires=["torch==1.0"]))
    wheels += downloads.wheels("pip").glob("*.whl")  # Other tests have only the image's own.
    monkeypatch.setattr(downloads, "index", lambda: wheels)
    site = ServedHost(rig.host(flavour="preinstalled"), tmp_path / "models")
    model = write_scale_model(site.models)

    assert "Installing torch, once" in deploy("torch", "old")
    first = torch_layers()
    for changed in ("other", "new"):  # By the second, the release that brought torch is pruned.
        assert "torch is already installed" in deploy("torch>=1", changed)
    assert installed() == {"torch==2.0", "nvidia_cublas==1.0", "new==1.0"}
    assert len(first) == 1 and torch_layers() == first
    running = site.sh(f"docker inspect --format '{{{{.Image}}}}' {layout.CONTAINER}")
    added = site.sh(f"docker history --quiet --no-trunc {running}")
    assert added.split()[1] == first[0]

    container = site.container()
    with pytest.raises(DeployError, match=r"(?s)no-such-package.*Fix the models' requirements"):
        deploy("torch", "no-such-package")
    assert site.container() == container

    code = (model / "1/model.py").read_text()
    (model / "1/model.py").write_text("import new\n" + code)
    with pytest.raises(DeployError, match="No module named 'new'"):
        deploy("torch")
    assert site.ask("scale") == 2 and "new==1.0" in installed()

    (model / "1/model.py").write_text(code)
    deploy("vision")
    assert installed() == {"torch==1.0", "vision==1.0"}
    deploy("old")
    deploy("new")
    assert torch_layers() == []
    site.sh(f"bash {layout.UNINSTALL}")
    assert site.sh("docker images --all --quiet") == ""
