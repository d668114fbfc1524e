"""Messages that are in more than one file."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
from jaxtyping import Bool, Int

from sibe_jax.corpus.dates import UNDATED
from sibe_jax.corpus.records import Chat

Numbers = Int[np.ndarray, " rows"]


class Rows:
    """Messages as numbers that are equal where their values are."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table
        self.part, self.time, self.has_id = (table[name].to_numpy() for name in ("part", "time", "has_id"))

    @cached_property
    def id(self) -> Numbers:
        return self._ranks("id")

    @cached_property
    def text(self) -> Numbers:
        return self._ranks("text")

    def _ranks(self, column: str) -> Numbers:
        import pyarrow.compute

        return np.asarray(pyarrow.compute.rank(self.table[column], tiebreaker="dense")).astype(np.int64)


def first_alike(*keys: Numbers) -> Numbers:
    """For each row, the first that equals it in every key."""
    order = np.lexsort(keys)
    starts = np.arange(len(order)) == 0
    for key in keys:
        starts[1:] |= key[order[1:]] != key[order[:-1]]
    first = np.empty_like(order)
    first[order] = order[starts][np.cumsum(starts) - 1]
    return first


def copies(
    parts: Sequence[Chat], chat_of: Int[np.ndarray, " parts"], rows: Rows
) -> Bool[np.ndarray, " rows"]:
    """Marks each message that a newer file holds too. Repeats within one file all count."""
    found = np.zeros(len(rows.part), bool)
    ends: dict[str, int] = {}
    for part in parts:
        ends[part.origin] = max(ends.get(part.origin, UNDATED), part.last or UNDATED)
    if len(ends) < 2:
        return found
    ranks = {
        origin: rank for rank, origin in enumerate(sorted(ends, key=lambda name: (-int(ends[name]), name)))
    }
    source = np.array([ranks[part.origin] for part in parts])[rows.part]
    kind = np.array([("export", "column", "file").index(part.kind) for part in parts])[rows.part]
    is_export, is_unnamed = kind == 0, kind == 2
    is_telegram = is_export | np.array([bool(part.id) for part in parts])[rows.part]
    chat, dated = np.where(is_unnamed, -1, chat_of[rows.part]), rows.time != UNDATED
    # Only chats in several files need their texts compared.
    shared = np.isin(chat, chat[source != source[first_alike(chat)]])
    rules = [
        # A table's ids may be mere row numbers and its dates whole days, so all that it has must agree.
        (rows.has_id & (dated | ~is_unnamed), ("id", "time", "text")),
        (~rows.has_id & dated & ~is_unnamed, ("time", "text")),
        # In Telegram two will do: texts get edited, HTML has local times, and ids can be per member.
        (is_telegram & rows.has_id & dated, ("id", "time")),
        (is_telegram & rows.has_id, ("id", "text")),
        (is_export & dated, ("time", "text")),
    ]
    for applies, names in rules:
        if len(chosen := np.flatnonzero(applies & shared)):
            chosen = chosen[np.argsort(source[chosen], kind="stable")]
            keys = [chat[chosen], *(getattr(rows, name)[chosen] for name in names)]
            found[chosen[_repeats(first_alike(*keys), source[chosen])]] = True
    return found


def _repeats(message: Numbers, source: Numbers) -> Bool[np.ndarray, " rows"]:
    """A source's second copy of a message repeats only an earlier source's second copy."""
    order = np.lexsort((source, message))
    occurrence = np.empty_like(order)
    occurrence[order] = np.arange(len(order)) - first_alike(message[order], source[order])
    return first_alike(message, occurrence) != np.arange(len(order))
