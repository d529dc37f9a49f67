"""Like the real provider, the stand-in removes at an update the fields that kubectl added."""

import pytest

from tests.rig.kubernetes.ownership import taken_over
from tests.rig.kubernetes.provider import PROVIDER


def entry(manager, operation, *labels, **more):
    fields = {"f:metadata": {"f:labels": {f"f:{label}": {} for label in labels}}}
    return {"manager": manager, "operation": operation, "fieldsV1": fields, **more}


def test_kubectls_fields_are_taken_over_but_not_a_controllers_or_the_scale():
    spared = [entry("controller", "Update", "c"), entry("kubectl", "Update", subresource="scale")]
    entries = [entry("ours", "Apply", "a"), entry("kubectl-label", "Update", "b"), *spared]

    assert taken_over(entries, "ours") == [entry("ours", "Apply", "a", "b"), *spared]


@pytest.mark.integration
@pytest.mark.exhaustive
def test_an_update_removes_a_label_that_kubectl_added(rig, monkeypatch):
    project = rig.project("kubernetes")
    monkeypatch.setenv("KUBECONFIG", project.env["KUBECONFIG"])
    calls = PROVIDER.calls(PROVIDER)
    calls.Configure({})
    rig.cluster.start()
    namespace = rig.cluster.get("configmap", "kube-root-ca.crt")["metadata"]["namespace"]

    def item(version):
        metadata = {"name": "own", "namespace": namespace, "labels": {"version": version}}
        return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}

    urn = {"urn": "urn:pulumi:stack::project::kubernetes:core/v1:ConfigMap::own"}
    calls.Create(urn | {"properties": item("1")})
    rig.cluster.kubectl("label", "configmap", "own", "by=hand")
    rig.cluster.kubectl("label", "configmap", "own", "by-another=tool", "--field-manager=argo")

    calls.Update(urn | {"news": item("2")})

    labels = rig.cluster.get("configmap", "own")["metadata"]["labels"]
    assert labels == {"version": "2", "by-another": "tool"}
