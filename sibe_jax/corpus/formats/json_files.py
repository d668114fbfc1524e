"""JSON Lines, and JSON documents: arrays, tables, and exports that wrap their messages in an object."""

import codecs
import json
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from functools import partial
from io import BufferedReader, TextIOWrapper
from itertools import chain, count, islice
from typing import Any

import ijson

from sibe_jax.corpus.columns import Columns
from sibe_jax.corpus.files import open_bytes, read_lines, uncompressed, undecodable
from sibe_jax.corpus.formats import discord, telegram
from sibe_jax.corpus.formats.json_stream import (
    MAX_DEPTH,
    Event,
    Events,
    Meter,
    Reader,
    TooLarge,
    build,
    build_column,
    check_depth,
    items,
    members,
    without_long_numbers,
)
from sibe_jax.corpus.formats.json_tables import ARRAY_KEYS, chat_in, is_envelope, rows_in
from sibe_jax.corpus.formats.repairs import read_to_line_end, repaired_json
from sibe_jax.corpus.formats.telegram_layout import split_export
from sibe_jax.corpus.options import ReadOptions
from sibe_jax.corpus.records import Chat, Item, Record, Source, as_name, as_text
from sibe_jax.errors import InputError

Fields = dict[str, Any]

_decode = json.JSONDecoder().decode
_TOO_DEEP = f"nested over {MAX_DEPTH} levels deep; keep only the messages' own fields."
_SCALARS = ("string", "number", "boolean", "null")


def read_json_lines(path: Source, options: ReadOptions) -> Iterator[Item]:
    columns, further_rows, text_key = Columns(path, options), 0, None
    for number, line in enumerate(read_lines(path, options.encoding), 1):
        if not line.strip():
            continue
        place = f"line {number}"
        try:
            value = _decode(line)
            if len(line) > 2 * MAX_DEPTH and line.count("[") + line.count("{") > MAX_DEPTH:
                check_depth(value)
        except RecursionError as error:
            raise InputError(f"{path}, {place}: {_TOO_DEEP}") from error
        except ValueError as error:
            raise InputError(
                f"{path}, {place}: not valid JSON ({getattr(error, 'msg', error)}); "
                "put one whole object on each line, or name the file .json if it is one document."
            ) from error
        is_one_message = isinstance(value, dict) and isinstance(value.get(text_key), str)
        if is_one_message:
            yield Record(place, number + further_rows, tuple(value), tuple(value.values()))
            continue
        for position, row in enumerate(rows_in(value, columns, place)):
            text_key = columns.text_key(tuple(row))
            further_rows += position > 0
            yield Record(place, number + further_rows, tuple(row), tuple(row.values()))


def read_json(path: Source, options: ReadOptions) -> Iterator[Item]:
    encoding = codecs.lookup(options.encoding or "utf-8").name
    # A code page that is meant for another file must not garble Telegram's, which are never in one.
    if uncompressed(path).name == "result.json" and not encoding.startswith("utf"):
        encoding = "utf-8"
    chats: dict[int, Chat] = {}
    given = 0
    # Where a file strays from the exporter's layout, the general reader goes on after the messages given.
    with open_bytes(path, options.encoding) as stream, suppress(_Unusual):
        for item in _as_exported(path, stream, chats) if encoding == "utf-8" else ():
            given += 1
            yield item
        if given:
            return
    # Looking for faults to mend takes time, so only a file that fails is read again with repairs.
    for repair in (False, True):
        with open_bytes(path, options.encoding) as stream:
            if encoding == "utf-8" and b"\0" in stream.peek(2)[:2]:
                raise undecodable(path, options.encoding)
            document = _Document(path, options, _utf8_reader(stream, encoding, repair), chats, repair)
            try:
                for item in islice(document.read(), given, None):
                    given += 1
                    yield item
                return
            except (RecursionError, TooLarge, ijson.JSONError, ArithmeticError) as error:
                if repair or not isinstance(error, ijson.JSONError) or "premature EOF" in str(error):
                    place = f"{path}, after {document.count} messages"
                    raise _explained(error, place, options.encoding) from error


