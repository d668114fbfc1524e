"""Every input file as one Arrow table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from sibe_jax.corpus.dates import parse_dates
from sibe_jax.corpus.files import list_files
from sibe_jax.corpus.labels import parse_labels
from sibe_jax.corpus.messages import Chat, read_messages
from sibe_jax.corpus.options import DEFAULT_OPTIONS, ReadOptions


@dataclass
class Corpus:
    table: pa.Table  # id, chat, date and text; belief and group where their columns are named.
    dropped: dict[str, int]  # Messages, by reason.


def read_corpus(paths: Sequence[str | Path], options: ReadOptions = DEFAULT_OPTIONS) -> Corpus:
    """One row for each message whose text isn't blank, in input order."""
    required = [
        role for role, name in (("belief", options.belief_column), ("group", options.group_column)) if name
    ]
    dropped: Counter[str] = Counter()
    tables, chats, beliefs = [], [], []
    for path in list_files(paths):
        messages = list(read_messages(path, options, required, dropped))
        columns = {
            "id": pa.array([message.id for message in messages], pa.string()),
            "date": pa.array(parse_dates(path, messages, options.date_order), pa.timestamp("us", "UTC")),
            "text": pa.array([message.text for message in messages], pa.string()),
        }
        if options.belief_column:
            beliefs += [(path, message.place, message.belief) for message in messages]
        if options.group_column:
            columns["group"] = pa.array([message.group for message in messages], pa.string())
        tables.append(pa.table(columns))
        chats += [message.chat for message in messages]
    table = pa.concat_tables(tables).add_column(1, "chat", _chat_names(chats))
    if options.belief_column:
        table = table.add_column(
            4, "belief", pa.array(parse_labels(beliefs, options.positive_label), pa.int8())
        )
    return Corpus(table, dict(dropped))


def _chat_names(chats: Sequence[Chat]) -> pa.Array:
    """Ids are unique only within a chat, so two chats must never share a name."""
    namesakes = Counter(chat.name for chat in set(chats))
    names = [f"{name} ({origin})" if origin and namesakes[name] > 1 else name for name, origin in chats]
    return pa.array(names, pa.string())
