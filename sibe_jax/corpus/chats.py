"""Which files' chats are one chat, and a name of its own for each."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from jaxtyping import Int

from sibe_jax.corpus.dates import UNDATED
from sibe_jax.corpus.files import uncompressed
from sibe_jax.corpus.formats.telegram import PRIVATE_TYPES
from sibe_jax.corpus.overlaps import Rows, first_alike
from sibe_jax.corpus.records import Chat, Source, as_name, as_text
from sibe_jax.corpus.senders import PRINTED_PEER

PRIVATE_NAME = "Private chat"
_SHARD = re.compile(r"(.+)-\d{5}-of-\d{5}(-[0-9a-f]+)?")  # As Hugging Face names them.
_QUARTER_HOUR = 900 * 10**6  # Time zones differ by multiples of it.


class ChatFinder:
    """From a file's cells to one object for all of a chat's messages."""

    def __init__(self, path: Source) -> None:
        self.path, self.file = path, _file_chat(path)
        self._chat, self._from_text = cache(self._new_chat), cache(self._read_text)

    def __call__(self, cell: Any, otherwise: Chat | None) -> Chat:
        found = self._from_object(cell) if isinstance(cell, dict) else self._from_text(as_text(cell))
        return found or otherwise or self.file

    def _new_chat(self, name: str, chat_id: str, private: bool) -> Chat | None:
        return Chat(str(self.path), "column", name, chat_id, private) if name or chat_id else None

    def _from_object(self, peer: dict[str, Any]) -> Chat | None:
        private = bool(peer.get("user_id")) or peer.get("type") in ("private", *PRIVATE_TYPES)
        return self._chat(as_name(title_of(peer)), _peer_id(peer), private)

    def _read_text(self, text: str) -> Chat | None:
        if peer := PRINTED_PEER.match(text):
            return self._from_object({peer["key"]: peer["id"]})
        return self._chat(as_name(text), "", False)


def title_of(value: Any) -> Any:
    return value.get("name") or value.get("title") or _peer_id(value) if isinstance(value, dict) else value


def _peer_id(peer: dict[str, Any]) -> str:
    return as_text(next(filter(None, map(peer.get, ("channel_id", "chat_id", "user_id", "id"))), None))


def _file_chat(path: Source) -> Chat:
    """The chat of records that name none. A data set's shards share one, named after their split."""
    name = uncompressed(path).stem
    if not (shard := _SHARD.fullmatch(name)):
        return Chat(str(path), "file", name)
    folder = Path(str(path)).absolute().parent
    return Chat(str(folder / shard[1]), "file", folder.name if shard[1] == "data" else shard[1])


def reconcile(parts: Sequence[Chat], rows: Rows) -> Int[np.ndarray, " parts"]:
    """For each part, a number that it shares with the other parts of its chat."""
    firsts: dict[tuple, int] = {}
    chat_of = np.zeros(len(parts), np.int64)
    for number, part in enumerate(parts):
        scope = part.id or (part.kind != "column" and part.origin)
        chat_of[number] = firsts.setdefault((part.name, scope, bool(part.private)), number)
    # A renamed chat, or one with no id as in HTML, is known by a message that both files hold.
    heads = [
        parts[number] for number in firsts.values() if parts[number].kind == "export" or parts[number].id
    ]
    names, ids = Counter(part.name for part in heads), Counter(part.id for part in heads if part.id)
    doubtful = np.array([names[part.name] > 1 or ids[part.id] > 1 for part in parts], bool)
    if not len(chosen := np.flatnonzero(doubtful[rows.part] & rows.has_id & (rows.time != UNDATED))):
        return chat_of
    chats = chat_of[rows.part[chosen]]
    twins = chats[first_alike(rows.id[chosen], rows.text[chosen], rows.time[chosen] % _QUARTER_HOUR)]
    for pair in np.unique((twins * len(parts) + chats)[twins != chats]).tolist():
        one, other = divmod(pair, len(parts))
        both = np.flatnonzero(np.isin(chat_of, chat_of[[one, other]]))
        is_alike = parts[one].name == parts[other].name or (
            parts[one].id and parts[one].id == parts[other].id
        )
        if is_alike and len({parts[number].id for number in both.tolist()} - {""}) < 2:
            chat_of[both] = both[0]
    return chat_of


def public_titles(parts: Sequence[Chat], names: Sequence[str]) -> set[str]:
    """What the files call the chats that aren't private. `names` are from `chat_names`."""
    pairs = zip(parts, names, strict=True)
    return {part.name for part, name in pairs if part.kind != "file" and not name.startswith(PRIVATE_NAME)}


def chat_names(parts: Sequence[Chat], chat_of: Int[np.ndarray, " parts"]) -> list[str]:
    """Each part's name in the results. Ids are unique only within a chat, so no two chats share one."""
    members = defaultdict(list)
    for part, number in zip(parts, chat_of.tolist(), strict=True):
        members[number].append(part)
    chats = {number: _merged(each) for number, each in members.items()}
    # Numbered by age, since even the hash of a user's id could be looked up.
    private = sorted((chat.first or 0, chat.id, chat.name, n) for n, chat in chats.items() if chat.private)
    for place, (*_, number) in enumerate(private, 1):
        chats[number].name, chats[number].id = f"{PRIVATE_NAME} {place}", ""
    namesakes = defaultdict(list)
    for chat in chats.values():
        namesakes[chat.name].append(chat)
    for name, each in namesakes.items():
        if len(each) > 1:
            for chat, ending in zip(each, _endings([chat.origin for chat in each]), strict=True):
                chat.name = f"{name} ({chat.id or ending})"
    return [chats[number].name for number in chat_of.tolist()]


def _merged(parts: Sequence[Chat]) -> Chat:
    """Named as in its newest file."""
    newest = max(parts, key=lambda part: (part.name not in ("", part.id), part.last or 0, part.name))
    chat_id = max(part.id for part in parts)
    chat = Chat(newest.origin, newest.kind, newest.name or chat_id or PurePath(newest.origin).stem, chat_id)
    chat.first = min((part.first for part in parts if part.first is not None), default=None)
    if stated := [part.private for part in parts if part.private is not None]:
        chat.private = any(stated)
    else:  # Two people write, and the chat is named after one.
        senders = set().union(*(part.senders for part in parts))
        chat.private = len(senders) == 2 and chat.name in senders
    return chat


def _endings(paths: Sequence[str]) -> list[str]:
    """No more of the paths than tells them apart."""
    split = [PurePath(path).parts for path in paths]
    for length in range(1, max(map(len, split)) + 1):
        endings = ["/".join(parts[-length:]) for parts in split]
        if len(set(endings)) == len(set(split)):
            break
    return endings
