"""Rows of cells with a header somewhere near the top, to records."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from sibe_jax.corpus.columns import Columns
from sibe_jax.corpus.records import EMPTY_ROW, Item, Record, as_text
from sibe_jax.errors import InputError

Row = Sequence[Any]

MAX_HEADER_ROW = 50
_NOTE = re.compile(r"#|[\w ]{1,30}[:=]")  # Such as "Exported: 9 May".
_NUMBER_OR_DATE = re.compile(r"\s*[+-]?\d[\d\s.,:/TZ+-]*")


def find_header(rows: Sequence[Row], columns: Columns) -> int | None:
    """The position of the first row that names the text, and is neither a title nor data."""
    found = [position for position in range(len(rows)) if _is_header(rows, position, columns)]
    return next((position for position in found if width(rows[position]) > 1), min(found, default=None))


def _is_header(rows: Sequence[Row], position: int, columns: Columns) -> bool:
    """A data row can hold the word "text" or "message" too, in a column of kinds or as a whole message."""
    row = rows[position]
    column = next((place for place, cell in enumerate(row) if columns.names_text(cell)), None)
    if column is None:
        return False
    cells = [text for text in map(as_text, row) if text.strip()]
    has_number = any(map(_NUMBER_OR_DATE.fullmatch, cells))
    all_known = len(cells) > 1 and all(map(columns.is_known, cells))
    above = [each for each in rows[:position] if width(each)]
    below = [each for each in rows[position + 1 :] if width(each) and each != row]
    repeats = sum(each[column : column + 1] == row[column : column + 1] for each in below)
    if _NUMBER_OR_DATE.fullmatch(cells[0]) or (
        not all_known and repeats > max(not has_number, len(below) / 5)
    ):
        return False
    if not above:
        return True
    if sum(len(each) < width(row) for each in below) > len(below) / 2:
        return False
    is_set_apart = not width(rows[position - 1]) and not has_number
    if width(row) == 1:
        return is_set_apart or len(above) == 1 or all(_NOTE.match(as_text(each[0])) for each in above)
    # Titles and notes are narrower than the table.
    return all_known or is_set_apart or all(width(each) < width(row) for each in above)


def width(row: Row) -> int:
    """The length of a row without the empty cells that end it."""
    length = len(row)
    while length and not as_text(row[length - 1]).strip():
        length -= 1
    return length


def records_under_header(rows: Iterable[Row], columns: Columns) -> Iterator[Item]:
    rows = iter(rows)
    head = list(islice(rows, MAX_HEADER_ROW))
    position = find_header(head, columns)
    if position is None:
        raise columns.missing("text", max(head, key=width, default=()))
    header = head[position]
    names, named = tuple(map(as_text, header)), width(header)
    for number, row in enumerate(chain(head[position + 1 :], rows), 1):
        place, filled = f"row {position + 1 + number}", width(row)
        if not row or row == header:  # Files joined end to end repeat their header.
            continue
        if filled and (filled > len(names) or len(row) < named):
            raise InputError(
                f"{columns.path}, {place}: {len(row)} cell(s) under a header of {named}; "
                "give each row every cell, and quote text that holds a separator or a line break."
            )
        yield Record(place, number, names, row) if filled else EMPTY_ROW
