"""JSON Lines, JSON arrays, and the way in to Telegram's exports."""

import json
from collections.abc import Iterator
from typing import Any

import ijson

from sibe_jax.corpus.files import MAX_LINE_CHARACTERS, open_bytes, read_lines
from sibe_jax.corpus.formats.json_stream import MAX_DEPTH, Meter, TooLarge, build, check_depth, items
from sibe_jax.corpus.formats.telegram import TelegramExport
from sibe_jax.corpus.options import ReadOptions
from sibe_jax.corpus.records import Dropped, Record, Source, quoted
from sibe_jax.errors import InputError

_decode = json.JSONDecoder().decode
_TOO_DEEP = f"nested over {MAX_DEPTH} levels deep; keep only the messages' own fields."


def read_json_lines(path: Source, options: ReadOptions) -> Iterator[Record | Dropped]:
    for number, line in enumerate(read_lines(path), 1):
        if line.isspace():
            continue
        try:
            value = _decode(line)
            if len(line) > 2 * MAX_DEPTH and line.count("[") + line.count("{") > MAX_DEPTH:
                check_depth(value)
        except RecursionError as error:
            raise InputError(f"{path}, line {number}: {_TOO_DEEP}") from error
        except ValueError as error:
            raise InputError(
                f"{path}, line {number}: not valid JSON ({getattr(error, 'msg', error)}); "
                "put one whole object on each line, or name the file .json if it is one document."
            ) from error
        yield _record(path, f"line {number}", number, value)


def read_json(path: Source, options: ReadOptions) -> Iterator[Record | Dropped]:
    with open_bytes(path) as stream:
        meter = Meter(stream)
        export, number = TelegramExport(path, options, meter), 0
        events = ijson.basic_parse(meter, multiple_values=True)  # JSON Lines is often named .json.
        try:
            for top in events:
                for first in items(events) if top[0] == "start_array" else [top]:
                    value = (
                        build(first, events) if first[0] != "start_map" else (yield from export.read(events))
                    )
                    meter.since_message = 0
                    if value is not export:
                        number += 1
                        yield _record(path, f"item {number}", number, value)
        except (RecursionError, TooLarge, ijson.JSONError) as error:
            raise InputError(f"{path}, after {number + export.count} messages: {_explain(error)}") from error


def _explain(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return _TOO_DEEP
    if isinstance(error, TooLarge):
        return f"over {MAX_LINE_CHARACTERS:,} bytes with no message; save the messages as an array."
    detail = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
    cause, _, context = detail.partition("\n")
    if "EOF" in cause:
        return "cut short, as by an interrupted export; export it again."
    if "invalid char" in cause and "NaN" in context:
        return "NaN is not JSON; write null, as pandas' to_json does."
    return f"not valid UTF-8 JSON ({cause.rstrip('.')}); export or save it again."


def _record(path: Source, place: str, number: int, value: Any) -> Record:
    if not isinstance(value, dict):
        raise InputError(
            f'{path}, {place}: {quoted(value)} is not an object; write {{"text": ...}} for a message.'
        )
    return Record(place, number, tuple(value), tuple(value.values()))
