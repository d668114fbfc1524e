"""Rows of named cells, and CSV files of them in which users' text stays text."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from sibe_jax.store.disk import replacing

Row = Mapping[str, Any]
_FORMULA = re.compile(r"(?!-?\d+(\.\d+)?$)\s*[=+\-@\t\r]")


def rows_of(columns: Mapping[str, Iterable]) -> Iterator[dict[str, Any]]:
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def columns_of(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(column for row in rows for column in row))


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Row]) -> None:
    """An apostrophe goes before text that a spreadsheet would run as a formula."""
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        for row in rows:
            cells = (row.get(column) for column in columns)
            writer.writerow(f"'{c}" if isinstance(c, str) and _FORMULA.match(c) else c for c in cells)
