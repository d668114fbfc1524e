"""Records with their columns understood."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

from sibe_jax.corpus.chats import ChatFinder, title_of
from sibe_jax.corpus.columns import ROLES, VAGUE_DATES, Columns, plain_name
from sibe_jax.corpus.formats import read_records
from sibe_jax.corpus.formats.telegram import is_formatted, joined_text
from sibe_jax.corpus.options import ReadOptions
from sibe_jax.corpus.records import (
    EXPORTS_OWN,
    NO_TEXT,
    NOBODY,
    Chat,
    Dropped,
    Post,
    Record,
    Source,
    as_name,
    as_text,
    quoted,
)
from sibe_jax.corpus.senders import Senders, sender_of
from sibe_jax.errors import InputError

MAX_TEXT_CHARACTERS = 1_000_000
_RECORDS_TO_FIND_COLUMNS = 100_000  # JSON objects can omit keys, so one record proves nothing.
_REDDIT_TOMBSTONES = ("[deleted]", "[removed]")
_BUILT_IN = ("text", "id", "chat", "date", "author")  # The roles that an export fills by itself.
_WITHOUT_COLUMN = {"id": "the row's number", "chat": "the file's name"}
_CODE = re.compile(r"[\w-]{1,30}", re.ASCII)
_PROSE = re.compile(r"[^\W\d] [^\W\d]+ [^\W\d]")


class Message(NamedTuple):
    place: str
    row: int  # Among all the input's records.
    id: str
    has_id: bool  # Or else `id` is the row's number.
    chat: Chat
    text: str
    date: Any
    sender: int  # A place among the `Senders`.
    label: Any
    belief: Any
    group: str | None


class Tally:
    """What is learned while an input's files are read, beside their messages."""

    def __init__(self) -> None:
        self.records = 0
        self.dropped: Counter[str] = Counter()
        self.senders = Senders()
        self.columns: dict[str, set[str]] = defaultdict(set)
        self.shard_rows: Counter[str] = Counter()  # A data set's rows are numbered on through its shards.

    def column_sources(self) -> dict[str, list[str]]:
        return {role: sorted(sources) for role, sources in self.columns.items() if sources}


class _Layout(NamedTuple):
    pick: itemgetter  # The `ROLES`, from a record's values and a last blank.
    sender_names: list[int]
    is_post: bool  # The text could be Reddit's.
    spare: list[int]  # The columns with no role.


