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
    return _kappa(both, *both.mean(0)) if len(both) else None


def fleiss_kappa(answers: Float[np.ndarray, "texts coders"]) -> float | None:
    """Texts may have different numbers of answers."""
    yes, count = _tallies(answers)
    return _kappa(answers, *[np.mean(yes / count)] * 2) if len(count) else None


def _tallies(answers: Float[np.ndarray, "texts coders"]) -> tuple[np.ndarray, np.ndarray]:
    yes, count = (answers == 1).sum(1), (~np.isnan(answers)).sum(1)
    return yes[count > 1], count[count > 1]


def _kappa(answers: Float[np.ndarray, "texts coders"], first: float, second: float) -> float | None:
    observed, by_chance = observed_agreement(answers), first * second + (1 - first) * (1 - second)
    return None if observed is None or by_chance == 1 else float((observed - by_chance) / (1 - by_chance))
