"""What every format is read into, before any column has a meaning."""

import unicodedata
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

Source = Path | zipfile.Path
_BLANKS = {
    *("", "-", "--", "–", "—", ".", "?", "unknown", "missing"),
    *("na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "nil", "none", "\\n"),
    *("#n/a", "#value!", "#ref!", "#div/0!", "#name?", "#num!", "#null!"),
}


class Sender(NamedTuple):
    key: str  # An id, or a name where there is none. Blank if unknown, and for a channel's own posts.
    names: tuple[str, ...] = ()
    is_person: bool = False  # Known to be one, even if a chat has the same name.


NOBODY = Sender("")


class Record(NamedTuple):
    """A row of a table, or an object in JSON."""

    place: str  # Where an editor shows it, such as "row 7".
    number: int  # From 1, below any header, counting empty rows: the id where the source has none.
    names: tuple[str, ...]
    values: Sequence[Any]
    chat: "Chat | None" = None  # Stands in where the record names none.


class Post(NamedTuple):
    """A message of an export, whose reader knows what its fields mean."""

    place: str
    number: int
    text: Any
    id: Any
    chat: "Chat"
    date: Any
    sender: Sender
    fields: Mapping[str, Any] = {}  # As the file has them, for any column that the user names.


class Dropped(NamedTuple):
    """A record that is no message."""

    reason: str
    sender: Sender = NOBODY


Item = Record | Post | Dropped
EMPTY_ROW = Dropped("")  # It keeps its place among the records, and is not worth reporting.
SERVICE = "service messages (joins, pins and the like)"
NO_TEXT = "messages with no text"
EXPORTS_OWN = "the export's own"  # Where a role's values come from, if not from a column.


@dataclass(eq=False)
class Chat:
    """What one file says of a chat. Readers fill it in as they go: its name can follow its messages."""

    origin: str  # The path of the file or export that holds it.
    kind: str  # "export", "column" where a table names it, or "file" where only the file's name does.
    name: str = ""
    id: str = ""  # Telegram's or Discord's.
    private: bool | None = False  # None where only `senders` can tell.
    senders: set[str] = field(default_factory=set)
    # The times of its oldest and newest message, before any filter.
    first: int | None = None
    last: int | None = None

    def saw(self, time: int) -> None:
        if self.first is None or time < self.first:
            self.first = time
        if self.last is None or time > self.last:
            self.last = time


def as_text(value: Any) -> str:
    """A cell as a person would type it: blank for null and NaN, and 12 for 12.0."""
    if isinstance(value, str):
        # JSON can hold half an emoji, which Arrow refuses.
        return value if value.isascii() else value.encode(errors="replace").decode()
    if isinstance(value, bytes):
        return value.decode()
    if value is None or value != value:
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def is_missing(text: str) -> bool:
    """Whether a date or label is blank, in any of the ways that programs and people write a blank."""
    return text.strip().casefold() in _BLANKS


def as_name(value: Any) -> str:
    return " ".join(unicodedata.normalize("NFC", as_text(value)).split())


def quoted(value: Any) -> str:
    """A value cut to fit in a one-line error."""
    text = as_text(value)
    return repr(text if len(text) <= 40 else text[:40] + "...")
