import socket
import time
from dataclasses import replace

import pytest

from tests.rig.digitalocean.protocol import WITH_DROPLETS
from tests.rig.web import Reply, Server
from tests.tritonup.guard.support import HOUR, deletions, deploy
from tritonup.guard import web
from tritonup.guard.errors import ForeignError, GuardError
from tritonup.guard.ledger import Limits
from tritonup.targets.digitalocean import api, droplets
from tritonup.targets.digitalocean.api import (
    BadTokenError,
    DigitalOceanApi,
    DigitalOceanError,
    ScopeError,
)


@pytest.fixture
def client(api):
    return DigitalOceanApi(api.token, api.url)


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The waits that were asked for. Each takes a hundredth of its time."""
    asked, sleep = [], time.sleep
    monkeypatch.setattr(
        time, "sleep", lambda seconds: (asked.append(seconds), sleep(seconds / 100))
    )
    return asked


@pytest.fixture
def elsewhere():
    """Starts a server that is not DigitalOcean."""
    servers = []

    def start(answer):
        bound = socket.socket()
        bound.bind(("127.0.0.1", 0))
        servers.append(Server(bound, answer))
        return f"http://127.0.0.1:{bound.getsockname()[1]}"

    yield start
    for server in servers:
        server.close()


def test_deployments_are_found_on_every_page_of_both_listings(api, client):
    api.max_per_page = 2
    cpu = next(slug for slug in api.sizes if not slug.startswith("gpu"))
    ours = [deploy(api, size=size)[0] for size in ["gpu-4000adax1-20gb"] * 3 + [cpu] * 3]
    api.add_droplet(tags=["tritonup", "production"])
    assert sorted(droplet.id for droplet in droplets.find(client)) == ours


def test_rate_limits_and_server_errors_are_waited_out(api, client, pauses):
    droplet_id, made = deploy(api)
    api.fail(429, times=1, method="GET")
    api.fail(500, times=2, method="DELETE")
    api.fail(503, times=1, method="DELETE", after=True)
    droplets.delete(client, droplet_id, made.identity.deployment_id)
    assert api.droplets == {}
    assert pauses[0] == 1  # As Retry-After asked.


def test_an_outage_ends_in_an_error_and_never_reads_as_gone(api):
    droplet_id, made = deploy(api)
    api.fail(500, times=None)
    with pytest.raises(DigitalOceanError, match="500"):
        droplets.delete(
            DigitalOceanApi(api.token, api.url, patience=0), droplet_id, made.identity.deployment_id
        )


@pytest.mark.parametrize("reply", [Reply(404, b"<html>"), Reply(200, b"<html>"), Reply(200, b"{}")])
def test_the_answer_of_a_proxy_never_reads_as_gone(elsewhere, reply):
    with pytest.raises(DigitalOceanError):
        DigitalOceanApi("token", elsewhere(lambda request: reply), patience=0).droplet(1)


def test_the_token_does_not_follow_a_redirect(api, elsewhere):
    url = elsewhere(lambda request: Reply(302, b"", {"Location": f"{api.url}/v2/sizes"}))
    with pytest.raises(DigitalOceanError, match="302"):
        DigitalOceanApi(api.token, url).sizes()
    assert api.requests == []


def test_a_request_ends_at_its_deadline(webhook):
    webhook.hangs = True
    with pytest.raises(web.NoAnswerError):
        web.request("POST", webhook.url, body=b'{"text": ""}', timeout=0.05)


def test_a_deletion_counts_only_once_the_droplet_is_no_longer_listed(api, client):
    api.delete_delay = 3600
    droplet_id, made = deploy(api)
    with pytest.raises(GuardError, match="has not confirmed"):
        droplets.delete(client, droplet_id, made.identity.deployment_id, timeout=0.05)
    api.remove_droplet(droplet_id)
    droplets.delete(client, droplet_id, made.identity.deployment_id)


def test_a_droplet_of_another_deployment_is_not_deleted(api, client):
    (droplet_id, _), (_, other) = deploy(api), deploy(api)
    with pytest.raises(ForeignError, match="lacks the tag"):
        droplets.delete(client, droplet_id, other.identity.deployment_id)
    assert deletions(api) == []


def test_a_sweep_takes_one_deployments_strays_and_then_its_tags(api, client):
    (kept, made), (other, _) = deploy(api), deploy(api)
    api.add_droplet(tags=api.droplets[kept]["tags"])
    droplets.sweep(client, made.identity.deployment_id, keep=float(kept))
    assert set(api.droplets) == {kept, other}
    droplets.sweep(client, made.identity.deployment_id)
    assert set(api.droplets) == {other}
    assert api.tags == set(api.droplets[other]["tags"])


def test_written_limits_are_read_back_and_old_ones_do_not_pile_up(api, client):
    droplet_id, made = deploy(api, budget_usd=1)
    for usd in (2, 3, 4):
        made = made.succeeded_by(replace(made, limits=Limits(usd)))
        droplets.write(client, droplets.live(client, made.identity.deployment_id), made)
    assert droplets.live(client, made.identity.deployment_id).ledger == made
    assert len(api.droplets[droplet_id]["tags"]) == len(api.tags) == 5


def test_the_droplets_own_price_and_age_count_where_they_are_higher(api, client):
    droplet_id, made = deploy(api, age=HOUR)
    droplet = replace(droplets.find(client)[0], hourly_usd=4, created=made.started - HOUR)
    assert droplet.id == droplet_id
    assert droplet.metered(made).meter.spent(made.started + HOUR) == pytest.approx(8)


@pytest.mark.parametrize("offset", [-24 * HOUR, 0, 9 * HOUR])
def test_the_time_is_digitaloceans_whatever_this_computer_says(api, client, offset):
    api.clock_offset = offset
    before = api.now().timestamp()
    assert client.droplet(1) is None
    assert before - 1 <= client.now() <= api.now().timestamp()


def test_a_ttl_that_was_written_by_a_fast_clock_counts_from_the_droplets_creation(api, client):
    droplet_id, made = deploy(api, age=-24 * HOUR, ttl=8 * HOUR)
    api.droplets[droplet_id]["created_at"] = f"{api.now():%Y-%m-%dT%H:%M:%SZ}"
    [droplet] = droplets.find(client)
    assert droplet.metered(made).deadline == droplet.created + 8 * HOUR


def test_a_bad_token_and_a_missing_scope_are_told_apart_and_not_retried(api):
    with pytest.raises(BadTokenError, match="mistyped, expired or revoked"):
        DigitalOceanApi("dop_v1_wrong", api.url).sizes()
    with pytest.raises(ScopeError, match="/v2/customers/my/balance"):
        DigitalOceanApi(api.guard_token, api.url).month_to_date_usd()
    assert len(api.requests) == 2
    with pytest.raises(BadTokenError) as refusal:
        DigitalOceanApi("s3cret\nmore", api.url)
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize("variable", api.TOKEN_VARIABLES)
def test_either_token_variable_serves(api, monkeypatch, variable):
    with pytest.raises(BadTokenError, match="DIGITALOCEAN_TOKEN is not set"):
        DigitalOceanApi.from_environment()
    monkeypatch.setenv("DIGITALOCEAN_API_URL", api.url + "/")
    monkeypatch.setenv(variable, api.token + "\r\n")
    api.month_to_date_usage = "12.50"
    assert DigitalOceanApi.from_environment().month_to_date_usd() == 12.5


def test_last_months_bill_does_not_count_against_this_month(elsewhere):
    stale = {"month_to_date_usage": "900.00", "generated_at": "2020-01-31T23:00:00Z"}
    assert (
        DigitalOceanApi("token", elsewhere(lambda request: Reply(200, stale))).month_to_date_usd()
        == 0
    )


def test_a_guard_token_is_checked_without_touching_a_droplet(api):
    droplet_id, _ = deploy(api)
    droplets.check_guard_token(DigitalOceanApi(api.guard_token, api.url))
    for token, said in [
        ("dop_v1_wrong", "does not accept `guardToken`"),
        (api.new_token("tag:read"), "lacks the scope droplet:read"),
        (api.new_token("droplet:read"), "lacks the scope droplet:delete and the scope tag:read"),
        (api.new_token("droplet:delete", *WITH_DROPLETS), "lacks the scope tag:read, so"),
    ]:
        with pytest.raises(GuardError, match=said):
            droplets.check_guard_token(DigitalOceanApi(token, api.url))
    assert list(api.droplets) == [droplet_id]


def test_up_still_knows_a_droplet_that_lost_one_tag_but_nothing_deletes_it(api, client):
    (droplet_id, made), _ = deploy(api), deploy(api)
    deployment_id, tags = made.identity.deployment_id, api.droplets[droplet_id]["tags"]
    tags.remove(f"tritonup:{deployment_id}")
    live = droplets.live(client, deployment_id)
    assert (live.id, live.ledger, live.tags) == (droplet_id, made, tuple(tags))
    assert droplets.find(client, deployment_id) == []
