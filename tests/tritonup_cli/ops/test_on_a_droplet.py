"""The day-to-day commands on one droplet."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
import requests
import yaml

from provisioning import layout
from tests.rig import prometheus
from tests.rig.cache import sh
from tests.rig.projects import add_stack
from tests.support.triton import free_ports, wait_for
from tests.tritonup.bulk.support import records
from tests.tritonup_cli.ops import clients
from tests.tritonup_cli.ops.support import TOKEN, add_models, as_json, busy, echo, running
from tritonup.bench.inside import Inside
from tritonup.client import connect
from tritonup.errors import TritonupError
from tritonup.guard import metrics
from tritonup.ops.tunnel import require_free

pytestmark = pytest.mark.integration

NO_TOKEN = {"DIGITALOCEAN_TOKEN": ""}
STOP_TRITON = "docker kill tritonup-triton || true; systemctl stop tritonup-triton"


@pytest.fixture(scope="module")
def droplet(rig):
    api = rig.digitalocean
    api.flavour = "preinstalled"
    config = {"models": ["echo", "drip"], "budgetUsd": 14, "ttl": "8h", "idleTimeout": "4h"}
    project = rig.project("do-gpu", config=config)
    add_models(project)
    project.set_secret("do-gpu", "env.HF_TOKEN", TOKEN)
    project.up("do-gpu")
    outputs = project.outputs("do-gpu")
    number = int(outputs["dropletId"])
    made = datetime.now(UTC) - timedelta(hours=2)
    api.droplets[number]["created_at"] = f"{made:%Y-%m-%dT%H:%M:%SZ}"
    host = api.host(number)
    host.run("systemctl start tritonup-guard.service")
    return SimpleNamespace(api=api, project=project, outputs=outputs, host=host, number=number)


@pytest.fixture
def site(droplet):
    """Triton serves, even if another test has stopped it."""
    droplet.host.run(f"systemctl start {layout.TRITON_UNIT}")
    with connect(droplet.outputs) as client:
        wait_for(client.ready)
    return droplet


@pytest.fixture(scope="module")
def open_tunnel(droplet):
    port = free_ports()
    with running(droplet.project, "tunnel", "--port", port) as command:
        command.shows(f"http://localhost:{port + 2}/metrics")
        yield SimpleNamespace(port=port, command=command)


@pytest.fixture
def tunnel(site, open_tunnel):
    return open_tunnel


@contextmanager
def firewalled(host, ports):
    rule = f"INPUT -p tcp --dport {ports} ! -i lo -j REJECT --reject-with tcp-reset"
    host.run(f"iptables --insert {rule}")
    try:
        yield
    finally:
        host.run(f"iptables --delete {rule}")


def test_only_inferences_through_the_tunnel_put_off_the_idle_timeout(site, tunnel):
    def last_used():
        site.host.run("systemctl start tritonup-guard.service")
        return json.loads(site.host.run("cat /var/lib/tritonup-guard/state.json").stdout)[
            "last_used"
        ]

    def settled():
        before = last_used()
        clients.look_around(tunnel.port)
        return before if last_used() == before else None

    idle_since = wait_for(settled)
    echo({"httpUrl": f"http://localhost:{tunnel.port}"}, "hello")
    assert last_used() > idle_since


def test_unchanged_clients_work_through_the_tunnel(tunnel):
    clients.use_http(tunnel.port)
    clients.use_grpc(tunnel.port + 1)


def test_the_tunnel_is_closed_to_neighbours_web_pages_and_model_control(tunnel):
    clients.assert_guarded(tunnel.port, tunnel.command.process.pid)


def test_a_second_tunnel_names_the_port_that_is_taken(tunnel):
    with pytest.raises(TritonupError, match=f"port {tunnel.port + 1}: Address already in use"):
        require_free(tunnel.port + 1)


def test_status_measures_the_traffic_and_has_the_spend_without_a_token(site):
    with busy(site.outputs, rows=3):
        echo(site.outputs, "hello", rows=3)
        site.host.run("systemctl restart tritonup-guard.service")  # The idle time starts now.
        report = as_json(site.project, "status", "--interval", 1.5, env=NO_TOKEN)
    assert (report["health"], report["release"]) == ("ready", site.outputs["release"])
    drip, model = report["models"]
    assert (model["versions"], model["engine"]) == (["1"], site.outputs["engines"]["echo"])
    traffic = model["traffic"]
    assert (traffic["meansOver"], round(traffic["meanBatchSize"])) == ("window", 3)
    assert 0 < traffic["requestsPerSecond"] < 25
    assert traffic["queueMs"] > 0
    assert traffic["computeMs"] >= 20
    assert drip["traffic"]["requestsPerSecond"] == 0
    spend = report["spend"]
    assert spend["spentUsd"] == pytest.approx(2 * 0.76, abs=0.15)
    assert (spend["budgetUsd"], spend["hourlyUsd"], spend["cause"]) == (14, 0.76, "idle")
    assert spend["secondsLeft"] == pytest.approx(4 * 3600, abs=120)


def test_cost_agrees_with_status_and_notices_a_stopped_timer_at_once(site):
    site.host.run("systemctl start tritonup-guard.service")
    spend, shown = as_json(site.project, "status")["spend"], as_json(site.project, "cost")
    assert (shown["guard"], shown["cause"]) == ("working", "idle")
    assert shown["secondsLeft"] == pytest.approx(spend["secondsLeft"], abs=120)
    site.host.run("systemctl stop tritonup-guard.timer")
    try:
        shown = as_json(site.project, "cost", code=1)
    finally:
        site.host.run("systemctl start tritonup-guard.timer")
    assert (shown["endsAt"], "timer was stopped" in shown["problems"][0]) == (None, True)


@pytest.mark.exhaustive
def test_a_file_goes_through_the_gateway_while_it_restarts(site):
    project, rows = site.project, [f"row {number}" for number in range(400)]
    rows[200], rows[300] = "fail", "é" * 2_000_000
    (project.path / "rows.txt").write_text("\n".join(rows))
    output = project.path / "rows.jsonl"
    with ThreadPoolExecutor() as pool:
        files = ("--input", "rows.txt", "--output", output)
        run = pool.submit(as_json, project, "infer", "echo", *files, code=1)
        wait_for(lambda: run.done() or (output.exists() and output.stat().st_size))
        site.host.run("systemctl restart tritonup-gateway")
    assert (run.result()["rows"], run.result()["failed"]) == (400, 1)
    results = records(output)
    assert "told to fail" in results.pop(200)["error"]
    assert [one["output"]["same"] for one in results] == [[row] for row in rows if row != "fail"]


@pytest.mark.exhaustive
def test_bench_and_tune_load_a_host_and_leave_it_as_it_was(site):
    (site.project.path / "rows.csv").write_text("id,words\n1,one\n2,two\n")
    load = ("echo", "--input", "rows.csv", "--column", "words", "--duration", "200ms")
    (level,) = as_json(site.project, "bench", *load, "--concurrency", 4)["levels"]
    assert level["usdPerMillionRequests"] * level["requestsPerSecond"] == pytest.approx(211, 0.01)

    ranges = ("--batch-sizes", 4, "--delays", 0, "--instances", 1, "--max-concurrency", 8)
    with Inside.of(site.outputs) as inside:
        own = inside.served_config("echo")
        assert (
            as_json(site.project, "tune", *load, "--p95", "30s", *ranges)["after"]["batchSize"] == 4
        )
        assert inside.served_config("echo") == own
    site.host.run(f"test ! -e {layout.UNSETTLED}")


def test_logs_hide_secrets_and_escapes_and_lose_nothing_with_the_link(site):
    with running(site.project, "logs", "--follow", "--lines", 1000) as logs:
        logs.shows("echo has the token [hidden]")
        echo(site.outputs, f"say \x1b[31mred\x1b[0m \x1b]0;title\x07 {TOKEN} é {'x' * 5000}.")
        logs.shows(f"red \\x1b]0;title\\x07 [hidden] é {'x' * 5000}.\n")
        with firewalled(site.host, 22):
            echo(site.outputs, "say while the link is down")
            logs.shows("Lost the connection")
        echo(site.outputs, "say afterwards")
        logs.shows("afterwards")
        assert logs.output.count("while the link is down") == logs.output.count("title") == 1
        assert TOKEN not in logs.output
        assert "\x1b" not in logs.output


@pytest.mark.exhaustive
def test_an_ssh_stack_is_examined_and_read_with_the_users_own_key(site):
    project, outputs = site.project, site.outputs
    (project.path / "key").touch(0o600)
    (project.path / "key").write_text(outputs["sshPrivateKey"])
    (project.path / "known").write_text(f"{outputs['sshAddress']} {outputs['sshHostKey']}\n")
    files = {"sshKeyFile": "key", "knownHostsFile": "known", "models": ["echo"]}
    add_stack(project, "ssh", {"host": outputs["sshAddress"], "sshUser": "root", **files})
    project.pulumi("stack", "select", "do-gpu")
    checks = {c["name"]: c["detail"] for c in as_json(project, "doctor", "-s", "ssh")["checks"]}
    assert "driver 580.95.05" in checks["Host"]
    shown = project.tritonup("logs", "-s", "ssh", "--source", "gateway", "-n", 1000).stdout
    assert "tritonup-gateway.service" in shown
    assert "echo has" not in shown


def test_with_its_ports_closed_the_gateway_is_reached_through_ssh(site):
    port = free_ports()
    with (
        firewalled(site.host, "8000:8002"),
        running(site.project, "tunnel", "--port", port) as tunnel,
    ):
        tunnel.shows("/metrics")
        assert "through SSH" in tunnel.output
        clients.use_grpc(port + 1)
        clients.assert_guarded(port, tunnel.process.pid)


def test_prometheus_scrapes_through_tls_and_answers_every_shipped_query(site, tmp_path):
    folder = tmp_path / "my files"
    said = site.project.tritonup("monitor", folder).output
    assert "prometheus.yml" in said and site.outputs["apiKey"] not in said
    sh(prometheus.programs() / "promtool", "check", "config", folder / "prometheus.yml")
    url = site.outputs["metricsUrl"].replace("/metrics", metrics.URL_PATH)
    assert requests.get(url, verify=folder / "ca.pem", timeout=30).status_code == 401

    dashboard = json.loads((folder / "dashboard.json").read_text())
    panels = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    groups = yaml.safe_load((folder / "alerts.yml").read_text())["groups"]
    # Without its threshold, a rule gives the measure that it watches.
    measures = [
        re.fullmatch(r"(.+) (?:<|>|==) [\d.]+\s*", rule["expr"], re.S)[1]
        for group in groups
        for rule in group["rules"]
    ]
    with prometheus.running(folder / "prometheus.yml", tmp_path) as server:
        wait_for(lambda: sum(value for _, value in server.query("up")) == 3)
        chosen = {"$__rate_interval": "1m"}
        for variable in dashboard["templating"]["list"][1:]:
            series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            values = {labels[label] for labels, _ in server.query(_filled(series, chosen))}
            chosen[f"${variable['name']}"] = f"({'|'.join(sorted(values))})"
        assert chosen["$model"] == "(drip|echo)"

        queries = [_filled(query, chosen) for query in panels] + measures
        # This droplet has neither a real GPU nor the OpenAI front.
        idle = [query for query in queries if re.search("nv_gpu_|tritonup_openai_", query)]
        deadline = time.monotonic() + 120
        with busy(site.outputs), busy(site.outputs, "fail"):
            while (empty := [query for query in queries if not server.query(query)]) != idle:
                assert time.monotonic() < deadline, empty
                time.sleep(0.5)
            wait_for(lambda: server.alerts() == {"TritonErrors"})
        assert server.query(metrics.SPENT)[0][1] == pytest.approx(2 * 0.76, abs=0.15)
        ((_, left),) = server.query(f"{metrics.DEADLINE} - time()")
        assert left == pytest.approx((8 - 2) * 3600, abs=1800)  # The droplet is two hours old.

        site.host.run(STOP_TRITON)
        wait_for(lambda: "TritonDown" in server.alerts())


@pytest.mark.exhaustive
def test_a_guard_that_fails_says_why_in_a_log_without_its_routine_runs(site):
    site.api.fail(401, times=1, method="GET", path=f"/v2/droplets/{site.number}")
    for _ in range(2):
        site.host.run("systemctl start tritonup-guard.service", check=False)
    shown = site.project.tritonup("logs", "--source", "guard").stdout
    assert "does not accept the token" in shown
    assert "Starting" not in shown


def test_status_tells_a_stopped_triton_from_a_deleted_droplet(site):
    site.host.run(STOP_TRITON)
    down = site.project.tritonup("status", check=False)
    assert down.code == 1
    assert "do-gpu (digitalocean): down" in down.stdout
    assert "of $14.00, at $0.76 an hour" in down.stdout
    with firewalled(site.host, "22:8002"):
        cut_off = as_json(site.project, "status", code=1)
        assert (cut_off["health"], cut_off["spend"]["cause"]) == ("unreachable", "ttl")
        droplet = site.api.droplets.pop(site.number)  # The host stays, and so refuses at once.
        gone = as_json(site.project, "status", code=1)
        site.api.droplets[site.number] = droplet
    assert (gone["health"], gone["spend"]) == ("gone", None)


@pytest.fixture
def without_outputs(site):
    """The state that a failed first `up` leaves."""
    whole = site.project.export("do-gpu")
    state = json.loads(whole)
    for resource in state["deployment"]["resources"]:
        if resource["type"] == "pulumi:pulumi:Stack":
            del resource["outputs"]
    site.project.pulumi("stack", "import", input=json.dumps(state))
    yield
    site.project.pulumi("stack", "import", input=whole)


@pytest.mark.usefixtures("without_outputs")
@pytest.mark.exhaustive
def test_a_droplet_that_a_failed_up_left_in_no_output_shows_its_bill_and_its_log(site):
    site.host.run(STOP_TRITON)
    report = as_json(site.project, "status", code=1)
    assert (report["health"], report["spend"]["hourlyUsd"]) == ("not deployed", 0.76)
    assert f"droplet {site.number} bills" in report["notes"][0]
    assert "echo has the token [hidden]" in site.project.tritonup("logs", "-n", 10_000).stdout


def _filled(query, variables):
    for name, value in variables.items():
        query = query.replace(name, value)
    return query
