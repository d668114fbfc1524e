"""Which files of a folder, an archive or a bucket hold messages."""

import re
from collections.abc import Iterable
from pathlib import PurePath, PurePosixPath

from sibe_jax.corpus.files import format_of, uncompressed
from sibe_jax.corpus.records import Source
from sibe_jax.errors import InputError

SUPPORTED = "CSV, TSV, JSON, JSON Lines, Parquet, xlsx, zip or Telegram HTML"
# The page of an account's HTML export that says which chats are private.
CHAT_LIST = ("lists", "chats.html")
ACCOUNT_PAGE = "export_results.html"
_FORMATS = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")
_PAGE = re.compile(r"messages(\d*)\.html")

Tree = dict[str, "Tree"]


def is_archive(path: Source | PurePath) -> bool:
    return path.suffix.lower() == ".zip"


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$"))  # The second marks Excel's lock files.


def check_format(path: PurePath, name: str) -> None:
    if not is_archive(path) and format_of(path) not in (*_FORMATS, ".html", ".htm"):
        raise InputError(f"{name}: unknown file extension; the formats are {SUPPORTED}.")


def page_number(path: Source | PurePath) -> int:
    """From 1 for the pages of Telegram's HTML export, and 0 for any other file."""
    match = _PAGE.fullmatch(uncompressed(path).name.lower())
    return int(match[1] or 1) if match else 0


def choose(names: Iterable[str]) -> list[PurePath]:
    """The files to read and their order, of all those in a tree. `names` have slashes between folders."""
    tree: Tree = {}
    for parts in (name.split("/") for name in names):
        if parts[-1] and not any(map(is_hidden, parts)):
            node = tree
            for part in filter(None, parts):
                node = node.setdefault(part, {})
    chosen: list[PurePath] = []
    pending = [(PurePosixPath(), tree)]
    while pending:
        path, node = pending.pop()
        if not node:
            chosen += [path] if format_of(path) in _FORMATS or is_archive(path) else []
        elif (export := _export(path, node)) is not None:
            chosen += export
        else:
            pending += [(path / name, node[name]) for name in sorted(node, reverse=True)]
    return chosen


def _export(folder: PurePath, tree: Tree) -> list[PurePath] | None:
    """The rest of a Telegram export's folder is attachments, which can be spreadsheets too."""
    files = [folder / name for name in sorted(tree) if not tree[name]]
    if documents := [file for file in files if uncompressed(file).name.lower() == "result.json"]:
        return documents[:1]
    if pages := sorted(filter(page_number, files), key=page_number):
        return pages
    has_list = CHAT_LIST[1] in tree.get(CHAT_LIST[0], {})
    if not has_list and ACCOUNT_PAGE not in tree:
        return None
    chats = tree.get("chats", {})
    pages = [page for name in sorted(chats) for page in _export(folder / "chats" / name, chats[name]) or []]
    return [folder.joinpath(*CHAT_LIST)] * has_list + pages
