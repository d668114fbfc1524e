"""Every input file as one Arrow table."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from sibe_jax.corpus.chats import chat_names, reconcile
from sibe_jax.corpus.dates import UNDATED, Times, ambiguous, infer_order, parse_dates
from sibe_jax.corpus.filters import Filters
from sibe_jax.corpus.labels import parse_labels
from sibe_jax.corpus.messages import Message, read_messages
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
        "id": pa.string(),
        "has_id": pa.bool_(),
        "part": pa.int64(),
        "time": pa.int64(),
        "text": pa.string(),
        "group": pa.string(),
    }
)


@dataclass
class Corpus:
    table: pa.Table  # id, chat, date and text; belief and group where their columns are named.
    dropped: dict[str, int]  # Messages, by reason.


def read_corpus(paths: Sequence[str | Path], options: ReadOptions = DEFAULT_OPTIONS) -> Corpus:
    """One row for each message whose text isn't blank, in input order."""
    dropped: Counter[str] = Counter()
    filters = Filters(options, dropped)
    table, parts, beliefs = _gather(paths, options, filters)
    rows = Rows(table)
    chat_of = reconcile(parts, rows)
    names = chat_names(parts, chat_of)
    keep = filters.in_chats(parts, names, rows.part)
    is_copy = copies(parts, chat_of, rows)
    dropped["messages that another file holds too"] += int((is_copy & keep).sum())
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
        columns["belief"] = pa.array(parse_labels(beliefs, options.positive_label), pa.int8())
    if options.group_column:
        columns["group"] = table["group"]
    table = pa.table(columns)
    return Corpus(table if keep.all() else table.filter(keep), dict(+dropped))


def _gather(
    paths: Sequence[str | Path], options: ReadOptions, filters: Filters
) -> tuple[pa.Table, list[Chat], list[tuple[Source, str, Any]]]:
    """The rows that pass the first filters, each file's chats (the rows' `part`), and the belief cells."""
    required = [
        role for role, name in (("belief", options.belief_column), ("group", options.group_column)) if name
    ]
    parts: dict[Chat, int] = {}
    batches, beliefs, count, size = [], [], 0, 0
    for path in sources(paths):
        messages = read_messages(path, options, required, filters.dropped)
        for batch, times in _dated_batches(path, messages, options.date_order):
            for message, time in zip(batch, times.tolist(), strict=True):
                if time != UNDATED:
                    message.chat.saw(time)
                parts.setdefault(message.chat, len(parts))
            keep = filters.while_reading([message.chat for message in batch], times)
            if not (kept := [batch[row] for row in np.flatnonzero(keep).tolist()]):
                continue
            places, ids, has_ids, chats, texts, _, _, cells, groups = zip(*kept, strict=True)
            arrays = [ids, has_ids, [parts[chat] for chat in chats], times[keep], texts, groups]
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


def _dated_batches(
    path: Source, messages: Iterator[Message], order: str | None
) -> Iterator[tuple[list[Message], Times]]:
    """Batches with a date such as 01/02/2024 wait for one that settles the order of day and month."""
    held: list[list[Message]] = []
    doubtful: Message | None = None
    while batch := list(islice(messages, _BATCH_MESSAGES)):
        held.append(batch)
        if not order:
            order, position = infer_order([message.date for message in batch])
            doubtful = doubtful or (None if position is None else batch[position])
        if order or not doubtful:
            for each in held:
                places, dates = [message.place for message in each], [message.date for message in each]
                yield each, parse_dates(path, places, dates, order)
            held = []
    if doubtful and not order:
        raise ambiguous(f"{path}, {doubtful.place}", doubtful.date)
