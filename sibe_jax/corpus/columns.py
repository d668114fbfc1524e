"""Which column holds what."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from sibe_jax.corpus.options import ReadOptions
from sibe_jax.corpus.records import Source, as_text, quoted
from sibe_jax.errors import InputError

ROLES = ("text", "title", "id", "chat", "date", "author", "label", "belief", "group")
# Two names of one rank in a file leave the text in doubt.
_TEXT_RANKS = (
    "text",
    "message_text message body selftext",
    "content message_content full_text raw_text raw_content post_text comment_text tweet_text tweet msg",
)
# Columns of these names can as well hold a time of day or a duration.
VAGUE_DATES = ("time", "ts", "created", "sent", "posted", "published")
# Every column that says what a sender is called.
_SENDER_NAMES = (
    "username user_name screen_name author_username sender_username handle author sender from user "
    "author_name sender_name from_name user_display_name display_name nickname post_author"
)
# Best first.
_USUAL_NAMES = {
    "text": " ".join(_TEXT_RANKS),
    "title": "title",
    "id": "message_id id msg_id tweet_id comment_id post_id",
    "chat": "chat peer_id to_id subreddit to chat_name chat_title channel channel_name channel_title "
    "channel_username group_name group_title room room_name chat_id channel_id",
    "date": "date_unixtime unix_timestamp created_utc date timestamp created_at datetime timestamp_ms "
    f"sent_at posted_at published_at created_time date_utc message_date post_date {' '.join(VAGUE_DATES)}",
    "author": f"author_id from_id sender_id user_id {_SENDER_NAMES}",
    "label": "label",
}
# Names too common to trust unless the text column shows which tool wrote the file.
_ONLY_BESIDE = {"title": "selftext", "to": "messagetext"}


class MissingColumn(InputError):
    role = ""


def normal_name(name: Any) -> str:
    return "_".join(as_text(name).casefold().split())


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """The same for `Created At`, `created_at` and `createdAt`."""
    return re.sub(r"(?<=[^_])[_.-](?=[^_])", "", normal_name(name))


def _plain_names(names: str) -> tuple[str, ...]:
    return tuple(map(plain_name, names.split()))


_ALL_USUAL = set(_plain_names(" ".join(_USUAL_NAMES.values())))


class Columns:
    """Finds the `ROLES` among a file's column names."""

    def __init__(self, path: Source, options: ReadOptions) -> None:
        self.path = path
        given = {role: getattr(options, f"{role}_column", None) for role in ROLES}
        self.chosen = {role: name for role, name in given.items() if name}
        # An empty name says that the file has no such column.
        self.names = {
            role: _plain_names(names)
            for role, names in _USUAL_NAMES.items()
            if given[role] is None or role in ("text", "label")
        }
        self.names |= {role: (plain_name(name),) for role, name in self.chosen.items()}
        self.known = {name for names in self.names.values() for name in names}
        self.text_key = lru_cache(maxsize=1024)(
            self._text_key
        )  # A header's name for the text, if it has one.

    def is_known(self, cell: Any) -> bool:
        return plain_name(as_text(cell)) in self.known

    @staticmethod
    def is_usual(name: str) -> bool:
        return plain_name(name) in _ALL_USUAL

    @staticmethod
    def could_be_text(name: str) -> bool:
        return re.search(r"(text|message|content|body)(clean|cleaned|raw|en)?$", plain_name(name)) is not None

    def has(self, header: Iterable[str], role: str) -> bool:
        return any(plain_name(name) in self.names.get(role, ()) for name in header)

    def _text_key(self, header: tuple[str, ...]) -> str | None:
        position = self.locate(header).get("text")
        return None if position is None else header[position]

    def names_text(self, cell: Any) -> bool:
        return plain_name(as_text(cell)) in self.names["text"]

    def locate(self, header: Sequence[str]) -> dict[str, int]:
        """The position of each role that is present."""
        names = {plain_name(name) for name in header}
        text = self._text_name(header)
        positions = {}
        for role, candidates in self.names.items():
            for name in filter(names.__contains__, candidates):
                is_other = name != text and _ONLY_BESIDE.get(name, text) == text
                if is_other or role == "text" or role in self.chosen:
                    positions[role] = self._position(header, name, self.chosen.get(role))
                    break
        return positions

    def sender_names(self, header: Sequence[str]) -> list[int]:
        """The positions of all columns that hold a sender's name or handle."""
        usual = _plain_names(_SENDER_NAMES)
        return [position for position, name in enumerate(header) if plain_name(name) in usual]

    def missing(self, role: str, header: Iterable[Any]) -> InputError:
        found = ", ".join([quoted(name) for name in header if as_text(name)][:20]) or "none"
        error = MissingColumn(
            f"{self.path}: no column is named {self.chosen.get(role, role)!r} (found: {found}); "
            f"name the right one with --{role}_column."
        )
        error.role = role
        return error

    def _text_name(self, header: Sequence[str]) -> str | None:
        if "text" in self.chosen:
            return self.names["text"][0]
        present = {plain_name(name): name for name in header}
        for rank in _TEXT_RANKS:
            texts = [name for name in _plain_names(rank) if name in present]
            if len(texts) > 1:
                raise InputError(
                    f"{self.path}: {present[texts[0]]!r} and {present[texts[1]]!r} could both be the text; "
                    "set --text_column."
                )
            if texts:
                return texts[0]
        return None

    def _position(self, header: Sequence[str], name: str, chosen: str | None) -> int:
        alike = [position for position, each in enumerate(header) if plain_name(each) == name]
        exact = [position for position in alike if header[position] == chosen]
        position = (exact or alike)[0]
        spelling = normal_name(header[position])
        if len(exact) != 1 and sum(normal_name(header[each]) == spelling for each in alike) > 1:
            raise InputError(f"{self.path}: two columns are named {spelling!r}; rename one.")
        return position
