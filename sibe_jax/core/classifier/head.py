"""Learns a corpus's own beliefs from a few hundred answers, with no pass of a transformer.

The head is a logistic regression on each text's stored vector and its words. It starts from what other
classifiers say of the text, and moves away from that only as far as the answers lead it.
"""

import collections
import dataclasses
import zlib
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit, logit

from sibe_jax.core.classifier.calibration import fit_calibration
from sibe_jax.core.classifier.ready import words_of
from sibe_jax.core.vectors import in_parts, unit_rows

FOLDS = 10
# A word counts by its start, which joins most of its forms.
_STEM = 5
# Means and the words' rarity come from about this many texts.
_TEXTS_SURVEYED = 20_000
# How far each kind of feature is expected to move the log-odds: the spreads of their Gaussian priors.
_BIAS, _OPINION, _VECTOR, _WORDS, _CONTEXT = 3.0, 0.7, 3.5, 5.0, 2.0
_MOST_LOG_ODDS = 8


class Readings(NamedTuple):
    """What a head reads of some texts."""

    texts: Sequence[str]
    vectors: Float[np.ndarray, "texts width"]
    # Other classifiers' probabilities. There may be none.
    opinions: Float[np.ndarray, "texts classifiers"]

    def take(self, rows: Int[np.ndarray, " rows"]) -> "Readings":
        return Readings([self.texts[row] for row in rows], self.vectors[rows], self.opinions[rows])


@dataclasses.dataclass(frozen=True)
class Features:
    """Turns texts into rows, scaled so that every weight has a standard normal prior."""

    # Of the opinions' log-odds and the unit vector, side by side.
    mean: Float[np.ndarray, " dense"]
    scale: Float[np.ndarray, " dense"]
    stems: Shaped[np.ndarray, " stems"]
    rarity: Float[np.ndarray, " stems"]

    @classmethod
    def of(cls, sample: Readings) -> Self:
        dense, opinions = _dense(sample), sample.opinions.shape[1]
        scale = np.full(dense.shape[1], _OPINION)
        scale[opinions:] = _VECTOR / np.sqrt(dense[:, opinions:].var(0).sum() + 1e-6)
        holders = collections.Counter(stem for text in sample.texts for stem in _stems_of(text))
        stems = sorted(stem for stem, count in holders.items() if count > 1)
        rarity = 1 + np.log(len(dense) / np.array([holders[stem] for stem in stems], float))
        return cls(dense.mean(0), scale, np.array(stems, str), rarity)

    def scores(
        self, read: Readings, weights: Float[np.ndarray, "features heads"]
    ) -> Float[np.ndarray, "texts heads"]:
        """Each head's log-odds."""
        scores = np.empty((len(read.texts), weights.shape[1]))
        for rows in in_parts(len(scores)):
            start, dense, words = self.rows(read.take(np.arange(len(scores))[rows]))
            scores[rows] = (
                start[:, None] + dense @ weights[: dense.shape[1]] + words @ weights[dense.shape[1] :]
            )
        return scores

    def rows(
        self, read: Readings
    ) -> tuple[Float[np.ndarray, " texts"], Float[np.ndarray, "texts dense+1"], sparse.csr_array]:
        """The log-odds to start from, the dense features with a bias, and the words' TF-IDF."""
        column_of = {stem: column for column, stem in enumerate(self.stems.tolist())}
        held = [
            sorted(column_of[stem] for stem in _stems_of(text) if stem in column_of) for text in read.texts
        ]
        columns, counts = np.array([x for its in held for x in its], np.int64), list(map(len, held))
        rows = np.repeat(np.arange(len(held)), counts)
        values = self.rarity[columns] / np.sqrt(np.bincount(rows, self.rarity[columns] ** 2))[rows]
        words = sparse.csr_array((_WORDS * values, (rows, columns)), (len(held), len(self.stems)))
        dense, opinions = _dense(read), read.opinions.shape[1]
        start = dense[:, :opinions].sum(1) / max(opinions, 1)
        return start, np.column_stack([(dense - self.mean) * self.scale, np.full(len(held), _BIAS)]), words


@dataclasses.dataclass(frozen=True)
class Head:
    features: Features
    weights: Float[np.ndarray, " features"]
    # These calibrate the log-odds, and then move the cut with the best expected MCC to a probability of 0.5.
    slope: float
    shift: float

    def probabilities(self, read: Readings) -> Float[np.ndarray, " texts"]:
        scores = self.features.scores(read, self.weights[:, None])[:, 0]
        return expit(self.slope * scores + self.shift).astype(np.float32)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return vars(self.features) | {"weights": self.weights, "line": np.array([self.slope, self.shift])}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        features = Features(*(arrays[field.name] for field in dataclasses.fields(Features)))
        return cls(features, arrays["weights"], *arrays["line"].tolist())


class Learned(NamedTuple):
    head: Head
    probabilities: Float[np.ndarray, " texts"]
    # Each text's probability by a head that saw no answer in the text's fold, coded or not. Only these may
    # choose or weigh a sample: the head itself has been told the answers that it would be checked against.
    held_out: Float[np.ndarray, " texts"]
    # How much the expected MCC rose with the second half of the answers.
    gain: float


