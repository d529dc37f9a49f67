"""What a pod gets: the archive of a release, and the scripts that start and watch it."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path

from tritonup import backends, model_processes
from tritonup.app import launcher
from tritonup.app.release import NAME as APP
from tritonup.archive import Archive
from tritonup.backends import PORTABLE
from tritonup.backends.served import causes
from tritonup.front.companion import Companion
from tritonup.openai import shipping
from tritonup.repository import Release
from tritonup.repository.files import ModelFile

_CONTAINER = Path(__file__).with_name("container")


def scripts() -> dict[str, str]:
    """By file name. As text, since line ends differ between checkouts."""
    own = (_CONTAINER / name for name in ("fetch.py", "install.py", "serve.py", "alive.py"))
    shared = (Path(model_processes.__file__), Path(causes.__file__))
    return {path.name: path.read_text("utf-8") for path in (*own, *shared)}


def front_files(front: Companion) -> dict[str, str]:
    """By file name. Not among `scripts`, a change of which replaces every stack's pods."""
    code = {path: content.decode() for path, content in shipping.files().items()}
    return {
        "front.py": (_CONTAINER / "front.py").read_text("utf-8"),
        "bundle.json": json.dumps({"requirements": shipping.REQUIREMENTS, "files": code}),
        "settings.json": front.settings(),
    }


def pack(release: Release, *, gpu: bool) -> Archive:
    """`models/`, the portable `backends/` that the image may lack, and `plan.json`."""
    release = release if gpu or release.app else release.on_cpu()
    portable = [PORTABLE[name] for name in release.backends if name in PORTABLE]
    # Here and not in the pod's spec, since an index's URL may hold a password.
    plan = {
        "requirements": release.requirements,
        "backends": {m.name: m.backend for m in release.models if m.backend != "ensemble"},
        "portable": {b.name: b.gpu_requirements if gpu else b.requirements for b in portable},
        "app": release.app and f"models/{APP}/{launcher.FOLDER}",
    }
    files = [replace(f, path=f"models/{f.path}") for f in Archive.of_models(release.models).files]
    files.append(ModelFile.of_bytes("plan.json", json.dumps(plan, sort_keys=True).encode()))
    with tempfile.TemporaryDirectory(prefix="tritonup-") as scratch:
        for backend in portable:
            backends.install(backend.name, Path(scratch, "backends"))
        for path in sorted(filter(Path.is_file, Path(scratch).rglob("*"))):
            name = path.relative_to(scratch).as_posix()
            files.append(ModelFile.of_bytes(name, path.read_bytes()))
    return Archive(tuple(files))
