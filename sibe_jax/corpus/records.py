"""What every format is read into, before any column has a meaning."""

from collections.abc import Sequence
from typing import Any, NamedTuple


class Record(NamedTuple):
    place: str  # Where an editor shows it, such as "row 7".
    number: int  # From 1, below any header, counting empty rows: the id where the source has none.
    names: tuple[str, ...]
    values: Sequence[Any]


class Dropped(NamedTuple):
    reason: str
    messages: int = 1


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


def quoted(value: Any) -> str:
    """A value cut to fit in a one-line error."""
    text = as_text(value)
    return repr(text if len(text) <= 40 else text[:40] + "...")
