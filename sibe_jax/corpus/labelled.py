"""A training set for the belief classifier."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int, Real

from sibe_jax.corpus.duplicates import distinct_texts
from sibe_jax.corpus.labels import parse_labels
from sibe_jax.corpus.messages import read_messages
from sibe_jax.corpus.options import DEFAULT_OPTIONS, ReadOptions
from sibe_jax.corpus.records import as_text
from sibe_jax.corpus.remote import shown
from sibe_jax.corpus.sources import sources
from sibe_jax.errors import InputError

# A cell of this column that starts so marks its row as model-labelled.
SOURCE_COLUMN, MODEL_MARK = "labelled_by", "model:"
# What this program's own CSV files, and spreadsheets, put before text that looks like a formula.
_GUARD = re.compile(r"^'(?=\s*[=+\-@])")


@dataclass
class Labelled:
    texts: list[str]  # Cleaned, distinct and sorted.
    labels: Int[np.ndarray, "n"]
    dropped: dict[str, int]  # Rows, by reason.
    labelling_models: tuple[str, ...] = ()  # Those that gave any of the labels, in place of people.
    probabilities: Float[np.ndarray, "n"] | None = None  # A teacher's.

    @property
    def targets(self) -> Real[np.ndarray, "n"]:
        return self.labels if self.probabilities is None else self.probabilities

    def take(self, rows: Int[np.ndarray, "kept"]) -> "Labelled":
        soft = None if self.probabilities is None else self.probabilities[rows]
        return Labelled([self.texts[row] for row in rows], self.labels[rows], {}, self.labelling_models, soft)


def read_labelled(path: str | Path, options: ReadOptions = DEFAULT_OPTIONS) -> Labelled:
    """Each distinct text once, with the label that most of its copies have. No filter applies."""
    dropped: Counter[str] = Counter()
    texts, cells, authors = [], [], set()
    options = replace(options, group_column=SOURCE_COLUMN)
    for file in sources([path]):
        messages = list(read_messages(file, options, ["label"], dropped))
        coded = [message for message in messages if as_text(message.label).strip()]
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
    return Labelled([distinct.texts[i] for i in kept], majority, dict(+dropped), tuple(sorted(models)))
