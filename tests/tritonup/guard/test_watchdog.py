import ast
import io
import json
import os
import socket
import subprocess
import sys
import time
import zipfile
from dataclasses import asdict, replace

import pytest

from tests.rig.web import Reply, Server
from tests.tritonup.guard.support import HOUR, deletions, deploy
from tritonup.guard import bundle, months, watchdog, words
from tritonup.guard.errors import ForeignError, GuardError
from tritonup.guard.ledger import Limits
from tritonup.guard.month_record import MonthRecord
from tritonup.targets.digitalocean import droplet_tags, droplets
from tritonup.targets.digitalocean.api import BadTokenError, DigitalOceanApi
from tritonup.targets.digitalocean.month_tags import TagStore

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the watchdog runs on Linux")

METRICS = """\
# TYPE nv_inference_request_success counter
nv_inference_request_success{{model="a }} 7",version="1"}} {finished}
nv_inference_request_failure{{model="a",reason="OTHER",version="1"}} 0
nv_inference_pending_request_count{{model="a",version="1"}} {pending}
nv_cpu_utilization {noise}
"""


class Host:
    """A droplet's watchdog, with a clock that the test moves and a Triton that it sets."""

    def __init__(self, api, webhook, folder):
        self.api, self.webhook, self.folder = api, webhook, folder
        self.client = DigitalOceanApi(api.token, api.url)
        self.finished, self.pending, self.triton_up = 0, 0, True
        self.activity = folder / "activity"
        bound = socket.socket()
        bound.bind(("127.0.0.1", 0))
        self.metrics_address = bound.getsockname()
        self.server = Server(bound, self._metrics)

    def _metrics(self, request):
        text = METRICS.format(finished=self.finished, pending=self.pending, noise=time.time())
        return Reply(200, text.encode()) if self.triton_up else Reply(502)

    def arm(self, age=0, **limits):
        self.id, self.ledger = deploy(self.api, age=age, **limits)
        self.config = watchdog.Config(
            droplet_id=self.id,
            deployment_id=self.ledger.identity.deployment_id,
            api_url=self.api.url,
            token=self.api.guard_token,
            notify_url=self.webhook.url,
            state_file=str(self.folder / "state.json"),
            metrics_url="http://{}:{}/metrics".format(*self.metrics_address),
            inference_address="127.0.0.77",
            activity_files=[str(self.activity)],
        )

    def survives(self, seconds):
        watchdog.run(self.config, self.ledger.started + seconds)
        return self.id in self.api.droplets

    def extend(self, **limits):
        self.rewrite(replace(self.ledger, limits=Limits(**limits)))

    def rewrite(self, ledger):
        self.ledger = self.ledger.succeeded_by(ledger)
        droplets.write_all(self.client, self.ledger)


@pytest.fixture
def host(api, webhook, tmp_path):
    made = Host(api, webhook, tmp_path)
    yield made
    made.server.close()


def test_at_its_deadline_a_droplet_says_why_and_deletes_itself_alone(host, api, webhook):
    other, _ = deploy(api, age=9 * HOUR, ttl=HOUR)
    host.arm(ttl=2 * HOUR)
    assert host.survives(60)
    assert not host.survives(2 * HOUR)
    assert list(api.droplets) == [other]
    assert "because of its ttl of 2h. It has cost $1.52." in webhook.texts[-1]
    (ending,) = droplet_tags.endings(host.config.deployment_id, api.tags)
    assert (ending.cause, ending.spent_usd, ending.droplet_id) == ("ttl", 1.52, host.id)


def test_a_jobs_droplet_deletes_itself_once_its_leases_end_and_never_warns_of_that(host, webhook):
    host.arm(ttl=9 * HOUR)
    host.rewrite(replace(host.ledger, leased=True))
    for job, seconds in (("a" * 16, 300), ("b" * 16, 500)):
        lease = (host.config.deployment_id, job, host.ledger.started + seconds)
        host.client.tag_droplet(host.id, droplet_tags.encode_lease(*lease))
    assert host.survives(499)
    assert webhook.texts == []
    assert not host.survives(500)
    assert "because of the end of its last job's lease" in webhook.texts[-1]


