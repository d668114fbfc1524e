"""What every format is read into, before any column has a meaning."""

import unicodedata
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

Source = Path | zipfile.Path


class Record(NamedTuple):
    place: str  # Where an editor shows it, such as "row 7".
    number: int  # From 1, below any header, counting empty rows: the id where the source has none.
    names: tuple[str, ...]
    values: Sequence[Any]


class Dropped(NamedTuple):
    reason: str
    messages: int = 1


@dataclass(eq=False)
class Chat:
    """What one file says of a chat. Readers fill it in as they go: its name can follow its messages."""

    origin: str  # The path of the file or export that holds it.
    kind: str  # "export", "column" where a table names it, or "file" where only the file's name does.
    name: str = ""
    id: str = ""  # Telegram's.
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


def as_name(value: Any) -> str:
    return " ".join(unicodedata.normalize("NFC", as_text(value)).split())


def quoted(value: Any) -> str:
    """A value cut to fit in a one-line error."""
    text = as_text(value)
    return repr(text if len(text) <= 40 else text[:40] + "...")
