"""Which files to read, and their bytes."""

import bz2
import codecs
import gzip
import lzma
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from io import BufferedReader, TextIOWrapper
from pathlib import Path
from typing import Any

from sibe_jax.errors import InputError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_LINE_CHARACTERS = 20_000_000
FORMATS = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")
_DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    # Pushshift's dumps use a window above the default limit.
    ".zst": partial(zstd.open, options={zstd.DecompressionParameter.window_log_max: 31}),
}
_HTML_EXPORTS = ("messages.html", "export_results.html")
_SUPPORTED = "CSV, TSV, JSON, JSON Lines, Parquet or xlsx"


def list_files(paths: Sequence[str | Path]) -> list[Path]:
    """The files that `read_corpus` reads, in order and each once."""
    if not paths:
        raise InputError("No input was given; name a file or folder with --input.")
    files: dict[Path, Path] = {}
    for path in (Path(path).expanduser() for path in paths):
        if not path.exists():
            raise InputError(f"{path}: no such file or folder; check the path.")
        found = _files_under(path) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path}: this folder holds no {_SUPPORTED} file; check the path.")
        for file in found:
            if format_of(file) in (".html", ".htm"):
                raise InputError(f"{file}: HTML is not read; export from Telegram Desktop again as JSON.")
            if format_of(file) not in FORMATS:
                raise InputError(f"{file}: unknown file extension; save it as {_SUPPORTED}.")
            files.setdefault(file.resolve(), file)
    return list(files.values())


def format_of(path: Path) -> str:
    """The extension beneath any compression. Pushshift's JSON Lines dumps have only `.zst`."""
    return _uncompressed(path).suffix.lower() or (".jsonl" if path.suffix.lower() == ".zst" else "")


def stem_of(path: Path) -> str:
    return _uncompressed(path).stem


@contextmanager
def open_bytes(path: Path) -> Iterator[BufferedReader]:
    """Decompressed bytes, past any BOM. Failures while they are read become an `InputError`."""
    try:
        with _DECOMPRESSORS.get(path.suffix.lower(), open)(path, "rb") as stream:
            if stream.peek(3).startswith(codecs.BOM_UTF8):
                stream.read(3)
            if not stream.peek(1):
                raise InputError(f"{path}: the file is empty; export it again or leave it out.")
            yield stream
    except UnicodeDecodeError as error:
        near = error.object[max(error.start - 20, 0) : error.end + 20]
        raise InputError(f"{path}: not UTF-8 near {near!r}; save it as UTF-8 (Excel: CSV UTF-8).") from error
    except (OSError, EOFError, lzma.LZMAError, zlib.error, zstd.ZstdError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{path}: can't be read ({cause}); check that it is whole and readable.") from error


def read_lines(path: Path) -> Iterator[str]:
    with open_bytes(path) as stream, TextIOWrapper(stream, encoding="utf-8", newline="") as text:
        for number, line in enumerate(iter(partial(text.readline, MAX_LINE_CHARACTERS + 1), ""), 1):
            if len(line) > MAX_LINE_CHARACTERS:
                raise InputError(
                    f"{path}, line {number}: over {MAX_LINE_CHARACTERS:,} characters; shorten it."
                )
            yield line


def _uncompressed(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in _DECOMPRESSORS else path


def _files_under(folder: Path) -> list[Path]:
    # Hidden files and Excel's lock files are not data; linked folders could form a loop.
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "~$")))
    # The rest of a Telegram export's folder is attachments, which can be spreadsheets too.
    for names in (("result.json",), _HTML_EXPORTS):
        if export := [entry for entry in entries if _uncompressed(entry).name.lower() in names]:
            return export[:1]
    files = []
    for entry in entries:
        if entry.is_dir() and not entry.is_symlink():
            files += _files_under(entry)
        elif entry.is_file() and format_of(entry) in FORMATS:
            files.append(entry)
    return files
