"""Telegram Desktop's JSON export, of one chat or of an account."""

from collections.abc import Generator, Iterator
from functools import lru_cache
from typing import Any

from sibe_jax.corpus.columns import normal_name
from sibe_jax.corpus.formats.json_stream import Events, Meter, build, items, members
from sibe_jax.corpus.options import ReadOptions
from sibe_jax.corpus.records import Chat, Dropped, Record, Source, as_name, as_text, quoted
from sibe_jax.errors import InputError

PRIVATE_TYPES = ("personal_chat", "saved_messages", "bot_chat", "replies", "verification_codes")
PRIVATE = Dropped("messages in private chats (--include_private_chats reads them)")
NOT_WRITTEN = {
    "service": Dropped("service messages (joins, pins and the like)"),
    "unsupported": Dropped("messages that Telegram Desktop could not export"),
}
# The keys under which a rich message holds text. The others hold links, authors and layout.
_RICH_KEYS = {"title", "text", "blocks", "block", "items", "rows", "cells", "caption"}


def joined_text(text: Any) -> Any:
    """Formatted text is a list of strings and {type, text} pieces, which rich messages nest."""
    if isinstance(text, list):
        return "".join([str(joined_text(piece) or "") for piece in text])
    return joined_text(text.get("text")) if isinstance(text, dict) and "type" in text else text


def _rich_lines(node: Any) -> Iterator[str]:
    if isinstance(node, list):
        for child in node:
            yield from _rich_lines(child)
    elif isinstance(node, dict):
        for key, child in node.items():
            if key in ("text", "title") and isinstance(line := joined_text(child), str):
                yield line
            elif key in _RICH_KEYS:
                yield from _rich_lines(child)


class TelegramExport:
    def __init__(self, path: Source, options: ReadOptions, meter: Meter) -> None:
        self.path, self.options, self.meter = path, options, meter
        self.count = 0  # Messages so far, to say where a damaged file ends.
        self.text_name = options.text_column or "text"
        self.asked_for = {
            normal_name(name)
            for name in (options.label_column or "label", options.belief_column, options.group_column)
            if name
        } - {"id", "date", "chat"}
        self.extras = lru_cache(maxsize=1024)(self._extras)

    def read(self, events: Events, in_account: bool = False) -> Generator[Record | Dropped, None, Any]:
        """Yields the messages of the open object. Returns `self` for an export, or else the object."""
        fields: dict[str, Any] = {}
        chat = None
        held: list[Record | Dropped] = []
        may_skip = in_account and not self.options.include_private_chats
        is_export = False
        for key, first in members(events):
            if key == "messages" and first[0] == "start_array":
                is_export = True
                chat = Chat(f"{self.path}/{self.count + 1}" if in_account else str(self.path), "export")
                messages = (self._message(build(item, events), chat) for item in items(events))
                if may_skip and "type" not in fields:  # A re-saved file can give it after the messages.
                    held = list(messages)
                elif may_skip and fields["type"] in PRIVATE_TYPES:
                    yield from (PRIVATE for _ in messages)
                else:
                    yield from messages
            elif key in ("chats", "left_chats") and first[0] == "start_map" and not in_account:
                is_export = True
                yield from self._read_chats(events)
            else:
                fields[key] = build(first, events)
        if chat:
            chat.name, chat.id = as_name(fields.get("name")), as_text(fields.get("id"))
            chat.private = fields.get("type") in PRIVATE_TYPES
            yield from [PRIVATE] * len(held) if chat.private else held
        return self if is_export else fields

    def _read_chats(self, events: Events) -> Iterator[Record | Dropped]:
        for key, first in members(events):
            if key != "list" or first[0] != "start_array":
                build(first, events)
                continue
            for kind, _ in items(events):
                if kind != "start_map":
                    raise InputError(
                        f"{self.path}: an entry of the chat list is not a chat; export it again."
                    )
                self.meter.since_message = 0
                yield from self.read(events, in_account=True)

    def _extras(self, keys: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(key for key in keys if normal_name(key) in self.asked_for)

    def _message(self, message: Any, chat: Chat) -> Record | Dropped:
        self.count += 1
        self.meter.since_message = 0
        place = f"message {self.count}"
        if not isinstance(message, dict):
            raise InputError(f"{self.path}, {place}: {quoted(message)} is not a message; export it again.")
        if dropped := NOT_WRITTEN.get(str(message.get("type"))):
            return dropped
        names: tuple[str, ...] = ("id", "date", "chat", self.text_name)
        values = [message.get("id"), message.get("date_unixtime") or message.get("date"), chat]
        text = joined_text(message.get(self.text_name) or message.get("text"))
        if not text and message.keys().isdisjoint((self.text_name, "text", "rich_message", "poll")):
            return Record(place, self.count, tuple(message), tuple(message.values()))  # Another tool's.
        values.append(text or _other_text(message))
        if extras := self.extras(tuple(message)):
            names, values = names + extras, values + [message[key] for key in extras]
        return Record(place, self.count, names, values)


def _other_text(message: dict[str, Any]) -> Any:
    poll = message.get("poll")
    question = joined_text(poll.get("question")) if isinstance(poll, dict) else ""
    return "\n".join(filter(None, _rich_lines(message.get("rich_message")))) or question
