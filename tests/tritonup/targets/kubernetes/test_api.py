import base64
import json
import socket
import ssl
import subprocess
import sys
import tempfile

import pytest
import urllib3
import yaml

from tests.rig.certificates import APT, certificates
from tests.rig.web import Reply, Server
from tritonup.errors import SettingsError, TritonupError
from tritonup.targets.kubernetes import api, site


@pytest.fixture
def kubeconfig(tmp_path, monkeypatch):
    """Writes one file for each name, whose cluster refuses every connection."""

    def write(*names):
        for name in names:
            context = {"cluster": name, "user": name, "namespace": f"of-{name}"}
            config = {
                "current-context": name,
                "contexts": [{"name": name, "context": context}],
                "clusters": [{"name": name, "cluster": {"server": f"https://127.0.0.1:9/{name}"}}],
                "users": [{"name": name, "user": {"token": f"token-{name}"}}],
            }
            (tmp_path / name).write_text(yaml.safe_dump(config))
        monkeypatch.setenv("KUBECONFIG", ":".join(str(tmp_path / name) for name in names))
        return tmp_path / names[0]

    return write


@pytest.fixture
def sign_in(tmp_path, monkeypatch):
    """Gives the `Cluster` of a user, at a server whose CA is as plain as older clusters' are."""
    folder = certificates()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "server.pem")
    tls.load_verify_locations(folder / "ca.crt")
    tls.verify_mode = ssl.CERT_OPTIONAL

    def answer(request):
        if request.connection.getpeercert() or "Authorization" in request.headers:
            return Reply(200, {"token": request.headers["Authorization"]})
        return Reply(403, {"message": 'forbidden: User "system:anonymous" cannot get resource'})

    bound = socket.create_server(("127.0.0.1", 0))
    server = Server(bound, answer, tls)
    usual = {
        "server": f"https://127.0.0.1:{server.server_address[1]}",
        "tls-server-name": APT,
        "certificate-authority-data": encoded("ca.crt"),
    }

    def sign(user, cluster=None):
        parts = {"cluster": usual | (cluster or {}), "user": user}
        parts["context"] = {"cluster": "one", "user": "one"}
        config = {f"{part}s": [{"name": "one", part: value}] for part, value in parts.items()}
        (tmp_path / "config").write_text(yaml.safe_dump(config))
        return api.Cluster("one")

    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield sign
    server.close()


def encoded(name):
    return base64.b64encode((certificates() / name).read_bytes()).decode()


def plugin(script):
    command = {"command": "sh", "args": ["-c", script]}
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1beta1", **command}}


def offer(folder, token):
    """Write a credential that has expired already."""
    status = {"token": token, "expirationTimestamp": "2020-01-01T00:00:00Z"}
    version = plugin("")["exec"]["apiVersion"]
    credential = {"apiVersion": version, "kind": "ExecCredential", "status": status}
    (folder / "credential").write_text(json.dumps(credential))


