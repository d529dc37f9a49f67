"""Run a sample of a file's rows, to learn what the whole would take."""

import random
import time
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tritonup.bulk.options import Options
from tritonup.bulk.pipeline import Pipeline
from tritonup.bulk.rows import run_through
from tritonup.bulk.source import InputRows
from tritonup.bulk.task import TOKEN_COUNTS, Result, Task
from tritonup.bulk.text import TextFile
from tritonup.client import Client


@dataclass(frozen=True, kw_only=True)
class Trial:
    """What a sample of the rows took."""

    total: int
    """The rows of the whole input."""
    results: list[Result]
    """The sample's, with those that failed."""
    seconds: float
    """From the first request to the last answer."""
    texts: list[str]
    """For each answered row, the text that the model read, with any chat template."""
    prompt_tokens: int | None
    """Summed over the answered rows, if the server counts them, as a language model's does."""
    output_tokens: int | None


def try_file(
    client: Client,
    model: str,
    input: str | Path,
    options: Options | None = None,
    *,
    rows: int = 200,
    seed: int = 0,
) -> Trial:
    """Send `rows` rows, drawn evenly from the whole input, as a run would. It writes nothing."""
    task = Task.of(client, model, replace(options or Options(), keep_going=True))
    task.counts_tokens = True
    with TextFile.open(Path(input), task.options) as file:
        source = InputRows(file, task)
        places = set(random.Random(seed).sample(range(source.total), min(rows, source.total)))
        sample = [row for place, row in enumerate(source.rows()) if place in places]
    started = time.monotonic()
    with closing(Pipeline(task)) as pipeline:
        results = [r for batch in run_through(pipeline, sample, typed=source.typed) for r in batch]
    seconds = time.monotonic() - started
    answered = [result for result in results if result.output is not None]
    prompt_tokens, output_tokens = (_summed(answered, name) for name in TOKEN_COUNTS)
    return Trial(
        total=source.total,
        results=results,
        seconds=seconds,
        texts=[_text(task.prepare(r.input, typed=source.typed).content) for r in answered],
        prompt_tokens=prompt_tokens,
        output_tokens=output_tokens,
    )


def _summed(results: list[Result], name: str) -> int | None:
    counts = [(result.output or {}).get(name) for result in results]
    whole = [count for count in counts if isinstance(count, int)]
    return sum(whole) if counts and len(whole) == len(counts) else None


def _text(content: Any) -> str:
    """The strings of a request, one to a line. The bytes of an image or a sound are left out."""
    if isinstance(content, bytes):
        return "" if b"\0" in content else content.decode(errors="replace")
    if isinstance(content, str):
        return content
    if getattr(content, "dtype", None) == "object":
        content = content.ravel().tolist()
    parts = content.values() if isinstance(content, dict) else content
    if not isinstance(content, dict | list):
        return ""
    return "\n".join(filter(None, map(_text, parts)))
