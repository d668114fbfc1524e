"""Dates as tools and people write them, to UTC. A time with no offset is taken as UTC."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from dateutil import parser
from dateutil.relativedelta import relativedelta
from jaxtyping import Int

from sibe_jax.corpus.records import Source, as_text, is_missing, quoted
from sibe_jax.errors import InputError

Times = Int[np.ndarray, " messages"]  # Microseconds from 1970.
UNDATED = np.iinfo(np.int64).min

_MAX_CHARACTERS = 80
_NUMBER = re.compile(r"(?!\d{8}$)\d+(\.\d+)?([eE]\+?\d+)?")  # Eight digits are a date: 20240131.
_YEAR_LAST = re.compile(r"(\d{1,2})[./-] ?(\d{1,2})[./-] ?(\d{4}|\d{2})(?!\d),?(.*)", re.DOTALL)
_UNIX_EPOCH, _SPREADSHEET_EPOCH = datetime(1970, 1, 1, tzinfo=UTC), datetime(1899, 12, 30, tzinfo=UTC)
_UNIX_EPOCH_WITH_NO_ZONE = datetime(1970, 1, 1)
_MONTH = re.compile(r"(?P<year>\d{4})(?:[-/.](?P<month>\d\d?))?")
_MICROSECOND = timedelta(microseconds=1)
# Hours ahead of UTC. CST, IST and their like each name several zones, so they are not here.
_ZONES = {
    **{
        "WET": 0,
        "WEST": 1,
        "BST": 1,
        "CET": 1,
        "MEZ": 1,
        "CEST": 2,
        "MESZ": 2,
        "EET": 2,
        "EEST": 3,
        "MSK": 3,
    },
    **{"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8},
    **{
        "HST": -10,
        "BRT": -3,
        "WAT": 1,
        "CAT": 2,
        "SAST": 2,
        "EAT": 3,
        "PKT": 5,
        "WIB": 7,
        "SGT": 8,
        "HKT": 8,
    },
    **{
        "JST": 9,
        "KST": 9,
        "AWST": 8,
        "ACST": 9.5,
        "ACDT": 10.5,
        "AEST": 10,
        "AEDT": 11,
        "NZST": 12,
        "NZDT": 13,
    },
}
_REGION = re.compile(r"[ \[]([A-Z][a-z]+(?:/[A-Z][A-Za-z_-]+)+)\]?$")  # Such as Europe/Berlin.


class DateColumn:
    """One file's dates. A few that can't be read are left blank; many mean that the column is misread."""

    def __init__(self, path: Source, order: str | None) -> None:
        self.path, self.order = path, order
        self._read = self._failed = self._swapped = 0
        self._example = ""

    def parse(self, places: Sequence[str], values: Sequence[Any]) -> Times:
        times = []
        for place, value in zip(places, values, strict=True):
            text = as_text(value).strip()
            if len(text) == 10 and text.isdecimal() and text[0] != "0":  # Unix time, in most exports.
                times.append(int(text) * 1_000_000)
            elif text.startswith("20") and text[4:5] == "-" and (time := _from_iso(text)):  # In most tables.
                times.append(time)
            else:
                times.append(UNDATED if not text or is_missing(text) else self._time(place, text))
        self._read += len(times) - times.count(UNDATED)
        return np.array(times, np.int64)

    def check(self) -> None:
        total = self._read + self._failed
        # Where day and month are swapped in some rows, others of those rows were read as wrong days.
        if self._swapped > max(1, total / 100):
            advice = "write them all in one order of day and month, and check --date_order"
        elif self._failed > max(1, total / 5) or self._failed >= max(1, total / 2):
            advice = (
                "write them like 2024-01-31 18:05:00+01:00, name another column with --date_column, "
                "or go without dates with --date_column="
            )
        else:
            return
        raise InputError(f"{self.path}, {self._example}; {self._failed:,} of {total:,} fail, so {advice}.")

    def _time(self, place: str, text: str) -> int:
        try:
            date = _parse(text, self.order or "dmy")
            # Programs write the first, the last or Unix's first day for no date.
            return _time(date) if 1 < date.year < 9999 and date != _UNIX_EPOCH else UNDATED
        except ValueError, OverflowError:
            self._failed += 1
            self._swapped += infer_order([text])[0] not in (None, self.order)
            self._example = self._example or f"{place}: can't read the date {quoted(text)}"
            return UNDATED


def infer_order(values: Sequence[Any]) -> tuple[str | None, int | None]:
    """The order of day and month if dates settle it, or else the position of a date that needs it.

    One date such as 31/01/2024 settles a whole file. 31/01/24 doesn't: its year could come first.
    """
    votes, doubtful = Counter[str](), []
    for position, value in enumerate(values):
        if isinstance(value, str) and not value.isdecimal() and (match := _YEAR_LAST.match(value.strip())):
            first, second, has_century = int(match[1]), int(match[2]), len(match[3]) == 4
            if not 0 < min(first, second) <= 12 or max(first, second) > 31:
                continue  # No date in either order, such as 99/99/9999.
            if has_century and max(first, second) > 12:
                votes["dmy" if first > 12 else "mdy"] += 1
            elif first != second or not has_century:
                doubtful.append(position)
    return (votes.most_common(1)[0][0], None) if votes else (None, min(doubtful, default=None))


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
    except ValueError, OverflowError:
        raise InputError(
            f"{flag} is {quoted(text)}; write it like 2021, 2021-03, 2021-03-31 or 2021-03-31T18:05+01:00."
        ) from None


def day_of(time: int) -> str:
    return str(np.datetime64(int(time), "us").astype("datetime64[D]"))


def _time(date: datetime) -> int:
    return (date - _UNIX_EPOCH) // _MICROSECOND


def _from_iso(text: str) -> int | None:
    try:
        date = datetime.fromisoformat(text)
    except ValueError:
        return None
    return (date - (_UNIX_EPOCH if date.tzinfo else _UNIX_EPOCH_WITH_NO_ZONE)) // _MICROSECOND


def _parse(text: str, order: str) -> datetime:
    if len(text) > _MAX_CHARACTERS:
        raise ValueError(text)
    if _NUMBER.fullmatch(text):
        return _from_number(float(text))
    if match := _YEAR_LAST.match(text):
        day, month = (match[1], match[2]) if order == "dmy" else (match[2], match[1])
        text = f"{match[3] if len(match[3]) == 4 else '20' + match[3]}-{month:0>2}-{day:0>2}{match[4]}"
    region = _REGION.search(text) if "/" in text else None
    date = _from_words(text[: region.start()] if region else text)
    if not date.tzinfo:
        date = date.replace(tzinfo=_region(region[1]) if region else UTC)
    return date.astimezone(UTC)


def _region(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except KeyError, OSError:
        raise ValueError(name) from None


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
    text = re.sub(r" \([^()]+\)$", "", text) if re.search(r"[+-]\d{4} \(", text) else text  # JavaScript's.
    # dateutil guesses a missing year, month or day, and their order; opposite guesses show the doubt.
    first = parser.parse(text, default=datetime(2000, 1, 1), tzinfos=_offset)
    second = parser.parse(
        text, default=datetime(2004, 3, 3), tzinfos=_offset, dayfirst=not text[:4].isdigit()
    )
    if first != second:
        raise ValueError(text)
    return first


def _offset(name: str | None, seconds: int | None) -> Any:
    if not name or seconds is not None:
        return seconds
    if name not in _ZONES:
        raise ValueError(name)
    return int(_ZONES[name] * 3600)
