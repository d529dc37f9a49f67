"""The receiver over real HTTP. It gets SNS's certificate from a function, never from a host."""

import base64
import json
import socket
import threading
import time
import uuid
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from hypothesis import given
from hypothesis import strategies as st

from tests.tritonup.guard.senders import SECRET, alertmanager, budget_text, post, signed
from tests.tritonup.guard.support import until
from tritonup.guard import web
from tritonup.guard.alerts.alert import RejectedAlertError
from tritonup.guard.alerts.journal import Journal
from tritonup.guard.alerts.receiver import MOST_BYTES, Receiver
from tritonup.guard.alerts.shared_secret import SharedSecret
from tritonup.guard.alerts.sns import Sns
from tritonup.guard.errors import GuardError

TOPIC = "arn:aws:sns:us-east-1:123456789012:costs"
ORIGIN = "https://sns.us-east-1.amazonaws.com"
CERTIFICATE_URL = f"{ORIGIN}/SimpleNotificationService-9c6465fa7f48f5cacd23014631ec1136.pem"
SHARED = SharedSecret("shop", "do-gpu", SECRET)
KEY, OTHER_KEY = (rsa.generate_private_key(65537, 1024) for _ in range(2))
_NAME = x509.Name.from_rfc4514_string("CN=sns.amazonaws.com")
_DATES = (datetime(2020, 1, 1, tzinfo=UTC), datetime(2099, 1, 1, tzinfo=UTC))
CERTIFICATE = (
    x509.CertificateBuilder(_NAME, _NAME, KEY.public_key(), 1, *_DATES)
    .sign(KEY, hashes.SHA256())
    .public_bytes(serialization.Encoding.PEM)
)


def sns(text, *, age=0, version="1", key=KEY, unsigned=None, **fields):
    sent = datetime.now(UTC) - timedelta(seconds=age)
    message = {
        "Type": "Notification",
        "MessageId": str(uuid.uuid4()),
        "TopicArn": TOPIC,
        "Message": text,
        "Timestamp": sent.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
    } | fields
    canonical = "".join(f"{name}\n{message[name]}\n" for name in sorted(message)).encode()
    digest = hashes.SHA1() if version == "1" else hashes.SHA256()
    signature = base64.b64encode(key.sign(canonical, padding.PKCS1v15(), digest)).decode()
    proof = {"SignatureVersion": version, "Signature": signature, "SigningCertURL": CERTIFICATE_URL}
    return "/sns", {"Content-Type": "text/plain"}, json.dumps(message | proof | (unsigned or {}))


def alarm(state="ALARM", name="spend", endpoint="e1"):
    trigger = {"Dimensions": [{"value": endpoint, "name": "EndpointName"}]}
    return json.dumps({"AlarmName": name, "NewStateValue": state, "Trigger": trigger})


def confirmation(url):
    return sns(
        "Visit the SubscribeURL.", Type="SubscriptionConfirmation", SubscribeURL=url, Token="t"
    )


class Running:
    def __init__(self, folder):
        self.journal = Journal(folder / "alerts.sqlite")
        self.fetched, self.torn_down, self.log = [], [], []
        self.sns_is_up = self.cloud_is_up = True

    def fetch(self, url):
        if not self.sns_is_up:
            raise web.NoAnswerError("timed out")
        self.fetched.append(url)
        return CERTIFICATE

    def tear_down(self, alert):
        if not self.cloud_is_up:
            raise GuardError("the cloud is down")
        self.torn_down.append(alert)

    @contextmanager
    def serving(self):
        sources = {"/sns": Sns([TOPIC], ["spend"], self.fetch)}
        sources |= {"/alertmanager": SHARED.alertmanager, "/signed": SHARED.signed}
        address = ("127.0.0.1", 0)
        with Receiver(address, sources, self.journal, self.tear_down, self.log.append) as server:
            threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
            self.address = server.server_address
            try:
                yield self
            finally:
                server.shutdown()

    def post(self, request):
        return post("http://{}:{}".format(*self.address), request)

    def settled(self):
        until(lambda: not self.journal.pending())
        return self.torn_down


@pytest.fixture
def receiver(tmp_path):
    with Running(tmp_path).serving() as running:
        yield running


ACCEPTED = {
    "AWS Budget spend is at $1,204.12": lambda: sns(budget_text("spend"), Subject="AWS Budgets"),
    "CloudWatch alarm spend": lambda: sns(alarm(), version="2", age=3000),
    "Alertmanager: GpuSpend": lambda: alertmanager(),
    "from  cron": lambda: signed(reason="from\n\x1bcron"),
}


@pytest.mark.parametrize("reason", ACCEPTED)
def test_an_alert_causes_one_teardown_however_often_it_comes(receiver, reason):
    request = ACCEPTED[reason]()
    assert [receiver.post(request) for _ in range(2)] == [202, 200]
    assert [alert.reason for alert in receiver.settled()] == [reason]
    assert receiver.post(request) == 200
    assert len(receiver.settled()) == 1


