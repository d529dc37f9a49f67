"""A file's rows as single requests, for what measures a model with the user's own data."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

from tritonup.bulk.options import Options
from tritonup.bulk.source import InputRows
from tritonup.bulk.task import Task
from tritonup.bulk.text import TextFile
from tritonup.client import Client
from tritonup.errors import InferenceError


def read_requests(
    client: Client, model: str, path: Path, options: Options | None = None
) -> Generator[Any, None, None]:
    """For each row that fits: its tensors, a language model's prompt, or a stream's JSON body."""
    task = Task.of(client, model, options or Options())
    with TextFile.open(path, task.options) as file:
        source = InputRows(file, task)
        for row in source.rows():
            if row.error is not None:
                continue
            try:
                payload = task.prepare(row.input, typed=source.typed)
            except InferenceError:
                continue
            yield task.alone(payload)
