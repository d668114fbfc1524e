"""From what a user names to the files that are read."""

import os
import zipfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path, PurePath

from sibe_jax.corpus import layout
from sibe_jax.corpus.formats.whatsapp import is_whatsapp
from sibe_jax.corpus.records import Source
from sibe_jax.corpus.remote import fetch, is_remote, shown
from sibe_jax.errors import InputError


def list_files(paths: Sequence[str | Path]) -> list[Path]:
    """The local files that `read_corpus` reads, in order and each once. Addresses are fetched first."""
    if not paths:
        raise InputError("No input was given; name a file or folder with --input.")
    files: dict[Path, Path] = {}
    for given in paths:
        found = fetch(str(given)) if is_remote(given) else _local_files(Path(given).expanduser())
        found = [file for file in found if not layout.is_archive(file) or _has_members(file)]
        if not found:
            raise InputError(f"{shown(given)}: this holds no {layout.SUPPORTED} file; check the path.")
        for file in found:
            files.setdefault(file.resolve(), file)
    return list(files.values())


def sources(paths: Sequence[str | Path]) -> Iterator[Source]:
    """The files of messages. Archives are read in place, so that no unpacked copy is left anywhere."""
    for file in list_files(paths):
        for source in _members(file) if layout.is_archive(file) else [file]:
            if Path(str(source)).parts[-2:] != layout.CHAT_LIST:
                yield source


def _local_files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder; check the path.")
    if not path.is_dir():
        layout.check_format(path, str(path))
        if layout.page_number(path) == 1:  # An export's first page stands for all of it.
            return sorted(filter(layout.page_number, path.parent.iterdir()), key=layout.page_number)
        if path.name != layout.ACCOUNT_PAGE:
            return [path]
        path = path.parent
    return [path / name for name in layout.choose(_names_under(path), is_chat=partial(_is_chat, path))]


def _is_chat(folder: Source, name: PurePath) -> bool:
    try:
        return is_whatsapp(folder / str(name), encoding=None)
    except InputError:  # Notes can be empty or in a code page, unlike an export.
        return False


def _names_under(root: Path) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: can't be listed ({error.strerror}); check its permissions.")

    for folder, subfolders, names in os.walk(root, onerror=refuse):
        subfolders[:] = [name for name in subfolders if not layout.is_hidden(name)]
        prefix = Path(folder).relative_to(root).parts
        yield from ("/".join((*prefix, name)) for name in names)


def _has_members(path: Path) -> bool:
    return bool(list(_members(path)))


def _members(path: Path) -> Iterator[Source]:
    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError) as error:
        raise InputError(f"{path}: cut short, or not a zip archive; download or pack it again.") from error
    with archive:
        root = zipfile.Path(archive)
        for name in layout.choose(archive.namelist(), is_packed=True, is_chat=partial(_is_chat, root)):
            if layout.is_archive(name):
                raise InputError(f"{root / str(name)}: an archive inside an archive; unpack the outer one.")
            yield root / str(name)
