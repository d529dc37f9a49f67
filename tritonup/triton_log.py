"""Find in Triton's log why it did not start."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from tritonup import vllm_log
from tritonup.backends.served.causes import LINKS
from tritonup.commands import tail
from tritonup.errors import DeployError
from tritonup.ops.scrub import Scrubber
from tritonup.remedies import remedy
from tritonup.text import counted
from tritonup.tracebacks import end_with_causes

# A logged error: `E1225 05:03:11.123456 77 model_lifecycle.cc:642] "text"`.
_ERROR = re.compile(r"\bE\d{4} [\d:.]+ +\d+ [\w.-]+:\d+\] (.*)")
_ABOUT_A_MODEL = ("failed to load", "Poll failed for model", "Invalid argument: ")
_HARMLESS = ("CudaDriverHelper has not been initialized",)  # Logged wherever there is no GPU.
_MODEL = re.compile(r"'([^']+)'")
_PLUMBING = re.compile(r"\s+(<frozen importlib|.*/(tritonup_causes|tritonup_served/causes)\.py\()")
_MOST_REASONS = 5
_MOST_LINES = 16
_LAST_LINES = 20


def failure_reason(log: str, *, hide: Iterable[str] = ()) -> str:
    """Triton's own errors, indented and each once, and vLLM's; else the end of the log.

    `hide` holds values that may be secret, which a model's error can quote.
    """
    # Without colours, which vLLM puts around the name of each process.
    return hidden(_reason(hidden(log, ())), hide)


def hidden(text: str, values: Iterable[str]) -> str:
    """`text` fit for a terminal, without those of the values that are long enough to be secrets."""
    return "\n".join(Scrubber(values).lines(text))


@contextmanager
def engine_explained(read_log: Callable[[], str]) -> Iterator[None]:
    """Add vLLM's own cause to a failed load or request that only refers to Triton's log."""
    try:
        yield
    except DeployError as error:
        if vllm_log.blames_engine(str(error)):
            with suppress(DeployError):
                told = _about_the_engine(hidden(read_log(), ()), blamed=True)
                error.args = ("\n".join([str(error), *told]),)  # Callers go by its class.
        raise


def load_error(error: str) -> str:
    """The telling part of one model's error, indented.

    A Python model's has its message, then its causes, then its stack from the innermost frame.
    """
    lines = [line for line in error.splitlines() if line.strip() and not _PLUMBING.match(line)]
    causes = [line for line in lines[_MOST_LINES:] if line.startswith(LINKS)]
    hidden_lines = len(lines[_MOST_LINES:]) - len(causes)
    cut = [f"[{counted(hidden_lines, 'more line')} in the log]"] if hidden_lines else []
    return _indented([*lines[:_MOST_LINES], *cut, *causes, *filter(None, [remedy(error)])])


def _reason(log: str) -> str:
    errors = list(dict.fromkeys(_unquote(match[1]) for match in _ERROR.finditer(log)))
    errors = [error for error in errors if not error.startswith(_HARMLESS)]
    # A backend logs its error first, and then the model manager repeats it with the model's name.
    reasons = [error for error in errors if error.startswith(_ABOUT_A_MODEL)] or errors
    parts = [load_error(error) for error in reasons[:_MOST_REASONS]]
    if not parts:
        parts = [_indented(end_with_causes(log.strip().splitlines(), _LAST_LINES))]
    if more := reasons[_MOST_REASONS:]:
        names = dict.fromkeys(found[1] for error in more if (found := _MODEL.search(error)))
        about = f", about {', '.join(names)}" if names else ""
        parts.append(f"  The log has {counted(len(more), 'more error')}{about}.")
    blamed = any(map(vllm_log.blames_engine, errors))
    if blamed or not errors:
        parts += _about_the_engine(log, blamed=blamed)
    return "\n".join(parts)


def _about_the_engine(log: str, *, blamed: bool) -> list[str]:
    if causes := vllm_log.engine_causes(log):
        return ["vLLM's engine failed with:", _indented(causes)]
    if blamed and (words := vllm_log.last_words(log)):
        said = "vLLM's engine logged no error, as when it is killed for lack of memory"
        return [f"{said}. Its last lines:", _indented(words)]
    return []


def _indented(lines: list[str]) -> str:
    text = "\n".join(lines)
    return tail(text, len(text))


def _unquote(text: str) -> str:
    try:
        return str(json.loads(text)).strip()
    except ValueError:
        return text.strip()
