"""Records with their columns understood."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from sibe_jax.corpus.columns import Columns, normal_name
from sibe_jax.corpus.files import stem_of
from sibe_jax.corpus.formats import read_records
from sibe_jax.corpus.formats.telegram import joined_text
from sibe_jax.corpus.options import ReadOptions
from sibe_jax.corpus.records import Dropped, as_text
from sibe_jax.errors import InputError

MAX_TEXT_CHARACTERS = 1_000_000
_RECORDS_TO_FIND_COLUMNS = 100_000  # JSON objects can omit keys, so one record proves nothing.
_REDDIT_TOMBSTONES = ("[deleted]", "[removed]")


class Chat(NamedTuple):
    name: str
    origin: str = ""  # Tells apart different chats of one name.


_shared_chat = lru_cache(maxsize=4096)(Chat)  # One object for a chat's many messages.


class Message(NamedTuple):
    place: str
    id: str
    chat: Chat
    text: str
    date: Any
    label: Any
    belief: Any
    group: str | None


def read_messages(
    path: Path, options: ReadOptions, required: Sequence[str], dropped: Counter[str]
) -> Iterator[Message]:
    """The messages of a file that have text. Counts the others in `dropped`."""
    columns, file_chat = (
        Columns(path, options),
        Chat(stem_of(path), f"{path.absolute().parent.name}/{path.name}"),
    )
    unseen = dict.fromkeys(["text", *required])
    header: tuple[str, ...] = ()

    @lru_cache(maxsize=1024)
    def locate(names: tuple[str, ...]) -> dict[str, int]:
        positions = columns.locate(names)
        for role in positions:
            unseen.pop(role, None)
        return positions

    for count, record in enumerate(read_records(path, options)):
        if isinstance(record, Dropped):
            dropped[record.reason] += record.messages
            continue
        header, positions = header or record.names, locate(record.names)
        if unseen and count >= _RECORDS_TO_FIND_COLUMNS:
            break
        cells = {role: record.values[position] for role, position in positions.items()}
        text = joined_text(cells.get("text"))
        if isinstance(text, dict):
            raise InputError(f"{path}, {record.place}: the text is an object; name another --text_column.")
        text = as_text(text)
        removed = text in _REDDIT_TOMBSTONES and normal_name(record.names[positions["text"]]) in (
            "body",
            "selftext",
        )
        if removed or "title" in cells:
            text = "\n\n".join(filter(None, (as_text(cells.get("title")), "" if removed else text)))
        if len(text) > MAX_TEXT_CHARACTERS:
            raise InputError(
                f"{path}, {record.place}: the text is over {MAX_TEXT_CHARACTERS:,} characters; split it."
            )
        if not text.strip():
            dropped["deleted or removed posts" if removed else "messages with no text"] += 1
            continue
        yield Message(
            place=record.place,
            id=as_text(cells.get("id")).strip().removesuffix(".0") or str(record.number),
            chat=_chat(cells.get("chat")) or file_chat,
            text=text,
            date=cells.get("date"),
            label=cells.get("label"),
            belief=cells.get("belief"),
            group=_name(cells.get("group")) or None,
        )
    if unseen and header:
        raise columns.missing(next(iter(unseen)), header)


def _name(value: Any) -> str:
    if isinstance(value, dict):  # A Telegram chat, or one of Telethon's peers.
        value = next(
            filter(None, map(value.get, ("name", "title", "channel_id", "chat_id", "user_id", "id"))), None
        )
    return " ".join(unicodedata.normalize("NFC", as_text(value)).split())


def _chat(value: Any) -> Chat | None:
    name = _name(value)
    origin = as_text(value.get("id")) if isinstance(value, dict) else ""
    return _shared_chat(name, origin) if name else None
