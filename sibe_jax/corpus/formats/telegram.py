"""The messages of Telegram Desktop's JSON export."""

from collections.abc import Iterator
from typing import Any

from sibe_jax.corpus.records import SERVICE, Chat, Dropped, Post
from sibe_jax.corpus.senders import sender_of, with_others

PRIVATE_TYPES = ("personal_chat", "saved_messages", "bot_chat", "replies", "verification_codes")
CHAT_TYPES = (
    *PRIVATE_TYPES,
    *("private_group", "private_supergroup", "public_supergroup", "private_channel", "public_channel"),
)
PRIVATE = Dropped("messages in private chats (--include_private_chats reads them)")
UNSUPPORTED = Dropped("messages that Telegram Desktop could not export")
MESSAGE_TYPES = ("message", "service", "unsupported")
# Those of a message's keys that are also usual names of columns.
OWN_KEYS = {"id", "date", "date_unixtime", "from", "from_id", "author", "title", "text", "label"}
# The keys under which a rich message holds text. The others hold links, authors and layout.
_RICH_KEYS = {"title", "text", "blocks", "block", "items", "rows", "cells", "caption"}


def read_message(message: dict[str, Any], number: int, chat: Chat) -> Post | Dropped | None:
    """None if the message has no field that Telegram keeps text in, and so is another tool's."""
    get = message.get
    if get("type") == "service":
        return Dropped(SERVICE, with_others(sender_of(get("actor_id"), get("actor")), get("members")))
    if get("type") == "unsupported":
        return UNSUPPORTED
    text, sender = get("text"), sender_of(get("from_id"), get("from"))
    if not text or not isinstance(text, str):
        if message.keys().isdisjoint(("text", "rich_message", "poll")):
            return None
        if isinstance(text, list):  # A member with no handle is mentioned by name.
            pieces = (piece for piece in text if isinstance(piece, dict) and "user_id" in piece)
            sender = with_others(sender, [piece.get("text") for piece in pieces])
        text = joined_text(text) or _other_text(message)
    if "author" in message:  # The person who signed a channel's post.
        sender = with_others(sender, [message["author"]])
    date = get("date_unixtime") or get("date")
    return Post(f"message {number}", number, text, get("id"), chat, date, sender, message)


def is_formatted(text: Any) -> bool:
    """Whether a list or object is one text in pieces. Several strings alone could be words or messages."""
    if isinstance(text, dict):
        return "type" in text and "text" in text
    return len(text) < 2 or any(isinstance(piece, dict) and "type" in piece for piece in text)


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


def _other_text(message: dict[str, Any]) -> Any:
    poll = message.get("poll")
    question = joined_text(poll.get("question")) if isinstance(poll, dict) else ""
    return "\n".join(filter(None, _rich_lines(message.get("rich_message")))) or question
