"""Collects the findings about one model."""

import os
import posixpath
from collections import Counter
from pathlib import Path
from typing import get_args

from tritonup.errors import suggest
from tritonup.model_config import model_config_pb2
from tritonup.repository.config import CONFIG
from tritonup.repository.findings import Finding, Severity
from tritonup.repository.pbtxt import Where
from tritonup.repository.source import ModelFolder
from tritonup.text import counted

_MOST = 200


class ModelFindings:
    """Findings are placed at a field of the config, or in another file."""

    def __init__(self, source: ModelFolder) -> None:
        self.source = source
        self.config = source.config
        self.findings: list[Finding] = []
        self.fed: set[str] = set()
        """The inputs that ensembles give it."""
        self._unlisted: Counter[Severity] = Counter()
        self._tally_at = 0

    def sure(self, *fields: str) -> bool:
        """Whether these top-level fields were read whole."""
        return all(map(self.source.document.sure, fields))

    def error(self, where: Where, cause: str, fix: str) -> None:
        self.add("error", where, cause, fix)

    def warn(self, where: Where, cause: str, fix: str) -> None:
        self.add("warning", where, cause, fix)

    def add(self, severity: Severity, where: Where, cause: str, fix: str) -> None:
        """Nothing is said of a field that could not be read: that has its own error."""
        document = self.source.document
        if not document.sure(*where):
            return
        if document.path.name in self.source.listing.files:
            self.in_file(severity, document.path.name, cause, fix, document.line(*where))
        else:
            self.in_file(severity, "", cause, fix)

    def in_file(
        self, severity: Severity, path: str, cause: str, fix: str, line: int | None = None
    ) -> None:
        """`path` is below the model's folder."""
        # Warnings stop first, so that they cannot crowd out an error.
        if len(self.findings) < (_MOST if severity == "error" else _MOST // 2):
            self.findings.append(Finding(severity, self.path(path), line, cause, fix))
        else:
            self.leave_out(severity)

    def leave_out(self, severity: Severity, count: int = 1) -> None:
        """Count findings that are too many to list, in one that says so."""
        if not self._unlisted:
            self._tally_at = len(self.findings)
        self._unlisted[severity] += count
        counts = " and ".join(counted(n, f"more {kind}") for kind, n in self._unlisted.items())
        cause, fix = f"It has {counts}, too many to list.", "Fix the others, and check again."
        gravest = min(self._unlisted, key=get_args(Severity).index)
        tally = Finding(gravest, self.source.folder, None, cause, fix)
        self.findings[self._tally_at : self._tally_at + 1] = [tally]

    def require_file(self, where: Where, path: str, what: str) -> int | None:
        """The size of a file that the config names. One that the release lacks is an error."""
        listing, path = self.source.listing, posixpath.normpath(path)
        if path in listing.files:
            return listing.files[path].st_size
        if path.startswith("../"):
            # Another model's folder may be deployed too.
            other = self.source.folder.parent / path.split("/")[1] / CONFIG
            unsure = path.count("/") > 1 and os.path.exists(other)  # noqa: PTH110 (never raises)
            end = "may not be" if unsure else "is not"
            cause = f"{what} `{path}` is outside the model's folder, so it {end} deployed."
            self.add("warning" if unsure else "error", where, cause, "Move it into the folder.")
        elif path not in listing.broken and self.source.document.sure(*where):
            near = suggest(path, list(listing.files)[:1000]).strip()
            cause = f"{what} is missing; config.pbtxt:{self.source.document.line(*where)} names it."
            self.in_file("error", path.lstrip("/"), cause, near or "Add it, or correct the name.")
        return None

    def path(self, below: str) -> Path:
        return self.source.folder / below


def type_name(data_type: int) -> str:
    """`TYPE_FP32` for its number."""
    known = model_config_pb2.DataType.DESCRIPTOR.values_by_number
    return str(known[data_type].name if data_type in known else data_type)


def type_number(name: str) -> int:
    return int(model_config_pb2.DataType.Value(name))


def element_bytes(data_type: int) -> int:
    """The size of one element; 0 for a string, whose size varies."""
    name = type_name(data_type)
    bits = name.removeprefix("TYPE_").lstrip("UINTFPB")
    return int(bits) // 8 if bits.isdigit() else int(name == "TYPE_BOOL")
