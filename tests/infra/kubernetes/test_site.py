"""The stack's hold on its cluster, against servers on loopback that know next to nothing."""

import re
import socket
import sys

import pytest
import yaml

from infra.kubernetes.providers import SiteProvider
from tests.rig.web import Reply, Server
from tritonup.errors import SettingsError

WANTED = {"serviceName": "models"}


@pytest.fixture
def point_at(tmp_path, monkeypatch):
    """Have the context `default` lead to a new server, whose namespace has this uid."""
    servers = []

    def point(uid, theirs=False):
        def answer(request):
            if request.path == "/api/v1/namespaces/default":
                return Reply(200, {"metadata": {"uid": uid}})
            if request.path.endswith("/deployments/models") and theirs:
                return Reply(200, {"kind": "Deployment", "metadata": {}})
            if request.path.endswith("/services/taken"):
                return Reply(200, {"kind": "Service", "metadata": {}})
            return Reply(200, {"items": []}) if "labelSelector" in request.path else Reply(404)

        bound = socket.socket()
        bound.bind(("127.0.0.1", 0))
        servers.append(Server(bound, answer))
        cluster = {"server": f"http://127.0.0.1:{bound.getsockname()[1]}"}
        parts = {
            "cluster": cluster,
            "user": {},
            "context": {"cluster": "default", "user": "default"},
        }
        config = {f"{part}s": [{"name": "default", part: value}] for part, value in parts.items()}
        (tmp_path / "config").write_text(yaml.safe_dump(config | {"current-context": "default"}))

    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(sys, "tracebacklimit", 1000, raising=False)  # A provider's error sets it.
    yield point
    for server in servers:
        server.close()


@pytest.fixture
def deployed(point_at):
    point_at("first")
    return SiteProvider().check({}, WANTED).inputs


def test_another_cluster_under_the_same_contexts_name_stops_every_step(deployed, point_at):
    point_at("second")
    provider = SiteProvider()
    for step in (provider.read, provider.delete, lambda _, olds: provider.check(olds, WANTED)):
        with pytest.raises(SettingsError, match="leads to another"):
            step("id", deployed)


def test_the_same_cluster_at_a_new_address_is_followed(deployed, point_at):
    point_at("first")
    now = SiteProvider().check(deployed, WANTED).inputs
    assert now["deploymentId"] == deployed["deploymentId"]
    assert SiteProvider().diff("id", deployed, now).changes


def test_a_cluster_that_is_gone_can_be_given_up(deployed, point_at, monkeypatch, capsys):
    point_at("second")
    monkeypatch.setenv("PULUMI_K8S_DELETE_UNREACHABLE", "true")
    SiteProvider().delete("id", SiteProvider().read("id", deployed).outs)
    assert "Nothing was deleted in the cluster" in capsys.readouterr().err


@pytest.mark.parametrize(("cluster", "forget"), [("first", "false"), ("second", "true")])
def test_a_deployment_that_has_since_taken_the_name_is_not_destroyed(
    deployed, point_at, monkeypatch, cluster, forget
):
    point_at(cluster, theirs=True)
    monkeypatch.setenv("PULUMI_K8S_DELETE_UNREACHABLE", forget)
    with pytest.raises(SettingsError, match="`destroy` would delete it") as refusal:
        SiteProvider().read("id", deployed)
    for name, value in re.findall(r"([A-Z0-9_]+)=(\S+)", str(refusal.value)):
        monkeypatch.setenv(name, value)
    SiteProvider().delete("id", SiteProvider().read("id", deployed).outs)


@pytest.mark.parametrize("change", [{"serviceName": "other"}, {"namespace": "other"}])
def test_a_deployment_does_not_move(deployed, change):
    with pytest.raises(SettingsError, match="run `pulumi destroy` first"):
        SiteProvider().check(deployed, WANTED | change)


def test_a_missing_namespace_comes_with_the_command_that_makes_it(point_at):
    point_at("first")
    with pytest.raises(SettingsError, match="kubectl create namespace absent"):
        SiteProvider().check({}, WANTED | {"namespace": "absent"})


def test_a_name_that_something_else_has_is_refused(point_at):
    point_at("first")
    with pytest.raises(SettingsError, match="a Service `taken` that is not this stack's"):
        SiteProvider().check({}, {"serviceName": "taken"})