class MessageReader:
    """The messages of one file that have text. The other records are counted in the tally."""

    def __init__(
        self,
        path: Source,
        options: ReadOptions,
        tally: Tally,
        required: Sequence[str] = (),
        optional: Sequence[str] = (),
    ) -> None:
        """The `required` roles must have a column, as must those that the options name, unless `optional`."""
        self.path, self.options, self.tally = path, options, tally
        self.columns, self.chat_of = Columns(path, options), ChatFinder(path)
        self.taken: dict[str, set[str]] = defaultdict(set)  # The columns that each role came from.
        self._unseen = {
            role: None for role in ("text", *required, *self.columns.chosen) if role not in optional
        }
        self._named = {role: self.columns.names[role][0] for role in (*required, *self.columns.chosen)}
        self._header: tuple[str, ...] = ()
        self._is_export = False
        self._outer_chat: Chat | None = None  # What a wrapper or the file's name says of the records' chat.
        self._other_texts: Counter[str] = Counter()  # Columns that hold words where the text is blank.
        # While no text has been more than a code, such as "photo": the columns that hold words instead.
        self._beside_codes: Counter[str] | None = None if "text" in self._named else Counter()
        self._layout = lru_cache(maxsize=1024)(self._find_layout)

    def __iter__(self) -> Iterator[Message]:
        tally, first_row, kept = self.tally, self.tally.records, 0
        offset = tally.shard_rows[self.chat_of.file.origin]
        for row, record in enumerate(read_records(self.path, self.options), first_row):
            tally.records = row + 1
            if isinstance(record, Dropped):
                tally.senders.place(record.sender)
                tally.dropped[record.reason] += bool(record.reason)
                continue
            cells = self._from_post(record) if isinstance(record, Post) else self._from_record(record)
            if self._unseen and row - first_row >= _RECORDS_TO_FIND_COLUMNS:
                break
            text, own_id, chat, date, sender, label, belief, group = cells
            place = tally.senders.place(sender)
            if not text or text.isspace():
                tally.dropped["deleted or removed posts" if text is None else NO_TEXT] += 1
                continue
            if len(text) > MAX_TEXT_CHARACTERS:
                raise InputError(
                    f"{self.path}, {record.place}: "
                    f"the text is over {MAX_TEXT_CHARACTERS:,} characters; split it."
                )
            own_id = str(own_id) if type(own_id) is int else as_text(own_id).strip().removesuffix(".0")
            group = None if group == "" else as_name(title_of(group)) or None
            shown_id, kept = own_id or str(record.number + offset), kept + 1
            yield Message(
                record.place, row, shown_id, bool(own_id), chat, text, date, place, label, belief, group
            )
        tally.shard_rows[self.chat_of.file.origin] += tally.records - first_row
        self._check(kept)
        self._note_columns()

    def has_vague_dates(self) -> bool:
        """Whether the dates' column was taken by a name that often means something else."""
        names = {plain_name(name) for name in self.taken.get("date", ())}
        return bool(names) and "date" not in self._named and names <= set(VAGUE_DATES)

    def _from_post(self, post: Post) -> tuple[Any, ...]:
        """Its text, id, chat, date, sender, label, belief and group."""
        if not self._is_export:
            self._is_export, self._header = True, self._header or tuple(post.fields) or _BUILT_IN
            self._unseen = {role: None for role in self._unseen if role not in _BUILT_IN}
        if not self._named:
            return as_text(post.text), post.id, post.chat, post.date, post.sender, "", "", ""
        fields = {plain_name(key): value for key, value in post.fields.items()}
        built_in = {"chat": post.chat.name, "id": post.id, "date": post.date}
        cells = {}
        for role, name in self._named.items():
            if name in fields or (name in built_in and role not in _BUILT_IN):
                cells[role] = fields.get(name, built_in.get(name))
                self._unseen.pop(role, None)
                self.taken[role].add(self.columns.chosen.get(role, name))
        return (
            self._text(cells.get("text") or post.text, post.place),
            cells.get("id", post.id),
            self.chat_of(cells.get("chat"), post.chat),
            cells.get("date", post.date),
            sender_of(cells["author"], cells["author"], *post.sender.names)
            if "author" in cells
            else post.sender,
            *(cells.get(role, "") for role in ("label", "belief", "group")),
        )

    def _from_record(self, record: Record) -> tuple[Any, ...]:
        """As `_from_post`. The text of a removed post is None."""
        layout, values, self._outer_chat = self._layout(record.names), record.values, record.chat
        if len(values) < len(record.names):
            values = [*values, *[""] * (len(record.names) - len(values))]
        text, title, own_id, chat, date, author, label, belief, group = layout.pick((*values, ""))
        text = as_text(text) if type(text) is str else self._text(text, record.place)
        if not title and not text.strip():
            self._other_texts.update(self._with_words(record.names, values, layout.spare))
        elif self._beside_codes is not None and _CODE.fullmatch(text):
            self._beside_codes.update(self._with_words(record.names, values, layout.spare))
        else:
            self._beside_codes = None
        removed = layout.is_post and text.strip() in _REDDIT_TOMBSTONES
        if removed or title:
            text = "\n\n".join(filter(None, (as_text(title), "" if removed else text))) or None
        sender = NOBODY
        if layout.sender_names or author != "":
            names = [values[position] for position in layout.sender_names]
            # A column that the user names can hold ids or names, so its cell counts as both.
            sender = sender_of(author, *names, author if "author" in self._named else "")
        return text, own_id, self.chat_of(chat, record.chat), date, sender, label, belief, group

    def _text(self, cell: Any, place: str) -> str:
        if isinstance(cell, list | dict):
            if not is_formatted(cell):
                kind = "a list" if isinstance(cell, list) else "an object"
                raise InputError(
                    f"{self.path}, {place}: the text is {kind}; "
                    "give each message as one string, or name another --text_column."
                )
            cell = joined_text(cell)
        return as_text(cell)

    def _find_layout(self, names: tuple[str, ...]) -> _Layout:
        positions, sender_names = self.columns.locate(names), self.columns.sender_names(names)
        self._header = self._header or names
        for role, position in positions.items():
            self._unseen.pop(role, None)
            self.taken[role].add(names[position].strip())
        used = {*positions.values(), *sender_names}
        return _Layout(
            itemgetter(*(positions.get(role, -1) for role in ROLES)),
            [position for position in sender_names if position != positions.get("text")],
            "text" in positions and plain_name(names[positions["text"]]) in ("body", "selftext"),
            [position for position in range(len(names)) if position not in used],
        )

    def _with_words(self, names: Sequence[str], values: Sequence[Any], spare: list[int]) -> Iterator[str]:
        """The `spare` columns that could hold a record's text. A name that is prose shows a lost header."""
        for name, cell in ((names[position], values[position]) for position in spare):
            is_filled = isinstance(cell, str) and cell.strip()
            if is_filled and (self.columns.could_be_text(name) or _PROSE.search(f"{name}\n{cell[:200]}")):
                yield name

    def _check(self, kept: int) -> None:
        if self._unseen and self._header:
            raise self.columns.missing(next(iter(self._unseen)), self._header)
        most = max(self._other_texts.values(), default=0)
        # Where the user chose the column, it has only to hold something.
        if most > 9 * kept and not (kept and "text" in self._named):
            others = " or ".join(quoted(name) for name, count in self._other_texts.most_common(3))
            raise InputError(
                f"{self.path}: the column {quoted(min(self.taken['text'], default='text'))} is empty in "
                f"{'nearly ' * bool(kept)}every row, while {others} is not; "
                "name the right one with --text_column."
            )
        for other, count in (self._beside_codes or Counter()).most_common(1):
            if kept > 1 and 2 * count >= kept:
                raise InputError(
                    f"{self.path}: the column {quoted(min(self.taken['text']))} holds only single words, "
                    f"unlike {quoted(other)}; check that the file has a header, and set --text_column."
                )

    def _note_columns(self) -> None:
        if not self._header:
            return
        for role in ROLES:
            sources = {repr(name) for name in self.taken.get(role, ())}
            if not sources and role in _BUILT_IN:
                is_own = self._is_export or (role == "chat" and self._outer_chat and self._outer_chat.name)
                sources = {EXPORTS_OWN if is_own else _WITHOUT_COLUMN.get(role, "none")}
            if role != "label" or role in self._named:
                self.tally.columns[role] |= sources
