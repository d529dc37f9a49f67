"""Judge a command without running it: its subcommands, flags, settings, targets and files."""

import re
import shlex
import subprocess
from functools import cache

import typer

from tests.support.environment import BIN, CHECKOUT
from tritonup.settings.reference import render
from tritonup_cli.main import build_app


def calls(text):
    """The words of each simple command, those inside `$(…)` included."""
    for inner in re.findall(r"\$\(([^()]*)\)", text):
        yield from calls(inner)
    outer = re.sub(r"\$\([^()]*\)", "VALUE", text).replace("\\\n", " ")
    lexer = shlex.shlex(outer, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words = []
    for word in [*lexer, ";"]:
        if word and not word.strip("();<>|&"):
            if words:
                yield words
            words = []
        elif words or not re.match(r"\w+=", word):
            words.append(word)


def faults(text):
    return [fault for words in calls(text) for fault in _faults(*words)]


def _faults(program, *words):
    name = program.removeprefix(".venv/bin/")
    if name == "tests/rig/run" and words and not words[0].startswith("-"):
        yield from _faults(*words)
    elif name == "nice":
        yield from _faults(*words[2:])
    elif name == "tritonup":
        yield from _tritonup(words)
    elif name == "pulumi":
        yield from _pulumi(words)
    elif name == "make":
        targets = re.findall(r"(?m)^([\w-]+):", (CHECKOUT / "Makefile").read_text())
        yield from (f"no target {w}" for w in words if "=" not in w and w not in targets)
    elif name == "python" and words[:1] == ("-m",) and words[1].startswith(("tests", "benchmarks")):
        path = CHECKOUT / words[1].replace(".", "/")
        if not (path.with_suffix(".py").exists() or (path / "__main__.py").exists()):
            yield f"no module {words[1]}"
    else:
        own = (w for w in (program, *words) if w.startswith(("tests/", "examples/", "benchmarks/")))
        yield from (f"no file {path}" for path in own if not (CHECKOUT / path).exists())


def _flags(words):
    before = words[: words.index("--")] if "--" in words else words
    return [word.partition("=")[0] for word in before if re.match(r"--?[a-z]", word)]


@cache
def _commands():
    return typer.main.get_command(build_app()).commands


def _tritonup(words):
    if not words or words[0] == "--help":
        return
    if words[0] not in _commands():
        yield f"no command tritonup {words[0]}"
        return
    known = {"--help", *(flag for one in _commands()[words[0]].params for flag in one.opts)}
    yield from (f"tritonup {words[0]} has no {flag}" for flag in _flags(words) if flag not in known)


@cache
def _help(*path):
    command = [BIN / "pulumi", *path, "--help"]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout


def _pulumi(words):
    path = ()
    for word in words:
        listed = re.search(r"(?s)\nUsage:(.*?)\nFlags:", _help(*path))[1]
        if word.startswith("-") or "[command]" not in listed:
            break
        if not re.search(rf"(?m)^  {re.escape(word)} ", listed):
            yield f"no command pulumi {' '.join((*path, word))}"
            return
        path += (word,)
    for flag in _flags(words):
        if not re.search(rf"(?m)^ +(-\w, )?{re.escape(flag)}[ ,]", _help(*path)):
            yield f"pulumi {' '.join(path)} has no {flag}"
    if path == ("config", "set"):
        plain = re.sub(r"(--stack|-s) \S+|--\S+", "", " ".join(words[2:])).split()
        key = re.split(r"[.\[]", plain[0])[0] if plain else "KEY"
        if key != "KEY" and ":" not in key and f"| `{key}` |" not in render():
            yield f"no setting {key}"
