"""Find why vLLM's engine failed. It is a process of its own, and tells only the log."""

import re

from tritonup.text import counted
from tritonup.tracebacks import exceptions

# `(EngineCore_DP0 pid=77) ERROR 10-15 08:32:29 [core.py:708] text`. Either half may be missing,
# and a worker's line names the engine first.
_LINE = re.compile(
    r"(?P<process>(?:\((?:EngineCore|Worker|VllmWorker)[^()]* pid=\d+\) ?)*)"
    r"(?:(?P<level>[A-Z]{4,8}) \d\d-\d\d [\d:.]+ (?P<place>\[[^\]]+:\d+\]) ?)?(?P<text>.*)"
)
_POINTS_ELSEWHERE = re.compile(
    r"Engine core initialization failed|Engine process failed to start|EngineDeadError"
    r"|WorkerProc initialization failed|EngineCore encountered an issue"
)
_MOST_CAUSES = 3
_LAST_LINES = 5


def blames_engine(error: str) -> bool:
    """Whether this is one of the errors with which vLLM refers to its log."""
    return bool(_POINTS_ELSEWHERE.search(error))


def engine_causes(log: str) -> list[str]:
    """The engine's and its workers' last exceptions, each once. `log` has no colours."""
    streams: dict[tuple[str, str | None], list[str]] = {}  # Processes write between each other.
    for line in _engine_lines(log):
        if line["level"] in (None, "ERROR", "CRITICAL"):
            streams.setdefault((line["process"], line["place"]), []).append(line["text"])
    causes: dict[str, str] = {}
    # The logger's copy first: in the other, whatever is printed next runs on from the message.
    for key in sorted(streams, key=lambda key: key[1] is None):
        for cause in exceptions(streams[key]):
            if not blames_engine(cause):
                causes.setdefault(cause.partition("\n")[0], cause)
    earlier = len(causes) - _MOST_CAUSES
    cut = [f"[{counted(earlier, 'earlier error')} in the log]"] if earlier > 0 else []
    return [*cut, *list(causes.values())[-_MOST_CAUSES:]]


def last_words(log: str) -> list[str]:
    """What an engine said before it ended without an exception, as when it is killed."""
    said = [line["text"] for line in _engine_lines(log) if line["text"].strip()]
    return said[-_LAST_LINES:]


def _engine_lines(log: str) -> list[re.Match[str]]:
    lines = filter(None, map(_LINE.match, log.splitlines()))
    return [line for line in lines if line["process"] or line["level"]]
