"""A read-only Hugging Face Hub with the rig's few models. Meta's models are gated.

A token that it does not know counts as none.
"""

import functools
import hashlib
import json
import math
import re
import socket
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tests.rig import downloads
from tests.rig.web import Reply, Server

API = re.compile(r"/api/models/([^/]+/[^/]+)(?:/(revision|tree)/([^/]+)(/.*)?)?")
FILE = re.compile(r"/([^/]+/[^/]+)/(resolve)/(refs/pr/[0-9]+|[^/]+)(/.+)")

LLAMA = "meta-llama/Llama-3.2-3B-Instruct"
_BEHIND_LLAMA = "HuggingFaceTB/SmolLM2-135M-Instruct"
RENAMED = "former-owner/Llama-3.2-3B-Instruct"  # Redirects to LLAMA.
PRIVATE_OWNER = "private/"  # A test's repositories of this owner are for APPROVED_TOKEN alone.
APPROVED_TOKEN = "hf_rig_approved_for_llama"
UNAPPROVED_TOKEN = "hf_rig_never_asked_for_llama"
WAITING_TOKEN = "hf_rig_asked_for_llama"
NARROW_TOKEN = "hf_rig_fine_grained"  # It lacks the permission to read gated repositories.
EXPIRED_TOKEN = "hf_rig_expired"  # Refused for public models too.
_USERS = (APPROVED_TOKEN, UNAPPROVED_TOKEN, WAITING_TOKEN, NARROW_TOKEN)


def _refuse(status, code, message, headers=()):
    said = {"X-Error-Message": message} | ({"X-Error-Code": code} if code else {})
    return Reply(status, {"error": message}, dict(headers) | said)


def _object_id(file: Path) -> str:
    return hashlib.sha1(f"{file.parent.name}/{file.name}".encode()).hexdigest()


def token_of(request) -> str:
    return request.headers.get("Authorization", "").removeprefix("Bearer ")


def _gate(model: str, token: str) -> Reply | None:
    """Who is not signed in gets 401, and who is gets 403."""
    restricted = f"Access to model {model} is restricted"
    if token not in _USERS:
        return _refuse(401, "GatedRepo", f"{restricted}. Please log in.")
    if token == NARROW_TOKEN:
        said = "Please enable access to public gated repositories in your fine-grained token"
        return _refuse(403, None, f"{said} settings to view this repository.")
    if token == WAITING_TOKEN:
        said = f"Your request to access model {model} is awaiting a review from the repo authors."
        return _refuse(403, "GatedRepo", said)
    if (model, token) != (LLAMA, APPROVED_TOKEN):
        return _refuse(403, "GatedRepo", f"{restricted} and you are not in the authorized list.")
    return None


def answer(path: str, more: dict[str, Path] | None = None, token: str = "") -> Reply:
    """`more` has a test's own repositories, as folders that are named for their commits.

    Such folders beside one are its earlier commits.
    """
    if not (match := API.fullmatch(path) or FILE.fullmatch(path)):
        return Reply(404, {"error": "Sorry, we can't find the page you are looking for."})
    model, action, revision, name = match.groups()
    more, gated = more or {}, model.startswith("meta-llama/")
    if token == EXPIRED_TOKEN:
        return _refuse(401, None, "Invalid credentials in Authorization header")
    if model == RENAMED:
        return Reply(307, headers={"Location": path.replace(RENAMED, LLAMA)})
    # Anybody may list a gated model's files.
    if gated and (action == "resolve" or model != LLAMA) and (refusal := _gate(model, token)):
        return refusal
    known = model in (*downloads.MODELS, *downloads.RARE_MODELS, *more, LLAMA)
    if not known or (model.startswith(PRIVATE_OWNER) and token != APPROVED_TOKEN):
        if token in _USERS:
            return _refuse(404, "RepoNotFound", "Repository not found")
        return _refuse(401, None, "Invalid username or password.")
    folder = more.get(model) or downloads.snapshot(_BEHIND_LLAMA if model == LLAMA else model)
    if model in more and re.fullmatch("[0-9a-f]{40}", revision or ""):
        folder = next(folder.parent.glob(revision), folder)
    if revision not in (None, "main", folder.name):
        return _refuse(404, "RevisionNotFound", f"Invalid rev id: {revision}")
    files = {f"/{file.relative_to(folder)}": file for file in sorted(folder.rglob("*.*"))}
    commit = {"X-Repo-Commit": folder.name}
    if action == "resolve" and name in files:
        file = files[name]
        about = {"ETag": f'"{_object_id(file)}"', "Content-Length": str(file.stat().st_size)}
        return Reply(200, file.open("rb"), commit | about)
    if name not in (None, "/"):
        return _refuse(404, "EntryNotFound", "Entry not found", commit)
    if action == "tree":
        entries = [
            {
                "type": "file",
                "path": name[1:],
                "size": file.stat().st_size,
                "oid": _object_id(file),
            }
            for name, file in files.items()
        ]
        return Reply(200, entries)
    siblings = [{"rfilename": name[1:], "size": f.stat().st_size} for name, f in files.items()]
    about = {"id": model, "sha": folder.name, "tags": [], "gated": gated and "manual"}
    about["private"] = model.startswith(PRIVATE_OWNER)
    return Reply(200, about | _derived(files) | {"siblings": siblings})


def _derived(files: dict[str, Path]) -> dict:
    """What the Hub reads from a model's card and from the header of its weights."""
    about, counts = {}, Counter()
    card = files["/README.md"].read_text() if "/README.md" in files else ""
    if tag := re.search(r"(?m)^pipeline_tag: (\S+)", card):
        about["pipeline_tag"] = tag[1]
    with suppress(KeyError, ValueError), files["/model.safetensors"].open("rb") as stream:
        header = json.loads(stream.read(min(int.from_bytes(stream.read(8), "little"), 1 << 24)))
        header.pop("__metadata__", None)
        for tensor in header.values():
            counts[tensor["dtype"]] += math.prod(tensor["shape"])
        about["safetensors"] = {"parameters": counts, "total": counts.total()}
    return about


def serve_on(listener: socket.socket, more=None, observer=lambda *_: None) -> Server:
    def respond(request):
        path, token = unquote(urlsplit(request.path).path), token_of(request)
        observer(request.command, path, token)
        return answer(path, more, token)

    return Server(listener, respond)


def _serve(more, observer) -> tuple[Server, str]:
    server = serve_on(socket.create_server(("127.0.0.1", 0)), more, observer)
    return server, f"http://127.0.0.1:{server.socket.getsockname()[1]}"


@functools.cache
def shared_endpoint() -> str:
    """A value for `HF_ENDPOINT` that works for as long as this process runs."""
    return _serve({}, lambda *_: None)[1]


@contextmanager
def on_loopback(more: dict[str, Path], asked: list | None = None):
    """Yields a value for `HF_ENDPOINT`, and the list of the files that are downloaded from it.

    `asked` gets the path and the token of every request.
    """
    downloaded = []

    def observe(method, path, token):
        if asked is not None:
            asked.append((path, token))
        if method == "GET" and (match := FILE.fullmatch(path)):
            downloaded.append(match[1] + match[4])

    server, url = _serve(more, observe)
    try:
        yield url, downloaded
    finally:
        server.close()
