"""JSON values that hold one message, or a whole table of them."""

from collections.abc import Iterator
from typing import Any

from sibe_jax.corpus.columns import Columns
from sibe_jax.corpus.formats.telegram import is_formatted
from sibe_jax.corpus.records import quoted
from sibe_jax.errors import InputError

Row = dict[str, Any]


def rows_in(value: Any, columns: Columns, place: str, is_document: bool = False) -> Iterator[Row]:
    """The messages in a value: itself, or the rows of the table that it is.

    Only a value that `is_document`, a file's first at the top level, can be a table with other fields beside
    it. Elsewhere that is more likely one message with a list of words.
    """
    if isinstance(value, str) or value is None:
        yield {columns.chosen.get("text", "text"): value}
    elif not isinstance(value, dict):
        raise InputError(
            f'{columns.path}, {place}: {quoted(value)} is not an object; write {{"text": ...}} for a message.'
        )
    elif (key := columns.text_key(tuple(value))) is None:
        yield from (_nested_rows(value, columns) if is_document else None) or [value]
    elif _is_column(value[key]) and (is_document or all(map(_is_column, value.values()))):
        yield from _by_column(value, key, columns)
    else:
        yield value


def _is_column(value: Any) -> bool:
    if isinstance(value, dict):
        return not is_formatted(value)
    return isinstance(value, list) and not any(isinstance(cell, dict) and "type" in cell for cell in value)


def _by_column(table: Row, text_key: str, columns: Columns) -> Iterator[Row]:
    """Columns as lists, or as pandas' objects by index. A single value holds for every row."""
    texts = table[text_key]
    alike = {name: cells for name, cells in table.items() if type(cells) is type(texts)}
    constants = {name: cell for name, cell in table.items() if name not in alike}
    if isinstance(texts, dict):
        for index in texts:
            yield constants | {name: cells.get(index) for name, cells in alike.items()}
        return
    for name in [name for name, cells in alike.items() if len(cells) != len(texts)]:
        if columns.is_known(name):
            raise InputError(
                f"{columns.path}: the list {quoted(name)} has {len(alike[name]):,} values and "
                f"{quoted(text_key)} has {len(texts):,}; give each column one value for every message."
            )
        del alike[name]
    for cells in zip(*alike.values(), strict=True):
        yield constants | dict(zip(alike, cells, strict=True))


def _nested_rows(document: Row, columns: Columns) -> list[Row]:
    """Messages by their index, as pandas writes them, or in lists under any names."""

    def has_text(row: Any) -> bool:
        return isinstance(row, dict) and columns.text_key(tuple(row)) is not None

    lists = {
        name: rows
        for name, rows in document.items()
        if isinstance(rows, list) and all(isinstance(row, dict) for row in rows) and any(map(has_text, rows))
    }
    if len(lists) == 1:
        chat = {name: x for name, x in document.items() if isinstance(x, str) and columns.has([name], "chat")}
        return [row if columns.has(row, "chat") else chat | row for row in lists.popitem()[1]]
    if lists:
        return [
            row if columns.has(row, "chat") else {"chat": name} | row for name in lists for row in lists[name]
        ]
    if all(name.isdecimal() and isinstance(x, str | None) for name, x in document.items()):  # A Series.
        return [{columns.chosen.get("text", "text"): text} for text in document.values()]
    tables = [value for value in document.values() if has_text(value)]
    if len(tables) == 1:
        return list(rows_in(tables[0], columns, "item 1", is_document=True))
    return list(document.values()) if all(isinstance(row, dict) for row in document.values()) else []
