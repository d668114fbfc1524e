"""Shares of any groups of messages, with their limits, where nobody has coded a sample."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import ndtri, stdtrit

_Z = 1.959963984540054
# Each message's group, from 0, or -1 to leave it out.
Groups = Int[np.ndarray, " messages"]


class Shares(NamedTuple):
    """NaN stands for a share that is not measured, and for a limit that can't be given."""

    share: Float[np.ndarray, " groups"]
    low: Float[np.ndarray, " groups"]
    high: Float[np.ndarray, " groups"]
    # Distinct texts.
    coded: Int[np.ndarray, " groups"]

    def rows(self) -> list[dict[str, Any]]:
        """Returns a dict for each group, with None for NaN."""
        rows = zip(*(column.tolist() for column in self), strict=True)
        return [
            {name: None if math.isnan(x) else x for name, x in zip(self._fields, row, strict=True)}
            for row in rows
        ]


class Estimator(Protocol):
    def of(self, groups: Groups, count: int) -> Shares:
        """The conspiratorial share of each of `count` groups."""

    def within(self, chats: Groups) -> Self:
        """An estimator for groups that each lie inside one of these chats."""


class LabelShares:
    """Takes each message's label as true. Intervals are Wilson's, for as many messages as are independent."""

    def __init__(
        self,
        labels: Int[np.ndarray, " messages"],
        text_of: Int[np.ndarray, " messages"],
        authors: Int[np.ndarray, " messages"] | None = None,
    ) -> None:
        """An author of -1 is unknown."""
        self._labels, self._text_of = labels, text_of
        self._authors = np.full(len(labels), -1) if authors is None else authors.astype(np.int64)
        self._authors = self._among_others(np.zeros(len(labels), np.int64))

    def within(self, chats: Groups) -> Self:
        other = copy.copy(self)
        other._authors = self._among_others(chats)
        return other

    def _among_others(self, chats: Groups) -> Int[np.ndarray, " messages"]:
        """Hides the author of a chat that has no other: a channel's share is about that one sender."""
        senders = np.diff(tally(chats, chats.max(initial=0) + 1, self._authors + 1).indptr)
        return np.where(senders[chats] > 1, self._authors, -1)

    def of(self, groups: Groups, count: int) -> Shares:
        share = ratio(total(groups, count, self._labels), total(groups, count), np.nan)
        size = _kish(tally(groups, count, self._text_of))
        if (self._authors >= 0).any():
            size = np.minimum(size, self._size_by_authors(groups, np.nan_to_num(share)))
        return Shares(share, *wilson(share, size), np.zeros(count, np.int64))

    def _size_by_authors(
        self, groups: Groups, share: Float[np.ndarray, " groups"]
    ) -> Float[np.ndarray, " groups"]:
        """Korn and Graubard's effective size: from the spread between authors, and at least their number."""
        clusters = np.where(self._authors >= 0, self._authors, self._authors.max() + 1 + self._text_of)
        messages = tally(groups, len(share), clusters)
        residuals = tally(groups, len(share), clusters, self._labels - share[groups])
        authors = _kish(messages)
        freedom = np.maximum(authors - 1, 0.1)
        variance = ratio(residuals.power(2).sum(1), messages.sum(1) ** 2) * authors / freedom
        size = ratio(share * (1 - share), variance + 1e-12) * (_Z / stdtrit(freedom, 0.975)) ** 2
        return np.maximum(size, authors)


class ClassifierShares:
    """The share that a classifier flags, and the true shares that its validation allows.

    The validation holds only for familiar texts: any other message may be of either kind. A group that is
    mostly unfamiliar is not measured, and such an archetype's flags count in no other group's share. Its
    messages still do, so that a rate among familiar ones is never stretched over everyday chat.
    """

    def __init__(
        self,
        flagged: LabelShares,
        archetypes: Groups,
        familiar: Bool[np.ndarray, " messages"],
        confusion: Int[Any, "2 2"] | None,
    ) -> None:
        """With no `confusion`, there is no range."""
        self._flagged, self._confusion = flagged, confusion
        self._counted = mostly(familiar, archetypes, archetypes.max() + 1)[archetypes]
        self._validated = self._counted & familiar

    def within(self, chats: Groups) -> Self:
        other = copy.copy(self)
        other._flagged = self._flagged.within(chats)
        return other

    def of(self, groups: Groups, count: int) -> Shares:
        share, _, _, coded = self._flagged.of(np.where(self._counted, groups, -1), count)
        messages = total(groups, count)
        share = share * ratio(total(groups, count, self._counted), messages)
        low = high = np.full(count, np.nan)
        if self._confusion is not None:
            _, least, most, _ = self._flagged.of(np.where(self._validated, groups, -1), count)
            part = ratio(total(groups, count, self._validated), messages)
            low, high = error_range(least, most, self._confusion)
            low, high = part * low, 1 - part * (1 - high)
        measured = mostly(self._validated, groups, count)
        share, low, high = np.where(measured, [share, low, high], np.nan)
        return Shares(share, low, high, coded)


