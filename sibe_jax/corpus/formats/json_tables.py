"""JSON values that hold one message, or a whole table of them."""

from collections.abc import Iterable, Iterator
from typing import Any

from sibe_jax.corpus.columns import Columns
from sibe_jax.corpus.formats.telegram import is_formatted
from sibe_jax.corpus.records import quoted
from sibe_jax.errors import InputError

Row = dict[str, Any]

# What files call their array of messages. pandas' split and table use "data".
ARRAY_KEYS = ("messages", "data", "items", "posts", "records", "results", "rows")
_CHAT_KEYS = ("chat", "chat_name", "channel", "channel_name")
_VAGUE_CHAT_KEYS = ("name", "title")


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
        yield from (_nested_rows(value, columns) if is_document else _listed_rows(value, columns)) or [value]
    elif _is_column(value[key]) and (is_document or all(map(_is_column, value.values()))):
        yield from _by_column(value, key, columns)
    elif is_document and is_envelope(value, columns):
        yield from _listed_rows(value, columns, keys=value) or [value]
    else:
        yield value


def is_envelope(fields: Row, columns: Columns) -> bool:
    """Whether an object is no message itself. An API's answer has a "message" too, such as "OK"."""
    key = columns.text_key(tuple(fields))
    is_signed = any(columns.has(fields, role) for role in ("id", "date", "author"))
    return key is None or (key in ("message", "msg") and isinstance(fields[key], str) and not is_signed)


def chat_in(wrapper: Row, columns: Columns) -> Any:
    """The name or the object that says which chat a wrapper's messages are from, if any."""
    usual = (key for key in wrapper if columns.has([key], "chat"))
    cells = [wrapper.get(key) for key in (*_CHAT_KEYS, *_VAGUE_CHAT_KEYS, *usual)]
    return next((cell for cell in cells if cell and not isinstance(cell, list)), None)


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


def _has_text(row: Any, columns: Columns) -> bool:
    return isinstance(row, dict) and columns.text_key(tuple(row)) is not None


def _listed_rows(wrapper: Row, columns: Columns, keys: Iterable[str] = ARRAY_KEYS) -> list[Row]:
    """The messages in lists under any of `keys`. Where several hold some, each list is a chat."""
    lists = {
        key: rows
        for key in keys
        if isinstance(rows := wrapper.get(key), list)
        and all(isinstance(row, dict) for row in rows)
        and any(_has_text(row, columns) for row in rows)
    }
    chats = (
        dict.fromkeys(lists, chat_in(wrapper, columns)) if len(lists) == 1 else {key: key for key in lists}
    )
    return [_in_chat(row, chats[key], columns) for key, rows in lists.items() for row in rows]


def _in_chat(row: Row, chat: Any, columns: Columns) -> Row:
    return row if not chat or columns.has(row, "chat") else {columns.chosen.get("chat", "chat"): chat} | row


def _nested_rows(document: Row, columns: Columns) -> list[Row]:
    """The messages of a document that has no text of its own, in each layout that pandas and people use."""
    text = columns.chosen.get("text", "text")
    if rows := _listed_rows(document, columns, keys=document):
        return rows
    for key in ARRAY_KEYS:
        if isinstance(cells := document.get(key), list) and all(isinstance(x, str | None) for x in cells):
            # A Series' name, which stands beside its index, is no chat's.
            chat = None if "index" in document else chat_in(document, columns)
            table = {text if name == key else name: cell for name, cell in document.items()}
            return list(_by_column(_in_chat(table, chat, columns), text, columns))
    if all(name.isdecimal() and isinstance(x, str | None) for name, x in document.items()):  # A Series.
        return [{text: cell} for cell in document.values()]
    objects = [value for value in document.values() if isinstance(value, dict)]
    tables = [value for value in objects if _has_text(value, columns) or _listed_rows(value, columns)]
    if len(tables) == 1:
        return list(rows_in(tables[0], columns, "item 1", is_document=True))
    return objects if len(objects) == len(document) else []
