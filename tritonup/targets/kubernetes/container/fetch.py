"""Download a release and verify it: `fetch.py URL REGION DIGEST FOLDER`.

NVIDIA's images have no S3 client, so this signs its one request itself.
"""

import hashlib
import hmac
import http.client
import json
import os
import shutil
import signal
import sys
import tarfile
import time
import urllib.error
import urllib.request
import zlib
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple
from urllib.parse import urlencode, urlsplit
from xml.etree import ElementTree

PAUSES = (1, 2, 5, 10)
SECONDS = 60
NO_BODY = hashlib.sha256(b"").hexdigest()
MEND = "Delete it from the bucket, and run `pulumi up`."


class Refused(Exception):
    """Trying again would not help."""


class Key(NamedTuple):
    id: str
    secret: str
    token: str = ""


def find_key(region: str) -> Key:
    """The stack's own key, or the service account's role in either of the ways that EKS has."""
    env = os.environ
    if env.get("AWS_ACCESS_KEY_ID"):
        return Key(env["AWS_ACCESS_KEY_ID"], env["AWS_SECRET_ACCESS_KEY"])
    if token_file := env.get("AWS_WEB_IDENTITY_TOKEN_FILE"):
        form = {
            "Action": "AssumeRoleWithWebIdentity",
            "Version": "2011-06-15",
            "RoleArn": env["AWS_ROLE_ARN"],
            "RoleSessionName": "tritonup",
            "WebIdentityToken": Path(token_file).read_text().strip(),
        }
        domain = "amazonaws.com.cn" if region.startswith("cn-") else "amazonaws.com"
        url = env.get("AWS_ENDPOINT_URL_STS") or f"https://sts.{region}.{domain}/"
        with urllib.request.urlopen(url, urlencode(form).encode(), SECONDS) as answer:
            tree = ElementTree.parse(answer)
        names = ("AccessKeyId", "SecretAccessKey", "SessionToken")
        return Key(*(tree.findtext(f".//{{*}}{name}", "") for name in names))
    if agent := env.get("AWS_CONTAINER_CREDENTIALS_FULL_URI"):
        token = Path(env["AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"]).read_text().strip()
        request = urllib.request.Request(agent, headers={"Authorization": token})
        with urllib.request.urlopen(request, timeout=SECONDS) as answer:
            found = json.load(answer)
        return Key(found["AccessKeyId"], found["SecretAccessKey"], found["Token"])
    raise Refused(
        "The pod's service account has no AWS role. Give it one, or set `storageKeyId` and "
        "`storageSecret`."
    )


def signed_headers(url: str, region: str, key: Key, now: float) -> dict[str, str]:
    """Signature Version 4, for a GET with no query."""
    stamp, parts = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now)), urlsplit(url)
    headers = {"host": parts.netloc, "x-amz-content-sha256": NO_BODY, "x-amz-date": stamp}
    if key.token:
        headers["x-amz-security-token"] = key.token
    names, lines = ";".join(headers), [f"{name}:{value}" for name, value in headers.items()]
    request = "\n".join(["GET", parts.path, "", *lines, "", names, NO_BODY])
    scope = f"{stamp[:8]}/{region}/s3/aws4_request"
    text = f"AWS4-HMAC-SHA256\n{stamp}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
    signature = f"AWS4{key.secret}".encode()
    for part in (*scope.split("/"), text):
        signature = hmac.digest(signature, part.encode(), "sha256")
    fields = f"Credential={key.id}/{scope}, SignedHeaders={names}, Signature={signature.hex()}"
    return {**headers, "authorization": f"AWS4-HMAC-SHA256 {fields}"}


def unpack(stream: IO[bytes], folder: Path) -> str:
    """Write the files, and return the hash that `Archive.digest` gives for them."""
    shutil.rmtree(folder, ignore_errors=True)
    listing = []
    with tarfile.open(fileobj=stream, mode="r|gz", encoding="utf-8", bufsize=1 << 16) as archive:
        for member in archive:
            name = PurePosixPath(member.name)
            content = archive.extractfile(member) if member.isreg() else None
            if content is None or name.is_absolute() or ".." in name.parts:
                raise Refused(f"The archive holds {member.name!a}, which no release does. {MEND}")
            path, digest, executable = folder / name, hashlib.sha256(), bool(member.mode & 0o100)
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                while chunk := content.read(1 << 20):
                    digest.update(chunk)
                    file.write(chunk)
            path.chmod(0o755 if executable else 0o644)
            listing.append((member.name, digest.hexdigest(), executable))
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest()


def attempt(url: str, region: str, digest: str, folder: Path) -> None:
    try:
        headers = signed_headers(url, region, find_key(region), time.time())
        request = urllib.request.Request(url, headers=headers)
        with urllib.request.urlopen(request, timeout=SECONDS) as answer:
            found = unpack(answer, folder)
    except urllib.error.HTTPError as error:
        if error.code >= 500 or error.code in (408, 429):
            raise
        advice = "If it is missing, `pulumi up` uploads it again."
        if error.code != 404:  # S3 answers 403 for a missing key, to those who may not list.
            advice += " The pods' key or role must be allowed to read it, and `region` be right."
        raise Refused(f"{error.url} answers {error.code} {error.reason}. {advice}") from None
    if found != digest:
        raise Refused(f"The hash of {url} is {found}, so it is not this release. {MEND}")


def fetch(url: str, region: str, digest: str, folder: Path) -> None:
    for pause in (*PAUSES, None):
        try:
            return attempt(url, region, digest, folder)
        except (
            OSError,
            EOFError,
            http.client.HTTPException,
            tarfile.TarError,
            zlib.error,
        ) as error:
            if pause is None:
                raise Refused(
                    f"Could not get {url}: {error}. If the pods need another address than this "
                    f"computer, set `storageUrlInCluster`. If the archive is damaged: {MEND}"
                ) from None
            print(f"The download failed, and starts again in {pause} s: {error}", flush=True)
            time.sleep(pause)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # A first process has no default.
    try:
        fetch(sys.argv[1], sys.argv[2], sys.argv[3], Path(sys.argv[4]))
    except Refused as refusal:
        sys.exit(str(refusal))
    print(f"Fetched and verified {sys.argv[3]}")
