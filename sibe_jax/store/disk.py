"""Files that are whole or absent, even after a power cut, and a plain word for a full disk."""

import contextlib
import errno
import hashlib
import json
import os
import re
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sibe_jax.errors import InputError
from sibe_jax.store import mirror

# Records of every earlier format can be read. stages/migration.py moves their results.
FORMAT_VERSION = 2
# safetensors and orbax give the cause only as text, and NumPy only says that it wrote too little.
_NO_ROOM = re.compile(
    "|".join([*map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)), r"\d+ requested and \d+ written"])
)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def key_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


@contextlib.contextmanager
def needing_room(place: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError) or not _NO_ROOM.search(str(error)):
            raise
        raise InputError(
            f"There is no room left to write {place}: free some space or raise the quota, and run the same"
            " command again. Finished stages are kept."
        ) from error


def flush(path: Path) -> None:
    """Waits until a file's bytes, or a folder's names, are on the disk."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def seal(folder: Path) -> dict[str, str]:
    """Flushes everything in `folder`, and returns each file's digest by its name there."""
    paths = sorted(folder.rglob("*"))
    for path in (*paths, folder, folder.parent):
        flush(path)
    return {path.relative_to(folder).as_posix(): file_digest(path) for path in paths if path.is_file()}


def unfinished_name(path: Path) -> Path:
    """Beside `path`, and unique, since the processes that share a sweep may write the same file."""
    return path.with_name(f"{mirror.UNFINISHED}{secrets.token_hex(4)}.{path.name}")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which takes `path`'s place only once it is whole."""
    partial = unfinished_name(path)
    with needing_room(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            flush(partial)
            partial.replace(path)
            flush(path.parent)
        finally:
            partial.unlink(missing_ok=True)
    mirror.push(path)


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(value, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def write_record(path: Path, record: dict[str, Any]) -> None:
    write_json(path, {"format": FORMAT_VERSION, **record})


def read_record(path: Path, remedy: str) -> dict[str, Any] | None:
    """`remedy` says what to do if it is damaged."""
    try:
        record = json.loads(mirror.read_bytes(path))
        version = record["format"]
    except FileNotFoundError, NotADirectoryError:
        return None
    except ValueError, LookupError, TypeError:
        raise InputError(f"{mirror.address(path)} is damaged: {remedy}.") from None
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(f"{mirror.address(path)} is in format {version}: upgrade sibe-jax to open it.")
    return record
