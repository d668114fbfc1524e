"""The ready classifiers: logistic regressions on a text's sentence vector and its words.

tools/train_ready_classifier.py builds them, and docs/belief.md has their model card.
"""

import dataclasses
import functools
import itertools
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
from jaxtyping import Float
from scipy import sparse
from scipy.special import expit

from sibe_jax.core.classifier.sentence_encoder import SentenceEncoder
from sibe_jax.core.vectors import in_parts, unit_rows

ENGLISH_FILE = Path(__file__).with_name("ready_english.json")
MULTILINGUAL_FILE = Path(__file__).with_name("ready_multilingual.json")
_FORMAT = 1
# About as much as the encoder reads. In a whole book, any cue would turn up.
_MOST_CHARACTERS = 1500
_WORD = re.compile(r"[^\W_]+")


def words_of(text: str) -> list[str]:
    return _WORD.findall(text[:_MOST_CHARACTERS].lower())


def word_features(
    texts: Sequence[str], vocabulary: Sequence[str], cues: Sequence[str]
) -> Float[sparse.csr_array, "texts vocabulary+1"]:
    """Returns a column for each word of `vocabulary`, and a last one for the number of distinct `cues`.

    A cue is one word or two. A word counts once, and for less in a longer text.
    """
    column_of, cue_set = {word: column for column, word in enumerate(vocabulary)}, set(cues)
    columns: list[int] = []
    values: list[float] = []
    ends = [0]
    for words in map(words_of, texts):
        distinct = set(words)
        found = cue_set.intersection([*distinct, *map(" ".join, itertools.pairwise(words))])
        known = sorted(column_of[word] for word in distinct if word in column_of)
        columns += [*known, len(vocabulary)]
        # The 5 keeps the one word of a very short text from deciding alone.
        values += [1.5 / (len(distinct) + 5) ** 0.5] * len(known) + [np.log1p(len(found))]
        ends.append(len(columns))
    return sparse.csr_array((values, columns, ends), shape=(len(texts), len(vocabulary) + 1))


@dataclasses.dataclass(frozen=True)
class Ready:
    """Gives a provisional belief where there are no labels."""

    encoder: SentenceEncoder
    credit: str
    bias: float
    vector_weights: list[float]
    # One that reads every language has no words and no cues.
    word_weights: dict[str, float]
    cues: list[str]
    cue_weight: float

    def probabilities(
        self, texts: Sequence[str], vectors: Float[np.ndarray, "texts width"]
    ) -> Float[np.ndarray, " texts"]:
        """Returns the probability that each cleaned text is conspiratorial, given its `encoder`'s vector."""
        odds = np.full(len(texts), self.bias)
        vocabulary, weights = (
            list(self.word_weights),
            np.array([*self.word_weights.values(), self.cue_weight]),
        )
        for rows in in_parts(len(texts)):
            odds[rows] += unit_rows(vectors[rows].astype(np.float64)) @ self.vector_weights
            if vocabulary:
                odds[rows] += word_features(texts[rows], vocabulary, self.cues) @ weights
        return expit(odds).astype(np.float32)

    def save(self, path: Path) -> None:
        record = json.dumps({"format": _FORMAT, **dataclasses.asdict(self)}, ensure_ascii=False)
        path.write_text(record + "\n", encoding="utf-8")

    @classmethod
    @functools.cache
    def load(cls, path: Path) -> Self:
        record = json.loads(path.read_text(encoding="utf-8"))
        assert record.pop("format") == _FORMAT
        return cls(**record | {"encoder": SentenceEncoder(**record["encoder"])})
