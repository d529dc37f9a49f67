"""Read `apt.txt`, the Ubuntu packages that a model or an app needs in its image."""

import re
from pathlib import Path

from tritonup.repository.findings import FaultyFile, Finding, error
from tritonup.repository.requirements import RequirementLine
from tritonup.repository.text import read_text

APT = "apt.txt"
# A name may not end in `-`, with which apt would remove the package.
_PACKAGE = re.compile(r"[a-z0-9][a-z0-9+.-]{0,99}[a-z0-9+](=[A-Za-z0-9.+:~-]{0,99}[A-Za-z0-9])?")
_MOST = 200


def scan_system_packages(path: Path, findings: list[Finding]) -> list[RequirementLine]:
    """The file's packages, without its comments. Faults go to `findings`."""
    try:
        lines = read_text(path).split("\n")
    except FaultyFile as fault:
        findings.append(fault.finding)
        return []
    named = (
        RequirementLine(text, path, number)
        for number, line in enumerate(lines, 1)
        if (text := line.partition("#")[0].strip())
    )
    packages: list[RequirementLine] = []
    for count, line in enumerate(named):
        if count == _MOST:
            cause = f"It lists more than the limit of {_MOST} packages."
            findings.append(error(path, cause, "Build them into your own `image`.", line.number))
            break
        if _PACKAGE.fullmatch(line.text):
            packages.append(line)
        else:
            fix = "Write one name on each line, such as `libgl1`, with no command or option."
            findings.append(error(path, "This is not a package's name.", fix, line.number))
    return packages
