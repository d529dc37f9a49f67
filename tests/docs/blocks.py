"""The code blocks of README.md and docs/, and the commands in them."""

import re
import subprocess
import textwrap
from dataclasses import dataclass, replace
from functools import cache

from tests.support.environment import CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").rglob("*.md"))]
PAGES += [CHECKOUT / "CHANGELOG.md"]
RUN = ("sh", "python")
SHOWN = ("console", "json", "text", "yaml")

_PART = re.compile(
    r"^#+ (?P<heading>[^\n]+)$"
    r"|(?:Save\s+this\s+as\s+`(?P<file>[^`]+)`:\n\n)?"
    r"^(?: *<!-- not run: (?P<why>[^\n]+) -->\n)? *```(?P<language>[^\n]*)\n(?P<text>.*?)^ *```$",
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class Step:
    """A shell command, a Python block, or a block to save as a file."""

    page: str
    section: str
    line: int
    language: str
    text: str
    not_run: str = ""
    """The reason, if there is one."""
    file: str = ""
    """Where the page says to save it."""

    def __str__(self):
        return f"{self.page}:{self.line}: {self.text.splitlines()[0]}"


def blocks(page, markdown):
    section = ""
    for part in _PART.finditer(markdown):
        if part["heading"]:
            section = part["heading"]
        else:
            line = markdown.count("\n", 0, part.start("text")) + 1
            text = textwrap.dedent(part["text"])
            why, file = part["why"] or "", part["file"] or ""
            yield Step(page, section, line, part["language"], text, why, file)


def steps(page, markdown):
    """A reason that opens with a command in backticks leaves only that command out."""
    found = []
    for block in blocks(page, markdown):
        if block.file or block.language == "python":
            found.append(block)
        elif block.language == "console":
            for offset, line in enumerate(block.text.splitlines()):
                if line.startswith("$ "):
                    shown = replace(block, line=block.line + offset, text=line[2:], language="sh")
                    found.append(replace(shown, not_run="a transcript"))
        elif block.language == "sh":
            commands = list(_commands(block))
            if named := re.match("`([^`]+)`", block.not_run):
                assert any(one.text.startswith(named[1]) for one in commands), block.not_run
                commands = [
                    one if one.text.startswith(named[1]) else replace(one, not_run="")
                    for one in commands
                ]
            found += commands
    return found


@cache
def all_steps():
    return [step for page in PAGES for step in steps(page.name, page.read_text())]


def _commands(block):
    """Bash says where each one ends."""
    held = []
    for offset, line in enumerate(block.text.splitlines()):
        if held or line.strip()[:1] not in ("", "#"):
            held.append(line)
            text = "\n".join(held)
            parsed = subprocess.run(["bash", "-n"], input=text, capture_output=True, text=True)
            if not (line.endswith("\\") or parsed.returncode or parsed.stderr):
                yield replace(block, line=block.line + offset + 1 - len(held), text=text)
                held = []
    assert not held, f"{block}: bash cannot parse {held}"
