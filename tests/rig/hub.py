"""A read-only Hugging Face Hub with the rig's few models. Meta's models are gated."""

import hashlib
import re
import socket
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tests.rig import downloads
from tests.rig.web import Reply, Server

API = re.compile(r"/api/models/([^/]+/[^/]+)(?:/(revision|tree)/([^/]+)(/.*)?)?")
FILE = re.compile(r"/([^/]+/[^/]+)/(resolve)/([^/]+)(/.+)")


def _refuse(status, code, message, headers=()):
    said = {"X-Error-Code": code, "X-Error-Message": message}
    return Reply(status, {"error": message}, dict(headers) | said)


def _object_id(file: Path) -> str:
    return hashlib.sha1(f"{file.parent.name}/{file.name}".encode()).hexdigest()


def answer(path: str, more: dict[str, Path] | None = None) -> Reply:
    """`more` has a test's own repositories, as folders that are named for their commits."""
    if not (match := API.fullmatch(path) or FILE.fullmatch(path)):
        return Reply(404, {"error": "Sorry, we can't find the page you are looking for."})
    model, action, revision, name = match.groups()
    if model.startswith("meta-llama/"):
        return _refuse(401, "GatedRepo", f"Access to model {model} is restricted.")
    if model not in (*downloads.MODELS, *(more or ())):
        return _refuse(401, "RepoNotFound", "Invalid username or password.")
    folder = (more or {}).get(model) or downloads.snapshot(model)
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
    about = {"id": model, "sha": folder.name, "private": False, "gated": False, "tags": []}
    return Reply(200, about | {"siblings": siblings})


@contextmanager
def on_loopback(more: dict[str, Path]):
    """Yields a value for `HF_ENDPOINT`, and the list of the files that are downloaded from it."""
    downloaded = []

    def respond(request):
        path = unquote(urlsplit(request.path).path)
        if request.command == "GET" and (match := FILE.fullmatch(path)):
            downloaded.append(match[1] + match[4])
        return answer(path, more)

    server = Server(socket.create_server(("127.0.0.1", 0)), respond)
    try:
        yield f"http://127.0.0.1:{server.socket.getsockname()[1]}", downloaded
    finally:
        server.close()