@pytest.fixture
def record(host):
    """The droplet has an allowance of $1, in a month that has just begun."""
    first = months.start(months.of(time.time()) + 1)
    host.arm(age=time.time() - first - 60)
    record = MonthRecord(TagStore(host.client), "00ab12cd34ef")
    host.rewrite(record.reserve(host.ledger, 1, host.ledger.started))
    host.api.droplets[host.id]["created_at"] = words.iso(host.ledger.started)
    return record


def test_a_droplet_ends_itself_within_the_month_and_settles(host, record, webhook):
    assert host.survives(4600)
    assert not host.survives(4617)
    assert "because of the stack's monthly budget of $1.00" in webhook.texts[-1]
    spend = record.read(host.ledger.started + 9 * HOUR)
    assert (round(spend.spent_usd, 3), spend.reserved_usd) == (1, 0)


def test_a_droplet_that_outlives_its_report_counts_on(host, record, api):
    api.fail(422, method="DELETE", path="/v2/droplets")
    with pytest.raises(GuardError):
        host.survives(4617)
    assert not host.survives(3 * HOUR)
    assert record.read(host.ledger.started + 9 * HOUR).spent_usd >= 3 * 0.76


def test_one_of_two_droplets_that_ends_does_not_settle_for_both(host, record, api):
    both = replace(host.ledger, meter=host.ledger.meter.at_rate(1.52, host.ledger.started))
    host.rewrite(replace(both, limits=Limits(idle_timeout=60)))
    api.add_droplet(tags=api.droplets[host.id]["tags"])
    assert not host.survives(60)
    assert record.read(host.ledger.started + 60).left_usd(1) == 0


@pytest.mark.parametrize("hosts_clock", [-9 * HOUR, 24 * HOUR])
@pytest.mark.parametrize("limit", ["ttl", "idle_timeout"])
def test_limits_follow_the_clouds_clock_and_not_the_hosts(host, api, hosts_clock, limit):
    api.clock_offset = -hosts_clock
    host.arm(age=hosts_clock, **{limit: HOUR})
    host.activity.touch()
    assert host.survives(hosts_clock + HOUR - 300)
    assert not host.survives(hosts_clock + HOUR + 300)


def test_use_counts_while_the_api_refuses(host, api):
    host.arm(idle_timeout=600)
    host.finished = 3
    api.fail(401)
    with pytest.raises(BadTokenError):
        host.survives(500)
    assert host.survives(1099)
    assert not host.survives(1100)


def test_the_check_fails_for_a_token_that_cannot_read_tags(host, api):
    host.arm(ttl=600)
    token = api.new_token(*api._scopes[api.guard_token] - {"tag:read"})
    with pytest.raises(GuardError, match="tag:read"):
        watchdog.check(replace(host.config, token=token))


def test_limits_that_were_moved_in_the_tags_count(host):
    host.arm(budget_usd=1)
    assert host.survives(60)
    host.extend(budget_usd=2)
    assert host.survives(2 * HOUR)
    assert not host.survives(2.6 * HOUR)


@pytest.mark.parametrize("triton_up", [True, False])
def test_scrapes_are_not_use_and_a_server_that_never_came_up_is_idle(host, webhook, triton_up):
    host.arm(idle_timeout=600)
    host.triton_up = triton_up
    assert host.survives(300)
    assert host.survives(599)
    assert not host.survives(600)
    assert "idle timeout" in webhook.texts[-1]


def test_an_inference_is_use_also_after_a_restart_but_the_restart_is_not(host):
    host.arm(idle_timeout=600)
    for seconds, host.finished in [(500, "1e+06"), (1000, 3), (1500, 0), (1599, 0)]:
        assert host.survives(seconds)
    assert not host.survives(1600)


def test_use_and_idleness_are_told_apart_on_a_disk_that_takes_no_new_file(host):
    host.arm(idle_timeout=600)
    assert host.survives(0)
    (host.folder / "state.new").mkdir()
    host.finished = 3
    assert host.survives(500)
    assert host.survives(1099)
    assert not host.survives(1100)


def test_a_request_that_waits_or_runs_is_use(host):
    host.arm(idle_timeout=600)
    host.pending = 1
    assert host.survives(1000)
    host.pending = 0
    with socket.create_connection(host.metrics_address, source_address=("127.0.0.77", 0)):
        assert host.survives(2000)
    with socket.create_connection(host.metrics_address):  # As a health check's is.
        assert not host.survives(2600)


