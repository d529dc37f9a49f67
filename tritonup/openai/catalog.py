"""The models that the front can serve, as Triton and the repository's folder describe them."""

import asyncio
import os
import re
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any, TypeVar

from tritonup.client.signature import Signature
from tritonup.errors import suggest
from tritonup.openai.encoder import Encoder
from tritonup.openai.errors import ApiError, unavailable
from tritonup.openai.language import Language
from tritonup.openai.settings import RECHECK_SECONDS, FrontSettings
from tritonup.openai.sharing import Sharing
from tritonup.openai.upstream import Upstream

Facts = TypeVar("Facts")
_READ_SECONDS = 120
_SHADOW = re.compile(r"next-[0-9a-f]{6}-")  # An ensemble's member, for the length of an update.


class Kind(Enum):
    LANGUAGE = "a language model"
    EMBEDDING = "an embedding model"
    RERANKING = "a reranker"
    SPEECH = "a speech model"


TENSORS = {
    Kind.LANGUAGE: (("text_input",), "text_output"),
    Kind.EMBEDDING: (("text",), "embedding"),
    Kind.RERANKING: (("query", "document"), "score"),
    Kind.SPEECH: (("audio",), "text"),
}


@dataclass
class Model:
    name: str
    signature: Signature
    kind: Kind | None
    folder: Path
    """That of the version which answers."""
    stamp: object
    """Changes with the folder's content."""
    created: int
    checked: float = field(default_factory=time.monotonic)
    sharing: Sharing = field(default_factory=Sharing)
    reading: "asyncio.Task[Any] | None" = None
    last_read: Any = None
    """Stands in while the files are broken, since Triton then goes on with the old model too."""

    async def facts(self, read: Callable[[Path], Facts]) -> Facts:
        """What its files say. They are read once, in a thread, and again after a failure."""
        if self.reading is None:
            self.reading = _shared(asyncio.to_thread(read, self.folder))
        reading = self.reading
        try:
            if not reading.done():
                await asyncio.wait_for(asyncio.shield(reading), _READ_SECONDS)
            self.last_read = reading.result()
        except asyncio.TimeoutError:  # noqa: UP041 (they differ in Python 3.10)
            raise unavailable(f"The tokenizer of `{self.name}` is still on its way.") from None
        except Exception as error:
            if self.last_read is None:
                self.reading = None
                cause = str(error).partition("\n")[0].rstrip(".")
                raise unavailable(
                    f"The files of `{self.name}` cannot be read: {cause}. The front needs them, "
                    "and HF_TOKEN if the model is gated."
                ) from None
        facts: Facts = self.last_read
        return facts


class Catalog:
    def __init__(
        self, upstream: Upstream, repository: Path, settings: Callable[[], FrontSettings]
    ) -> None:
        self._upstream, self._repository, self._settings = upstream, repository, settings
        self._models: dict[str, Model] = {}
        self._lookups: dict[str, asyncio.Task[Model]] = {}

    async def find(self, asked: str) -> Model:
        """By its name or an alias."""
        name = self._settings().aliases.get(asked, asked)
        known = self._models.get(name)
        if known and time.monotonic() - known.checked < RECHECK_SECONDS:
            return known
        if name not in self._folders():  # So no caller's text ever becomes a path.
            self._models.pop(name, None)
            raise await self._unknown(asked, name)
        return await self._recheck(name)

    async def served(self) -> dict[str, Model]:
        """By each name that callers can use."""
        models, failure = {}, None
        for name in self._folders():
            try:
                if not _SHADOW.match(name) and (model := await self._recheck(name)).kind:
                    models[name] = model
            except ApiError as error:
                failure = failure if error.status == 404 else error
        if failure and not models:  # An empty list would hide that Triton is down.
            raise failure
        aliases = self._settings().aliases
        names = {name: name for name in models} | aliases
        return {name: models[meant] for name, meant in names.items() if meant in models}

    async def warm(self) -> None:
        """Read the tokenizers before the first request needs them."""
        for name in self._folders() if self._repository.is_dir() else ():
            with suppress(Exception):  # The first request will say what is wrong.
                model = await self._recheck(name)
                if model.kind not in (None, Kind.SPEECH):
                    await model.facts(Language if model.kind is Kind.LANGUAGE else Encoder)

    def _folders(self) -> list[str]:
        try:
            with os.scandir(self._repository) as entries:
                return sorted(entry.name for entry in entries if entry.is_dir())
        except OSError:
            raise unavailable("The model repository is not in place yet. Try again.") from None

    async def _recheck(self, name: str) -> Model:
        if name not in self._lookups:
            self._lookups[name] = lookup = _shared(self._look_up(name))
            lookup.add_done_callback(lambda _: self._lookups.pop(name))
        return await asyncio.shield(self._lookups[name])

    async def _look_up(self, name: str) -> Model:
        signature, version = await self._upstream.describe(name)
        try:
            folder = _version_folder(self._repository / name, version)
            stamp, created = _stamp(folder), int(folder.stat().st_mtime)
        except OSError:
            raise unavailable(f"The folder of `{name}` is being replaced. Try again.") from None
        model = Model(name, signature, _kind(signature, folder), folder, stamp, created)
        if (known := self._models.get(name)) and known.kind is model.kind:
            model.last_read = known.last_read
            # Until Triton has loaded a new version, the folder of the old one may be gone.
            gone = version is not None and folder.name != str(version)
            if (known.stamp == stamp or gone) and not _failed(known.reading):
                model.reading, model.stamp = known.reading, known.stamp
        self._models[name] = model
        return model

    async def _unknown(self, asked: str, name: str) -> ApiError:
        names = list(await self.served())
        if name != asked:
            cause = f"`{asked}` is an alias of `{name}`, which this stack does not serve."
            fix = " Correct `modelAliases`."
        else:
            cause = f"The model `{asked}` does not exist."
            fix = suggest(asked, names) or " To keep the name, map it to one in `modelAliases`."
        have = f"The models are: {', '.join(names) or 'none'}."
        return ApiError(404, "model_not_found", f"{cause} {have}{fix}", "model")


def _shared(work: Coroutine[Any, Any, Facts]) -> "asyncio.Task[Facts]":
    """A task whose failure is no news if all who waited for it have left."""
    task = asyncio.create_task(work)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return task


def _failed(task: "asyncio.Task[Any] | None") -> bool:
    return bool(task and task.done() and (task.cancelled() or task.exception()))


def _kind(signature: Signature, folder: Path) -> Kind | None:
    if signature.decoupled or signature.stateful:
        is_vllm = signature.generates_text and (folder / "model.json").is_file()
        return Kind.LANGUAGE if is_vllm else None
    inputs = {spec.name: spec.datatype for spec in signature.required_inputs}
    outputs = {spec.name: spec.datatype for spec in signature.outputs}
    for kind, (names, output) in TENSORS.items():
        types = ("BYTES",) if kind is Kind.SPEECH else ("FP16", "FP32", "FP64")
        if inputs == dict.fromkeys(names, "BYTES") and outputs.get(output) in types:
            return None if kind is Kind.LANGUAGE else kind
    return None


def _version_folder(model: Path, version: int | None) -> Path:
    found = {int(path.name): path for path in model.iterdir() if path.name.isdecimal()}
    return found.get(version or 0) or (found[max(found)] if found else model)


def _stamp(folder: Path) -> object:
    files = {path.name: path.lstat() for path in folder.iterdir()}
    return folder.resolve(), {name: (one.st_size, one.st_mtime_ns) for name, one in files.items()}
