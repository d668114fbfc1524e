"""One page of Telegram Desktop's HTML export."""

import codecs
import re
import zipfile
from collections.abc import Iterator
from functools import lru_cache
from io import IncrementalNewlineDecoder
from pathlib import PurePosixPath
from typing import Any

from sibe_jax.corpus.files import MAX_LINE_CHARACTERS, open_bytes
from sibe_jax.corpus.formats.repairs import read_to_line_end, without_stray_bytes
from sibe_jax.corpus.formats.telegram import PRIVATE, UNSUPPORTED
from sibe_jax.corpus.layout import CHAT_LIST, page_number
from sibe_jax.corpus.options import ReadOptions
from sibe_jax.corpus.records import NOBODY, SERVICE, Chat, Dropped, Item, Post, Source, as_name
from sibe_jax.corpus.senders import sender_of
from sibe_jax.errors import InputError

Element = Any  # lxml's.

_DATE = re.compile(r"(\d\d)\.(\d\d)\.(\d{4}) (\d\d:\d\d:\d\d)(?: UTC(.*))?")
# The exporter writes a text's own line breaks as <br>, so those in the source only set blocks apart.
_LAYOUT, _BREAK = re.compile(r"\n[\n \t]*"), "\u2028"
# What a rich message shows beside its text: authors, attachments, markers and stand-ins.
_NOT_TEXT = re.compile(
    r"media_wrap|rich_\w*(author|credit|quote_caption|marker|fallback|previous|meta|source)"
)
_CHUNK_CHARACTERS = 1 << 16


def read_page(path: Source, options: ReadOptions) -> Iterator[Item]:
    path = path if isinstance(path, zipfile.Path) else path.absolute()
    page, number, is_chat = page_number(path), 0, False
    chat = Chat(str(path.parent if page else path), "export", private=_is_private(path))
    skipped = chat.private and not options.include_private_chats
    sender = NOBODY
    for element in _elements(path):
        classes = element.get("class", "").split()
        if "page_header" in classes:
            chat.name = as_name("".join(element.itertext()))
        elif "pagination" in classes:
            _check_next_page(path, PurePosixPath(element.get("href", "")))
        elif "message" in classes:
            is_chat, message_id = True, element.get("id", "").removeprefix("message")
            if "service" in classes and message_id.startswith("-") and _is_heading(element):
                continue
            number += 1
            if skipped:
                yield PRIVATE
            elif "service" in classes:
                is_unsupported = _text(element).startswith("This message is not supported")
                yield UNSUPPORTED if is_unsupported else Dropped(SERVICE)
            else:
                date, name, text = _read_message(element)
                if name is not None:  # A joined message has the sender of the one before.
                    sender = sender_of("", name)
                    chat.senders |= {name} if len(chat.senders) < 3 else set()
                yield Post(f"message {number}", number, text, message_id, chat, date, sender)
    if not is_chat:
        raise InputError(f"{path}: not a page of messages from Telegram Desktop; name the export's folder.")


def _elements(path: Source) -> Iterator[Element]:
    """The header, messages and page links, each whole. Each is freed after its turn."""
    from lxml import etree

    parser = etree.HTMLPullParser(events=("end",), tag=("div", "a"), remove_comments=True)
    count, unclaimed, tail = 0, 0, ""
    decoder = IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8")(), translate=True)
    with open_bytes(path) as stream:
        while data := read_to_line_end(stream, _CHUNK_CHARACTERS):
            chunk = decoder.decode(without_stray_bytes(data))
            parser.feed(chunk)
            unclaimed, tail = unclaimed + len(chunk), (tail + chunk)[-_CHUNK_CHARACTERS:]
            if parser.feed_error_log.filter_from_fatals() or unclaimed > MAX_LINE_CHARACTERS:
                raise InputError(
                    f"{path}, after {count} messages: too long or too deeply nested; export it again."
                )
            for _, element in parser.read_events():
                kind = element.get("class", "").partition(" ")[0]
                if kind in ("message", "page_header", "pagination"):
                    yield element
                    count, unclaimed = count + (kind == "message"), 0
                    element.clear()
                    while element.getprevious() is not None:
                        del element.getparent()[0]
    if "</html>" not in tail.lower():
        raise InputError(
            f"{path}, after {count} messages: cut short, as by an interrupted export; export it again."
        )


def _children(element: Element) -> dict[str, Element]:
    """By each of their classes."""
    return {name: child for child in element for name in child.get("class", "").split()}


def _read_message(message: Element) -> tuple[str, str | None, str]:
    """Its date, its sender's name if it shows one, and its text."""
    parts = _children(_children(message).get("body", message))
    date = parts["date"].get("title", "") if "date" in parts else ""
    if match := _DATE.fullmatch(date):
        date = f"{match[3]}-{match[2]}-{match[1]}T{match[4]}{(match[5] or '').replace('−', '-')}"
    name = as_name(_text(parts["from_name"]).partition(" via @")[0]) if "from_name" in parts else None
    if "body" in parts:  # A forward, with another sender and date.
        parts = _children(parts["body"])
    if "text" in parts:
        return date, name, _text(parts["text"])
    poll = _children(parts["media_wrap"]).get("media_poll") if "media_wrap" in parts else None
    question = None if poll is None else _children(poll).get("question")
    return date, name, "" if question is None else _text(question)


def _text(element: Element) -> str:
    text = "".join(_pieces(element, "rich_message" in element.get("class", "")))
    return _LAYOUT.sub("\n", text).strip("\n").replace(_BREAK, "\n")


def _pieces(element: Element, is_rich: bool) -> Iterator[str]:
    yield element.text or ""
    for child in element:
        if child.tag == "br":
            yield _BREAK
        elif not _NOT_TEXT.search(child.get("class", "")):
            edge = "\n" if is_rich and child.tag == "pre" else ""
            yield from (edge, *_pieces(child, is_rich), edge)
        yield child.tail or ""


def _is_heading(service: Element) -> bool:
    """Each day's date is written as a service message."""
    return re.fullmatch(r"\d+ \w+ \d{4}|No exported messages", _text(service).strip()) is not None


def _check_next_page(path: Source, link: PurePosixPath) -> None:
    folder: Any = path.parent
    if not 0 < page_number(path) < page_number(link) or (folder / link.name).exists():
        return
    if page_number(link) not in map(page_number, folder.iterdir()):
        raise InputError(
            f"{path}: the chat goes on in {link.name}, which is missing; "
            "give the whole export, or rename this page to read it alone."
        )


def _is_private(page: Source) -> bool | None:
    """Only an account's export says so, in its list of chats."""
    folder: Any = page.parent
    if folder.parent.name != "chats":
        return None
    listing = folder.parent.parent.joinpath(*CHAT_LIST)
    if not listing.exists():
        return None
    with open_bytes(listing) as stream:
        kind = _chat_kinds(stream.read(MAX_LINE_CHARACTERS)).get(folder.name)
    return None if kind in (None, "unknown") else kind not in ("group", "channel")


@lru_cache(maxsize=1)  # Every page of an account asks.
def _chat_kinds(listing: bytes) -> dict[str, str]:
    """By the name of the chat's folder."""
    from lxml import etree

    root = etree.HTML(listing)
    entries = [] if root is None else root.iterfind(".//a[@href]")
    bodies = [(entry.get("href"), _children(_children(entry).get("body", entry))) for entry in entries]
    return {PurePosixPath(link).parent.name: _text(body["info"]) for link, body in bodies if "info" in body}
