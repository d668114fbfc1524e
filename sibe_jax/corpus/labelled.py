"""A training set for the belief classifier."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Int

from sibe_jax.corpus.duplicates import distinct_texts
from sibe_jax.corpus.labels import parse_labels
from sibe_jax.corpus.messages import read_messages
from sibe_jax.corpus.options import DEFAULT_OPTIONS, ReadOptions
from sibe_jax.corpus.records import as_text
from sibe_jax.corpus.remote import shown
from sibe_jax.corpus.sources import sources
from sibe_jax.errors import InputError


@dataclass
class Labelled:
    texts: list[str]  # Cleaned, distinct and sorted.
    labels: Int[np.ndarray, "n"]
    dropped: dict[str, int]  # Rows, by reason.


def read_labelled(path: str | Path, options: ReadOptions = DEFAULT_OPTIONS) -> Labelled:
    """Each distinct text once, with the label that most of its copies have. No filter applies."""
    dropped: Counter[str] = Counter()
    texts, cells = [], []
    for file in sources([path]):
        messages = list(read_messages(file, options, ["label"], dropped))
        coded = [message for message in messages if as_text(message.label).strip()]
        dropped["messages with no label"] += len(messages) - len(coded)
        texts += [message.text for message in coded]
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
    return Labelled([distinct.texts[position] for position in kept], majority, dict(+dropped))
