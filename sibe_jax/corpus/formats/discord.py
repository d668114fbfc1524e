"""DiscordChatExporter's JSON and CSV."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from sibe_jax.corpus.files import uncompressed
from sibe_jax.corpus.records import SERVICE, Chat, Dropped, Item, Post, Record, Source, as_name
from sibe_jax.corpus.senders import sender_of, with_others

PRIVATE_TYPES = ("DirectTextChat", "DirectGroupTextChat")
_HEADER = ("AuthorID", "Author", "Date", "Content")
# The other kinds are notices. Those that the exporter has no name for are numbers: 20 and 23 answer commands.
_WRITTEN = ("Default", "Reply", "ChatInputCommand", "ContextMenuCommand", "20", "23")
# The CSV has no column for the kind, but the exporter words notices itself, always in English.
_NOTICE = re.compile(
    r"(Joined the server|Pinned a message|Started a thread|Left the group|Changed the channel (icon|name)"
    r"|(Added|Removed) .{1,40} (to|from) the group|(Added|Removed) a recipient"
    r"|Started a call that lasted [\d.,]+ minutes)\.|Changed the channel name: .*"
)
# Server - Category - channel [id], with any dates and part number after it.
_FILE_NAME = re.compile(r"(?P<server>.+?) - (?:.* - )?(?P<channel>.+) \[(?P<id>\d+)\].*")


def read_message(message: dict[str, Any], number: int, chat: Chat) -> Post | Dropped | None:
    """None if the message is another tool's."""
    if not isinstance(message.get("content"), str):
        return None
    sender = with_others(sender_of(message.get("author")), message.get("mentions"))
    if str(message.get("type", "Default")) not in _WRITTEN:
        return Dropped(SERVICE, sender)
    text, date = message["content"], message.get("timestamp")
    if isinstance(forwarded := message.get("forwardedMessage"), dict):
        text = text or forwarded.get("content")
    return Post(f"message {number}", number, text, message.get("id"), chat, date, sender, message)


def with_csv_understood(path: Source, records: Iterable[Item]) -> Iterator[Item]:
    """A table's records. Under the exporter's header, notices are dropped and the file's name is read."""
    chat = None
    for record in records:
        if not isinstance(record, Record) or record.names[:4] != _HEADER:
            yield record
        elif _NOTICE.fullmatch(record.values[3]):
            yield Dropped(SERVICE, sender_of(*record.values[:2]))
        else:
            chat = chat or _chat_in_name(path)
            yield record._replace(chat=chat)


def _chat_in_name(path: Source) -> Chat | None:
    if not (name := _FILE_NAME.fullmatch(uncompressed(path).stem)):
        return None
    return Chat(
        str(path), "column", as_name(name["channel"]), name["id"], name["server"] == "Direct Messages"
    )
