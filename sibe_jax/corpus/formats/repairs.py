"""Mends the invalid JSON and UTF-8 that Telegram Desktop and Python write. Valid files pass as they are."""

import re
from io import BufferedReader

_LONGEST_LINE = 1 << 20  # Far over any that the exporter writes.
# It escaped U+2028 and U+2029, and then wrote their last two bytes as well.
_STRAY_BYTES = re.compile(rb"\x80(?<=[>;89]\x80)[\xa8\xa9]")
# Control characters as \xNN. An escaped backslash is matched too, so that it can't start one.
_HEX_ESCAPE = re.compile(rb"\\(?:\\|x([01][0-9A-Fa-f]))")
_BARE_PATH = re.compile(rb'("document_id": )(?!null\b|true\b|false\b)[A-Za-z(][^\r\n"]{0,1000}?(?=,?\r?\n)')
# What json.dump writes for a missing value. A quote after a letter ends a key, so this is in no string.
_NAN = re.compile(rb'(?<=\w)(": ?)NaN(?=\s*[,}])')


def read_to_line_end(stream: BufferedReader, size: int) -> bytes:
    """At least `size` bytes if there are as many, so cut that no fault is split in two."""
    data = stream.read(size) + stream.readline(_LONGEST_LINE)
    if data.endswith(b"\n"):
        return data
    data += stream.read(stream.peek(1).find(b",") + 1)  # A very long line is cut after a comma.
    ends_in_escape = (len(data) - len(data.rstrip(b"\\"))) % 2
    return data + stream.read(1) if ends_in_escape else data


def without_stray_bytes(data: bytes) -> bytes:
    return _STRAY_BYTES.sub(b"", data)


def repaired_json(data: bytes) -> bytes:
    if b"\\x" in data:
        data = _HEX_ESCAPE.sub(lambda match: b"\\u00" + match[1] if match[1] else match[0], data)
    if b"NaN" in data:
        data = _NAN.sub(rb"\1null", data)
    return _BARE_PATH.sub(rb"\1null", without_stray_bytes(data))
