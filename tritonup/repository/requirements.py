"""Read a model's `requirements.txt` into lines that mean the same on any computer."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from tritonup.repository.findings import FaultyFile, Finding, error
from tritonup.repository.text import read_text

_MOST_FILES = 32
_MOST_ERRORS = 100
_INCLUDE = re.compile(r"(?:-r|--requirement)[\s=]*(.+)")
_INDEX_OPTION = re.compile(
    r"(?:-i|--index-url|--extra-index-url|-f|--find-links)[\s=]*https?://\S+"
    r"|--(?:trusted-host|only-binary|no-binary)[\s=]+\S+|--pre|--prefer-binary"
)
_REMOTE = re.compile(r"(?:git\+)?(?:https?|ssh)://\S+")
_HASH = re.compile(r" --hash[ =]\S+")
_ARCHIVES = (".whl", ".tar.gz", ".zip")


@dataclass(frozen=True)
class RequirementLine:
    """A requirement or an index option, and where it stands."""

    text: str
    file: Path
    number: int


def scan_requirements(path: Path, findings: list[Finding]) -> list[RequirementLine]:
    """The file's lines, with `-r` followed and comments dropped. Faults go to `findings`.

    Hashes are dropped too: pip demands them of every package or none, and the backends add some.
    """
    faults: list[Finding] = []
    lines = list(_scan(path, (), set(), faults))
    findings += faults[:_MOST_ERRORS]
    return lines


def parse_requirement(line: str) -> Requirement | None:
    """The requirement on one of a model's lines; `None` for an option or a bare URL."""
    try:
        return Requirement(line)
    except (InvalidRequirement, RecursionError):
        return None


def _scan(
    path: Path, above: tuple[Path, ...], seen: set[Path], faults: list[Finding]
) -> Iterator[RequirementLine]:
    above = (*above, path.resolve())
    seen.add(above[-1])
    try:
        text = read_text(path)
    except FaultyFile as fault:
        faults.append(fault.finding)
        return
    for number, line in _logical_lines(text):
        if len(faults) >= _MOST_ERRORS:
            return
        if include := _INCLUDE.fullmatch(line):
            included = path.parent / include[1].strip("\"'")
            if fault_in := _include_fault(included, above, seen):
                faults.append(error(path, *fault_in, number))
            elif included.resolve() not in seen:
                yield from _scan(included, above, seen, faults)
        elif _INDEX_OPTION.fullmatch(line) or _REMOTE.fullmatch(line):
            yield RequirementLine(line, path, number)
        elif requirement := _installable(line):
            yield RequirementLine(str(requirement), path, number)
        else:
            # Without the line's text, since a URL in it may hold a token.
            cause = "This is not a requirement that a server can install."
            fix = (
                "Write a package's name, such as `pillow>=10`, or its URL; "
                "the server cannot install from a path on this computer."
            )
            faults.append(error(path, cause, fix, number))


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line with its continuations, under the number of its start."""
    parts: list[str] = []
    for number, raw in enumerate([*text.split("\n"), ""], 1):
        parts.append(re.sub(r"(^|\s)#.*", "", raw).rstrip())
        if parts[-1].endswith("\\"):
            parts[-1] = parts[-1][:-1]
            continue
        if line := _HASH.sub("", " ".join("".join(parts).split())):
            yield number - len(parts) + 1, line
        parts = []


def _include_fault(
    included: Path, above: tuple[Path, ...], seen: set[Path]
) -> tuple[str, str] | None:
    try:
        found = included.is_file()
    except (OSError, ValueError):
        found = False
    if not found:
        return f"There is no file {included}.", "Add it, or remove this line."
    if included.resolve() in above:
        return f"{included.name} includes itself through `-r`.", "Remove this line."
    if len(seen) >= _MOST_FILES:
        return f"`-r` reaches more than the limit of {_MOST_FILES} files.", "Merge some of them."
    return None


def _installable(line: str) -> Requirement | None:
    parsed = parse_requirement(line)
    if parsed is None or not line.isprintable():
        return None
    local = "://" not in parsed.url or "file:" in parsed.url[:9] if parsed.url else False
    return None if local or (not parsed.url and line.endswith(_ARCHIVES)) else parsed
