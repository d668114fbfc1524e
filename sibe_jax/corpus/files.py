"""A file's format, and its bytes."""

import bz2
import codecs
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from compression import zstd
from contextlib import ExitStack, contextmanager
from functools import partial
from io import BufferedReader, BytesIO, TextIOWrapper
from pathlib import PurePath, PurePosixPath
from typing import Any

from sibe_jax.corpus.records import Source
from sibe_jax.errors import InputError

MAX_LINE_CHARACTERS = 20_000_000
_DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    # Pushshift's dumps use a window above the default limit.
    ".zst": partial(zstd.open, options={zstd.DecompressionParameter.window_log_max: 31}),
}
_DAMAGE = (OSError, EOFError, lzma.LZMAError, zlib.error, zstd.ZstdError, zipfile.BadZipFile)


def uncompressed(path: Source | PurePath) -> PurePath:
    """The file's name, less any ending that compression gave it."""
    name = PurePosixPath(path.name)
    return PurePosixPath(name.stem) if name.suffix.lower() in _DECOMPRESSORS else name


def format_of(path: Source | PurePath) -> str:
    """The extension beneath any compression. Pushshift's JSON Lines dumps have only `.zst`."""
    return uncompressed(path).suffix.lower() or (".jsonl" if path.suffix.lower() == ".zst" else "")


def check_encoding(encoding: str | None, flag: str) -> None:
    try:
        TextIOWrapper(BytesIO(), encoding or "utf-8")
    except LookupError, ValueError:
        raise InputError(f"{flag} is {encoding!r}; use a name such as utf-8, utf-16 or cp1252.") from None


def undecodable(path: Source | str, encoding: str | None, near: bytes = b"") -> InputError:
    return InputError(
        f"{path}: not {encoding or 'UTF-8'}{f' near {near!r}' if near else ''}; give its encoding with "
        "--encoding, such as cp1252 for Excel's plain CSV in Western Europe or utf-16 for its Unicode Text."
    )


@contextmanager
def open_bytes(path: Source, encoding: str | None = None) -> Iterator[BufferedReader]:
    """Decompressed bytes, past any BOM. Failures while they are read become an `InputError`."""
    try:
        with ExitStack() as stack:
            try:
                stream: Any = stack.enter_context(path.open("rb"))
            except RuntimeError as error:  # How zipfile meets a password or an unknown method.
                raise InputError(f"{path}: locked, or packed in an unusual way; unpack it first.") from error
            if decompress := _DECOMPRESSORS.get(path.suffix.lower()):
                stream = stack.enter_context(decompress(stream, "rb"))
            if stream.peek(3).startswith(codecs.BOM_UTF8):
                stream.read(3)
            if not stream.peek(1):
                raise InputError(f"{path}: the file is empty; export it again or leave it out.")
            yield stream
    except UnicodeDecodeError as error:
        raise undecodable(path, encoding, error.object[max(error.start - 20, 0) : error.end + 20]) from error
    except UnicodeError as error:
        raise undecodable(path, encoding) from error
    except _DAMAGE as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{path}: can't be read ({cause}); check that it is whole and readable.") from error


def read_lines(path: Source, encoding: str | None = None) -> Generator[str]:
    """The file's lines with their endings, decoded as `encoding` or else as UTF-8."""
    with open_bytes(path, encoding) as stream, TextIOWrapper(stream, encoding or "utf-8", newline="") as text:
        for number, line in enumerate(iter(partial(text.readline, MAX_LINE_CHARACTERS + 1), ""), 1):
            if len(line) > MAX_LINE_CHARACTERS:
                raise InputError(
                    f"{path}, line {number}: over {MAX_LINE_CHARACTERS:,} characters; shorten it."
                )
            if number == 1 and line.count("\0") > len(line) / 4:  # UTF-16 with no BOM can pass for UTF-8.
                raise undecodable(path, encoding)
            yield line.removeprefix("\ufeff")  # Files joined end to end have a BOM each.
