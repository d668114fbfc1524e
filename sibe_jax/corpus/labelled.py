"""A training set for the belief classifier."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int, Real

from sibe_jax.corpus.columns import MissingColumn
from sibe_jax.corpus.duplicates import distinct_texts
from sibe_jax.corpus.labels import is_blank, parse_labels
from sibe_jax.corpus.messages import Message, MessageReader, Tally
from sibe_jax.corpus.options import DEFAULT_OPTIONS, ReadOptions
from sibe_jax.corpus.records import Source
from sibe_jax.corpus.remote import shown
from sibe_jax.corpus.sources import sources
from sibe_jax.errors import InputError

# A cell of this column that starts so marks its row as model-labelled.
SOURCE_COLUMN, MODEL_MARK = "labelled_by", "model:"
# What this program's own CSV files, and spreadsheets, put before text that looks like a formula.
_GUARD = re.compile(r"^'(?=\s*[=+\-@])")
_SHARED_FLAG = re.compile(r"--(text_column|sheet|encoding)\b")


@dataclass
class Labelled:
    texts: list[str]  # Cleaned, distinct and sorted.
    labels: Int[np.ndarray, "n"]
    dropped: dict[str, int]  # Rows, by reason.
    labelling_models: tuple[str, ...] = ()  # Those that gave any of the labels, in place of people.
    probabilities: Float[np.ndarray, "n"] | None = None  # A teacher's.
    columns: dict[str, list[str]] = field(default_factory=dict)  # As `Corpus.columns`.

    @property
    def targets(self) -> Real[np.ndarray, "n"]:
        return self.labels if self.probabilities is None else self.probabilities

    def take(self, rows: Int[np.ndarray, "kept"]) -> "Labelled":
        soft = None if self.probabilities is None else self.probabilities[rows]
        return Labelled([self.texts[row] for row in rows], self.labels[rows], {}, self.labelling_models, soft)


def read_labelled(path: str | Path, options: ReadOptions = DEFAULT_OPTIONS) -> Labelled:
    """Each distinct text once, with the label that most of its copies have. No filter applies."""
    files, tally = _read_files(path, options)
    dropped = tally.dropped
    texts, cells, authors = [], [], set()
    for file, messages in files:
        coded = [message for message in messages if not is_blank(message.label, options.positive_label)]
        dropped["messages with no label"] += len(messages) - len(coded)
        texts += [_GUARD.sub("", message.text) for message in coded]
        authors |= {message.group or "" for message in coded}
        cells += [(file, message.place, message.label) for message in coded]
    labels = parse_labels(cells, options.positive_label)

    distinct = distinct_texts(texts)
    readable = distinct.index >= 0
    votes = 2 * np.array(labels, dtype=np.int64)[readable] - 1
    margins = np.bincount(distinct.index[readable], weights=votes, minlength=len(distinct.texts))
    kept = np.flatnonzero(margins)
    dropped["messages with nothing to read (a bare link, say)"] += int((~readable).sum())
    dropped["copies of a text whose labels are tied"] += int(distinct.counts[margins == 0].sum())
    dropped["further copies of a text"] += int(distinct.counts[kept].sum()) - len(kept)

    majority = (margins[kept] > 0).astype(np.int32)
    if not 0 < majority.sum() < len(kept):
        raise InputError(
            f"{shown(path)}: {majority.sum()} of {len(kept)} distinct labelled texts are positive; "
            "training needs both classes, so label more or check --label_column."
        )
    models = {name[len(MODEL_MARK) :].strip() for name in authors if name.casefold().startswith(MODEL_MARK)}
    columns = {role: names for role, names in tally.column_sources().items() if role in ("text", "label")}
    texts = [distinct.texts[i] for i in kept]
    return Labelled(texts, majority, dict(+dropped), tuple(sorted(models)), columns=columns)


def _read_files(path: str | Path, options: ReadOptions) -> tuple[list[tuple[Source, list[Message]]], Tally]:
    """By the labelled file's own options, or else the input's. The input's text column may be absent."""
    own = ReadOptions(
        text_column=options.labelled_text_column or options.text_column,
        label_column=options.label_column,
        positive_label=options.positive_label,
        group_column=SOURCE_COLUMN,
        include_private_chats=options.include_private_chats,
        date_order=options.date_order,
        sheet=options.labelled_sheet or options.sheet,
        encoding=options.labelled_encoding or options.encoding,
        **dict.fromkeys(("chat_column", "date_column", "id_column", "author_column"), ""),
    )
    tally = Tally()
    try:
        readers = (MessageReader(file, own, tally, ["label"], ["group"]) for file in sources([path]))
        return [(reader.path, list(reader)) for reader in readers], tally
    except InputError as error:
        lacks_text = isinstance(error, MissingColumn) and error.role == "text"
        if lacks_text and options.text_column and not options.labelled_text_column:
            return _read_files(path, replace(options, text_column=None))
        raise InputError(_SHARED_FLAG.sub(r"--labelled_\1", str(error))) from error.__cause__
