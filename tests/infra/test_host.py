"""What is refused before any host is rented or touched."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infra.host import check_deployable
from infra.ssh import Ssh
from tests.support.triton import write_scale_model
from tritonup import images
from tritonup.errors import SettingsError, TritonupError
from tritonup.repository import build_release
from tritonup.settings import parse_settings


def settings(**values):
    return parse_settings({"target": "ssh", "host": "gpu.invalid", **values})


def release(folder, *backends):
    for backend in backends:
        config = write_scale_model(folder, f"on_{backend}") / "config.pbtxt"
        config.write_text(f'backend: "{backend}"')
    return build_release(folder)


@pytest.mark.parametrize(
    ("backends", "gpu", "image"),
    [
        (["python", "pytorch", "tensorrt"], True, images.STANDARD),
        (["vllm", "pytorch", "onnxruntime", "python"], True, images.VLLM),
        (["vllm", "openvino"], False, images.STANDARD),
    ],
)
def test_the_image_is_chosen_by_the_backends(backends, gpu, image):
    assert images.image_for(backends, gpu=gpu) == image


@pytest.mark.parametrize(
    ("name", "driver"),
    [
        (images.VLLM.name, 580),
        ("mirror.example:5000/nvidia/tritonserver:25.08-py3", 580),
        ("nvcr.io/nvidia/tritonserver:25.07-py3", 525),
        ("mine:25.11", None),
    ],
)
def test_an_images_tag_tells_its_driver(name, driver):
    assert images.least_driver(name) == driver


@pytest.mark.parametrize(
    ("backends", "values", "message"),
    [
        (["tensorflow"], {}, "since 25.03"),
        (["vllm", "tensorrt"], {}, "both `vllm` and `tensorrt`"),
        (["pytoch"], {}, "Did you mean `pytorch`"),
        (["tensorrt"], {"gpu": "false"}, "TensorRT needs a GPU"),
        (["python"], {"env": {"BLOB": "x" * 200_000}}, "`env.BLOB` is too long"),
        (["python"], {"env": {f"V{n}": "x" * 100_000 for n in range(11)}}, "1 MiB"),
        (["python"], {"env": {"NVIDIA_VISIBLE_DEVICES": "0"}}, "CUDA_VISIBLE_DEVICES"),
        (["python"], {"port": 27998}, "Choose another `port`"),
    ],
)
def test_what_no_host_could_serve_is_refused(tmp_path, backends, values, message):
    stack = settings(**values)
    with pytest.raises(TritonupError, match=message):
        check_deployable(stack, release(tmp_path, *backends), gpu=stack.gpu)


def test_a_users_own_image_may_have_any_backend_but_rsync_is_still_needed(tmp_path, monkeypatch):
    arguments = settings(image="mine:1"), release(tmp_path, "tensorflow")
    check_deployable(*arguments)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(TritonupError, match="lacks `rsync`"):
        check_deployable(*arguments)


def test_a_key_file_that_is_missing_or_open_to_others_is_refused(tmp_path):
    key, models = tmp_path / "key", release(tmp_path, "python")
    with pytest.raises(SettingsError, match="which is no file"):
        Ssh("x", settings=settings(sshKeyFile=str(key)), release=models)
    key.touch()
    key.chmod(0o644)
    with pytest.raises(SettingsError, match="chmod 600"):
        Ssh("x", settings=settings(sshKeyFile=str(key)), release=models)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("host", "ubuntu@gpu.example.com", "`sshUser`"),
        ("host", "gpu.example.com:2222", "`sshPort`"),
        ("host", "-oProxyCommand=x", "name or an address"),
        ("sshUser", "a b", "user's name"),
        ("sshKeyFile", "-----BEGIN OPENSSH PRIVATE KEY-----\nc2VjcmV0", "not its content"),
        ("image", "mine:1 --privileged", "image's name"),
        ("toolkitRepository", "https://me:c2VjcmV0@mirror.example/x", "no login"),
        ("allowedCidrs", "10.0.0.5/8", "10.0.0.5 for that address, or 10.0.0.0/8"),
        ("allowedCidrs", "fe80::1%x;}", "neither an address"),
        ("allowedCidrs", "[]", "is empty"),
    ],
)
def test_a_wrong_setting_is_explained(key, value, message):
    with pytest.raises(SettingsError, match=f"`{key}`.*{message}") as refusal:
        settings(**{key: value})
    assert "c2VjcmV0" not in str(refusal.value)


def test_settings_are_read_as_people_write_them():
    read = settings(
        host=" [2001:DB8::1] ",
        allowedCidrs="203.0.113.7, 10.0.0.0/8 2001:db8::/32",
        toolkitRepository="https://mirror.example/toolkit/",
    )
    assert read.host == "2001:db8::1"
    assert read.allowed_cidrs == ("203.0.113.7/32", "10.0.0.0/8", "2001:db8::/32")
    assert read.toolkit_repository == "https://mirror.example/toolkit"


@pytest.mark.parametrize(
    ("text", "size"),
    [(None, 256 << 20), ("100MB", 10**8), (" 1.5 gib", 3 << 29), ("2GiB", 2 << 30)],
)
def test_the_limit_on_requests_is_a_size_with_its_unit(text, size):
    assert settings(**{"maxRequestSize": text} if text else {}).max_request_size == size


@pytest.mark.parametrize("text", ["5000", 5000, "0MB", "-1MB", "3GB", "1m", "1Mbit", "1MB; x"])
def test_a_limit_on_requests_that_is_unclear_or_out_of_range_is_refused(text):
    with pytest.raises(SettingsError, match=r"`maxRequestSize`.*1KiB to 2GiB, with its unit"):
        settings(maxRequestSize=text)


@given(st.text() | st.from_regex(r"[0-9.]{1,5} ?[kKMG]?i?[bB]", fullmatch=True))
def test_no_text_turns_the_limit_on_requests_off(text):
    with suppress(SettingsError):
        assert 1 << 10 <= settings(maxRequestSize=text).max_request_size <= 2 << 30
