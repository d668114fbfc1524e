"""A training set for the belief classifier."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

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

LabelledFiles = str | Path | Sequence[str | Path]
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
    sheets: tuple[str, ...] = ()  # The ids of the coded sheets among its files.

    @property
    def targets(self) -> Real[np.ndarray, "n"]:
        return self.labels if self.probabilities is None else self.probabilities

    def take(self, rows: Int[np.ndarray, "kept"]) -> "Labelled":
        soft = None if self.probabilities is None else self.probabilities[rows]
        return Labelled([self.texts[row] for row in rows], self.labels[rows], {}, self.labelling_models, soft)


class Vote(NamedTuple):
    text: str
    label: int
    labelled_by: str
    sheet: str = ""


def read_labelled(
    paths: LabelledFiles,
    options: ReadOptions = DEFAULT_OPTIONS,
    special: Callable[[Path], list[Vote] | None] = lambda _: None,
) -> Labelled:
    """Each distinct text once, with the label that most of its copies have. No filter applies.

    `special` reads a kind of file that the usual readers don't know, and gives None for any other.
    """
    votes: list[Vote] = []
    dropped: Counter[str] = Counter()
    columns: dict[str, list[str]] = {}
    texts, authors = [], []
    cells: list[list[tuple[Source, str, Any]]] = []
    for path in _listed(paths):
        if (found := special(Path(path).expanduser())) is not None:
            votes += found
            continue
        files, tally = _read_files(path, options)
        dropped += tally.dropped
        for role, names in tally.column_sources().items():
            if role in ("text", "label"):
                columns[role] = sorted({*columns.get(role, ()), *names})
        cells.append([])
        for file, messages in files:
            coded = [message for message in messages if not is_blank(message.label, options.positive_label)]
            dropped["messages with no label"] += len(messages) - len(coded)
            texts += [message.text for message in coded]
            authors += [message.group or "" for message in coded]
            cells[-1] += [(file, message.place, message.label) for message in coded]
    votes += map(Vote, texts, _labels_of(cells, options.positive_label), authors)

    distinct = distinct_texts([_GUARD.sub("", vote.text) for vote in votes])
    readable = distinct.index >= 0
    signs = 2 * np.array([vote.label for vote in votes], dtype=np.int64)[readable] - 1
    margins = np.bincount(distinct.index[readable], weights=signs, minlength=len(distinct.texts))
    kept = np.flatnonzero(margins)
    dropped["messages with nothing to read (a bare link, say)"] += int((~readable).sum())
    dropped["copies of a text whose labels are tied"] += int(distinct.counts[margins == 0].sum())
    dropped["further copies of a text"] += int(distinct.counts[kept].sum()) - len(kept)

    majority = (margins[kept] > 0).astype(np.int32)
    if not 0 < majority.sum() < len(kept):
        raise InputError(
            f"{named(paths)}: {majority.sum()} of {len(kept)} distinct labelled texts are positive; "
            "training needs both classes, so label more or check --label_column."
        )
    models = models_among(vote.labelled_by for vote in votes)
    texts = [distinct.texts[i] for i in kept]
    sheets = tuple(sorted({vote.sheet for vote in votes if vote.sheet}))
    return Labelled(texts, majority, dict(+dropped), tuple(models), columns=columns, sheets=sheets)


def named(paths: LabelledFiles) -> str:
    return " and ".join(map(shown, _listed(paths)))


def models_among(labellers: Iterable[str]) -> list[str]:
    return sorted({x[len(MODEL_MARK) :].strip() for x in labellers if x.casefold().startswith(MODEL_MARK)})


def _listed(paths: LabelledFiles) -> Sequence[str | Path]:
    return [paths] if isinstance(paths, str | Path) else paths


def _labels_of(cells: Sequence[Sequence[tuple[Source, str, Any]]], positive_label: str | None) -> list[int]:
    """A file of 0 and 1 may stand beside files that name their classes."""
    plain: dict[int, list[int]] = {}
    for place, its in enumerate(cells):
        with contextlib.suppress(InputError):
            plain[place] = parse_labels(its, None)
    # Otherwise `positive_label` is meant for them, and may be "0".
    plain = plain if len(plain) < len(cells) else {}
    others = [cell for place, its in enumerate(cells) if place not in plain for cell in its]
    labels = iter(parse_labels(others, positive_label))
    return [x for place, its in enumerate(cells) for x in plain.get(place) or islice(labels, len(its))]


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