def extreme(rows: Sequence[Mapping[str, Any]], highest: bool) -> Mapping[str, Any] | None:
    """The row whose interval lies wholly above, or below, every other's. Any closer could be chance."""
    if len(rows) < 2 or any(row["low"] is None for row in rows):
        return None
    first, *others = sorted(rows, key=lambda row: row["share"], reverse=highest)
    apart = (first["low"] > row["high"] if highest else first["high"] < row["low"] for row in others)
    return first if all(apart) else None


def above(rows: Sequence[Mapping[str, Any]], overall: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """The rows that lie above the corpus's interval, with their own widened for being one of many."""
    if not rows or overall["share"] is None or overall["high"] is None:
        return []
    stretch = ndtri(1 - 0.025 / len(rows)) / _Z
    return [row for row in rows if row["share"] - stretch * (row["share"] - row["low"]) > overall["high"]]


def error_range(
    least: Float[np.ndarray, " groups"], most: Float[np.ndarray, " groups"], confusion: Int[Any, "2 2"]
) -> Float[np.ndarray, "2 groups"]:
    """The true shares that give a flagged one within these limits, at no more errors than were measured.

    The low end has all the false positives that the validation allows and no misses, and the high end
    the reverse. So it needs no rate to be equal across archetypes, and holds for a share below the
    false-positive rate, where solving for one true share (Rogan-Gladen) gives a negative one.
    """
    (true_0, false_1), (false_0, true_1) = np.asarray(confusion)
    false_rate = wilson(false_1 / max(true_0 + false_1, 1), true_0 + false_1)[1]
    recall = wilson(true_1 / max(false_0 + true_1, 1), false_0 + true_1)[0]
    return np.clip([ratio(least - false_rate, 1 - false_rate), ratio(most, recall, 1)], 0, 1)


def wilson(share: ArrayLike, size: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Wilson's binomial interval. `size` may be fractional, and at 0 the interval is 0 to 1."""
    p, n = np.asarray(share, float), np.asarray(size, float)
    centre, half = n * p + _Z**2 / 2, _Z * np.sqrt(np.maximum(n * p * (1 - p), 0) + _Z**2 / 4)
    return np.clip((centre - half) / (n + _Z**2), 0, p), np.clip((centre + half) / (n + _Z**2), p, 1)


def ratio(top: ArrayLike, bottom: ArrayLike, otherwise: ArrayLike = 0) -> np.ndarray:
    """`otherwise` where `bottom` is 0."""
    is_defined = np.greater(bottom, 0)
    return np.where(is_defined, np.divide(top, np.where(is_defined, bottom, 1)), otherwise)


def total(groups: Groups, count: int, values: np.ndarray | None = None) -> Float[np.ndarray, " groups"]:
    """The sum of each group's `values`, or its number of messages."""
    return np.bincount(groups + 1, values, count + 1)[1:]


def tally(
    groups: Groups, count: int, kinds: Int[np.ndarray, " messages"], values: np.ndarray | None = None
) -> Float[sparse.csr_array, "groups kinds"]:
    """As `total`, for each kind of message apart."""
    kept, values = groups >= 0, np.ones(len(groups)) if values is None else values
    return sparse.csr_array((values[kept], (groups[kept], kinds[kept])), (count, kinds.max(initial=0) + 1))


def _kish(messages: Float[sparse.csr_array, "groups kinds"]) -> Float[np.ndarray, " groups"]:
    """How many independent messages a group is worth, if all of a kind have one label."""
    return ratio(messages.sum(1) ** 2, messages.power(2).sum(1))


def mostly(marked: Bool[np.ndarray, " messages"], groups: Groups, count: int) -> Bool[np.ndarray, " groups"]:
    """Whether at least half of each group's messages are `marked`."""
    return 2 * total(groups, count, marked) >= np.maximum(total(groups, count), 1)
