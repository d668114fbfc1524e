"""How often each kind of interval holds the true share, on simulated corpora whose truth is known.

Example: python tools/simulate_prevalence.py --repeats=500
"""

import argparse
import dataclasses
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int
from scipy.special import expit

from sibe_jax.analysis.findings.estimates import CodedShares
from sibe_jax.analysis.findings.sampling import chances, draw
from sibe_jax.analysis.findings.shares import ClassifierShares, Estimator, LabelShares, Shares, total
from sibe_jax.analysis.report.tables import markdown

# The paper's seven archetypes, scaled down.
SIZES = (1250, 205, 750, 1280, 1000, 100, 5415)
# The last is a channel of adverts: the classifier flags most of them, and none is conspiratorial.
CHATS = (0.4, 0.25, 0.15, 0.1, 0.05, 0.05)
VALIDATION_TEXTS = 200  # Of each class.
CODED, RANGE, UNCORRECTED = "coded", "range", "uncorrected"


@dataclasses.dataclass(frozen=True)
class Scenario:
    shares: tuple[float, ...] = (0.05, 0.3, 0.05, 0.2, 0.7, 0.05, 0.12)
    false_positives: tuple[float, ...] = (0.02, 0.3, 0.03, 0.15, 0.4, 0.01, 0.08)
    misses: tuple[float, ...] = (0.35, 0.1, 0.3, 0.15, 0.05, 0.4, 0.2)
    adverts: bool = True
    # Whether the classifier is less sure where it is wrong, as most are. If not, the sample is misled.
    doubts_errors: bool = True
    size: int = 300
    per_archetype: bool = False
    rounds: int = 1
    answered: float = 1.0
    copied: bool = False
    # Turns the archetypes that were sampled into those that are reported.
    edit: str = ""


SCENARIOS = {
    "error rates differ": Scenario(),
    "error rates are equal": Scenario(false_positives=(0.14,) * 7, misses=(0.13,) * 7, adverts=False),
    "sure of its errors": Scenario(doubts_errors=False),
    "shares of 0 to 3%": Scenario(shares=(0.0, 0.03, 0.002, 0.01, 0.02, 0.005, 0.01)),
    "70 texts": Scenario(size=70),
    "1,400 texts": Scenario(size=1400),
    "50 texts an archetype": Scenario(size=50, per_archetype=True),
    "texts sent up to 500 times": Scenario(copied=True),
    "the same, half left blank": Scenario(copied=True, answered=0.5),
    "two rounds of 150": Scenario(size=150, rounds=2),
    "merged into 3 after coding": Scenario(edit="merge"),
    "recut into 14 after coding": Scenario(edit="recut"),
}


def judged(shares: Shares, truth: Float[np.ndarray, " groups"]) -> Float[np.ndarray, "groups 3"]:
    """For each group: whether its interval holds the truth, its width, and the estimate's error."""
    covered = (shares.low - 1e-9 <= truth) & (truth <= shares.high + 1e-9)
    return np.where(np.isnan(truth), np.nan, [covered, shares.high - shares.low, shares.share - truth]).T


