"""Every input file as one Arrow table."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from jaxtyping import Int, Int32

from sibe_jax.corpus.chats import chat_names, public_titles, reconcile
from sibe_jax.corpus.dates import UNDATED, DateColumn, Times, ambiguous, infer_order
from sibe_jax.corpus.filters import Filters
from sibe_jax.corpus.labels import parse_beliefs
from sibe_jax.corpus.messages import Message, MessageReader, Tally
from sibe_jax.corpus.options import DEFAULT_OPTIONS, ReadOptions
from sibe_jax.corpus.overlaps import Rows, copies
from sibe_jax.corpus.records import Chat, Source
from sibe_jax.corpus.sources import sources
from sibe_jax.errors import InputError

MAX_MESSAGES = 20_000_000
MAX_TEXT_BYTES = 4 * 10**9
_BATCH_MESSAGES = 256  # At the longest texts, still well within one Arrow array.
_ROWS = pa.schema(
    {
        "row": pa.int64(),
        "id": pa.string(),
        "has_id": pa.bool_(),
        "part": pa.int64(),
        "time": pa.int64(),
        "text": pa.string(),
        "sender": pa.int32(),
        "group": pa.string(),
    }
)


@dataclass
class Corpus:
    table: pa.Table  # id, chat, date and text; belief and group where their columns are named.
    dropped: dict[str, int]  # Messages, by reason.
    # Each message's place among the input's records: from 0 through the files in order, dropped ones too.
    rows: Int[np.ndarray, " messages"]
    records: int
    # A number for each sender that says nothing of who they are; -1 if unknown, and None if all are.
    authors: Int32[np.ndarray, " messages"] | None
    sender_names: set[str]  # People's names and handles, for masking. Never to be stored.
    columns: dict[str, list[str]]  # For each role, in words, where the files' values came from.
    left_blank: dict[str, int]  # Messages that were kept without a date or belief, by reason.


def read_corpus(paths: Sequence[str | Path], options: ReadOptions = DEFAULT_OPTIONS) -> Corpus:
    """One row for each message whose text isn't blank, in input order."""
    tally, options = Tally(), replace(options, label_column=None)  # That column is the labelled file's.
    filters = Filters(options, tally.dropped)
    table, parts, beliefs = _gather(paths, options, filters, tally)
    rows = Rows(table)
    chat_of = reconcile(parts, rows)
    names = chat_names(parts, chat_of)
    keep = filters.in_chats(parts, names, rows.part)
    is_copy = copies(parts, chat_of, rows)
    tally.dropped["messages that another file holds too"] += int((is_copy & keep).sum())
    keep &= ~is_copy
    if not keep.any():
        filters.explain_nothing_left(parts)
    columns = {
        "id": table["id"],
        "chat": pa.array(names, pa.string()).take(rows.part),
        "date": pa.array(rows.time, pa.timestamp("us", "UTC"), mask=rows.time == UNDATED),
        "text": table["text"],
    }
    if options.belief_column:
        columns["belief"] = pa.array(parse_beliefs(beliefs, options.positive_label), pa.int8())
    if options.group_column:
        columns["group"] = table["group"]
    messages = pa.table(columns) if keep.all() else pa.table(columns).filter(keep)
    titles = public_titles(parts, names)
    return Corpus(
        table=messages,
        dropped=dict(+tally.dropped),
        rows=table["row"].to_numpy()[keep],
        records=tally.records,
        authors=tally.senders.numbers(table["sender"].to_numpy()[keep], titles),
        sender_names=tally.senders.names(titles),
        columns=tally.column_sources(),
        left_blank=_left_blank(messages),
    )


def _left_blank(messages: pa.Table) -> dict[str, int]:
    counts = Counter[str]()
    if messages["date"].null_count < len(messages):
        counts["dates that are missing or can't be read"] = messages["date"].null_count
    if "belief" in messages.column_names:
        counts["beliefs that are missing, whose messages are in no archetype or share"] = messages[
            "belief"
        ].null_count
    return dict(+counts)


def _gather(
    paths: Sequence[str | Path], options: ReadOptions, filters: Filters, tally: Tally
) -> tuple[pa.Table, list[Chat], list[tuple[Source, str, Any]]]:
    """The rows that pass the first filters, each file's chats (the rows' `part`), and the belief cells."""
    parts: dict[Chat, int] = {}
    batches, beliefs, count, size = [], [], 0, 0
    for path in sources(paths):
        for batch, times in _dated_batches(MessageReader(path, options, tally)):
            for message, time in zip(batch, times.tolist(), strict=True):
                if time != UNDATED:
                    message.chat.saw(time)
                parts.setdefault(message.chat, len(parts))
            keep = filters.while_reading([message.chat for message in batch], times)
            if not (kept := [batch[row] for row in np.flatnonzero(keep).tolist()]):
                continue
            places, rows, ids, has_ids, chats, texts, _, senders, _, cells, groups = zip(*kept, strict=True)
            arrays = [
                rows,
                ids,
                has_ids,
                [parts[chat] for chat in chats],
                times[keep],
                texts,
                senders,
                groups,
            ]
            batches.append(pa.record_batch(arrays, schema=_ROWS))
            if options.belief_column:
                beliefs += [(path, place, cell) for place, cell in zip(places, cells, strict=True)]
            count, size = count + len(kept), size + batches[-1]["text"].nbytes
            if count > MAX_MESSAGES or size > MAX_TEXT_BYTES:
                raise InputError(
                    f"{path}, {places[-1]}: the input is over {MAX_MESSAGES:,} messages or "
                    f"{MAX_TEXT_BYTES:,} bytes of text; narrow it with --since, --until or --chats."
                )
    return pa.Table.from_batches(batches, _ROWS), list(parts), beliefs


def _dated_batches(reader: MessageReader) -> Iterator[tuple[list[Message], Times]]:
    """Batches with a date such as 01/02/2024 wait for one that settles the order of day and month."""
    messages, dates = iter(reader), DateColumn(reader.path, reader.options.date_order)
    held: list[list[Message]] = []
    doubtful: Message | None = None
    while batch := list(islice(messages, _BATCH_MESSAGES)):
        held.append(batch)
        if not dates.order:
            dates.order, position = infer_order([message.date for message in batch])
            doubtful = doubtful or (None if position is None else batch[position])
        if dates.order or not doubtful:
            for each in held:
                yield (
                    each,
                    dates.parse([message.place for message in each], [message.date for message in each]),
                )
            held = []
    if doubtful and not dates.order:
        raise ambiguous(f"{reader.path}, {doubtful.place}", doubtful.date)
    if not reader.has_vague_dates():
        dates.check()