def learn(
    corpus: Readings, coded: Int[np.ndarray, " coded"], answers: Float[np.ndarray, " coded"]
) -> Learned:
    """Fits a head to the `answers`, and labels the whole corpus with it.

    `coded` are the answered texts' rows in the corpus. An answer is 1, 0, or 0.5 for a tie.
    """
    sample = corpus.take(np.random.default_rng(0).permutation(len(corpus.texts))[:_TEXTS_SURVEYED])
    features = Features.of(sample)
    contexts = _contexts(features, sample)
    start, dense, words = features.rows(corpus.take(coded))
    rows = sparse.hstack([words @ contexts, dense, words], format="csr")
    # By its content, so that a text stays in its fold from round to round.
    folds = np.array([zlib.crc32(text.encode()) % FOLDS for text in corpus.texts])

    def weights_from(used: Bool[np.ndarray, " coded"]) -> Float[np.ndarray, " features"]:
        of_contexts, weights = np.split(_regress(start[used], rows[used], answers[used]), [contexts.shape[1]])
        # Contexts are linear in the words, so a head needn't keep them.
        weights[dense.shape[1] :] += contexts @ of_contexts
        return weights

    # A head for each fold without that fold, then one without half of the folds, and last the head itself.
    distances = [(folds[coded] - fold) % FOLDS for fold in range(FOLDS)]
    subsets = [distance >= left_out for left_out in (1, FOLDS // 2 + 1) for distance in distances]
    weights = np.column_stack([*map(weights_from, subsets), weights_from(np.ones(len(coded), bool))])
    scores, texts = features.scores(corpus, weights), np.arange(len(folds))
    held_out, of_half = scores[texts, folds], scores[texts, FOLDS + folds]
    slope, shift, mcc = _best_line(held_out, coded, answers)
    probabilities = expit(slope * np.stack([scores[:, -1], held_out]) + shift).astype(np.float32)
    gain = mcc - _best_line(of_half, coded, answers)[2]
    return Learned(Head(features, weights[:, -1], slope, shift), probabilities[0], probabilities[1], gain)


def _contexts(features: Features, sample: Readings) -> Float[np.ndarray, "stems width"]:
    """The mean vector of the texts that hold each word. Through these an answer also teaches like words."""
    _, dense, words = features.rows(sample)
    contexts = words.T @ dense[:, sample.opinions.shape[1] : -1] / (words.sum(0)[:, None] + _WORDS)
    return _CONTEXT * contexts / np.sqrt((words @ contexts).var(0).sum() + 1e-6)


def _regress(
    start: Float[np.ndarray, " coded"], rows: sparse.csr_array, answers: Float[np.ndarray, " coded"]
) -> Float[np.ndarray, " features"]:
    """The most probable weights. scikit-learn would take no offset, ties, or answers of one class."""
    weights, used = np.zeros(rows.shape[1]), np.unique(rows.indices)
    rows = rows[:, used]
    columns = rows.T.tocsr()

    def cost(point: np.ndarray) -> tuple[float, np.ndarray]:
        odds = start + rows @ point
        loss = np.sum(np.logaddexp(0, odds) - answers * odds) + point @ point / 2
        return loss, columns @ (expit(odds) - answers) + point

    if len(used):
        weights[used] = minimize(cost, weights[used], jac=True, method="L-BFGS-B", tol=1e-6).x
    return weights


def _best_line(
    scores: Float[np.ndarray, " texts"],
    coded: Int[np.ndarray, " coded"],
    answers: Float[np.ndarray, " coded"],
) -> tuple[float, float, float]:
    """The slope and shift of a `Head`, from held-out log-odds, and the MCC that is expected of it.

    Where positives are rare, the best cut lies well below a calibrated 0.5.
    """
    slope, shift = fit_calibration(answers, np.column_stack([0 * answers, scores[coded]]))
    odds = np.sort(slope * scores + shift)[::-1]
    found, flagged, texts = np.cumsum(expit(odds)), np.arange(1.0, len(odds) + 1), len(odds)
    margins = flagged * (texts - flagged) * found[-1] * (texts - found[-1])
    expected = (found * texts - flagged * found[-1]) / np.sqrt(margins + 1)
    # A text that is so unlikely is never flagged, even in a corpus that has no likelier ones.
    cut = np.clip(odds[expected.argmax()], logit(0.15), logit(0.85))
    return slope, float(shift - cut), float(expected.max())


def _dense(read: Readings) -> Float[np.ndarray, "texts dense"]:
    odds = np.clip(logit(read.opinions.astype(np.float64)), -_MOST_LOG_ODDS, _MOST_LOG_ODDS)
    return np.column_stack([odds, unit_rows(read.vectors.astype(np.float64))])


def _stems_of(text: str) -> set[str]:
    return {word[:_STEM] for word in words_of(text)}
