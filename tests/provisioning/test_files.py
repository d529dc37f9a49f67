"""What we write for a host means there what it meant here."""

import hashlib
import subprocess
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
import yaml
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store, VerificationError
from hypothesis import given
from hypothesis import strategies as st

from provisioning import credentials, hostkey, triton
from provisioning.gateway import Gateway
from provisioning.host_spec import HostSpec
from provisioning.image import ImageContents
from provisioning.variables import env_file
from tests.support.triton import write_scale_model
from tritonup.errors import DeployError
from tritonup.repository import build_release
from tritonup.triton_log import hidden

TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0") | st.sampled_from("'\"$`\\\n"))


@given(TEXT)
def test_any_value_survives_the_env_file(value):
    script = env_file({"VALUE": value}) + 'printf %s "$VALUE"'
    done = subprocess.run(["sh"], input=script.encode(), capture_output=True, check=True)
    assert done.stdout.decode() == value


def test_each_line_of_a_secret_is_hidden_and_a_short_value_garbles_nothing():
    env = {"JSON": "{\n\tfirst-line \nsecond-line\n}", "SHORT": "1", "PLAIN": "error 1:"}
    gateway = Gateway("host", 8000, (), "the-api-key", "", credentials.Certified("", ""))
    wanted = HostSpec("", False, False, "", env, frozenset({"JSON", "SHORT"}), 1, gateway)
    text = "error 1: {\n  first-line\n  second-line the-api-key"
    assert hidden(text, wanted.secrets) == "error 1: {\n  [hidden]\n  [hidden] [hidden]"


def test_user_data_carries_the_one_use_key_whole():
    pair = credentials.new_key_pair()
    text = hostkey.user_data(pair)
    assert text.startswith("#cloud-config\n")
    keys = yaml.safe_load(text)["ssh_keys"]
    assert keys == {"ed25519_private": pair.private, "ed25519_public": pair.public}


def test_user_data_never_changes_since_that_would_replace_every_droplet():
    text = hostkey.user_data(credentials.KeyPair("private\n", "public"))
    assert hashlib.sha256(text.encode()).hexdigest()[:16] == "dc2fc4751556367c"


def test_a_certificate_is_good_for_its_host_and_its_authority_alone():
    authority = credentials.new_authority()
    issued = credentials.new_server_certificate(authority, ["gpu.example.com", "2001:db8::1"])

    def verify(trusted, name):
        store = Store([x509.load_pem_x509_certificate(trusted.certificate.encode())])
        verifier = PolicyBuilder().store(store).build_server_verifier(name)
        return verifier.verify(x509.load_pem_x509_certificate(issued.certificate.encode()), [])

    assert verify(authority, x509.DNSName("gpu.example.com"))
    assert verify(authority, x509.IPAddress(ip_address("2001:db8::1")))
    with pytest.raises(VerificationError):
        verify(authority, x509.DNSName("other.example.com"))
    with pytest.raises(VerificationError):
        verify(credentials.new_authority(), x509.DNSName("gpu.example.com"))
    now = datetime.now(UTC)
    assert not credentials.needs_renewal(issued.certificate, now + timedelta(days=600))
    assert credentials.needs_renewal(issued.certificate, now + timedelta(days=700))


@pytest.mark.parametrize(
    ("backend", "in_image", "engine"),
    [
        ("pytorch", {"python", "pytorch"}, "The image's own pytorch backend"),
        ("pytorch", {"python", "vllm"}, "PyTorch (portable)"),
        ("pytorch", {"onnxruntime"}, None),
        ("tensorrt", {"python", "vllm"}, None),
    ],
)
def test_a_portable_backend_is_added_only_where_the_image_lacks_one(
    tmp_path, backend, in_image, engine
):
    (write_scale_model(tmp_path) / "config.pbtxt").write_text(f'backend: "{backend}"')
    release = build_release(tmp_path)
    contents = ImageContents("mine:1", "sha256:0", "env", frozenset(in_image), "", ())
    if engine:
        assert contents.engines(release) == {"scale": engine}
    else:
        with pytest.raises(DeployError, match=f"`scale` needs the `{backend}` backend.*mine:1"):
            contents.engines(release)


def service(**image):
    return triton.service_files(image="i", entrypoint="e", portable=(), env={}, **image)


def test_models_load_one_at_a_time_only_where_the_image_has_vllm_and_a_gpu():
    files = service(gpu=True, has_vllm=True)
    assert b" --model-load-thread-count=1 " in files["start"]
    assert files["env"] == b"export TRITON_PARALLEL_INSTANCE_LOADING=0\n"
    assert service(gpu=False, has_vllm=True) == service(gpu=False)
    assert service(gpu=True, has_vllm=True, command=["app"]) == service(gpu=True, command=["app"])
    assert b"--model-load" not in service(gpu=True)["start"]


def test_tritons_own_limit_on_input_is_lifted_only_where_it_knows_the_option():
    assert b" --http-max-input-size=2147483647 " in service(gpu=True, limits_input=True)["start"]
    assert b"--http-max" not in service(gpu=True)["start"]
