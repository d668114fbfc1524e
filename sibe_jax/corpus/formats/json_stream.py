"""Walks JSON of any size, building only the values that are asked for."""

from collections.abc import Iterator
from typing import Any

MAX_DEPTH = 200

Event = tuple[str, Any]  # From `ijson.basic_parse`.
Events = Iterator[Event]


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
    """The value that starts with `first`."""
    kind, value = first
    if depth > MAX_DEPTH:
        raise RecursionError
    if kind == "start_map":
        return {key: build(event, events, depth + 1) for key, event in members(events)}
    if kind == "start_array":
        return [build(event, events, depth + 1) for event in items(events)]
    return value
