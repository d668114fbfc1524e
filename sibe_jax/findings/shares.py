"""Shares of messages, with 95% intervals."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

_Z = 1.959963984540054


class Share(NamedTuple):
    share: float
    low: float
    high: float


def wilson(share: ArrayLike, size: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Wilson's binomial interval. `size` may be fractional, and at 0 the interval is 0 to 1."""
    p, n = np.asarray(share, float), np.asarray(size, float)
    centre, half = n * p + _Z**2 / 2, _Z * np.sqrt(np.maximum(n * p * (1 - p), 0) + _Z**2 / 4)
    return np.clip((centre - half) / (n + _Z**2), 0, p), np.clip((centre + half) / (n + _Z**2), p, 1)


def binomial(positives: int, messages: int) -> Share:
    low, high = wilson(positives / messages, messages)
    return Share(positives / messages, float(low), float(high))


def error_range(share: float, copies: Int[np.ndarray, " texts"], confusion: Int[ArrayLike, "2 2"]) -> Share:
    """The true shares that give the classifier's `share`, if it errs no more often than was measured.

    The low end has all the false positives that the validation allows and no misses, and the high end
    the reverse. So it needs no rate to be equal across archetypes, and holds for a share below the
    false-positive rate, where solving for one true share (Rogan-Gladen) gives a negative one.
    """
    (true_0, false_1), (false_0, true_1) = np.asarray(confusion)
    false_rate = wilson(false_1 / max(true_0 + false_1, 1), true_0 + false_1)[1]
    recall = wilson(true_1 / max(false_0 + true_1, 1), false_0 + true_1)[0]
    # The classifier errs on all the copies of a text at once.
    least, most = wilson(share, copies.sum() ** 2 / np.square(copies, dtype=float).sum())
    low = (least - false_rate) / (1 - false_rate) if least > false_rate else 0
    return Share(share, float(low), float(most / recall if most < recall else 1))


class CodedShares:
    """Estimates from a probability sample of texts, for any union of `cells`.

    A coded text counts exactly, with all its copies. The rest of its cell is estimated from the cell's
    coded texts, by their design weights. Cells' Wilson intervals are combined by the method of variance
    estimates recovery (MOVER), which keeps the doubt about a large cell in which no positive was found.
    """

    def __init__(
        self,
        values: Float[np.ndarray, " texts"],
        copies: Int[np.ndarray, " texts"],
        chances: Float[np.ndarray, " texts"],
        archetypes: Int[np.ndarray, " texts"],
        labels: Int[np.ndarray, " texts"],
    ) -> None:
        """`values` is NaN where a text isn't coded, and `chances` is each text's chance of being coded."""
        # Texts that had no chance are a cell apart: the sample says nothing about them.
        keys, cells = np.unique(archetypes * 4 + labels * 2 + (chances > 0), return_inverse=True)
        self.archetypes, self.labels = keys // 4, keys // 2 % 2

        def total(each: np.ndarray) -> np.ndarray:
            return np.bincount(cells, each, len(keys))

        coded, values, copies = ~np.isnan(values), np.nan_to_num(values), copies.astype(float)
        left, odds = copies * ~coded, _ratio(1 - chances, chances)
        largest = np.zeros(len(keys))
        np.maximum.at(largest, cells, left)
        # A much-copied text stands for no more than the largest that is still uncoded.
        weights = np.minimum(copies, largest[cells]) * odds * coded
        self._messages, self._known, self._left = total(copies), total(copies * values), total(left)

        weight, found = total(weights), total(weights * values)
        stands_for = _ratio(copies, chances) * coded
        by_label = _ratio(np.bincount(labels, stands_for * values, 2), np.bincount(labels, stands_for, 2), -1)
        elsewhere = np.where(by_label < 0, (0, 1), by_label)[self.labels]
        self._rate = np.clip(np.where(weight > 0, _ratio(found, weight), elsewhere), 0, 1)
        # The weights in hand can't show a thinly sampled part of the cell that was missed; the design can.
        spread = np.maximum(
            _ratio(total(weights**2), weight**2), _ratio(total(left**2 * odds), self._left**2)
        )
        # What is left is a finite lot, which one much-copied text can sway.
        spread += _ratio(total(left**2), self._left**2)
        self._sampled, self._informed = keys % 2 == 1, weight > 0
        self._low, self._high = wilson(self._rate, _ratio(weight > 0, spread))

    def of(self, archetype: int | None = None, label: int | None = None) -> Share:
        """Among the messages with this archetype and label; None is any."""
        chosen = np.ones(len(self.labels), bool)
        for wanted, found in ((archetype, self.archetypes), (label, self.labels)):
            chosen &= True if wanted is None else found == wanted
        left, rate, messages = self._left[chosen], self._rate[chosen], max(self._messages[chosen].sum(), 1)
        estimate = self._known[chosen].sum() + left @ rate
        # Errors in sampled cells partly cancel. Those in unsampled cells needn't.
        sampled = self._sampled[chosen] & self._informed[chosen].any()
        gaps = left * np.abs(np.stack([self._low, self._high])[:, chosen] - rate)
        below, above = np.linalg.norm(gaps[:, sampled], axis=1) + gaps[:, ~sampled].sum(1)
        ends = np.array([estimate, estimate - below, estimate + above]) / messages
        return Share(*np.clip(ends, 0, 1).tolist())


def _ratio(top: np.ndarray, bottom: np.ndarray, otherwise: float = 0) -> np.ndarray:
    return np.divide(top, bottom, out=np.full(len(bottom), otherwise, float), where=bottom > 0)
