"""Dates as tools and people write them, to UTC. A time with no offset is taken as UTC."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
from dateutil import parser
from dateutil.relativedelta import relativedelta
from jaxtyping import Int

from sibe_jax.corpus.records import Source, as_text, quoted
from sibe_jax.errors import InputError

Times = Int[np.ndarray, " messages"]  # Microseconds from 1970.
UNDATED = np.iinfo(np.int64).min

_MAX_CHARACTERS = 80
_NUMBER = re.compile(r"(?!\d{8}$)\d+(\.\d+)?([eE]\+?\d+)?")  # Eight digits are a date: 20240131.
_YEAR_LAST = re.compile(r"(\d{1,2})[./-] ?(\d{1,2})[./-] ?(\d{4}|\d{2})(?!\d),?(.*)", re.DOTALL)
_UNIX_EPOCH, _SPREADSHEET_EPOCH = datetime(1970, 1, 1, tzinfo=UTC), datetime(1899, 12, 30, tzinfo=UTC)
_MONTH = re.compile(r"(?P<year>\d{4})(?:[-/.](?P<month>\d\d?))?")
_MICROSECOND = timedelta(microseconds=1)


def parse_dates(path: Source, places: Sequence[str], values: Sequence[Any], order: str | None) -> Times:
    times = []
    for place, value in zip(places, values, strict=True):
        text = as_text(value).strip()
        try:
            if len(text) == 10 and text.isdecimal() and text[0] != "0":  # Unix time, in most exports.
                times.append(int(text) * 1_000_000)
            else:
                times.append(_time(_parse(text, order or "dmy")) if text else UNDATED)
        except (ValueError, OverflowError) as error:
            raise InputError(
                f"{path}, {place}: can't read the date {quoted(text)}; "
                "write it like 2024-01-31 18:05:00+01:00, or leave it blank."
            ) from error
    return np.array(times, np.int64)


def infer_order(values: Sequence[Any]) -> tuple[str | None, int | None]:
    """The order of day and month if a date settles it, or else the position of a date that needs it.

    One date such as 31/01/2024 settles a whole file. 31/01/24 doesn't: its year could come first.
    """
    doubtful = []
    for position, value in enumerate(values):
        if isinstance(value, str) and not value.isdecimal() and (match := _YEAR_LAST.match(value.strip())):
            first, second, has_century = int(match[1]), int(match[2]), len(match[3]) == 4
            if has_century and max(first, second) > 12:
                return "dmy" if first > 12 else "mdy", None
            if first != second or not has_century:
                doubtful.append(position)
    return None, min(doubtful, default=None)


def ambiguous(place: str, value: Any) -> InputError:
    return InputError(
        f"{place}: the date {quoted(value)} can be read in more than one order; "
        "set --date_order=dmy or --date_order=mdy."
    )


def span(flag: str, text: str, order: str | None) -> tuple[int, int]:
    """The first and last time of a year, month or day; or one instant, twice."""
    text = text.strip()
    inferred, doubtful = infer_order([text])
    if doubtful is not None and not order:
        raise ambiguous(flag, text)
    try:
        if match := _MONTH.fullmatch(text):
            start = datetime(int(match["year"]), int(match["month"] or 1), 1, tzinfo=UTC)
            length = relativedelta(months=1 if match["month"] else 12)
        else:
            start = _parse(text, inferred or order or "dmy")
            is_day = start.time() == datetime.min.time() and ":" not in text
            length = relativedelta(days=1) if is_day else relativedelta(microseconds=1)
        return _time(start), _time(start + length) - 1
    except (ValueError, OverflowError):
        raise InputError(
            f"{flag} is {quoted(text)}; write it like 2021, 2021-03, 2021-03-31 or 2021-03-31T18:05+01:00."
        ) from None


def day_of(time: int) -> str:
    return str(np.datetime64(int(time), "us").astype("datetime64[D]"))


def _time(date: datetime) -> int:
    return (date - _UNIX_EPOCH) // _MICROSECOND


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
