"""Which files of a folder, an archive or a bucket hold messages."""

import re
from collections.abc import Callable, Iterable
from pathlib import PurePath, PurePosixPath

from sibe_jax.corpus.files import format_of, uncompressed
from sibe_jax.corpus.records import Source
from sibe_jax.errors import InputError

SUPPORTED = "CSV, TSV, JSON, JSON Lines, Parquet, Arrow, xlsx, txt, zip or Telegram HTML"
# The page of an account's HTML export that says which chats are private.
CHAT_LIST = ("lists", "chats.html")
ACCOUNT_PAGE = "export_results.html"
_FORMATS = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".arrow", ".feather", ".xlsx")
_PAGE = re.compile(r"messages(\d*)\.html")
IOS_CHAT = "_chat.txt"
_ANDROID_ATTACHMENT = re.compile(r"[A-Z]{3}-\d{8}-WA\d+")
# What Hugging Face keeps beside a data set's rows, and the notes that come with any.
_NOT_MESSAGES = re.compile(
    r"dataset_(infos?|dict)\.json|cache-\w+\.arrow|(readme|licen[cs]e|requirements|citation)\b.*\.txt"
    r"|.*\.instructions\.txt"
)

Tree = dict[str, "Tree"]


def is_archive(path: Source | PurePath) -> bool:
    return path.suffix.lower() == ".zip"


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$"))  # The second marks Excel's lock files.


def is_whatsapp_name(name: str) -> bool:
    """As WhatsApp names a chat's file, in any language."""
    return name == IOS_CHAT or ("WhatsApp" in name and " " in name and name.endswith(".txt"))


def check_format(path: PurePath, name: str) -> None:
    if not is_archive(path) and format_of(path) not in (*_FORMATS, ".txt", ".html", ".htm"):
        raise InputError(f"{name}: unknown file extension; the formats are {SUPPORTED}.")


def page_number(path: Source | PurePath) -> int:
    """From 1 for the pages of Telegram's HTML export, and 0 for any other file."""
    match = _PAGE.fullmatch(uncompressed(path).name.lower())
    return int(match[1] or 1) if match else 0


def choose(
    names: Iterable[str], is_packed: bool = False, is_chat: Callable[[PurePath], bool] = lambda _: False
) -> list[PurePath]:
    """The files to read and their order, of all those in a tree. `names` have slashes between folders.

    Text files are more often notes than messages, so they count only if nothing else does, or as WhatsApp's:
    by their name, or because `is_chat` has looked inside.
    """
    tree: Tree = {}
    for parts in (name.split("/") for name in names):
        if parts[-1] and not any(map(is_hidden, parts)):
            node = tree
            for part in filter(None, parts):
                node = node.setdefault(part, {})
    chosen: list[PurePath] = []
    texts: list[PurePath] = []
    pending = [(PurePosixPath(), tree)]
    while pending:
        path, node = pending.pop()
        if not node:
            if format_of(path) in _FORMATS or is_archive(path) or is_whatsapp_name(uncompressed(path).name):
                chosen.append(path)
            elif format_of(path) == ".txt":
                (chosen if is_chat(path) else texts).append(path)
        elif (export := _export(path, node)) is not None:
            chosen += export
        else:
            pending += [(path / name, node[name]) for name in reversed(_worth_a_look(node, is_packed))]
    return chosen or texts


def _worth_a_look(folder: Tree, is_packed: bool) -> list[str]:
    """A folder's entries in order, less a data set's own records and a WhatsApp chat's attachments."""
    names = [name for name in sorted(folder) if not _NOT_MESSAGES.fullmatch(name.lower())]
    if "dataset_info.json" in folder:
        names = [name for name in names if name != "state.json"]
    chats = list(filter(is_whatsapp_name, names))
    if chats and (is_packed or IOS_CHAT in chats or any(map(_ANDROID_ATTACHMENT.match, names))):
        return [name for name in names if name in chats or folder[name]]
    return names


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
