"""Answers that have been paid for, kept by a digest of their request."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sibe_jax.errors import InputError

_VERSION = 1


class Answer(NamedTuple):
    text: str
    # The server's finish reason, or "refusal".
    ending: str
    seconds: float


class Answers:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def get(self, request: str) -> Answer | None:
        row = self._database.execute("SELECT * FROM answers WHERE request = ?", (request,)).fetchone()
        return row and Answer(*row[1:])

    def put(self, request: str, answer: Answer) -> None:
        self._database.execute("INSERT OR REPLACE INTO answers VALUES (?, ?, ?, ?)", (request, *answer))


@contextlib.contextmanager
def stored_answers(path: Path) -> Iterator[Answers]:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as database:
            if (version := database.execute("PRAGMA user_version").fetchone()[0]) > _VERSION:
                raise InputError(f"{path} is in format {version}: upgrade sibe-jax to open it.")
            database.execute(
                "CREATE TABLE IF NOT EXISTS answers (request PRIMARY KEY, text, ending, seconds)"
            )
            database.execute(f"PRAGMA user_version = {_VERSION}")
            yield Answers(database)
    except sqlite3.Error as error:
        raise InputError(
            f"The cache {path} can't be used ({error}): free some space, or delete it."
        ) from None
