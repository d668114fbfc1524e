"""Records with their columns understood."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

from sibe_jax.corpus.columns import Columns, normal_name
from sibe_jax.corpus.files import uncompressed
from sibe_jax.corpus.formats import read_records
from sibe_jax.corpus.formats.telegram import PRIVATE_TYPES, joined_text
from sibe_jax.corpus.options import ReadOptions
from sibe_jax.corpus.records import Chat, Dropped, Source, as_name, as_text
from sibe_jax.errors import InputError

MAX_TEXT_CHARACTERS = 1_000_000
_RECORDS_TO_FIND_COLUMNS = 100_000  # JSON objects can omit keys, so one record proves nothing.
_REDDIT_TOMBSTONES = ("[deleted]", "[removed]")
_ROLES = ("text", "title", "id", "chat", "date", "label", "belief", "group")
# One of Telethon's peers, as a table holds it.
_PRINTED_PEER = re.compile(
    r"""(?:Peer\w+\(|\{).*?\b(?P<key>(?:user|chat|channel)_id)['"]?[=:] ?(?P<id>\d+)"""
)


class Message(NamedTuple):
    place: str
    id: str
    has_id: bool  # Or else `id` is the row's number.
    chat: Chat
    text: str
    date: Any
    label: Any
    belief: Any
    group: str | None


def read_messages(
    path: Source, options: ReadOptions, required: Sequence[str], dropped: Counter[str]
) -> Iterator[Message]:
    """The messages of a file that have text. Counts the others in `dropped`."""
    columns, chat_of = Columns(path, options), _chat_finder(path)
    unseen = dict.fromkeys(["text", *required])
    header: tuple[str, ...] = ()

    @lru_cache(maxsize=1024)
    def locate(names: tuple[str, ...]) -> tuple[itemgetter, bool]:
        """Picks `_ROLES` from a record's values and a last blank; and whether the text could be Reddit's."""
        positions = columns.locate(names)
        for role in positions:
            unseen.pop(role, None)
        is_post = "text" in positions and normal_name(names[positions["text"]]) in ("body", "selftext")
        return itemgetter(*(positions.get(role, -1) for role in _ROLES)), is_post

    for count, record in enumerate(read_records(path, options)):
        if isinstance(record, Dropped):
            dropped[record.reason] += record.messages
            continue
        place, number, names, values = record
        header, (pick, is_post) = header or names, locate(names)
        if unseen and count >= _RECORDS_TO_FIND_COLUMNS:
            break
        text, title, own_id, chat, date, label, belief, group = pick((*values, ""))
        if not isinstance(text, str) and isinstance(text := joined_text(text), dict):
            raise InputError(f"{path}, {place}: the text is an object; name another --text_column.")
        text = as_text(text)
        removed = is_post and text.strip() in _REDDIT_TOMBSTONES
        if removed or title:
            text = "\n\n".join(filter(None, (as_text(title), "" if removed else text)))
        if len(text) > MAX_TEXT_CHARACTERS:
            raise InputError(
                f"{path}, {place}: the text is over {MAX_TEXT_CHARACTERS:,} characters; split it."
            )
        if not text or text.isspace():
            dropped["deleted or removed posts" if removed else "messages with no text"] += 1
            continue
        own_id = str(own_id) if type(own_id) is int else as_text(own_id).strip().removesuffix(".0")
        chat = chat if isinstance(chat, Chat) else chat_of(chat)
        group = None if group == "" else as_name(_title(group)) or None
        yield Message(place, own_id or str(number), bool(own_id), chat, text, date, label, belief, group)
    if unseen and header:
        raise columns.missing(next(iter(unseen)), header)


def _title(value: Any) -> Any:
    return value.get("name") or value.get("title") or _peer_id(value) if isinstance(value, dict) else value


def _peer_id(peer: dict[str, Any]) -> str:
    return as_text(next(filter(None, map(peer.get, ("channel_id", "chat_id", "user_id", "id"))), None))


def _chat_finder(path: Source) -> Callable[[Any], Chat]:
    """From a cell to one object for all of a chat's messages."""

    @cache
    def chat(name: str, chat_id: str, private: bool) -> Chat:
        if not name and not chat_id:
            return Chat(str(path), "file", uncompressed(path).stem)
        return Chat(str(path), "column", name, chat_id, private)

    def from_object(peer: dict[str, Any]) -> Chat:
        private = bool(peer.get("user_id")) or peer.get("type") in ("private", *PRIVATE_TYPES)
        return chat(as_name(_title(peer)), _peer_id(peer), private)

    @cache
    def from_text(text: str) -> Chat:
        peer = _PRINTED_PEER.match(text)
        return from_object({peer["key"]: peer["id"]}) if peer else chat(as_name(text), "", False)

    return lambda cell: from_object(cell) if isinstance(cell, dict) else from_text(as_text(cell))