REFUSED = {
    "SNS, another key": (403, lambda: sns(alarm(), key=OTHER_KEY)),
    "SNS, altered": (403, lambda: sns(alarm("OK"), unsigned={"Message": alarm()})),
    "SNS, unsigned": (403, lambda: sns(alarm(), unsigned={"Signature": None})),
    "SNS, unknown version": (400, lambda: sns(alarm(), version="3")),
    "SNS, another topic": (403, lambda: sns(alarm(), TopicArn=TOPIC.replace("123", "999"))),
    "SNS, replayed": (403, lambda: sns(alarm(), age=2 * 3600)),
    "SNS, resolved": (200, lambda: sns(alarm("OK"))),
    "SNS, another alarm": (200, lambda: sns(alarm(name="disk"))),
    "SNS, another budget": (200, lambda: sns(budget_text("marketing"))),
    "SNS, a forecast": (200, lambda: sns(budget_text("spend", kind="FORECASTED"))),
    "SNS, other text": (200, lambda: sns("AWS Budgets: SNS Topic Verified!")),
    "Alertmanager, wrong token": (401, lambda: alertmanager(secret="é" * 20)),
    "Alertmanager, resolved": (200, lambda: alertmanager(status="resolved")),
    "Alertmanager, another stack": (200, lambda: alertmanager(tritonup_stack="prod")),
    "Alertmanager, another project": (200, lambda: alertmanager(tritonup_project="lab")),
    "Alertmanager, no stack": (200, lambda: alertmanager(tritonup_stack=None)),
    "signed, wrong secret": (401, lambda: signed(secret="x" * 20)),
    "signed, altered": (401, lambda: (*signed(stack="prod")[:2], signed()[2])),
    "signed, replayed": (403, lambda: signed(age=400)),
    "signed, from the future": (403, lambda: signed(age=-400)),
    "signed, another stack": (403, lambda: signed(stack="prod")),
    "unknown path": (404, lambda: ("/", *signed()[1:])),
    "deep JSON": (400, lambda: ("/sns", {}, "[" * 100_000)),
}


def test_forged_replayed_resolved_and_foreign_alerts_delete_nothing(receiver):
    answers = {name: receiver.post(make()) for name, (_, make) in REFUSED.items()}
    assert answers == {name: status for name, (status, _) in REFUSED.items()}
    assert receiver.settled() == []
    assert receiver.log and SECRET not in "".join(receiver.log)


def test_a_malformed_request_is_refused_and_not_quoted(receiver, caplog, capfd):
    with socket.create_connection(receiver.address) as sender:
        head = (
            f"POST /alertmanager HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {SECRET}\x01\r\n\r\n"
        )
        sender.sendall(head.encode())
        assert b" 400 " in sender.makefile("rb").readline()
    assert SECRET not in caplog.text + capfd.readouterr().err + "".join(receiver.log)


def test_an_oversized_alert_is_refused_unread(receiver):
    with socket.create_connection(receiver.address) as sender:
        sender.sendall(
            b"POST /signed HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % (MOST_BYTES + 1)
        )
        assert b" 413 " in sender.makefile("rb").readline()


@pytest.mark.parametrize(
    "origin",
    [
        "http://sns.us-east-1.amazonaws.com",
        "https://sns.eu-west-1.amazonaws.com",
        f"{ORIGIN}.example.invalid",
        f"{ORIGIN}@example.invalid",
        f"{ORIGIN}:8443",
    ],
)
def test_only_urls_on_the_topics_own_host_are_fetched(origin):
    fetched = []
    source = Sns([TOPIC], [], lambda url: fetched.append(url) or CERTIFICATE)
    certificate_elsewhere = sns(alarm(), unsigned={"SigningCertURL": f"{origin}/a.pem"})
    for _, _, body in (certificate_elsewhere, confirmation(f"{origin}/?Token=t")):
        with pytest.raises(RejectedAlertError, match="is not one of"):
            source({}, body.encode(), time.time())
    assert fetched == [CERTIFICATE_URL]


def test_a_subscription_is_confirmed_and_sns_is_asked_to_retry_while_it_cannot_be(receiver):
    url = f"{ORIGIN}/?Action=ConfirmSubscription&TopicArn={TOPIC}&Token=t"
    receiver.sns_is_up = False
    assert receiver.post(confirmation(url)) == 503
    receiver.sns_is_up = True
    assert receiver.post(confirmation(url)) == 200
    assert (receiver.fetched, receiver.settled()) == ([CERTIFICATE_URL, url], [])


def test_an_alert_keeps_the_deployment_or_endpoint_that_it_names(receiver):
    receiver.post(sns(budget_text("tritonup-0123456789abcdef")))
    receiver.post(sns(alarm(endpoint="theirs")))
    budget, watched = receiver.settled()
    assert (budget.deployment_id, budget.month_usd) == ("0123456789abcdef", 1204.12)
    assert watched.endpoint_name == "theirs"


def test_an_accepted_alert_survives_a_restart_and_so_does_the_memory_of_it(tmp_path):
    request, first = signed(), Running(tmp_path)
    first.cloud_is_up = False
    with first.serving():
        assert first.post(request) == 202
        until(lambda: "will be tried again: the cloud is down" in "".join(first.log))
    with Running(tmp_path).serving() as second:
        assert len(second.settled()) == 1
        assert second.post(request) == 200


_JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=5) | st.sampled_from(["firing", "do-gpu"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("labels"), inner),
    max_leaves=4,
)


@given(st.sampled_from(["Type", "Message", "Timestamp", "MessageId", "Signature"]), _JSON)
def test_a_malformed_message_is_refused_and_breaks_nothing(field, value):
    source = Sns([TOPIC], [], lambda url: CERTIFICATE)
    with pytest.raises(RejectedAlertError):
        source({}, sns(alarm(), unsigned={field: value})[2].encode(), time.time())
    with pytest.raises(RejectedAlertError):
        body = json.dumps({"alerts": value}).encode()
        SHARED.alertmanager({"authorization": f"Bearer {SECRET}"}, body, time.time())