def trial(scenario: Scenario, random: np.random.Generator) -> Iterator[tuple[str, str, np.ndarray]]:
    """A new corpus and sample. Yields each method, each way of grouping, and how its intervals did."""
    archetypes = np.repeat(np.arange(len(SIZES)), SIZES)
    size, chats = len(archetypes), random.choice(len(CHATS), len(archetypes), p=CHATS)
    adverts = (chats == len(CHATS) - 1) & scenario.adverts
    truth = (random.random(size) < np.take(scenario.shares, archetypes)) & ~adverts
    errors = np.where(
        truth, np.take(scenario.misses, archetypes), np.take(scenario.false_positives, archetypes)
    )
    is_wrong = random.random(size) < np.where(adverts, 0.85, errors)
    labels = (truth ^ is_wrong).astype(np.int64)
    sureness = random.gamma(2, np.where(is_wrong == scenario.doubts_errors, 0.7, 1.5))
    probabilities = expit((2 * labels - 1) * sureness)
    copies = np.minimum(random.zipf(2.2, size), 500) if scenario.copied else np.ones(size, np.int64)

    values, rounds, answered = np.full(size, np.nan), [], []
    for _ in range(scenario.rounds):
        wanted = np.isnan(values)
        rounds.append(
            draw(archetypes, probabilities, copies, wanted, scenario.size, random, scenario.per_archetype)
        )
        answered.append(random.random(len(rounds[-1].drawn)) < scenario.answered)
        done = rounds[-1].drawn[answered[-1]]
        values[done] = truth[done]
    archetypes, text_of = _edited(archetypes, scenario.edit, random), np.repeat(np.arange(size), copies)
    # Validation texts come from this very corpus, which favours the range.
    flagged = random.binomial(VALIDATION_TEXTS, [labels[~truth].mean(), labels[truth].mean()])
    confusion = np.column_stack([VALIDATION_TEXTS - flagged, flagged])
    uncorrected = LabelShares(labels[text_of], text_of)
    methods: dict[str, Estimator] = {
        CODED: CodedShares(values, chances(rounds, answered, copies), archetypes, labels, text_of),
        RANGE: ClassifierShares(uncorrected, archetypes[text_of], text_of >= 0, confusion),
        UNCORRECTED: uncorrected,
    }
    k = int(archetypes.max()) + 1
    groupings: dict[str, tuple[np.ndarray, int]] = {
        "archetypes": (archetypes, k),
        "corpus": (0 * chats, 1),
        "chats": (chats, len(CHATS)),
        "cells": (chats * k + archetypes, k * len(CHATS)),
    }
    for grouping, (of_texts, count) in groupings.items():
        groups = of_texts[text_of]
        true = total(groups, count, truth[text_of]) / np.where(sizes := total(groups, count), sizes, np.nan)
        for method in methods if grouping == "archetypes" else [CODED]:
            yield method, grouping, judged(methods[method].of(groups, count), true)


def _edited(
    archetypes: Int[np.ndarray, " texts"], edit: str, random: np.random.Generator
) -> Int[np.ndarray, " texts"]:
    if edit == "recut":
        # Each is halved, and a fifth of the texts go to any other.
        size = len(archetypes)
        halves = 2 * archetypes + random.integers(2, size=size)
        return np.where(random.random(size) < 0.2, random.integers(14, size=size), halves)
    return archetypes % 3 if edit == "merge" else archetypes


def simulate(scenario: Scenario, repeats: int, seed: int = 0) -> dict[tuple[str, str], dict[str, float]]:
    """By method and grouping: coverage, the worst group's, width, bias, and the last group's bias."""
    random, results = np.random.default_rng(seed), defaultdict(list)
    for _ in range(repeats):
        for method, grouping, outcome in trial(scenario, random):
            results[method, grouping].append(outcome)
    summaries = {}
    for key, outcomes in results.items():
        covered, width, bias = np.nanmean(outcomes, 0).T
        summaries[key] = {"coverage": covered.mean(), "worst": covered.min(), "width": width.mean()}
        summaries[key] |= {"bias": bias.mean(), "last bias": bias[-1]}
    return summaries


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    flags, rows = parser.parse_args(), []
    for name, scenario in SCENARIOS.items():
        found = simulate(scenario, flags.repeats, flags.seed)
        each = found[CODED, "archetypes"]
        rows.append(
            {
                "corpus and sample": name,
                "archetypes": f"{each['coverage']:.1%}",
                "worst": f"{each['worst']:.1%}",
                **{x: f"{found[CODED, x]['coverage']:.1%}" for x in ("corpus", "chats", "cells")},
                "width": f"{100 * each['width']:.0f}",
                "bias": f"{100 * each['bias']:+.1f}",
                "adverts": f"{100 * found[CODED, 'chats']['last bias']:+.0f}" if scenario.adverts else "",
                **{x: f"{found[x, 'archetypes']['coverage']:.0%}" for x in (RANGE, UNCORRECTED)},
            }
        )
    print(markdown(rows))


if __name__ == "__main__":
    main()
