import pytest

from tritonup.errors import SettingsError
from tritonup.settings import parse_settings
from tritonup.targets.sagemaker.images import choose_image

OWN = "123456789012.dkr.ecr.us-east-1.amazonaws.com/team/triton"
OLDER, NEWER = "al2-ami-sagemaker-inference-gpu-3-1", "al2023-ami-sagemaker-inference-gpu-4-1"


def image(region="us-east-1", **settings):
    return choose_image(parse_settings({"target": "sagemaker", **settings}), region)


@pytest.mark.parametrize(
    ("region", "account"), [("eu-west-1", "763104351884"), ("il-central-1", "780543022126")]
)
def test_the_default_is_awss_image_in_the_regions_own_registry(region, account):
    chosen = image(region)

    assert (
        chosen.uri == f"{account}.dkr.ecr.{region}.amazonaws.com/sagemaker-tritonserver:25.04-py3"
    )
    assert chosen.stock


@pytest.mark.parametrize(
    ("settings", "python", "cuda", "host"),
    [
        ({}, "3.12", 12, OLDER),
        ({"image": "24.09"}, "3.10", 12, OLDER),
        ({"image": "25.09-py3"}, "3.12", 13, NEWER),
        ({"image": "26.11"}, "3.12", 13, NEWER),
        ({"image": f"{OWN}:25.09-vllm-python-py3"}, "3.12", 13, NEWER),
        ({"image": f"{OWN}:latest", "imageCuda": "12.8", "imagePython": "3.11"}, "3.11", 12, OLDER),
        ({"image": f"{OWN}@sha256:{'0' * 64}", "imageCuda": "13"}, "3.12", 13, NEWER),
        ({"inferenceAmiVersion": "another"}, "3.12", 12, "another"),
        ({"instanceType": "ml.p3.2xlarge", "image": "24.09"}, "3.10", 12, OLDER),
        ({"instanceType": "ml.g7e.2xlarge", "image": "25.09"}, "3.12", 13, NEWER),
        ({"instanceType": "ml.g7e.2xlarge", "inferenceAmiVersion": NEWER}, "3.12", 12, NEWER),
    ],
)
def test_the_host_suits_the_images_cuda(settings, python, cuda, host):
    chosen = image(**settings)

    assert (chosen.python, chosen.cuda, chosen.host) == (python, cuda, host)


def test_an_instance_without_a_gpu_gets_the_cpu_image_and_the_default_host():
    chosen = image(instanceType="ml.m5.xlarge")

    assert chosen.uri.endswith(":25.04-py3-cpu")
    assert chosen.host is None


def test_awss_image_is_known_for_what_it_lacks_by_its_uri_too():
    assert image(image=image().uri).lacks("vllm")
    assert image().lacks("tensorflow")
    assert not image(image="24.09").lacks("tensorflow")
    assert not image(image=f"{OWN}:25.09").lacks("vllm")


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"image": "nvcr.io/nvidia/tritonserver:25.09-py3"}, "only registry"),
        ({"image": "25.03"}, "AWS has no Triton image 25.03"),
        ({"image": f"{OWN}:latest"}, "pulumi config set imageCuda"),
        ({"image": f"{OWN}:25.09", "region": "eu-west-1"}, "Push it to ECR in eu-west-1"),
        ({"region": "xx-north-9"}, "no Triton image from AWS in `xx-north-9`"),
        ({"region": "ap-southeast-6"}, "no Triton image 25.04 in ap-southeast-6.* one of 25.09,"),
        ({"region": "eu-south-2", "image": "24.09"}, "24.09 in eu-south-2.* one of 25.04,"),
        ({"instanceType": "ml.p2.xlarge", "image": "24.09"}, "not support the K80"),
        ({"instanceType": "ml.p3.2xlarge"}, "not support the V100.*`image` to 24.09"),
        ({"instanceType": "ml.g7e.2xlarge"}, "needs a newer driver.*25.09 or later"),
        ({"instanceType": "ml.p6-b200.48xlarge"}, "needs a newer driver"),
        ({"instanceType": "ml.p6e-gb200.36xlarge", "image": "25.09"}, "ARM processors"),
        ({"instanceType": "g4dn.xlarge"}, "such as ml.g4dn.xlarge"),
        ({"imagePython": "3.1"}, "in quotes"),
        ({"imagePackages": "torch>=2"}, "such as torch==2.9.0"),
        ({"imagePackages": "torch==../x"}, "such as torch==2.9.0"),
        ({"replicas": 3, "maxReplicas": 2}, "at least `replicas`"),
        ({"replicas": 0}, "greater than or equal to 1"),
        ({"loadTimeout": "2h"}, "from 1m to 1h"),
        ({"logRetentionDays": 10}, "must be one of 1, 3"),
    ],
)
def test_settings_that_cannot_work_are_refused_with_the_next_step(settings, said):
    with pytest.raises(SettingsError, match=said):
        image(**settings)