class _Unusual(Exception):
    pass


def _as_exported(path: Source, stream: BufferedReader, chats: dict[int, Chat]) -> Iterator[Item]:
    try:
        fields, messages = split_export(stream)
        _describe(chats.setdefault(0, Chat(str(path), "export")), fields, fields.get("name"))
        for number, message in enumerate(messages, 1):
            post = isinstance(message, dict) and telegram.read_message(message, number, chats[0])
            if not post:
                raise _Unusual
            yield post
    except ValueError, RecursionError:
        raise _Unusual from None


def _utf8_reader(stream: BufferedReader, encoding: str, repair: bool) -> Reader:
    if not encoding.startswith("utf-8"):
        text = TextIOWrapper(stream, encoding)
        return lambda size: text.read(size).encode()
    return (lambda size: repaired_json(read_to_line_end(stream, size))) if repair else stream.read


def _explained(error: Exception, place: str, encoding: str | None) -> InputError:
    if isinstance(error, RecursionError):
        return InputError(f"{place}: {_TOO_DEEP}")
    if isinstance(error, ArithmeticError):
        return InputError(f"{place}: a number is too long or too large to read; put it in quotation marks.")
    if isinstance(error, TooLarge):
        return InputError(f"{place}: over {error.args[0]:,} bytes with no message; save them as an array.")
    detail = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
    cause, _, context = detail.partition("\n")
    if "EOF" in cause:
        return InputError(f"{place}: cut short, as by an interrupted export; export it again.")
    if "invalid char" in cause and "NaN" in context:
        return InputError(f"{place}: NaN is not JSON; write null, as pandas' to_json does.")
    if "UTF8" in cause or context.lstrip().startswith("\ufffd"):
        return undecodable(place, encoding)
    return InputError(f"{place}: not valid JSON ({cause.rstrip('.')}); export or save it again.")