def test_a_kubeconfigs_key_signs_in_and_is_left_in_no_file(sign_in, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    user = dict.fromkeys(("client-certificate-data", "client-key-data"), encoded("server.pem"))
    clusters = [sign_in(user), sign_in(user)]
    assert list(scratch.iterdir()) == []
    assert [cluster.get("") for cluster in clusters] == [{"token": None}] * 2


def test_an_older_clusters_ca_is_trusted_where_python_is_strict(sign_in, monkeypatch):
    def as_on_python_3_13(**options):
        return urllib3.util.create_urllib3_context(verify_flags=ssl.VERIFY_X509_STRICT, **options)

    monkeypatch.setattr(urllib3.connection, "create_urllib3_context", as_on_python_3_13)
    assert sign_in({"token": "t"}).get("") == {"token": "Bearer t"}


@pytest.mark.filterwarnings("ignore::urllib3.exceptions.InsecureRequestWarning")
def test_a_server_with_another_name_is_refused_unless_the_kubeconfig_allows_it(
    sign_in, monkeypatch
):
    monkeypatch.setattr(api, "_RETRIES", urllib3.Retry(0))
    other = {"tls-server-name": "other.test"}
    with pytest.raises(api.ClusterError, match="fails the kubeconfig's TLS check"):
        sign_in({"token": "t"}, other).get("")
    assert sign_in({"token": "t"}, other | {"insecure-skip-tls-verify": True}).get("")


def test_a_plugins_token_is_renewed_once_it_has_expired(sign_in, tmp_path):
    offer(tmp_path, "first")
    cluster = sign_in(plugin("cat credential"))
    offer(tmp_path, "second")
    assert cluster.get("") == {"token": "Bearer second"}


def test_a_plugin_that_fails_is_not_taken_for_a_lack_of_rights(sign_in, caplog):
    cluster = sign_in(plugin("echo the session has expired >&2; exit 255"))
    with pytest.raises(api.ClusterError, match="Sign in to the cluster again"):
        site.require_namespace(cluster)
    assert "the session has expired" in caplog.text


def test_a_plugin_that_hangs_is_given_up_at_first_and_at_a_renewal(sign_in, tmp_path, monkeypatch):
    offer(tmp_path, "first")
    user = plugin("while test -e hang; do sleep 0.05; done; cat credential")
    cluster = sign_in(user)
    monkeypatch.setattr(api, "_SIGN_IN_SECONDS", 0.1)
    (tmp_path / "hang").touch()
    try:
        for attempt in (lambda: cluster.get(""), lambda: sign_in(user)):
            with pytest.raises(api.ClusterError, match=r"took over 0.1 s. Sign in"):
                attempt()
    finally:
        (tmp_path / "hang").unlink()


def test_a_user_that_lacks_a_value_is_refused_without_the_others(sign_in):
    user = {"client-certificate-data": None, "client-key-data": "hunter22"}
    with pytest.raises(SettingsError, match="client-certificate-data") as refusal:
        sign_in(user)
    assert "hunter22" not in str(refusal.value)


def test_of_several_kubeconfigs_the_first_chooses_the_context_as_for_kubectl(kubeconfig):
    kubeconfig("staging", "production")
    for cluster, name in ((api.Cluster(), "staging"), (api.Cluster("production"), "production")):
        assert cluster.url("pods") == f"https://127.0.0.1:9/{name}/api/v1/namespaces/of-{name}/pods"
        assert list(cluster.headers().values()) == [f"Bearer token-{name}"]


def test_a_mistyped_context_gets_the_nearest(kubeconfig):
    kubeconfig("staging")
    with pytest.raises(SettingsError, match="Did you mean `staging`"):
        api.Cluster("stagin")


@pytest.mark.parametrize(
    ("content", "said"),
    [("", "There is no kubeconfig"), ("token: hunter22: [", "Cannot read"), ("hunter22", "Cannot")],
)
def test_a_broken_kubeconfig_is_refused_without_being_quoted(kubeconfig, content, said):
    kubeconfig("one").write_text(content)
    with pytest.raises(SettingsError, match=said) as refusal:
        api.Cluster()
    assert "hunter22" not in str(refusal.value)


def test_a_cluster_that_does_not_answer_is_not_taken_for_an_empty_one(kubeconfig, monkeypatch):
    kubeconfig("one")
    monkeypatch.setattr(api, "_RETRIES", 0)
    with pytest.raises(TritonupError, match="does not answer"):
        site.ClusterDeployment(api.Cluster(), "name", "id").deployment()


@pytest.mark.integration
def test_without_the_extra_only_this_target_is_missing_and_says_how_to_get_it():
    script = """
import sys
sys.modules["kubernetes"] = sys.modules["pulumi_kubernetes"] = None
import infra.program, infra.local, tritonup_cli.main
tritonup_cli.main.build_app()
print("the rest works")
import infra.kubernetes.component
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "the rest works\n"
    assert "pip install 'tritonup[kubernetes]'" in done.stderr.splitlines()[-1]
