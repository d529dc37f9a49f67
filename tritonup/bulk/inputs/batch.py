"""A file for OpenAI's Batch API, and the file of answers that it would get there."""

import json
import sqlite3
from contextlib import closing
from itertools import islice
from pathlib import Path

from tritonup.bulk.fields import listing
from tritonup.bulk.formats import Format, JsonLines
from tritonup.bulk.options import BulkError, Options
from tritonup.bulk.source import InputRows, format_by_name, json_row
from tritonup.bulk.task import Result, Task
from tritonup.bulk.text import TextFile

_MOST_NAMES = 12


def is_batch(file: TextFile, options: Options) -> bool:
    if options.format or options.columns or options.prompt or format_by_name(file) == "csv":
        return options.format == "batch"
    rows = (json_row(1, line.text).input for line in islice(file.lines(), 20))
    return is_request(next((row for row in rows if isinstance(row, dict)), None))


def is_request(row: object) -> bool:
    return isinstance(row, dict) and {"custom_id", "url", "body"} <= row.keys()


class BatchRows(InputRows):
    def __init__(self, file: TextFile, task: Task) -> None:
        from tritonup.bulk.batch_task import BatchTask  # It imports the whole front.

        super().__init__(
            file, BatchTask(task.client, task.model, task.signature, task.options), "batch"
        )
        names: dict[str, None] = {}
        # On disk, so that memory does not grow with the file.
        with closing(sqlite3.connect("")) as seen:
            seen.execute("CREATE TABLE ids (id TEXT PRIMARY KEY) WITHOUT ROWID")
            for row in self.rows():
                if (name := _custom_id(row)) is None:
                    continue
                try:
                    seen.execute("INSERT INTO ids VALUES (?)", [json.dumps(name)])
                except sqlite3.IntegrityError:
                    raise BulkError(
                        f"{self.name}:{row.line} repeats the custom_id `{name[:64]}`, so the "
                        "answers could not be told apart. Give each request its own."
                    ) from None
                if isinstance(body := row.input.get("body"), dict) and len(names) < _MOST_NAMES:
                    names[str(body.get("model", task.model))] = None
        if others := [name for name in names if name != task.model]:
            self.notes.append(f"`{task.model}` answers the requests for {listing(others)}.")

    def output_format(self, path: Path | None) -> Format:
        suffix = path.suffix.lower() if path else ""
        if suffix == ".parquet" or not isinstance(super().output_format(path), JsonLines):
            raise BulkError(
                f"{self.name} is a Batch file, whose answers are JSON Lines. End the output's "
                "name in .jsonl."
            )
        return _Answers()


class _Answers(JsonLines):
    """OpenAI puts failed requests into a second file. Here they keep their place."""

    def opening(self, result: Result) -> bytes:
        names = {"id": f"batch_req_{result.line}", "custom_id": _custom_id(result)}
        return json.dumps(names).removesuffix("}").encode() + b", "

    def closing(self, result: Result) -> bytes:
        unanswered = {"code": "request_failed", "message": result.error}
        rest = {"response": result.output, "error": None if result.output else unanswered}
        return json.dumps(rest).removeprefix("{").encode() + b"\n"

    def is_failure(self, closing: bytes) -> bool:
        return not closing.startswith(b'"response": {"status_code": 200,')


def _custom_id(row: Result) -> str | None:
    name = row.input.get("custom_id") if isinstance(row.input, dict) else None
    return name if isinstance(name, str) else None
