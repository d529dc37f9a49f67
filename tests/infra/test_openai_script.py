"""A script written for OpenAI runs on each shipped stack, once that has an embedding model."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.infra.digitalocean.support import only_droplet
from tests.support.front import ALIAS, Caller, assert_the_example_runs, write_embedder
from tests.support.project import Project
from tests.support.triton import free_ports, wait_for
from tests.tritonup_cli.ops.support import as_json, running

pytestmark = [pytest.mark.integration, pytest.mark.exhaustive]

SETTINGS = {"openai": True, "models": ["smollm"]}
# Runs on the node, as a client in the cluster that keeps its connection and never tries again.
CLIENT = """
import http.client, json, os, sys, time
link = http.client.HTTPConnection(sys.argv[1], 8003, timeout=60)
while not os.path.exists("/run/stop"):
    try:
        link.request("POST", "/v1/embeddings", json.dumps({"model": sys.argv[2], "input": "Hi"}))
        answer = json.load(link.getresponse())
        print(answer["data"][0]["embedding"][0] if "data" in answer else answer, flush=True)
    except (OSError, http.client.HTTPException) as error:
        print(repr(error), flush=True)
        link.close()
    time.sleep(0.05)
"""


def add_embeddings(project):
    """As the guide does."""
    project.tritonup("add", "sentence-transformers/all-MiniLM-L6-v2", "--name", "embed")
    project.pulumi("config", "set", "--path", f'modelAliases["{ALIAS}"]', "embed")


def test_on_this_computer(tmp_path):
    project = Project(tmp_path)
    project.init_stack("local", openai=True, port=free_ports())
    add_embeddings(project)
    try:
        project.up("local")
        assert_the_example_runs(project, "local")
    finally:
        project.destroy("local")


def test_on_a_droplet_where_calls_count_as_use_and_a_list_of_models_does_not(rig):
    rig.digitalocean.flavour = "preinstalled"
    project = rig.project("do-gpu", config=SETTINGS | {"apiKeys": ["shop"]})
    add_embeddings(project)
    project.up("do-gpu")
    assert_the_example_runs(project, "do-gpu", "--key", "shop")
    outputs = project.outputs("do-gpu")
    shop = as_json(project, "env", "--key", "shop")["OPENAI_API_KEY"]
    assert shop == outputs["apiKeys"]["shop"] != as_json(project, "env")["OPENAI_API_KEY"]
    assert "listens at" in project.tritonup("logs", "--source", "openai").stdout
    with running(project, "tunnel", "--port", port := free_ports()) as tunnel:
        tunnel.shows(f"http://localhost:{port}/v1")
        assert Caller(f"http://localhost:{port}/v1").answers()

    host, caller = rig.digitalocean.host(only_droplet(rig.digitalocean)["id"]), Caller.of(outputs)

    def last_used():
        script = "systemctl start tritonup-guard; cat /var/lib/tritonup-guard/state.json"
        return json.loads(host.run(script).stdout)["last_used"]

    wait_for(lambda: last_used() == (time.sleep(1) or last_used()))
    rested = last_used()
    with caller.session() as session:
        assert as_json(project, "status", "--interval", "0.1")["openaiModels"]
        assert session.get(f"{caller.base_url}/models", timeout=60).ok
        assert last_used() == rested

        body = {"model": "gpt-4o-mini", "prompt": "Hi", "max_tokens": 1500, "ignore_eos": True}
        url = f"{caller.base_url}/completions"
        with session.post(url, json=body | {"stream": True}, stream=True, timeout=60) as stream:
            lines = stream.iter_lines()
            assert next(lines).startswith(b"data: ")
            times = [rested, *(time.sleep(1.5) or last_used() for _ in range(3))]
            assert times == sorted(set(times))
    project.destroy("do-gpu")
    assert rig.digitalocean.leftovers() == []


def test_in_a_cluster_through_the_tunnel(rig):
    project = rig.project("kubernetes", config=SETTINGS | {"replicas": 1})
    add_embeddings(project)
    project.up("kubernetes")
    with running(project, "tunnel", "--port", port := free_ports()) as tunnel:
        tunnel.shows(f"http://localhost:{port + 3}/v1")
        assert_the_example_runs(project, "kubernetes", "--tunnel", port)
    assert "only inside the cluster" in project.tritonup("env").stderr
    assert ALIAS in as_json(project, "status", "--interval", "0.1")["openaiModels"]
    assert "listens at" in project.tritonup("logs", "--source", "openai").stdout
    project.up("kubernetes", "--expect-no-changes")
    project.destroy("kubernetes")


def test_a_rollout_that_moves_an_alias_drops_no_request(rig):
    config = {"openai": True, "models": ["old"], "modelAliases": {ALIAS: "old"}, "name": "fronted"}
    project = rig.project("kubernetes", config=config | {"replicas": 1, "memory": "1.5Gi"})
    write_embedder(project.models, "old", 1)
    write_embedder(project.models, "new", 2)
    project.up("kubernetes")
    assert project.outputs("kubernetes")["openaiBaseUrl"] == "http://fronted.serving.svc:8003/v1"

    node, address = rig.cluster.host, rig.cluster.get("service", "fronted")["spec"]["clusterIP"]
    with ThreadPoolExecutor(1) as pool:
        client = pool.submit(node.run, f"python3 - {address} {ALIAS}", input=CLIENT, timeout=900)
        try:
            project.configure("kubernetes", models=["new"], modelAliases={ALIAS: "new"})
            project.up("kubernetes")
            wait_for(lambda: len(rig.cluster.get("pods")) == 1)
        finally:
            node.path("/run/stop").touch()
    assert set(client.result().stdout.splitlines()) == {"1.0", "2.0"}
    project.destroy("kubernetes")
    assert wait_for(lambda: rig.cluster.leftovers() == [])
