"""An endpoint's one model, and the models that its code calls."""

import numpy as np
import pytest

from tests.rig.aws.deployer import Deployer
from tests.rig.aws.fixtures import needs_instances
from tests.support.triton import write_scale_model
from tests.tritonup.check.support.build import ensemble, step, write
from tests.tritonup.check.support.code import caller
from tritonup.progress import silent
from tritonup.repository import build_release
from tritonup.settings import parse_settings
from tritonup.targets.sagemaker.images import choose_image
from tritonup.targets.sagemaker.packing import fingerprint, pack
from tritonup.targets.sagemaker.serving import plan_serving

SETTINGS = parse_settings({"target": "sagemaker"})
IMAGE = choose_image(SETTINGS, "us-east-1")


@pytest.fixture
def repository(tmp_path):
    """`m` calls the ensemble `e`, whose member `inner` calls `double`."""
    write_scale_model(tmp_path, "double")
    files = caller("e") | ensemble(step("inner", {"x": "x"}, {"y": "y"}))
    return write(tmp_path, files | caller("double", "inner"))


def test_callees_travel_in_the_archive_and_are_loaded_by_name(repository):
    release = build_release(repository, ["m"])
    [archive] = pack(release, IMAGE, silent, secrets=False).values()
    assert {file.path.split("/")[0] for file in archive.files} == {"m", "e", "inner", "double"}
    more = plan_serving(release, IMAGE, SETTINGS).environment["SAGEMAKER_TRITON_ADDITIONAL_ARGS"]
    assert more == "--load-model=double --load-model=e"


def test_the_same_models_on_a_multi_model_endpoint_are_packed_anew(repository):
    one, several = (build_release(repository, names) for names in (["m"], ["m", "double"]))
    assert one.id == several.id
    assert fingerprint(one, IMAGE, secrets=False) != fingerprint(several, IMAGE, secrets=False)


@pytest.mark.integration
@pytest.mark.exhaustive
@needs_instances
def test_the_endpoint_answers_through_its_callees(cloud, repository):
    code = repository / "double/1/model.py"
    code.write_text(f"import six\n{code.read_text()}")
    deployer = Deployer(cloud, write(repository, {"double/requirements.txt": "six"}), models="m")
    deployer.up()
    try:
        with deployer.client() as client:
            assert client.infer("m", {"x": np.float32([3])})["y"].tolist() == [6]
    finally:
        deployer.endpoint.delete(silent)
