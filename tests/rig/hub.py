"""A read-only Hugging Face Hub with the rig's few models. Meta's models are gated."""

import hashlib
import re
from pathlib import Path

from tests.rig import downloads
from tests.rig.web import Reply

API = re.compile(r"/api/models/([^/]+/[^/]+)(?:/(revision|tree)/([^/]+)(/.*)?)?")
FILE = re.compile(r"/([^/]+/[^/]+)/(resolve)/([^/]+)(/.+)")


def _refuse(status, code, message, headers=()):
    said = {"X-Error-Code": code, "X-Error-Message": message}
    return Reply(status, {"error": message}, dict(headers) | said)


def _object_id(file: Path) -> str:
    return hashlib.sha1(f"{file.parent.name}/{file.name}".encode()).hexdigest()


def answer(path: str) -> Reply:
    if not (match := API.fullmatch(path) or FILE.fullmatch(path)):
        return Reply(404, {"error": "Sorry, we can't find the page you are looking for."})
    model, action, revision, name = match.groups()
    if model.startswith("meta-llama/"):
        return _refuse(401, "GatedRepo", f"Access to model {model} is restricted.")
    if model not in downloads.MODELS:
        return _refuse(401, "RepoNotFound", "Invalid username or password.")
    folder = downloads.snapshot(model)
    if revision not in (None, "main", folder.name):
        return _refuse(404, "RevisionNotFound", f"Invalid rev id: {revision}")
    files = {f"/{file.name}": file for file in sorted(folder.iterdir())}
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
                "path": file.name,
                "size": file.stat().st_size,
                "oid": _object_id(file),
            }
            for file in files.values()
        ]
        return Reply(200, entries)
    siblings = [{"rfilename": file.name, "size": file.stat().st_size} for file in files.values()]
    about = {"id": model, "sha": folder.name, "private": False, "gated": False, "tags": []}
    return Reply(200, about | {"siblings": siblings})
