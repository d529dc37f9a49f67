"""The script with which a pod gets its release, against a server on loopback."""

import io
import json
import socket
import tarfile
from datetime import UTC, datetime

import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from hypothesis import given
from hypothesis import strategies as st

from tests.rig.web import Reply, Server
from tritonup.archive import Archive
from tritonup.repository.files import ModelFile
from tritonup.targets.kubernetes.container import fetch

ARCHIVE = Archive(
    (
        ModelFile.of_bytes("models/modèle/1/run me.sh", b"#!/bin/sh\n", executable=True),
        ModelFile.of_bytes("models/modèle/1/weights", bytes(range(256)) * 5000),
        ModelFile.of_bytes("plan.json", b""),
    )
)
WHOLE = ARCHIVE.open().read()
ROLE = """<AssumeRoleWithWebIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/">
<AssumeRoleWithWebIdentityResult><Credentials><SessionToken>session</SessionToken>
<SecretAccessKey>secret</SecretAccessKey><AccessKeyId>ROLE</AccessKeyId></Credentials>
</AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"""


class Storage:
    """Gives its replies in turn."""

    def __init__(self, folder):
        self.replies, self.requests, self.folder = [], [], folder
        bound = socket.socket()
        bound.bind(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{bound.getsockname()[1]}"
        self.server = Server(bound, self._answer)

    def _answer(self, request):
        self.requests.append((dict(request.headers), request.body))
        return self.replies.pop(0)

    def fetch(self, *replies):
        self.replies = list(replies)
        fetch.fetch(f"{self.url}/bucket/key", "us-east-1", ARCHIVE.digest, self.folder)


@pytest.fixture
def storage(monkeypatch, tmp_path):
    monkeypatch.setattr(fetch, "PAUSES", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "KEY")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    running = Storage(tmp_path / "release")
    yield running
    running.server.close()


def test_a_busy_server_and_a_download_that_breaks_off_are_ridden_out(storage):
    storage.fetch(Reply(503), Reply(200, WHOLE[: len(WHOLE) // 2]), Reply(200, WHOLE))
    for file in ARCHIVE.files:
        path = storage.folder / file.path
        assert (path.read_bytes(), bool(path.stat().st_mode & 0o100)) == (
            file.source,
            file.executable,
        )


@pytest.mark.parametrize(
    "files",
    [
        (*ARCHIVE.files[:2], ModelFile.of_bytes("plan.json", b"{}")),
        (*ARCHIVE.files[:2], ModelFile.of_bytes("plan.json", b"", executable=True)),
        (*ARCHIVE.files, ModelFile.of_bytes("more", b"")),
        ARCHIVE.files[:2],
    ],
    ids=["content", "mode", "added", "missing"],
)
def test_an_archive_that_differs_is_refused(storage, files):
    with pytest.raises(fetch.Refused, match="so it is not this release"):
        storage.fetch(Reply(200, Archive(files).open().read()))


@pytest.mark.parametrize(("name", "kind"), [("../out", tarfile.REGTYPE), ("in", tarfile.SYMTYPE)])
def test_nothing_but_files_within_the_folder_is_written(storage, name, kind):
    packed, member = io.BytesIO(), tarfile.TarInfo(name)
    member.type, member.linkname = kind, ".."
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.addfile(member)
    with pytest.raises(fetch.Refused, match="which no release does"):
        storage.fetch(Reply(200, packed.getvalue()))
    assert list(storage.folder.parent.iterdir()) == []


@pytest.mark.parametrize(
    ("replies", "advice"),
    [
        ([Reply(403)], "must be allowed to read it"),
        ([Reply(404)], "uploads it again"),
        ([Reply(500)] * 3, "storageUrlInCluster"),
        ([Reply(200, b"<html>")] * 3, "If the archive is damaged"),
    ],
)
def test_a_failure_names_the_next_step(storage, replies, advice):
    with pytest.raises(fetch.Refused, match=advice):
        storage.fetch(*replies)
    assert len(storage.requests) == len(replies)


@pytest.mark.parametrize("way", ["web identity", "agent"])
def test_a_service_accounts_role_signs_in_place_of_a_key(storage, monkeypatch, tmp_path, way):
    (tmp_path / "token").write_text("of-the-pod\n")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(fetch.Refused, match="has no AWS role"):
        storage.fetch()
    if way == "agent":
        monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", storage.url)
        monkeypatch.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", str(tmp_path / "token"))
        role = json.dumps({"AccessKeyId": "ROLE", "SecretAccessKey": "s", "Token": "session"})
    else:
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", storage.url)
        monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "token"))
        monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::1:role/reader")
        role = ROLE
    storage.fetch(Reply(200, role.encode()), Reply(200, WHOLE))
    signing_in, (headers, _) = storage.requests
    assert "of-the-pod" in str(signing_in)
    assert "Credential=ROLE/" in headers["Authorization"]
    assert headers["X-Amz-Security-Token"] == "session"


@given(
    st.sampled_from(["https://b.s3.eu-west-1.amazonaws.com", "http://minio.storage:9000/b"]),
    st.from_regex(r"[a-z0-9][a-z0-9/.-]{0,40}", fullmatch=True),
    st.from_regex(r"[A-Za-z0-9/+=]{1,40}", fullmatch=True),
    st.sampled_from(["", "session/token+="]),
)
def test_the_signature_is_the_one_that_awss_own_library_makes(origin, path, secret, token):
    request = AWSRequest("GET", f"{origin}/{path}")
    S3SigV4Auth(Credentials("KEY", secret, token or None), "s3", "eu-west-1").add_auth(request)
    now = datetime.strptime(request.headers["X-Amz-Date"], "%Y%m%dT%H%M%S%z").astimezone(UTC)
    key = fetch.Key("KEY", secret, token)
    ours = fetch.signed_headers(request.url, "eu-west-1", key, now.timestamp())
    assert ours["authorization"] == request.headers["Authorization"]
