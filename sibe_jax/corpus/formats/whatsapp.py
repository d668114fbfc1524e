"""WhatsApp's "Export chat", from Android or iOS."""

import re
from collections.abc import Iterator, Sequence, Set
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from sibe_jax.corpus.dates import ambiguous
from sibe_jax.corpus.files import MAX_LINE_CHARACTERS, read_lines, uncompressed
from sibe_jax.corpus.formats.whatsapp_dates import (
    MARKS,
    WITHOUT_MARKS,
    Clock,
    Day,
    Stamp,
    day_of,
    possible_orders,
    stamp_of,
)
from sibe_jax.corpus.formats.whatsapp_notices import written_text
from sibe_jax.corpus.layout import IOS_CHAT
from sibe_jax.corpus.options import ReadOptions
from sibe_jax.corpus.records import SERVICE, Chat, Dropped, Item, Post, Source, as_name
from sibe_jax.corpus.senders import sender_of, with_others
from sibe_jax.errors import InputError

_LINES_TO_TELL = 1000  # A group can open with a long run of notices.
_SENDER = re.compile(r"(?P<name>[^\n]{1,100}?)(?::(?:\s|$)|：)")
_MENTION = re.compile("@\u2068([^\u2069\n]{1,100})\u2069")
_QUOTE = re.compile(r'["“”„«»「」]')
# "WhatsApp Chat with ", in the languages that put the chat's name last.
_BEFORE_NAME = re.compile(r".{0,20}WhatsApp.{0,12}? (?:-|with|mit|con|com|avec|met|med|dengan|z|с|з|مع|עם) ")


class _Entry(NamedTuple):
    line: int
    stamp: Stamp
    sender: str  # Blank for a notice.
    text: str


def is_whatsapp(path: Source, encoding: str | None) -> bool:
    """Whether a text file's first lines are an export's."""
    with closing(read_lines(path, encoding)) as lines:
        head = [line[:200] for line in islice(lines, _LINES_TO_TELL)]
    stamped = [(line, stamp) for line in head if (stamp := stamp_of(line))]
    filled = [line for line in head if line.strip()]
    starts_so = 2 * len(stamped) >= len(filled) or (len(stamped) > 1 and stamped[0][0] in filled[:3])
    return starts_so and any(_SENDER.match(line, stamp.end) for line, stamp in stamped)


def read_whatsapp(path: Source, options: ReadOptions) -> Iterator[Item]:
    """Reads the file twice, since only all of it tells how dates are written and if the chat is private."""
    days: list[Day] = []
    words, writers, latest_hour, first = set[str](), set[str](), 0, None
    for entry in _entries(path, options):
        first, latest_hour = first or entry, max(latest_hour, entry.stamp.hour)
        days += [entry.stamp.day] * (days[-1:] != [entry.stamp.day])
        words.add(entry.stamp.words)
        if entry.sender and entry.text:
            writers.add(entry.sender)
    if not first:
        raise InputError(
            f"{path}: no line starts with a date and time as WhatsApp's do; "
            "export it again, or rename it if it has one message on each line."
        )
    orders = possible_orders(days, first.stamp.is_dotted)
    if options.date_order and orders != ["ymd"]:
        # The flag may be meant for another file, so it doesn't overrule dates that allow no other order.
        orders = [options.date_order] if all(day_of(day, options.date_order) for day in days) else orders
    if len(orders) > 1:
        raise ambiguous(f"{path}, line {first.line}", "/".join(first.stamp.day))
    clock, chat = Clock(words, latest_hour), _chat(path, first, writers)
    for number, entry in enumerate(_entries(path, options), 1):
        if not entry.sender or (entry.sender == chat.name and entry.sender not in writers):
            yield Dropped(SERVICE)
            continue
        day = day_of(entry.stamp.day, orders[0])
        time = clock.time_of(entry.stamp, day).isoformat() if day else " ".join(entry.stamp.day) + " ?"
        sender = with_others(sender_of("", entry.sender), _MENTION.findall(entry.text))
        yield Post(f"line {entry.line}", number, entry.text, None, chat, time, sender)


def _entries(path: Source, options: ReadOptions) -> Iterator[_Entry]:
    """A message runs on to the next line that starts with a date in the file's own style."""
    start: tuple[int, Stamp] | None = None
    lines: list[str] = []
    length = 0
    for number, line in enumerate(read_lines(path, options.encoding), 1):
        stamp = stamp_of(line)
        if stamp and (not start or stamp.style == start[1].style):
            if start:
                yield _entry(*start, lines)
            start, lines, length = (number, stamp), [], 0
        lines.append(line.rstrip("\r\n"))
        if (length := length + len(line)) > MAX_LINE_CHARACTERS:
            raise InputError(f"{path}, line {number}: over {MAX_LINE_CHARACTERS:,} characters with no date.")
    if start:
        yield _entry(*start, lines)


def _entry(number: int, stamp: Stamp, lines: Sequence[str]) -> _Entry:
    whole = "\n".join(lines)
    sender = _SENDER.match(whole, stamp.end)
    # A notice can quote a name that holds a colon.
    if not sender or len(_QUOTE.findall(sender["name"])) % 2:
        return _Entry(number, stamp, "", "")
    text = written_text(whole[sender.end() :], stamp.style[0] != "dash", whole[0] in MARKS)
    return _Entry(number, stamp, as_name(sender["name"].translate(WITHOUT_MARKS)), text)


def _chat(path: Source, first: _Entry, writers: Set[str]) -> Chat:
    name, heading = uncompressed(path).stem, ""
    if first.stamp.style[0] != "dash" and not first.text:  # iOS opens with a notice in the chat's own name.
        heading = first.sender
    if uncompressed(path).name == IOS_CHAT:
        name = Path(str(path)).absolute().parent.name.removesuffix(".zip")
        name = heading if heading and "whatsapp" not in name.casefold() else name
    name = as_name(name.translate(WITHOUT_MARKS))
    name = name[prefix.end() :] if (prefix := _BEFORE_NAME.match(name)) else name
    # At most two people write, and the chat is named after one.
    is_private = len(writers) <= 2 and any(
        writer == heading or re.search(rf"(?<![A-Za-z]){re.escape(writer)}(?![A-Za-z])", name)
        for writer in writers
    )
    return Chat(str(path), "column", name, private=is_private)
