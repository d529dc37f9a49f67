"""Read a model's `requirements.txt` into lines that mean the same on any computer."""

import re
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from tritonup.errors import RepositoryError
from tritonup.repository.config import read_text

_INCLUDE = re.compile(r"(?:-r|--requirement)[\s=]*(.+)")
_INDEX_OPTION = re.compile(
    r"(?:-i|--index-url|--extra-index-url|-f|--find-links)[\s=]*https?://\S+"
    r"|--(?:trusted-host|only-binary|no-binary)[\s=]+\S+|--pre|--prefer-binary"
)
_REMOTE = re.compile(r"(?:git\+)?(?:https?|ssh)://\S+")
_HASH = re.compile(r"\s+--hash[\s=]\S+")


def read_requirements(path: Path, above: tuple[Path, ...] = ()) -> list[str]:
    """The file's requirements and index options, with `-r` followed and comments dropped.

    Hashes are dropped too: pip demands them of every package or none, and the backends add some.
    """
    if path.resolve() in above:
        raise RepositoryError(f"{path} includes itself through `-r`. Remove that line.")
    lines: list[str] = []
    pending = ""
    for number, raw in enumerate([*read_text(path).split("\n"), ""], 1):
        pending += re.sub(r"(^|\s)#.*", "", raw).rstrip()
        if pending.endswith("\\"):
            pending = pending[:-1]
            continue
        line, pending = _HASH.sub("", pending).strip(), ""
        if include := _INCLUDE.fullmatch(line):
            if not (included := path.parent / include[1]).is_file():
                raise RepositoryError(f"{path}:{number}: there is no file {included}.")
            lines += read_requirements(included, (*above, path.resolve()))
        elif _INDEX_OPTION.fullmatch(line) or _REMOTE.fullmatch(line):
            lines.append(line)
        elif line:
            lines.append(_requirement(line, f"{path}:{number}"))
    return lines


def parse_requirement(line: str) -> Requirement | None:
    """The requirement on a line from `read_requirements`; `None` for an option or a bare URL."""
    try:
        return Requirement(line)
    except InvalidRequirement:
        return None


def _requirement(line: str, place: str) -> str:
    parsed = parse_requirement(line)
    if (
        parsed is None
        or (parsed.url or "").startswith("file:")
        or (line.endswith(".whl")
        and not parsed.url)
    ):
        raise RepositoryError(
            f"{place}: not a requirement that a server can install. Write a package's name, such "
            "as `pillow>=10`, or its URL; paths on this computer do not travel with the model."
        )
    return str(parsed)
