"""A model or an app, as the checks that are the same for both see it."""

import posixpath
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

from packaging.utils import canonicalize_name

from tritonup.check.package_names import Supply, supply_of
from tritonup.check.report import ModelFindings
from tritonup.code.program import Program, Use
from tritonup.repository.files import Listing
from tritonup.repository.findings import Severity
from tritonup.repository.requirements import RequirementLine, parse_requirement
from tritonup.repository.source import REQUIREMENTS

Say = Callable[[Severity, str, str, str, int | None], None]
"""Takes a finding's severity, its path below the folder, its cause, its fix and its line."""


class Code:
    """What one program surely imports and opens. It keeps no syntax tree, since those are large."""

    def __init__(self, program: Program) -> None:
        self.start, self.place = program.start, program.strings.folder
        self._folder, self._files = program.modules.folder, program.modules.files
        self._version = program.version
        imports = program.sure.imports if program.sure else ()
        self.imports = [
            Use("." * name.level + name.dotted, module.path, line) for name, module, line in imports
        ]
        self.opened = list(program.opened())

    @cached_property
    def program(self) -> Program:
        """Read again, when a fault is in sight."""
        return Program(self._folder, self._files, self.start, self._version)

    def may_write(self, path: str) -> bool:
        """Whether a call that does not just read it gets that path, or a folder above it."""
        place = self.below_folder(path) or posixpath.normpath(path)
        for text in self.program.handed_on:
            other = self.below_folder(text) or posixpath.normpath(text)
            above = f"{place}/".startswith(f"{other}/") or (other == "." and "\0" in text)
            if above or path in text.split():  # The last is a command line.
                return True
        return False

    def below_folder(self, path: str) -> str | None:
        """The path from its folder, if it starts from there. An app's relative paths do."""
        if not self._version and not path.startswith("/"):
            path = f"{self.place}/{path}"
        return posixpath.relpath(path, self.place) if path.startswith("/\0") else None


@dataclass
class Shipment:
    folder: Path
    listing: Listing
    say: Say
    requirements: list[RequirementLine]
    system_packages: list[RequirementLine]
    list_file: Path
    """Its requirements.txt, or where that would be."""
    code: list[Code] = field(default_factory=list)
    is_app: bool = False

    def opens(self, path: str) -> bool:
        """Whether its code surely reads that file, as it was shipped."""
        parent, name = posixpath.split(path)
        # Given a folder, transformers takes safetensors, and else PyTorch's own files.
        beside = (other for other in self.listing.files if posixpath.dirname(other) == parent)
        preferred = (name.startswith("model") and "safetensors" in name) or (
            name.startswith("pytorch_model") and not any(".safetensors" in one for one in beside)
        )
        names = [path, *[parent or "."] * preferred]
        return any(
            code.below_folder(use.value) in names
            and not (code.program.fetches or code.may_write(use.value))
            for code in self.code
            for use in code.opened
        )


def shipment_of(report: ModelFindings, code: list[Code]) -> Shipment:
    source = report.source
    own = next(filter(REQUIREMENTS.fullmatch, source.listing.files), "requirements.txt")
    lines, system = source.requirements, source.system_packages
    return Shipment(
        source.folder, source.listing, report.in_file, lines, system, source.folder / own, code
    )


def supply_from(lines: list[str]) -> Supply:
    """What these lines of requirements install."""
    return supply_of(package_of(line) for line in lines if not line.startswith("-"))


@lru_cache(maxsize=1024)
def package_of(line: str) -> str:
    """In the form that `supply_of` takes. A URL alone has no name."""
    wanted = parse_requirement(line)
    if not wanted:
        return ""
    return canonicalize_name(wanted.name) + "[" * bool(wanted.extras or wanted.url)
