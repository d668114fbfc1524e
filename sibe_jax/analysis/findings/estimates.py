"""True shares of any groups of messages, estimated from a coded sample."""

from typing import Self

import numpy as np
from jaxtyping import Float, Int
from scipy.special import betaincinv

from sibe_jax.analysis.findings.shares import Groups, Shares, ratio, tally, total

# A group is split into the unflagged texts, the flagged ones, and those that had no chance of being coded.
_PARTS, _UNSAMPLED = 3, 2
# In a chat's or a period's estimate, what its archetypes suggest counts as this many of its own coded texts.
_SUGGESTED_TEXTS = 2


class CodedShares:
    """Estimates from a probability sample of texts. A coded text counts exactly, with all its copies.

    An uncoded one is expected to be like the coded texts of its archetype and label, by their design weights.
    A chat's or a period's own coded texts then correct that. Intervals rest on the group's own coded texts
    alone, so they hold however wrong the labels are.
    """

    def __init__(
        self,
        values: Float[np.ndarray, " texts"],
        chances: Float[np.ndarray, " texts"],
        archetypes: Int[np.ndarray, " texts"],
        labels: Int[np.ndarray, " texts"],
        text_of: Int[np.ndarray, " messages"],
    ) -> None:
        """`values` is NaN where a text isn't coded, and `chances` is each text's chance of being coded.

        No text's label may have been learned from its own answer.
        """
        self._text_of, self._parts = text_of, np.where(chances > 0, labels, _UNSAMPLED)
        self._coded, self._values = ~np.isnan(values), np.nan_to_num(values)
        self._odds, copies = ratio(1 - chances, chances), np.bincount(text_of, minlength=len(values))
        cells = _PARTS * archetypes + self._parts
        largest = np.zeros(cells.max() + 1)
        np.maximum.at(largest, cells, copies * ~self._coded)
        # A much-copied text stands for no more than the largest that is still uncoded.
        weights = np.minimum(copies, largest[cells]) * self._odds * self._coded
        self._weight_of_copy = ratio(weights, copies)

        def mean_in(kinds: np.ndarray, weights: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
            sums = np.bincount(kinds, weights * self._values), np.bincount(kinds, weights)
            return ratio(sums[0][kinds], sums[1][kinds], otherwise)

        by_label = mean_in(labels, ratio(copies, chances) * self._coded, labels)
        self._expected = mean_in(cells, weights, by_label)
        self._is_measured = np.bincount(archetypes, self._coded)[archetypes] > 0

    def within(self, chats: Groups) -> Self:
        """Texts are drawn whoever wrote them, so authors don't matter."""
        return self

    def of(self, groups: Groups, count: int) -> Shares:
        """A group with no coded text, and mostly in archetypes with none, is not measured."""
        held = tally(groups, count, self._text_of).tocoo()
        texts, copies = held.col, held.data
        cells = _PARTS * held.row.astype(np.int64) + self._parts[texts]

        def sum_of(each: np.ndarray) -> Float[np.ndarray, "groups parts"]:
            return total(cells, _PARTS * count, each).reshape(count, _PARTS)

        coded, values, expected = self._coded[texts], self._values[texts], self._expected[texts]
        weights, uncoded = copies * self._weight_of_copy[texts], copies * ~coded
        messages, known = sum_of(copies).sum(1), sum_of(copies * values).sum(1)
        left, weight = sum_of(uncoded), sum_of(weights)

        suggested, size = ratio(sum_of(uncoded * expected), left), ratio(weight**2, sum_of(weights**2))
        correction = ratio(sum_of(weights * (values - expected)), weight) * size / (size + _SUGGESTED_TEXTS)
        estimate = known + (left * np.clip(suggested + correction, 0, 1)).sum(1)

        # What is left is a finite lot, which one much-copied text can sway.
        lot = ratio(sum_of(uncoded**2), left**2)
        # The weights in hand can't show a thinly sampled kind of text that was missed; the design can.
        unseen = np.maximum(ratio(1, size), ratio(sum_of(uncoded**2 * self._odds[texts]), left**2)) + lot
        sides = [ratio(sum_of(weights * side), weight) for side in (values, 1 - values)]
        squares = [ratio(sum_of(weights**2 * side), weight**2) for side in (values, 1 - values)]
        limits = _jeffreys(np.array(sides), np.array(squares) + lot * sides, unseen)

        # Errors in the two sampled parts partly cancel (variance estimates recovery). Others needn't.
        rate = np.where(weight > 0, sides[0], suggested)
        gaps, centre = left * np.abs(limits - rate), known + (left * rate).sum(1)
        sampled = (np.arange(_PARTS) != _UNSAMPLED) & weight.any(1, keepdims=True)
        below, above = np.linalg.norm(gaps * sampled, axis=2) + (gaps * ~sampled).sum(2)
        # The truth is a whole number of messages, which matters when few are left uncoded.
        low, high = np.floor(centre - below + 1e-6), np.ceil(centre + above - 1e-6)
        ends = [estimate, np.minimum(low, estimate), np.maximum(high, estimate)]
        share, low, high = np.clip(ratio(ends, messages, np.nan), 0, 1)
        counts = sum_of(coded).sum(1).astype(np.int64)
        measured = (counts > 0) | (2 * sum_of(copies * self._is_measured[texts]).sum(1) >= messages)
        return Shares(np.where(measured, share, np.nan), low, high, counts)


def _jeffreys(
    sides: Float[np.ndarray, "2 *cells"],
    variances: Float[np.ndarray, "2 *cells"],
    unseen: Float[np.ndarray, "*cells"],
) -> Float[np.ndarray, "2 *cells"]:
    """The limits of a rate, from the weighted shares of yes and of no, and the variance of each.

    Each side gets half an answer more, of weight `unseen`, and is taken as a gamma variable (as by Fay and
    Kim). With equal weights this is Jeffreys' interval. Wilson's lower limit is too high after one or two
    positives, the usual case among unflagged texts.
    """
    means, variances = sides + unseen / 2, variances + unseen**2 / 2
    shapes, scales = ratio(means**2, variances, 1), ratio(variances, means, 1)
    quantiles = np.array([betaincinv(*shapes, tail) for tail in (0.025, 0.975)])
    low, high = ratio(scales[0] * quantiles, scales[0] * quantiles + scales[1] * (1 - quantiles))
    yes, no = sides
    return np.stack([np.where(yes > 0, np.minimum(low, yes), 0), np.where(no > 0, np.maximum(high, yes), 1)])