def test_a_deployment_step_is_use(host):
    host.arm(idle_timeout=600)
    host.activity.touch()
    os.utime(host.activity, (0, host.ledger.started + 1000))
    assert host.survives(1599)
    assert not host.survives(1600)


def test_an_idle_copy_from_a_snapshot_leaves_the_original(host, api):
    host.arm(idle_timeout=600)
    api.droplets[host.id]["networks"]["v4"] = [{"type": "public", "ip_address": "192.0.2.1"}]
    assert host.survives(HOUR)


def test_a_refused_deletion_is_retried_and_reported_once(host, api, webhook):
    host.arm(idle_timeout=600)
    api.fail(422, method="DELETE", times=2)
    for seconds in (600, 615):
        with pytest.raises(GuardError, match="422"):
            host.survives(seconds)
    assert not host.survives(630)
    assert sum("Tearing down" in text for text in webhook.texts) == 1


def test_an_extension_calls_off_a_teardown_that_has_not_gone_through(host, api):
    host.arm(ttl=600)
    api.fail(422, method="DELETE")
    with pytest.raises(GuardError):
        host.survives(600)
    host.extend(ttl=HOUR)
    assert host.survives(615)


def test_it_deletes_without_a_disk_a_webhook_or_the_scope_to_leave_a_report(host, api, webhook):
    host.arm(ttl=600)
    webhook.status = 500
    token = api.new_token(*api._scopes[api.guard_token] - {"tag:create"})
    host.config = replace(host.config, token=token, state_file=str(host.folder / "no/state.json"))
    assert not host.survives(600)


def test_limits_that_someone_took_off_the_droplet_still_hold(host, api):
    host.arm(ttl=600)
    assert host.survives(0)
    api.droplets[host.id]["tags"].pop()
    assert host.survives(599)
    assert not host.survives(600)


def test_a_droplet_that_cannot_guard_itself_says_so_once(host, api, webhook):
    host.arm(ttl=600)
    api.droplets[host.id]["tags"].clear()
    with pytest.raises(ForeignError):
        host.survives(600)
    api.revoke(api.guard_token)
    with pytest.raises(BadTokenError):
        host.survives(615)
    assert deletions(api) == []
    assert len(webhook.texts) == 1
    assert "cannot delete itself, and goes on billing" in webhook.texts[0]


def test_the_check_fails_for_a_token_that_does_not_see_the_droplet(host, api):
    host.arm(ttl=600)
    watchdog.check(host.config)
    api.remove_droplet(host.id)
    with pytest.raises(GuardError, match="same DigitalOcean team"):
        watchdog.check(host.config)


@pytest.mark.parametrize(
    ("build", "beyond"), [(bundle.watchdog, set()), (bundle.aws_function, {"boto3", "botocore"})]
)
def test_a_bundle_needs_only_itself_and_python_3_10(build, beyond):
    archive = zipfile.ZipFile(io.BytesIO(build()))
    assert {entry.date_time for entry in archive.infolist()} == {(1980, 1, 1, 0, 0, 0)}
    imported, files = set(), archive.namelist()
    packages = {n.rpartition("/")[0].replace("/", ".") for n in files if n.endswith("__init__.py")}
    for name in archive.namelist():
        for node in ast.walk(ast.parse(archive.read(name), feature_version=(3, 10))):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.module in packages:
                imported |= {f"{node.module}.{alias.name}" for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module)
    imported -= {name.removesuffix(".py").replace("/", ".") for name in archive.namelist()}
    assert {name.split(".")[0] for name in imported} - sys.stdlib_module_names == beyond


@pytest.mark.integration
def test_the_packed_watchdog_outlasts_api_errors_and_a_hanging_webhook(host, api, webhook):
    host.arm(age=HOUR, ttl=600)
    webhook.hangs = True
    api.fail(429, method="GET")
    api.fail(500, method="DELETE", times=2)
    (program := host.folder / "guard.pyz").write_bytes(bundle.watchdog())
    (config := host.folder / "config.json").write_text(json.dumps(asdict(host.config)))
    command = [sys.executable, "-I", "-S", program, "run", config]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert api.droplets == {}
    assert "because of its ttl" in done.stdout
    assert api.guard_token not in done.stdout + done.stderr
