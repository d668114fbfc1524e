"""Which texts to code, and the chance that each had of being coded."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

# A text's interest is rounded to one of this many levels, each 1/√2 of the one before.
LEVELS = 12
_INTEREST = 0.5 ** (np.arange(LEVELS) / 2)
# Of the label's variance. Neyman's 0.5 measures a share best, and higher powers teach a classifier more.
_POWER = 0.75
# No text is of less interest than this much of the mean, so that what a classifier misses is still found.
_LEAST_INTEREST = 0.5
# Each archetype gets at least this much of an equal share of the sample.
_LEAST_OF_EQUAL_SHARE = 0.4


@dataclasses.dataclass(frozen=True)
class Round:
    """One sheet's design. It keeps its own strata, so it stays valid when the archetypes change."""

    # `levels` times the archetype, plus the text's level.
    strata: Int[np.ndarray, " texts"]
    # A text's chance of being drawn is its copies times its stratum's rate, up to 1.
    rates: Float[np.ndarray, " strata"]
    drawn: Int[np.ndarray, " rows"]
    levels: int = LEVELS

    @property
    def archetypes(self) -> Int[np.ndarray, " texts"]:
        return self.strata.astype(np.int64) // self.levels

    def unchanged(self, archetypes: Int[np.ndarray, " texts"]) -> Bool[np.ndarray, " texts"]:
        """Whether each text's archetype has exactly the members that it had, under whatever number."""
        before = self.archetypes
        _, pair, shared = np.unique(
            before * (archetypes.max() + 1) + archetypes, return_inverse=True, return_counts=True
        )
        return (shared[pair] == np.bincount(before)[before]) & (
            shared[pair] == np.bincount(archetypes)[archetypes]
        )


def draw(
    archetypes: Int[np.ndarray, " texts"],
    probabilities: Float[np.ndarray, " texts"],
    copies: Int[np.ndarray, " texts"],
    wanted: Bool[np.ndarray, " texts"],
    size: int,
    random: np.random.Generator,
    per_archetype: bool = False,
) -> Round:
    """Draws `size` of the `wanted` texts, or that many from each archetype. Every text has a known chance.

    The chance follows a text's copies and the doubt about its label, which helps to measure and to teach.
    No text's probability may have been learned from its own answer.
    """
    count, levels = int(archetypes.max()) + 1, _levels(probabilities)
    sizes, members = (copies * _INTEREST[levels])[wanted], archetypes[wanted]
    fewest = size if per_archetype else _LEAST_OF_EQUAL_SHARE * size / count
    rates = np.array([_rate(sizes[members == archetype], fewest) for archetype in range(count)])
    if not per_archetype:
        rates = np.maximum(rates, _rate(sizes, size, least=rates[members]))
    strata, by_stratum = LEVELS * archetypes + levels, np.outer(rates, _INTEREST).ravel()
    order = np.flatnonzero(wanted)[np.lexsort((random.random(len(sizes)), strata[wanted]))]
    drawn = order[_systematic(np.minimum(copies * by_stratum[strata], 1)[order], random)]
    return Round(strata, by_stratum, random.permutation(drawn))


def _levels(probabilities: Float[np.ndarray, " texts"]) -> Int[np.ndarray, " texts"]:
    doubt = (probabilities * (1 - probabilities)).astype(float) ** _POWER
    interest = np.maximum(doubt, _LEAST_INTEREST * doubt.mean()) + 1e-9
    return np.minimum(np.rint(2 * np.log2(interest.max() / interest)), LEVELS - 1).astype(np.int64)


def _rate(sizes: Float[np.ndarray, " texts"], expected: float, least: np.ndarray | float = 0) -> float:
    """The rate at which the texts' chances, of `sizes` times the rate or `least`, add up to `expected`."""
    from scipy.optimize import brentq

    certain = 2 / _INTEREST[-1]
    if expected >= len(sizes):
        return certain
    return brentq(
        lambda rate: np.minimum(sizes * np.maximum(rate, least), 1).sum() - expected, 0, certain, xtol=1e-15
    )


def _systematic(
    chances: Float[np.ndarray, " texts"], random: np.random.Generator
) -> Bool[np.ndarray, " texts"]:
    """Each with its chance, and evenly along the order, so that every stratum gets its due to within one."""
    ends = np.floor(random.random() + np.cumsum(chances))
    return np.diff(ends, prepend=0) > 0


def chances(
    rounds: Sequence[Round], answered: Sequence[Bool[np.ndarray, " rows"]], copies: Int[np.ndarray, " texts"]
) -> Float[np.ndarray, " texts"]:
    """Returns each text's chance of having been drawn and answered in any round.

    Blank rows count as missing at random in their archetype.
    """
    missed = np.ones(len(copies))
    for each, its_answers in zip(rounds, answered, strict=True):
        archetypes = each.archetypes
        rows, answers = (
            np.bincount(archetypes[each.drawn], counted, archetypes.max() + 1)
            for counted in (None, its_answers)
        )
        response = np.where(rows > 0, answers / np.maximum(rows, 1), its_answers.mean())
        missed *= 1 - response[archetypes] * np.minimum(copies * each.rates[each.strata], 1)
    return 1 - missed
