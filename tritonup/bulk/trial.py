"""Run a sample of a file's rows, to learn what the whole would take."""

import math
import random
import time
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tritonup.bulk.inputs.opening import open_input
from tritonup.bulk.options import BulkError, Options
from tritonup.bulk.pipeline import Pipeline
from tritonup.bulk.rows import run_through
from tritonup.bulk.task import Result, Task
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
    seconds: float | None = None,
) -> Trial:
    """Send `rows` rows, drawn evenly from the whole input, as a run would. It writes nothing.

    They go in random order. After `seconds` no more start, and those in flight are waited for.
    """
    options = replace(options or Options(), keep_going=True)
    with open_input(client, model, Path(input), options) as source:
        task, chance = source.task, random.Random(seed)
        places = set(chance.sample(range(source.total), min(rows, source.total)))
        sample = [row for place, row in enumerate(source.rows()) if place in places]
        chance.shuffle(sample)
        started = time.monotonic()
        deadline = math.inf if seconds is None else started + seconds
        results = _send_until(deadline, task, sample, typed=source.typed)
        taken = time.monotonic() - started
        answered = [result for result in results if result.error is None]
        counts = [result.tokens for result in answered if result.tokens]
        counted = answered and len(counts) == len(answered)
        return Trial(
            total=source.total,
            results=results,
            seconds=taken,
            texts=[_text(task.payload(result, typed=source.typed).content) for result in answered],
            prompt_tokens=sum(read for read, _ in counts) if counted else None,
            output_tokens=sum(written for _, written in counts) if counted else None,
        )


def _send_until(deadline: float, task: Task, rows: list[Result], *, typed: bool) -> list[Result]:
    results: list[Result] = []
    with closing(Pipeline(task)) as pipeline:
        try:
            for batch in run_through(pipeline, rows, typed=typed):
                results += batch
                pipeline.sender.closed = time.monotonic() > deadline
        except BulkError:
            if not pipeline.sender.closed:
                raise
    return results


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
