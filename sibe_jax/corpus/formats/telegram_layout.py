"""One chat's JSON export as Telegram Desktop lays it out, which parses twice as fast as any JSON can.

No string holds a line break, so the indentation shows where each message ends.
"""

import json
import re
from collections.abc import Iterator
from io import BufferedReader
from typing import Any

from sibe_jax.corpus.files import MAX_LINE_CHARACTERS
from sibe_jax.corpus.formats.repairs import repaired_json
from sibe_jax.corpus.formats.telegram import CHAT_TYPES

_HEAD = re.compile(rb'(\{\r?\n(?: "(?:name|type|id)": .*\n){2,3} "messages": \[)(\r?\n)')
_BATCH_BYTES = 1 << 16


def split_export(stream: BufferedReader) -> tuple[dict[str, Any], Iterator[Any]]:
    """The chat's own fields, and its messages. Either raises ValueError if the file is laid out otherwise."""
    head = _HEAD.match(stream.peek(_BATCH_BYTES))
    if not head or (chat := _parsed(head[1] + b"]}")).get("type") not in CHAT_TYPES:
        raise ValueError("not an export's first lines")
    stream.read(head.end())
    return chat, _messages(stream, head[2] + b"  }," + head[2])


def _messages(stream: BufferedReader, end_of_message: bytes) -> Iterator[Any]:
    rest = b""
    while data := stream.read(max(_BATCH_BYTES, len(rest))):
        batch, found, rest = (rest + data).rpartition(end_of_message)
        if len(rest) > MAX_LINE_CHARACTERS:
            raise ValueError("no end of a message")
        yield from _parsed(b"[%b}]" % batch) if found else ()
    last = _parsed(b'{"messages": [' + rest)
    if len(last) > 1:
        raise ValueError("fields after the messages")
    yield from last["messages"]


def _parsed(data: bytes) -> Any:
    try:
        return json.loads(data.decode())
    except ValueError:
        return json.loads(repaired_json(data).decode())