class _Document:
    """Walks one file, and holds no more than a message at a time where the layout allows."""

    def __init__(
        self, path: Source, options: ReadOptions, read: Reader, chats: dict[int, Chat], is_retry: bool
    ) -> None:
        self.chats = chats  # In order. A second reading finds the same objects.
        self.path, self.options, self.columns = path, options, Columns(path, options)
        # With floats, the parser refuses integers past 64 bits. Without, it crashes on very long ones.
        self.meter = Meter(without_long_numbers(read) if is_retry else read)
        # JSON Lines, which has multiple values, is often named .json.
        self.events: Events = ijson.basic_parse(self.meter, multiple_values=True, use_float=not is_retry)
        self._chat_numbers = count()
        self.count = 0  # Messages so far, to say where a damaged file ends.

    def read(self) -> Iterator[Item]:
        for position, top in enumerate(self.events):
            is_array = top[0] == "start_array"
            is_document = position == 0 and not is_array
            for first in items(self.events) if is_array else [top]:
                if first[0] != "start_map":
                    yield from self._records(build(first, self.events), "item")
                elif (fields := (yield from self._object(is_document=is_document))) is not None:
                    yield from self._records(fields, "item", is_document=is_document)

    def _records(
        self, value: Any, noun: str, chat: Chat | None = None, is_document: bool = False
    ) -> Iterator[Record]:
        self.meter.since_message = 0
        for row in rows_in(value, self.columns, f"{noun} {self.count + 1}", is_document):
            self.count += 1
            yield Record(f"{noun} {self.count}", self.count, tuple(row), tuple(row.values()), chat)

    def _object(
        self, is_document: bool = False, in_account: bool = False
    ) -> Generator[Item, None, Fields | None]:
        """Yields the messages that the open object wraps. If it wraps none, returns its fields."""
        fields: Fields = {}
        chat, is_account = None, False
        held: list[Item] = []
        may_skip = in_account and not self.options.include_private_chats
        read = partial(build_column, meter=self.meter) if is_document else build
        for key, first in members(self.events):
            may_wrap = is_document and key in ARRAY_KEYS and is_envelope(fields, self.columns)
            if first[0] == "start_array" and (key == "messages" or may_wrap):
                opening = next(self.events)
                events = chain([opening], self.events)
                # Texts alone can have other columns beside them, and "data" is Italian for a date.
                if key == self.options.text_column or (is_document and opening[0] in _SCALARS):
                    fields[key] = read(first, events)
                    continue
                origin = f"{self.path}/{self.count + 1}" if in_account else str(self.path)
                new = Chat(origin, "export" if key == "messages" else "file")
                chat = chat or self.chats.setdefault(next(self._chat_numbers), new)
                _describe(chat, fields, chat_in(fields, self.columns))
                messages = self._messages(items(events), chat, fields, in_account)
                if may_skip and "type" not in fields:  # A re-saved file can give it after the messages.
                    held = list(messages)
                elif may_skip and chat.private:
                    yield from (telegram.PRIVATE for _ in messages)
                else:
                    yield from messages
            elif key in ("chats", "left_chats") and first[0] == "start_map" and not in_account:
                is_account = True
                yield from self._account_chats()
            else:
                fields[key] = read(first, self.events)
        if chat:
            _describe(chat, fields, chat_in(fields, self.columns))
            yield from [telegram.PRIVATE] * len(held) if chat.private else held
        return None if chat or is_account else fields

    def _account_chats(self) -> Iterator[Item]:
        for key, first in members(self.events):
            if key != "list" or first[0] != "start_array":
                build(first, self.events)
                continue
            for kind, _ in items(self.events):
                if kind != "start_map":
                    raise InputError(
                        f"{self.path}: an entry of the chat list is not a chat; export it again."
                    )
                self.meter.since_message = 0
                yield from self._object(in_account=True)

    def _messages(
        self, firsts: Iterable[Event], chat: Chat, wrapper: Fields, in_account: bool
    ) -> Iterator[Item]:
        """The open array's items, by their first events. `wrapper` holds the fields that came before it."""
        is_telegram = in_account or wrapper.get("type") in telegram.CHAT_TYPES
        header = wrapper.get("columns")
        for first in firsts:
            message, post = build(first, self.events), None
            if isinstance(message, dict):
                if is_telegram or self._looks_like_telegram(message):
                    post = telegram.read_message(message, self.count + 1, chat)
                elif "guild" in wrapper:
                    post = discord.read_message(message, self.count + 1, chat)
            elif isinstance(message, list) and isinstance(header, list) and len(header) == len(message):
                message = dict(zip(map(as_text, header), message, strict=True))
            if post:
                self.count, self.meter.since_message = self.count + 1, 0
                yield post
            else:
                yield from self._records(message, "message", chat)

    def _looks_like_telegram(self, message: Fields) -> bool:
        """For an export that was trimmed or saved again. A field that Telegram lacks shows another tool."""
        is_marked = message.get("type") in telegram.MESSAGE_TYPES or "date_unixtime" in message
        return is_marked and not any(map(self.columns.is_usual, message.keys() - telegram.OWN_KEYS))


def _describe(chat: Chat, wrapper: Fields, named: Any) -> None:
    """From the object that wraps its messages, and the field of it that names the chat."""
    about = named if isinstance(named, dict) else wrapper
    chat.name = as_name(named.get("name") or named.get("title") if isinstance(named, dict) else named)
    chat.id = as_text(about.get("id"))
    is_pair = isinstance(people := wrapper.get("participants"), list) and len(people) == 2  # As Messenger's.
    chat.private = is_pair or about.get("type") in (*telegram.PRIVATE_TYPES, *discord.PRIVATE_TYPES)
