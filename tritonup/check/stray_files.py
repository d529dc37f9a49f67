"""What a release would carry by mistake: secrets, and weights that are not all there."""

import posixpath
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tritonup.check.checkpoint import shards_of
from tritonup.check.model_files import ModelContents
from tritonup.check.packed_environment import packed_file
from tritonup.check.report import ModelFindings
from tritonup.check.shipment import shipment_of
from tritonup.check.whole_files import JUDGED, damage_of
from tritonup.repository.files import Listing
from tritonup.repository.findings import FaultyFile, Finding, quoted, warning
from tritonup.repository.text import line_at

_SMALL = 32 << 10
_MOST_OPENED = 2000
_SECRET_NAMES = re.compile(
    r"\.env(\.(?!example$|sample$|template$|dist$).*)?|.+\.env|\.envrc|\.netrc|\.pypirc"
    r"|\.git-credentials|credentials|id_(rsa|dsa|ecdsa|ed25519)|.+\.(p12|pfx|ppk)"
)
# With the start of the key itself, since code that only mentions the header is harmless.
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY( BLOCK)?-----(\s|\\[nr])*(Proc-Type|[A-Za-z0-9+/]{4})"
)
_POINTER = "version https://git-lfs.github.com/spec/"
_PASS_SECRETS = "and pass secrets with `pulumi config set --secret --path env.NAME`."


class _Suspect(NamedTuple):
    path: str
    finding: Finding
    is_damaged: bool = False


def check_stray_files(report: ModelFindings, contents: ModelContents) -> None:
    source = report.source
    needed = {*contents.weights, packed_file(report)} - {*contents.files}
    judged = {*contents.files}
    if report.findings:
        faulty = {each.file for each in report.findings if each.severity == "error"}
        judged |= {path for path in needed if report.path(path) in faulty}
    keep_out = "Move it out of the model's folder"
    for path, found, damaged in (
        *_suspects(source.folder, source.listing, keep_out),
        *_damaged(source.folder, source.listing, needed, judged),
        *(_incomplete(source.folder, source.listing) if contents.code else ()),
    ):
        if not (damaged and path in judged):
            fatal = damaged and (path in needed or shipment_of(report, contents.code).opens(path))
            severity = "error" if fatal else found.severity
            report.in_file(severity, path, found.cause, found.fix, found.line)


def check_app_stray_files(
    folder: Path, listing: Listing, opens: Callable[[str], bool] = lambda path: False
) -> list[Finding]:
    """Warnings, but for a damaged file of which `opens` says that the script surely reads it."""
    suspects = (
        *_suspects(folder, listing, "Name it in `appExclude`"),
        *_damaged(folder, listing),
        *_incomplete(folder, listing),
    )
    return [
        replace(found, severity="error") if damaged and opens(path) else found
        for path, found, damaged in suspects
    ]


def _damaged(
    folder: Path, listing: Listing, needed: Collection[str] = (), judged: Collection[str] = ()
) -> Iterator[_Suspect]:
    # Packages come with broken files for their own tests.
    others = (p for p in listing.files if p.endswith(JUDGED) and "/site-packages/" not in p)
    others = (p for p in others if listing.files[p].st_size or not p.endswith(".bin"))
    for path in dict.fromkeys([*sorted(needed), *islice(others, _MOST_OPENED)]):
        if path in listing.files and path not in judged:
            with suppress(FaultyFile):  # Cutting the release will say.
                if damage := damage_of(folder / path, listing.files[path].st_size):
                    yield _Suspect(path, warning(folder / path, *damage), is_damaged=True)


def _incomplete(folder: Path, listing: Listing) -> Iterator[_Suspect]:
    """Hugging Face models whose index lists a file that they lack."""
    for path in (path for path in listing.files if path.endswith("model.safetensors.index.json")):
        names = shards_of(folder / path)
        beside = path.removesuffix(posixpath.basename(path))
        if absent := [name for name in names if beside + name not in listing.files]:
            cause = f"It lists {quoted(absent)}, which the folder lacks."
            yield _Suspect(path, warning(folder / path, cause, "Download the whole model."), True)


def _suspects(folder: Path, listing: Listing, keep_out: str) -> Iterator[_Suspect]:
    files, fix = listing.files, f"{keep_out}, {_PASS_SECRETS}"
    named = {path for path in files if _SECRET_NAMES.fullmatch(path.rpartition("/")[2])}
    for path in sorted(named):
        cause = "Its name suggests that it holds secrets, and it would be copied to the server."
        yield _Suspect(path, warning(folder / path, cause, fix))
    small = (p for p, status in files.items() if 0 < status.st_size <= _SMALL and p not in named)
    for path in islice(sorted(small, key=lambda path: path.count("/")), _MOST_OPENED):
        try:
            with open(f"{folder}/{path}", "rb", buffering=0) as stream:  # noqa: PTH123 (twice as fast)
                text = stream.read().decode("latin-1")
        except OSError:
            continue  # It was readable when it was listed; cutting the release will say.
        if "PRIVATE KEY" in text and (key := _PRIVATE_KEY.search(text)):
            cause = "It holds a private key, and it would be copied to the server."
            yield _Suspect(path, warning(folder / path, cause, fix, line_at(text, key.start())))
        elif text.startswith(_POINTER):
            cause = "It is a Git LFS pointer, not the file itself."
            fetch = "Fetch the real file with `git lfs pull`."
            yield _Suspect(path, warning(folder / path, cause, fetch), is_damaged=True)
