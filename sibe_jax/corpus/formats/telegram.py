"""Telegram Desktop's JSON export, of one chat or of an account."""

from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

from sibe_jax.corpus.columns import normal_name
from sibe_jax.corpus.formats.json_stream import Events, build, items, members
from sibe_jax.corpus.options import ReadOptions
from sibe_jax.corpus.records import Dropped, Record, quoted
from sibe_jax.errors import InputError

_PRIVATE_TYPES = ("personal_chat", "saved_messages", "bot_chat", "replies", "verification_codes")
_PRIVATE = "messages in private chats (--include_private_chats reads them)"
_NOT_WRITTEN = {
    "service": Dropped("service messages (joins, pins and the like)"),
    "unsupported": Dropped("messages that Telegram Desktop could not export"),
}
# The keys under which a rich message holds text. The others hold links, authors and layout.
_RICH_KEYS = {"title", "text", "blocks", "block", "items", "rows", "cells", "caption"}


def joined_text(text: Any) -> Any:
    """Formatted text is a list of strings and {type, text} pieces, which rich messages nest."""
    if isinstance(text, list):
        return "".join(str(joined_text(piece) or "") for piece in text)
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
    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path, self.options = path, options
        self.count = 0  # Messages so far, to say where a damaged file ends.
        self.asked_for = {
            normal_name(name)
            for name in (options.label_column or "label", options.belief_column, options.group_column)
            if name
        } - {"id", "date", "chat"}
        self.shared_names: dict[tuple[str, ...], tuple[str, ...]] = {}

    def read(self, events: Events, in_account: bool = False) -> Generator[Record | Dropped, None, Any]:
        """Yields the messages of the open object. Returns `self` for an export, or else the object."""
        fields: dict[str, Any] = {}
        messages: list[Record | Dropped] = []
        chat: dict[
            str, Any
        ] = {}  # Filled in last, since a re-saved file can name the chat after its messages.
        is_export = False
        for key, first in members(events):
            if key == "messages" and first[0] == "start_array":
                is_export = True
                messages = [self._message(build(item, events), chat) for item in items(events)]
            elif key in ("chats", "left_chats") and first[0] == "start_map" and not in_account:
                is_export = True
                yield from self._read_chats(events)
            else:
                fields[key] = build(first, events)
        if in_account and fields.get("type") in _PRIVATE_TYPES and not self.options.include_private_chats:
            messages = [Dropped(_PRIVATE, len(messages))] if messages else []
        chat.update(name=fields.get("name") or fields.get("type"), id=fields.get("id"))
        messages.reverse()
        while messages:  # Frees each record once it is read.
            yield messages.pop()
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
                yield from self.read(events, in_account=True)

    def _message(self, message: Any, chat: dict[str, Any]) -> Record | Dropped:
        self.count += 1
        place = f"message {self.count}"
        if not isinstance(message, dict):
            raise InputError(f"{self.path}, {place}: {quoted(message)} is not a message; export it again.")
        if dropped := _NOT_WRITTEN.get(str(message.get("type"))):
            return dropped
        fields = {
            "id": message.get("id"),
            "date": message.get("date_unixtime") or message.get("date"),
            "chat": chat,
        }
        fields |= {name: message[name] for name in message if name.casefold() in self.asked_for}
        if message.keys() & {"text", "rich_message", "poll"}:
            poll = message.get("poll")
            fields[self.options.text_column or "text"] = (
                joined_text(message.get("text"))
                or "\n".join(filter(None, _rich_lines(message.get("rich_message"))))
                or (joined_text(poll.get("question")) if isinstance(poll, dict) else "")
            )
        names = tuple(fields)
        return Record(place, self.count, self.shared_names.setdefault(names, names), tuple(fields.values()))
