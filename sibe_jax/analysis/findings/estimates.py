"""True shares, estimated from a coded sample."""

import numpy as np
from jaxtyping import Float, Int
from scipy.special import betaincinv

from sibe_jax.analysis.findings.shares import Share


class CodedShares:
    """Estimates from a probability sample of texts, for any union of `cells`.

    A coded text counts exactly, with all its copies. The rest of its cell is estimated from the cell's
    coded texts, by their design weights. Cells' Jeffreys intervals are combined by the method of variance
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
        self._limits = _jeffreys(self._rate, _ratio(weight > 0, spread))

    def of(self, archetype: int | None = None, label: int | None = None) -> Share:
        """Among the messages with this archetype and label; None is any."""
        chosen = np.ones(len(self.labels), bool)
        for wanted, found in ((archetype, self.archetypes), (label, self.labels)):
            chosen &= True if wanted is None else found == wanted
        left, rate, messages = self._left[chosen], self._rate[chosen], max(self._messages[chosen].sum(), 1)
        estimate = self._known[chosen].sum() + left @ rate
        # Errors in sampled cells partly cancel. Those in unsampled cells needn't.
        sampled = self._sampled[chosen] & self._informed[chosen].any()
        gaps = left * np.abs(self._limits[:, chosen] - rate)
        below, above = np.linalg.norm(gaps[:, sampled], axis=1) + gaps[:, ~sampled].sum(1)
        # The truth is a whole number of messages, which matters when few are left uncoded.
        low, high = np.floor(estimate - below + 1e-6), np.ceil(estimate + above - 1e-6)
        ends = np.array([estimate, min(low, estimate), max(high, estimate)]) / messages
        return Share(*np.clip(ends, 0, 1).tolist())


def _ratio(top: np.ndarray, bottom: np.ndarray, otherwise: float = 0) -> np.ndarray:
    return np.divide(top, bottom, out=np.full(len(bottom), otherwise, float), where=bottom > 0)


def _jeffreys(
    rate: Float[np.ndarray, " cells"], size: Float[np.ndarray, " cells"]
) -> Float[np.ndarray, "2 cells"]:
    """Wilson's lower limit is too high after one or two positives, the usual case among unflagged texts."""
    yes, no = rate * size, (1 - rate) * size
    low, high = betaincinv(yes + 0.5, no + 0.5, [[0.025], [0.975]])
    return np.stack(
        [np.where(yes > 0, np.minimum(low, rate), 0), np.where(no > 0, np.maximum(high, rate), 1)]
    )
