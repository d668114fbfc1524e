"""Dates as tools and people write them, to UTC. A time with no offset is taken as UTC."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from dateutil import parser

from sibe_jax.corpus.messages import Message
from sibe_jax.corpus.records import as_text, quoted
from sibe_jax.errors import InputError

_MAX_CHARACTERS = 80
_NUMBER = re.compile(r"(?!\d{8}$)\d+(\.\d+)?([eE]\+?\d+)?")  # Eight digits are a date: 20240131.
_YEAR_LAST = re.compile(r"(\d{1,2})[./-] ?(\d{1,2})[./-] ?(\d{4}|\d{2})(?!\d),?(.*)", re.DOTALL)
_UNIX_EPOCH, _SPREADSHEET_EPOCH = datetime(1970, 1, 1, tzinfo=UTC), datetime(1899, 12, 30, tzinfo=UTC)


def parse_dates(path: Path, messages: Sequence[Message], order: str | None) -> list[datetime | None]:
    texts = [as_text(message.date).strip() for message in messages]
    order = order or _infer_order(path, messages, texts)
    dates = []
    for message, text in zip(messages, texts, strict=True):
        try:
            dates.append(_parse(text, order) if text else None)
        except (ValueError, OverflowError) as error:
            raise InputError(
                f"{path}, {message.place}: can't read the date {quoted(text)}; "
                "write it like 2024-01-31 18:05:00+01:00, or leave it blank."
            ) from error
    return dates


def _infer_order(path: Path, messages: Sequence[Message], texts: Sequence[str]) -> str:
    """One date such as 31/01/2024 settles a whole file. 31/01/24 doesn't: its year could come first."""
    doubtful = None
    for message, text in zip(messages, texts, strict=True):
        if match := _YEAR_LAST.match(text):
            first, second, has_century = int(match[1]), int(match[2]), len(match[3]) == 4
            if has_century and max(first, second) > 12:
                return "dmy" if first > 12 else "mdy"
            if first != second or not has_century:
                doubtful = doubtful or message
    if doubtful:
        raise InputError(
            f"{path}, {doubtful.place}: the date {quoted(doubtful.date)} can be read in more than one order; "
            "set --date_order=dmy or --date_order=mdy."
        )
    return "dmy"


def _parse(text: str, order: str) -> datetime:
    if len(text) > _MAX_CHARACTERS:
        raise ValueError(text)
    if _NUMBER.fullmatch(text):
        return _from_number(float(text))
    if match := _YEAR_LAST.match(text):
        day, month = (match[1], match[2]) if order == "dmy" else (match[2], match[1])
        text = f"{match[3] if len(match[3]) == 4 else '20' + match[3]}-{month:0>2}-{day:0>2}{match[4]}"
    date = _from_words(text)
    return date.astimezone(UTC) if date.tzinfo else date.replace(tzinfo=UTC)


def _from_number(number: float) -> datetime:
    if 20_000 <= number < 80_000:
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(number * 86_400))
    for per_second in (1, 1e3, 1e6, 1e9):  # The ranges don't overlap between 1973 and 2286.
        if 1e8 <= number / per_second < 1e10:
            return _UNIX_EPOCH + timedelta(seconds=number / per_second)
    raise ValueError(number)


def _from_words(text: str) -> datetime:
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    text = re.sub(r"(UTC|GMT)(?=[+-])", "", text)  # dateutil reads UTC+2 the POSIX way, as two hours behind.
    # dateutil guesses a missing year, month or day, and their order; opposite guesses show the doubt.
    first = parser.parse(text, default=datetime(2000, 1, 1), tzinfos=_offset)
    second = parser.parse(
        text, default=datetime(2004, 3, 3), tzinfos=_offset, dayfirst=not text[:4].isdigit()
    )
    if first != second:
        raise ValueError(text)
    return first


def _offset(name: str | None, seconds: int | None) -> Any:
    if name and seconds is None:  # CST, IST and their like each name several zones.
        raise ValueError(name)
    return seconds
