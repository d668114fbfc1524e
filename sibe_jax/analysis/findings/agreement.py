"""How far coders agree. Answers are 0, 1 or NaN for none, and an undefined measure is None."""

import numpy as np
from jaxtyping import Float


def verdicts(answers: Float[np.ndarray, "texts coders"]) -> Float[np.ndarray, " texts"]:
    """The majority's answer. A tie counts as half, so that it pulls the share neither way."""
    yes, no = (answers == 1).sum(1), (answers == 0).sum(1)
    return np.where(yes + no > 0, (np.sign(yes - no) + 1) / 2, np.nan)


def observed_agreement(answers: Float[np.ndarray, "texts coders"]) -> float | None:
    """The share of a text's pairs of answers that agree, averaged over the texts with two or more."""
    yes, count = _tallies(answers)
    return float(np.mean(1 - 2 * yes * (count - yes) / (count * (count - 1)))) if len(count) else None


def cohen_kappa(answers: Float[np.ndarray, "texts 2"]) -> float | None:
    both = answers[~np.isnan(answers).any(1)]
    pairs = np.bincount((both @ [2, 1]).astype(int), minlength=4)
    return kappa_of(pairs.reshape(2, 2)) if len(both) else None


def kappa_of(confusion: Float[np.ndarray, "2 2"]) -> float | None:
    """Cohen's, from how many texts got each pair of answers."""
    shares = confusion / confusion.sum()
    by_chance = shares.sum(0) @ shares.sum(1)
    return None if by_chance == 1 else float((shares.trace() - by_chance) / (1 - by_chance))


def fleiss_kappa(answers: Float[np.ndarray, "texts coders"]) -> float | None:
    """Texts may have different numbers of answers."""
    yes, count = _tallies(answers)
    if (observed := observed_agreement(answers)) is None or (share := np.mean(yes / count)) in (0, 1):
        return None
    return float(1 - (1 - observed) / (2 * share * (1 - share)))


def _tallies(answers: Float[np.ndarray, "texts coders"]) -> tuple[np.ndarray, np.ndarray]:
    yes, count = (answers == 1).sum(1), (~np.isnan(answers)).sum(1)
    return yes[count > 1], count[count > 1]
