"""Sum the lines that nginx and the OpenAI front log for each request, for Prometheus.

A line has, between tabs: the key's name, the route, the status, the model in percent-encoding,
and the tokens of the prompt and of the completion. Users' alerts depend on the metrics' names.
"""

from __future__ import annotations

import json
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from .logs import CHUNK_BYTES, Log

MOST_SERIES = 20_000
_OTHER = "(other)"
_SAVE_SECONDS = 30
_LINE = re.compile(
    r"([\w.@()-]{0,64})\t([\w/]{0,64})\t([0-9]{3})\t([!-~]{0,768})\t([0-9]{1,12})\t([0-9]{1,12})",
    re.ASCII,
)
_TRITONS_ROUTES = ("http", "grpc")
_TRITON = "tritonup_triton_requests_total"
_OPENAI = "tritonup_openai_requests_total"
_TOKENS = "tritonup_openai_tokens_total"
_FAMILIES = {
    _TRITON: ("Inferences on Triton's own routes.", ("key", "model", "route", "status")),
    _OPENAI: ("Requests to the OpenAI front.", ("key", "model", "route", "status")),
    _TOKENS: ("Tokens of prompts and of completions.", ("key", "model", "kind")),
}


class Meter:
    """The sums are saved with the logs' offsets, so that a crash counts each line once."""

    def __init__(self, store: Path, logs: Sequence[str], metrics: Path, models: Path) -> None:
        self._store, self._metrics, self._models = store, metrics, models
        self._since, self._saved = time.time(), -float("inf")
        self._sums: Counter[tuple[str, ...]] = Counter()
        self._logs = [Log(path) for path in logs]
        try:
            kept = json.loads(store.read_bytes())
            self._since, self._sums, self._logs = (
                float(kept["since"]),
                Counter({tuple(row[:-1]): int(row[-1]) for row in kept["sums"]}),
                [Log(path, *kept["offsets"].get(path, ())) for path in logs],
            )
        except FileNotFoundError:
            pass
        except (ValueError, KeyError, TypeError):
            print(f"{store} is damaged, so the counts start again.", file=sys.stderr)
        self._known = {series[2] for series in self._sums}
        self._text, self._unsaved = self._render(), True

    def catch_up(self) -> bool:
        """Count what is new, and publish the sums. Returns whether more is waiting."""
        now, chunks = time.time(), [log.read() for log in self._logs]
        for line, times in Counter(b"".join(chunks).splitlines()).items():
            if fields := _LINE.fullmatch(line.decode(errors="replace")):
                self._count(fields.groups(), times)
        if any(chunks):
            self._text, self._unsaved = self._render(), True
        counted = _gauge("counted", "When the logs were last read.", now)
        with suppress(OSError):
            _replace(self._metrics, self._text + counted, durable=False)
        if time.monotonic() - self._saved >= _SAVE_SECONDS:
            self.save()
        return any(len(chunk) > CHUNK_BYTES // 2 for chunk in chunks)

    def save(self) -> None:
        if not self._unsaved:
            return
        self._saved = time.monotonic()
        kept = {
            "since": self._since,
            "sums": [[*series, count] for series, count in self._sums.items()],
            "offsets": {log.path: [log.inode, log.offset] for log in self._logs},
        }
        try:
            _replace(self._store, json.dumps(kept), durable=True)
        except OSError as error:
            print(f"Cannot save the counts in {self._store}: {error.strerror}.", file=sys.stderr)
            return
        self._unsaved = False
        for log in self._logs:
            log.free()

    def _count(self, fields: Sequence[str], times: int) -> None:
        key, route, status, model, prompt, completion = fields
        model, tritons = unquote(model), route in _TRITONS_ROUTES
        # A URL may name anything. The front logs only a model that it has found.
        if tritons and not (status == "200" or model in self._known or self._is_served(model)):
            model = ""
        self._add(_TRITON if tritons else _OPENAI, key, model, (route, status), times)
        self._add(_TOKENS, key, model, ("prompt",), times * int(prompt))
        self._add(_TOKENS, key, model, ("completion",), times * int(completion))

    def _is_served(self, model: str) -> bool:
        try:
            return model in os.listdir(self._models)  # noqa: PTH208
        except OSError:
            return False

    def _add(self, family: str, key: str, model: str, rest: tuple[str, ...], count: int) -> None:
        if not count:
            return
        if (family, key, model, *rest) not in self._sums and len(self._sums) >= MOST_SERIES:
            key = model = _OTHER
        self._sums[(family, key, model, *rest)] += count
        self._known.add(model)

    def _render(self) -> str:
        lines = []
        for family, (meaning, labels) in _FAMILIES.items():
            lines.append(f"# HELP {family} {meaning}\n# TYPE {family} counter\n")
            for (name, *values), count in self._sums.items():
                if name == family:
                    pairs = (f'{label}="{_escaped(values[i])}"' for i, label in enumerate(labels))
                    lines.append(f"{family}{{{','.join(pairs)}}} {count}\n")
        return "".join(lines) + _gauge("start", "When the counts began.", self._since)


def _gauge(moment: str, meaning: str, value: float) -> str:
    name = f"tritonup_usage_{moment}_timestamp_seconds"
    return f"# HELP {name} {meaning}\n# TYPE {name} gauge\n{name} {value:.3f}\n"


def _escaped(value: str) -> str:
    return value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")


def _replace(path: Path, text: str, *, durable: bool) -> None:
    draft = path.with_suffix(".new")
    with draft.open("w", encoding="utf-8") as file:
        file.write(text)
        if durable:
            file.flush()
            os.fsync(file.fileno())
    draft.chmod(0o644)  # nginx's workers are not root.
    draft.replace(path)
