"""Walks JSON of any size, building only the values that are asked for."""

from collections.abc import Iterator
from io import BufferedReader
from typing import Any

from sibe_jax.corpus.files import MAX_LINE_CHARACTERS

MAX_DEPTH = 200

Event = tuple[str, Any]  # From `ijson.basic_parse`.
Events = Iterator[Event]


class TooLarge(Exception):
    pass


class Meter:
    """A stream that refuses to go on for long without a message. Its reader zeroes `since_message`."""

    def __init__(self, stream: BufferedReader) -> None:
        self.stream, self.since_message = stream, 0

    def read(self, size: int) -> bytes:
        if self.since_message > MAX_LINE_CHARACTERS:
            raise TooLarge
        # The parser scans an unfinished string again with each read, so the reads grow with it.
        data = self.stream.read(size and max(size, self.since_message // 16))
        self.since_message += len(data)
        return data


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
            fields[key] = build(event, events, depth + 1) if event[1] is None else event[1]
        return fields
    if kind == "start_array":
        return [build(event, events, depth + 1) for event in items(events)]
    return value


def check_depth(value: Any, depth: int = 0) -> None:
    """Holds a value from another parser to the same limit."""
    if isinstance(value, dict | list):
        if depth > MAX_DEPTH:
            raise RecursionError
        for child in value.values() if isinstance(value, dict) else value:
            check_depth(child, depth + 1)
