"""How often each kind of interval holds the true share, on simulated corpora whose truth is known.

Example: python tools/simulate_prevalence.py --repeats=1000
"""

import argparse
import dataclasses
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from sibe_jax.analysis.findings.estimates import CodedShares
from sibe_jax.analysis.findings.sampling import chances, draw
from sibe_jax.analysis.findings.shares import Share, binomial, error_range
from sibe_jax.analysis.report.tables import markdown

# The paper's seven archetypes, scaled down.
SIZES = (1250, 205, 750, 1280, 1000, 100, 5415)
VALIDATION_TEXTS = 200  # Of each class.
CODED, RANGE, UNCORRECTED, ONE_RATE = "coded", "default range", "uncorrected", "one rate"


@dataclasses.dataclass(frozen=True)
class Scenario:
    shares: tuple[float, ...] = (0.05, 0.3, 0.05, 0.2, 0.7, 0.05, 0.12)
    false_positives: tuple[float, ...] = (0.02, 0.3, 0.03, 0.15, 0.4, 0.01, 0.08)
    misses: tuple[float, ...] = (0.35, 0.1, 0.3, 0.15, 0.05, 0.4, 0.2)
    per_archetype: int = 50
    rounds: int = 1
    answered: float = 1.0
    copied: bool = False
    # Turns the archetypes that were sampled into those that are reported.
    edit: str = ""


SCENARIOS = {
    "error rates differ": Scenario(),
    "error rates are equal": Scenario(false_positives=(0.14,) * 7, misses=(0.13,) * 7),
    "shares of 0 to 3%": Scenario(shares=(0.0, 0.03, 0.002, 0.01, 0.02, 0.005, 0.01)),
    "10 texts an archetype": Scenario(per_archetype=10),
    "200 texts an archetype": Scenario(per_archetype=200),
    "texts sent up to 500 times": Scenario(copied=True),
    "the same, half left blank": Scenario(copied=True, answered=0.5),
    "two rounds of 25": Scenario(per_archetype=25, rounds=2),
    "merged into 3 after coding": Scenario(edit="merge"),
    "recut into 14 after coding": Scenario(edit="recut"),
}


def one_rate(flagged: int, messages: int, confusion: Int[np.ndarray, "2 2"]) -> Share:
    """Rogan and Gladen's correction, with the delta method's interval."""
    sizes, share = confusion.sum(1), flagged / messages
    false_rate, recall = rates = confusion[:, 1] / sizes
    estimate = float(np.clip((share - false_rate) / (recall - false_rate), 0, 1))
    variance = share * (1 - share) / messages + np.square([1 - estimate, estimate]) @ (
        rates * (1 - rates) / sizes
    )
    half = 1.96 * variance**0.5 / (recall - false_rate)
    return Share(estimate, max(estimate - half, 0), min(estimate + half, 1))


def trial(scenario: Scenario, random: np.random.Generator) -> Iterator[tuple[str, bool, Share, float]]:
    """A new corpus and sample. Yields each method, whether of all archetypes, its interval, and the truth."""
    archetypes = np.repeat(np.arange(len(SIZES)), SIZES)
    size = len(archetypes)
    truth = random.random(size) < np.take(scenario.shares, archetypes)
    errors = np.where(
        truth, np.take(scenario.misses, archetypes), np.take(scenario.false_positives, archetypes)
    )
    labels = (truth ^ (random.random(size) < errors)).astype(np.int64)
    copies = np.minimum(random.zipf(2.2, size), 500) if scenario.copied else np.ones(size, np.int64)
    # Validation texts come from this very corpus, which favours the methods that use them.
    flagged = random.binomial(VALIDATION_TEXTS, [labels[~truth].mean(), labels[truth].mean()])
    confusion = np.column_stack([VALIDATION_TEXTS - flagged, flagged])

    values, rounds, answered = np.full(size, np.nan), [], []
    for _ in range(scenario.rounds):
        rounds.append(draw(archetypes, labels, copies, np.isnan(values), scenario.per_archetype, random))
        answered.append(random.random(len(rounds[-1].drawn)) < scenario.answered)
        done = rounds[-1].drawn[answered[-1]]
        values[done] = truth[done]
    if scenario.edit == "merge":
        archetypes = archetypes % 3
    elif scenario.edit == "recut":
        # Each is halved, and a fifth of the texts go to any other.
        halves = 2 * archetypes + random.integers(2, size=size)
        archetypes = np.where(random.random(size) < 0.2, random.integers(14, size=size), halves)
    estimates = CodedShares(values, copies, chances(rounds, answered, copies), archetypes, labels)

    for archetype in (*range(archetypes.max() + 1), None):
        its = np.ones(size, bool) if archetype is None else archetypes == archetype
        positives, messages = int(copies[its] @ labels[its]), int(copies[its].sum())
        intervals = {
            CODED: estimates.of(archetype),
            RANGE: error_range(positives / messages, copies[its], confusion),
            ONE_RATE: one_rate(positives, messages, confusion),
            UNCORRECTED: binomial(positives, messages),
        }
        for method, interval in intervals.items():
            yield method, archetype is None, interval, copies[its] @ truth[its] / messages


def simulate(scenario: Scenario, repeats: int, seed: int = 0) -> dict[tuple[str, bool], dict[str, float]]:
    """By method, and whether of all archetypes: coverage, the worst archetype's, width and bias."""
    random, results = np.random.default_rng(seed), defaultdict(list)
    for _ in range(repeats):
        for method, overall, (share, low, high), truth in trial(scenario, random):
            results[method, overall].append((low - 1e-9 <= truth <= high + 1e-9, high - low, share - truth))
    summaries = {}
    for key, rows in results.items():
        covered, width, bias = np.reshape(rows, (repeats, -1, 3)).mean(0).T
        summaries[key] = {
            "coverage": covered.mean(),
            "worst": covered.min(),
            "width": width.mean(),
            "bias": bias.mean(),
        }
    return summaries


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    flags, rows = parser.parse_args(), []
    for name, scenario in SCENARIOS.items():
        found = simulate(scenario, flags.repeats, flags.seed)
        each, overall = found[CODED, False], found[CODED, True]
        rows.append(
            {
                "corpus and sample": name,
                "coded: archetypes": f"{each['coverage']:.1%}",
                "worst": f"{each['worst']:.1%}",
                "overall": f"{overall['coverage']:.1%}",
                "width": f"{100 * each['width']:.0f}",
                "bias": f"{100 * each['bias']:+.1f}",
                **{
                    method: f"{found[method, False]['coverage']:.0%}"
                    for method in (RANGE, ONE_RATE, UNCORRECTED)
                },
            }
        )
    print(markdown(rows))


if __name__ == "__main__":
    main()
