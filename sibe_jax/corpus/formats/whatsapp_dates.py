"""The date and time that start each message of a WhatsApp export. They follow the phone's language."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from datetime import date, datetime, timedelta
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

Day = tuple[str, str, str]  # As written: in any order, and in any script's digits.

MARKS = "\u200e\u200f\u061c\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"  # Of writing direction.
WITHOUT_MARKS = dict.fromkeys(map(ord, MARKS))
# iOS puts it in brackets, or did so before a colon. Android puts a dash after it.
_START = re.compile(
    rf"[{MARKS}]*(?:\[(?P<brackets>[^]]{{9,60}})\]:?|(?P<dash>.{{9,60}}?)\s[-–]"
    r"|(?P<colon>.{6,30}?\d:\d\d:\d\d(?:\s[AP]M)?):)(?:\s|$)"
)
_DAY = r"(?P<a>\d{1,4})(?P<between>[./年년-]) ?(?P<b>\d{1,2})[./月월-] ?(?P<c>\d{1,4})(?!\d)"
_CLOCK = r"(?P<hour>\d{1,2})(?:[:.]| h )(?P<minute>\d\d)(?:[:.](?P<second>\d\d))?"
_DAY_FIRST = re.compile(rf"{_DAY}(?P<gap>\D{{1,24}}){_CLOCK}(?P<rest>\D{{0,24}})")
_CLOCK_FIRST = re.compile(rf"(?P<rest>\D{{0,12}}){_CLOCK}(?P<gap>\D{{1,24}}){_DAY}\.?")
_BUDDHIST_ERA = 543  # Years ahead, on Thai phones.


class Stamp(NamedTuple):
    day: Day
    hour: int
    minute: int
    second: int
    words: str  # Beside the time, such as "pm" or "in the evening".
    style: tuple[str | bool | None, ...]  # The same throughout a file, unlike that of a pasted message.
    is_dotted: bool
    end: int  # Where the rest of the line starts.


def stamp_of(line: str) -> Stamp | None:
    if not (start := _START.match(line)):
        return None
    text = start[start.lastgroup or 0].translate(WITHOUT_MARKS).strip()
    if not (match := _DAY_FIRST.fullmatch(text) or _CLOCK_FIRST.fullmatch(text)):
        return None
    hour, minute, second = (int(match[name] or 0) for name in ("hour", "minute", "second"))
    if hour > 24 or minute > 59 or second > 59:
        return None
    style = start.lastgroup, match.re is _DAY_FIRST, match["between"], "," in match["gap"]
    day, words = (match["a"], match["b"], match["c"]), _plain(f"{match['gap']} {match['rest']}")
    return Stamp(day, hour, minute, second, words, style, match["between"] == ".", start.end())


def possible_orders(days: Sequence[Day], is_dotted: bool) -> list[str]:
    """The orders of day, month and year that fit best, if they give different dates.

    Messages are in order of time, so the right one gives real dates that rarely step back.
    """
    readings = {order: [day_of(day, order) for day in days] for order in ("dmy", "mdy", "ymd")}
    if is_dotted:  # No language writes month.day.year.
        del readings["mdy"]

    def faults(order: str) -> tuple[int, bool]:
        dates = [each for each in readings[order] if each]
        steps_back = sum(later < earlier for earlier, later in pairwise(dates))
        # Languages that put the year first nearly all write its century.
        return 2 * (len(days) - len(dates)) + steps_back, order == "ymd"

    fewest = min(map(faults, readings))
    return list({tuple(readings[order]): order for order in readings if faults(order) == fewest}.values())


@lru_cache(maxsize=1024)
def day_of(written: Day, order: str) -> date | None:
    year, month, day = (int(written[order.index(part)]) for part in "ymd")
    if year < 100:  # WhatsApp began in 2009, which was 2552 in Thailand.
        year += 2500 if year >= 52 else 2000
    try:
        if 1388 <= year < 1480:
            return _from_persian(year, month, day)
        found = date(year - _BUDDHIST_ERA * (year > 2500), month, day)
    except ValueError:
        return None
    return found if 2009 <= found.year < 2100 else None


def _from_persian(year: int, month: int, day: int) -> date | None:
    """Its first six months have 31 days and the next five 30. Eight years in 33 are leap years."""
    if not (1 <= month <= 12 and 1 <= day <= 31):
        return None
    leap_days = (8 * year + 21) // 33 - (8 * 1403 + 21) // 33
    days = 365 * (year - 1403) + leap_days + 30 * (month - 1) + min(month - 1, 6) + day - 1
    return date(2024, 3, 20) + timedelta(days)  # The first day of 1403.


class Clock:
    """Reads times of day, given the words that a file puts beside its times and its latest hour."""

    def __init__(self, words: Set[str], latest_hour: int) -> None:
        self.hours = {"am": set(range(12)), "pm": set(range(12, 24))}
        if latest_hour <= 12 and words - {"", *self.hours}:
            self.hours |= _day_periods(frozenset(words))

    def time_of(self, stamp: Stamp, day: date) -> datetime:
        fitting = self.hours.get(stamp.words, set()) & {stamp.hour % 12, stamp.hour % 12 + 12}
        hour = fitting.pop() if len(fitting) == 1 and stamp.hour <= 12 else stamp.hour % 24
        return datetime(day.year, day.month, day.day, hour, stamp.minute, stamp.second)


@lru_cache(maxsize=8)
def _day_periods(words: frozenset[str]) -> dict[str, set[int]]:
    """The hours that each of `words` covers, in the language that has most of them, by Unicode's CLDR."""
    from babel import Locale, localedata

    languages = [name for name in sorted(localedata.locale_identifiers()) if "_" not in name]
    votes: Counter[frozenset[tuple[str, int]]] = Counter()
    for name in (*languages, "zh_Hant", "pt_PT"):
        locale = Locale.parse(name)
        spans = {"am": [{"from": 0, "before": 43_200}], "pm": [{"from": 43_200, "before": 86_400}]}
        spans |= locale.day_period_rules.get(None, {})
        votes[
            frozenset(
                (word, hour)
                for names in locale.day_periods.get("format", {}).values()
                for period, spelling in names.items()
                for word in words
                # A word of the date, such as Bulgarian's for "year", can come before it.
                if word == _plain(spelling) or word.endswith(f" {_plain(spelling)}")
                for span in spans.get(period, ())
                for hour in _hours_in(span)
            )
        ] += 1
    best = max(votes, key=lambda pairs: (len({word for word, _ in pairs}), votes[pairs]))
    hours = defaultdict(set)
    for word, hour in best:
        hours[word].add(hour)
    return hours


def _hours_in(span: dict[str, int]) -> list[int]:
    if "at" in span:
        return [span["at"] // 3600]
    first, end = span["from"] // 3600, span["before"] // 3600
    return [hour % 24 for hour in range(first, end if end > first else end + 24)]


@lru_cache(maxsize=4096)
def _plain(words: str) -> str:
    """The same for PM and p. m."""
    return " ".join(re.sub(r"\.\s?(?=\w\.)|[.,،]", "", words.casefold()).split())
