"""The alerts that were accepted: on disk before the sender hears so, and each only once."""

import json
import sqlite3
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from tritonup.guard.alerts.alert import Alert
from tritonup.guard.errors import GuardError


class Journal:
    """Safe to share between threads. Failures raise `GuardError`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._run(
            "CREATE TABLE IF NOT EXISTS alerts"
            " (key TEXT PRIMARY KEY, alert TEXT NOT NULL, done INTEGER NOT NULL DEFAULT 0)"
        )

    def add(self, alert: Alert) -> bool:
        """Whether it is new."""
        statement = "INSERT OR IGNORE INTO alerts (key, alert) VALUES (?, ?)"
        return self._run(statement, alert.key, json.dumps(asdict(alert)))[0] == 1

    def pending(self) -> list[Alert]:
        _, rows = self._run("SELECT alert FROM alerts WHERE NOT done ORDER BY rowid")
        return [Alert(**json.loads(text)) for (text,) in rows]

    def finish(self, alert: Alert) -> None:
        self._run("UPDATE alerts SET done = 1 WHERE key = ?", alert.key)

    def _run(self, statement: str, *values: str) -> tuple[int, list[tuple[str]]]:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._path, timeout=10)) as database, database:
                cursor = database.execute(statement, values)
                return cursor.rowcount, cursor.fetchall()
        except (sqlite3.Error, OSError) as error:
            raise GuardError(
                f"Cannot keep alerts in {self._path}: {error}. Name another file with --journal."
            ) from None
