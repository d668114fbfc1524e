"""Who sent each message, as a number that doesn't say who they are."""

import hashlib
import re
from collections.abc import Set
from functools import lru_cache
from typing import Any

import numpy as np
from jaxtyping import Int, Int32

from sibe_jax.corpus.records import NOBODY, Sender, as_name, as_text, is_missing

# One of Telethon's peers, as a table holds it.
PRINTED_PEER = re.compile(r"""(?:Peer\w+\(|\{).*?\b(?P<key>(?:user|chat|channel)_id)['"]?[=:] ?(?P<id>\d+)""")
# Telegram's ids. Telethon makes those of channels and groups negative.
_TYPED_ID = re.compile(r"(user|channel|chat|-)(\d+)")
_NAME_KEYS = ("username", "screen_name", "name", "nickname", "global_name", "display_name", "displayname")
_DISCRIMINATOR = re.compile(r"#\d{4}$")  # Discord's, as in ann#1234.
_STAND_INS = ("[deleted]", "[removed]", "deleted account", "deleted user", "anonymous")


def sender_of(author: Any, *names: Any) -> Sender:
    """From a record's author, which is an id, a name or an object, and its other cells that name them."""
    try:
        return _from_cells(author, *names)
    except TypeError:  # An object or a list, which can't be cached.
        names = tuple(name for name in names if isinstance(name, str))
    if not isinstance(author, dict):
        return _from_cells(as_text(author), *names)
    if author.get("channel_id") or author.get("chat_id"):
        return NOBODY
    full_name = f"{as_text(author.get('first_name'))} {as_text(author.get('last_name'))}"
    own_names = (as_text(author.get(key)) for key in _NAME_KEYS)
    sender = _from_cells(as_text(author.get("user_id") or author.get("id")), *names, *own_names, full_name)
    return sender._replace(names=()) if author.get("isBot") or author.get("is_bot") else sender


def with_others(sender: Sender, people: Any) -> Sender:
    """Adds a record's list of other people, as names or as objects, to the names that will be masked."""
    if not people or not isinstance(people, list):
        return sender
    others = (sender_of(each) if isinstance(each, dict) else sender_of("", each) for each in people)
    return sender._replace(names=(*sender.names, *(name for other in others for name in other.names)))


@lru_cache(maxsize=1 << 16)
def _from_cells(author: Any, *names: Any) -> Sender:
    key = as_name(author).removesuffix(".0")
    if peer := PRINTED_PEER.match(key):
        key = peer["key"].removesuffix("_id") + peer["id"]
    if typed := _TYPED_ID.fullmatch(key):
        if typed[1] != "user":
            return NOBODY
        key = typed[2]
    real = [name for name in map(as_name, names) if _is_real(name) and not PRINTED_PEER.match(name)]
    key = key if _is_real(key) else next(iter(real), "")
    shown = (_DISCRIMINATOR.sub("", name).lstrip("@~ ") for name in real)
    return Sender(key, tuple(name for name in shown if name and not name.isdecimal()), bool(typed))


def _is_real(name: str) -> bool:
    """People do go by Na, Nan or Nat, so those count as blanks only as programs spell them."""
    return (
        not (is_missing(name) and name not in ("Na", "Nan", "Nat", "Nil"))
        and name.casefold() not in _STAND_INS
    )


class Senders:
    """All that were seen, in the order of their first record."""

    def __init__(self) -> None:
        self._places: dict[Sender, int] = {}

    def place(self, sender: Sender) -> int:
        return self._places.setdefault(sender, len(self._places))

    def names(self, titles: Set[str]) -> set[str]:
        """What people are called. `titles` are those of the chats that aren't private."""
        return {name for sender in self._places if not _is_channel(sender, titles) for name in sender.names}

    def numbers(
        self, places: Int[np.ndarray, " messages"], titles: Set[str]
    ) -> Int32[np.ndarray, " messages"] | None:
        """For each `place`, its sender's number from 0, or -1. None if no sender is known."""
        keys = ["" if _is_channel(sender, titles) else sender.key for sender in self._places]
        present = sorted({keys[place] for place in np.unique(places).tolist()} - {""})
        if not present:
            return None
        # In the order of a hash that only someone who already knows every sender could compute.
        secret = hashlib.blake2b("\n".join(present).encode()).digest()
        present.sort(key=lambda key: hashlib.blake2b(key.encode(), key=secret).digest())
        numbers = {key: number for number, key in enumerate(present)}
        return np.array([numbers.get(key, -1) for key in keys], np.int32)[places]


def _is_channel(sender: Sender, titles: Set[str]) -> bool:
    return not sender.is_person and not titles.isdisjoint(sender.names)
