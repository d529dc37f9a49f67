import subprocess
import sys

import pytest
import yaml

from tritonup.errors import SettingsError, TritonupError
from tritonup.kubernetes import api, site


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
        site.Site(api.Cluster(), "name", "id").deployment()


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
