"""Walks JSON of any size, building only the values that are asked for."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

from sibe_jax.corpus.files import MAX_LINE_CHARACTERS

MAX_DEPTH = 200
MAX_HELD_BYTES = 500_000_000  # Of a table that is laid out by column or by index, and so is read whole.
_SECOND_COPY = "text_entities"  # Where Telegram repeats each message's text. It is never needed.

Event = tuple[str, Any]  # From `ijson.basic_parse`.
Events = Iterator[Event]
Reader = Callable[[int], bytes]

_TOO_MANY_DIGITS = b"0" * sys.int_info.default_max_str_digits
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)


class TooLarge(Exception):
    pass


class Meter:
    """A stream that refuses to go on for long without a message. Its reader zeroes `since_message`."""

    def __init__(self, read: Reader) -> None:
        self._read, self.since_message, self._held = read, 0, 0

    def hold(self) -> None:
        """Says that what was read since the last message or call is a whole cell or row of a table."""
        self._held, self.since_message = self._held + self.since_message, 0
        if self._held > MAX_HELD_BYTES:
            raise TooLarge(MAX_HELD_BYTES)

    def read(self, size: int) -> bytes:
        if self.since_message > MAX_LINE_CHARACTERS:
            raise TooLarge(MAX_LINE_CHARACTERS)
        # The parser scans an unfinished string again with each read, so the reads grow with it.
        data = self._read(max(size, self.since_message // 16)) if size else b""
        self.since_message += len(data)
        return data


def without_long_numbers(read: Reader) -> Reader:
    """Raises OverflowError at more digits than Python makes an integer of, where ijson would crash."""
    tail = b""

    def checked(size: int) -> bytes:
        nonlocal tail
        data = read(size)
        seen = tail + data.translate(_DIGITS_AS_ZERO)
        if _TOO_MANY_DIGITS in seen:
            raise OverflowError
        tail = seen[-len(_TOO_MANY_DIGITS) :]
        return data

    return checked


def members(events: Events) -> Iterator[tuple[str, Event]]:
    """The keys of the open object, each with the first event of its value, which the caller must consume."""
    for kind, key in events:
        if kind == "end_map":
            return
        yield key, next(events)


def items(events: Events) -> Events:
    """The first event of each item of the open array, which the caller must consume."""
    return iter(events.__next__, ("end_array", None))


def build(first: Event, events: Events, depth: int = 0) -> Any:
    """The value that starts with `first`. Most of an export's time is spent here: scalars cost no call."""
    kind, value = first
    if depth > MAX_DEPTH:
        raise RecursionError
    if kind == "start_map":
        fields = {}
        for _, key in events:
            if key is None:
                break
            event = next(events)
            if event[1] is not None:
                fields[key] = event[1]
            elif key == _SECOND_COPY and event[0] == "start_array":
                _skip_array(events)
            else:
                fields[key] = build(event, events, depth + 1)
        return fields
    if kind == "start_array":
        values = []
        for event in events:
            if event[0] == "end_array":
                break
            values.append(build(event, events, depth + 1) if event[1] is None else event[1])
        return values
    return value


def _skip_array(events: Events) -> None:
    depth = 1
    for kind, _ in events:
        if kind == "start_array":
            depth += 1
        elif kind == "end_array" and not (depth := depth - 1):
            return


def build_column(first: Event, events: Events, meter: Meter) -> Any:
    """As `build`, for a value that can be far longer than any one message."""

    def cell(event: Event) -> Any:
        meter.hold()
        return build(event, events, depth=2)

    if first[0] == "start_map":
        return {key: cell(event) for key, event in members(events)}
    return [cell(event) for event in items(events)] if first[0] == "start_array" else first[1]


def check_depth(value: Any, depth: int = 0) -> None:
    """Holds a value from another parser to the same limit."""
    if isinstance(value, dict | list):
        if depth > MAX_DEPTH:
            raise RecursionError
        for child in value.values() if isinstance(value, dict) else value:
            check_depth(child, depth + 1)
