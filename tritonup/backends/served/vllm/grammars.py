"""Turns a request's structure into a grammar for llguidance, trying it in a process of its own.

A schema of a few kilobytes can overflow llguidance's stack, or take minutes and gigabytes, and no
thread can be stopped. This file is also that process's script, so it imports nothing of ours.
"""

import functools
import importlib.util
import json
import re
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

_CPU_SECONDS = 2
_WALL_SECONDS = 60
_MEMORY_BYTES = 2**30
_STACK_BYTES = 2**20  # Half of the least that a thread of the engine has.
# Forcing works out all the text that must follow in one step, which can be endless.
_OPTIONS = '\n%llguidance {"no_forcing": true}\n'
# Given a choice of whitespace, a small model may write nothing else.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


@functools.lru_cache(maxsize=128)
def tried(kind: str, text: str) -> tuple[str, str]:
    """The grammar and "", or else "" and what is wrong."""
    spec = importlib.util.find_spec("llguidance")
    if not spec or not spec.origin:
        raise ModuleNotFoundError("Structured output needs the package llguidance.")
    done = subprocess.run(
        [sys.executable, "-I", "-S", __file__, str(Path(spec.origin).parents[1])],
        input=json.dumps([kind, text]).encode(),
        capture_output=True,
        timeout=_WALL_SECONDS,
        check=False,
    )
    if done.returncode < 0:  # A limit ended it.
        return "", "it is too complex to compile. Make it smaller or less deeply nested."
    if done.returncode:
        raise RuntimeError(f"The grammar compiler failed: {done.stderr[-500:]!r}")
    grammar, problem = json.loads(done.stdout)
    return grammar, problem


def new_matcher(tokenizer: Any, grammar: str) -> Any:
    """Other threads run meanwhile. Its errors do not quote the answer so far."""
    from llguidance import LLMatcher, LLParserLimits

    return LLMatcher(tokenizer, grammar, log_level=0, limits=LLParserLimits(verbose_errors=False))


def _lark(kind: str, text: str) -> str:
    from llguidance import regex_to_lark
    from llguidance.gbnf_to_lark import any_to_lark

    if kind == "json":
        schema = json.loads(text)
        if not isinstance(schema, dict):
            raise ValueError("a JSON schema must be an object.")
        return f"start: %json {json.dumps(schema | {'x-guidance': _LAYOUT})}"
    if kind == "regex":  # \d, \w and \s are ASCII, as in vLLM.
        return f"start: /{regex_to_lark(text, 'dws')}/"
    if kind == "choice":  # As one terminal, since a rule may have only 2,000 alternatives.
        choices = (json.dumps(each, ensure_ascii=False) for each in json.loads(text))
        return f"start: CHOICE\nCHOICE: {' | '.join(choices)}"
    return str(any_to_lark(text))


def _try(kind: str, text: str) -> None:
    from llguidance import LLMatcher, LLTokenizer

    try:
        grammar = LLMatcher.grammar_from_lark(_lark(kind, text) + _OPTIONS)
        matcher = new_matcher(LLTokenizer("byte"), grammar)
        matcher.compute_bitmask()
        problem = matcher.get_error()
        if kind != "grammar":  # Its place in our wrapping, and the quotation, would only confuse.
            problem = re.sub(r"^at \d+\(\d+\): |\n +\d+ \| .*", "", problem, flags=re.DOTALL)
    except BaseException as error:  # A panic in Rust is no Exception.
        problem = str(error) or type(error).__name__
    json.dump(["", problem] if problem else [grammar, ""], sys.stdout)


def _main() -> None:
    import resource

    sys.path.append(sys.argv[1])
    for limit, most in (
        (resource.RLIMIT_CPU, _CPU_SECONDS),
        (resource.RLIMIT_AS, _MEMORY_BYTES),
        (resource.RLIMIT_CORE, 0),
    ):
        resource.setrlimit(limit, (most, most))
    threading.stack_size(_STACK_BYTES)
    threading.Thread(target=_try, args=json.load(sys.stdin)).start()


if __name__ == "__main__":
    _main()
