"""Which texts to code, and the chance that each had of being coded."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int


@dataclasses.dataclass(frozen=True)
class Round:
    """One sheet's design. It keeps its own strata, so it stays valid when the archetypes change."""

    # Twice the archetype, plus the belief label.
    strata: Int[np.ndarray, " texts"]
    # A text's chance of being drawn is its copies times its stratum's rate, up to 1.
    rates: Float[np.ndarray, " strata"]
    drawn: Int[np.ndarray, " rows"]

    def unchanged(self, archetypes: Int[np.ndarray, " texts"]) -> Bool[np.ndarray, " texts"]:
        """Whether each text's archetype has exactly the members that it had, under whatever number."""
        before = self.strata.astype(np.int64) // 2
        _, pair, shared = np.unique(
            before * (archetypes.max() + 1) + archetypes, return_inverse=True, return_counts=True
        )
        return (shared[pair] == np.bincount(before)[before]) & (
            shared[pair] == np.bincount(archetypes)[archetypes]
        )


def draw(
    archetypes: Int[np.ndarray, " texts"],
    labels: Int[np.ndarray, " texts"],
    copies: Int[np.ndarray, " texts"],
    wanted: Bool[np.ndarray, " texts"],
    per_archetype: int,
    random: np.random.Generator,
) -> Round:
    """Up to `per_archetype` of each archetype's `wanted` texts, by priority sampling on their copies."""
    strata, size = 2 * archetypes + labels, 2 * (int(archetypes.max()) + 1)
    keys = (1 - random.random(len(strata))) / copies
    order = np.flatnonzero(wanted)[np.lexsort((keys[wanted], strata[wanted]))]
    texts = np.bincount(strata[wanted], minlength=size)
    taken = _allocate(texts.reshape(-1, 2), per_archetype).ravel()
    queues = np.split(order, np.cumsum(texts)[:-1])
    rates = [keys[queue[n]] if n < len(queue) else 1.0 for queue, n in zip(queues, taken, strict=True)]
    drawn = np.concatenate([queue[:n] for queue, n in zip(queues, taken, strict=True)])
    return Round(strata, np.array(rates), random.permutation(drawn))


def _allocate(texts: Int[np.ndarray, "archetypes 2"], per_archetype: int) -> Int[np.ndarray, "archetypes 2"]:
    """Between the labels by the root of their sizes, so that the rarer is measured too."""
    rows, roots = np.minimum(texts.sum(1), per_archetype), np.sqrt(texts)
    flagged = np.clip(np.rint(rows * roots[:, 1] / np.maximum(roots.sum(1), 1)), 1, rows - 1).astype(int)
    flagged = np.clip(flagged, np.maximum(rows - texts[:, 0], 0), texts[:, 1])
    return np.stack([rows - flagged, flagged], axis=1)


def chances(
    rounds: Sequence[Round], answered: Sequence[Bool[np.ndarray, " rows"]], copies: Int[np.ndarray, " texts"]
) -> Float[np.ndarray, " texts"]:
    """Of being drawn and answered in any round. Blank rows count as missing at random in their stratum."""
    missed = np.ones(len(copies))
    for each, its_answers in zip(rounds, answered, strict=True):
        strata, size = each.strata[each.drawn], len(each.rates)
        response = np.bincount(strata, its_answers, size) / np.maximum(np.bincount(strata, None, size), 1)
        missed *= 1 - response[each.strata] * np.minimum(copies * each.rates[each.strata], 1)
    return 1 - missed
