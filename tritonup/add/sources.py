"""Tell what kind of source the user has named, and draft its model."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tritonup.add.draft import AddError, Draft
from tritonup.add.files import SUFFIXES, draft_file
from tritonup.add.folder import FolderModel
from tritonup.add.from_pretrained import draft_pretrained
from tritonup.add.hub import HubModel
from tritonup.add.hub_name import parse_hub_name
from tritonup.add.language_model import draft_hub_gguf
from tritonup.add.names import name_from, require_valid
from tritonup.add.task import GENERATING
from tritonup.backends.served.vllm import gguf_files
from tritonup.errors import suggest
from tritonup.progress import OnProgress, silent
from tritonup.repository.selection import at_home

_PATH = re.compile(r"[./~]|[A-Za-z]:\\")
_HUB_GGUF = re.compile(r"[^/]+/[^/]+/.+\.gguf")


@dataclass(frozen=True, kw_only=True)
class Choices:
    """The options of `tritonup add`. Those from `inputs` on are for files."""

    name: str | None = None
    task: str | None = None
    trust_remote_code: bool = False
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    requirements: Sequence[str] = ()
    max_batch_size: int | None = None
    trust_pickle: bool = False


def draft_source(
    source: str, choices: Choices, *, confirm: Callable[[str], bool], report: OnProgress = silent
) -> Draft:
    """What is on this computer goes before a Hugging Face model of the same name."""
    if choices.name is not None:
        require_valid(choices.name)
    path = _on_this_computer(source)
    if path and not path.is_dir():
        return _draft_file(path, choices, confirm, report)
    if (
        choices.inputs
        or choices.outputs
        or choices.requirements
        or choices.max_batch_size is not None
    ):
        raise AddError(
            "--input, --output, --requirement and --max-batch-size are for a model file. Add this "
            "model without them, and then edit its config.pbtxt or requirements.txt."
        )
    model: FolderModel | HubModel
    if path:
        model = FolderModel.find(path)
    else:
        model = HubModel.find(wanted := parse_hub_name(source))
        if wanted.file or wanted.quantization:
            title = re.sub(r"(?i)[-._]gguf$", "", model.title)
            return draft_hub_gguf(model, wanted, choices.name or name_from(title), choices.task)
    name = choices.name or name_from(model.title)
    return draft_pretrained(model, name, choices.task, trusted=choices.trust_remote_code)


def _draft_file(
    path: Path, choices: Choices, confirm: Callable[[str], bool], report: OnProgress
) -> Draft:
    if choices.task and not (choices.task in GENERATING and path.suffix.lower() == ".gguf"):
        raise AddError(f"{path} is served with the tensors that it has. Leave --task out.")
    return draft_file(
        path,
        choices.name or name_from(re.sub(r"-[0-9]{5}-of-[0-9]{5}$", "", path.stem)),
        inputs=choices.inputs,
        outputs=choices.outputs,
        requirements=choices.requirements,
        max_batch_size=choices.max_batch_size,
        trust_pickle=choices.trust_pickle,
        confirm=confirm,
        report=report,
    )


def _on_this_computer(source: str) -> Path | None:
    """Refuses what can only be a path, and leads nowhere."""
    path = at_home(Path(source))
    if source and os.path.exists(path):  # noqa: PTH110 (`Path.exists` raises for a long name)
        if not (path.is_dir() or path.is_file()):
            raise AddError(f"{path} is neither a file nor a folder. Save the model to a file.")
        return path
    place, quantization = gguf_files.split_quantization(str(path))
    if quantization and os.path.isdir(place):  # noqa: PTH112
        try:
            return gguf_files.on_disk(str(path))[0]
        except gguf_files.NoSuchFile as refusal:
            raise AddError(f"{place}: {refusal}") from None
    named_as_file = path.suffix.lower() in SUFFIXES and not re.search(r"://|\.co/|@", source)
    if _PATH.match(source) or (named_as_file and not _HUB_GGUF.fullmatch(source)):
        raise AddError(f"There is no file or folder {source[:300]}.{_nearest(path)}")
    return None


def _nearest(path: Path) -> str:
    try:
        near = suggest(path.name, (entry.name for entry in path.parent.iterdir()))
    except (OSError, ValueError):
        near = ""
    return near or " Check the path."
