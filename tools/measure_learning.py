"""What rounds of `sibe sample` and `sibe learn` gain on labelled data, and whether their intervals hold.

Example: python tools/measure_learning.py --data=DIR --repeats=60

DIR is as for tools/train_ready_classifier.py. A data set's own labels stand for the coders' answers, and the
ready classifier is trained again without that data set.
"""

import argparse
import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Int
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import matthews_corrcoef

from sibe_jax import Encoder, load_config
from sibe_jax.analysis.findings.advice import expected_gain
from sibe_jax.analysis.findings.estimates import CodedShares
from sibe_jax.analysis.findings.sampling import chances, draw
from sibe_jax.analysis.findings.shares import total
from sibe_jax.analysis.report.tables import markdown
from sibe_jax.core.classifier import ready
from sibe_jax.core.classifier.head import Readings, learn
from sibe_jax.core.classifier.labels import labels_of
from sibe_jax.core.vectors import unit_rows
from tools.simulate_prevalence import judged
from tools.train_ready_classifier import Source, load_sources, train

_ARCHETYPES = 20


@dataclasses.dataclass(frozen=True)
class Case:
    corpus: Readings
    truth: Int[np.ndarray, " texts"]
    archetypes: Int[np.ndarray, " texts"]


def rounds(case: Case, sizes: Sequence[int], random: np.random.Generator) -> Iterator[dict[str, float]]:
    """Codes and learns as the commands do, and yields how each round came out."""
    truth, texts = case.truth, np.arange(len(case.truth))
    ones, values, designs = np.ones_like(texts), np.full(len(texts), np.nan), []
    guess = case.corpus.opinions.mean(1)
    for size in sizes:
        designs.append(draw(case.archetypes, guess, ones, np.isnan(values), size, random))
        values[designs[-1].drawn] = truth[designs[-1].drawn]
        coded, rest = np.flatnonzero(~np.isnan(values)), np.isnan(values)
        learned = learn(case.corpus, coded, values[coded])
        guess, odds = learned.held_out, chances(designs, [np.ones(len(x.drawn), bool) for x in designs], ones)
        found = {
            "mcc": matthews_corrcoef(truth[rest], labels_of(learned.probabilities[rest])),
            "promised": expected_gain(learned.gain, len(coded), size),
        }
        # The second is what the product avoids: labels from the head that was told the answers.
        for name, probabilities in (("", guess), ("naive ", learned.probabilities)):
            shares = CodedShares(values, odds, case.archetypes, labels_of(probabilities), texts)
            for grouping, groups in (("corpus", 0 * texts), ("archetypes", case.archetypes)):
                count = int(groups.max()) + 1
                outcome = judged(shares.of(groups, count), total(groups, count, truth) / total(groups, count))
                titles = (f"{name}{grouping} {x}" for x in ("covered", "width", "bias"))
                found |= dict(zip(titles, np.nanmean(outcome, 0), strict=True))
        yield found


def random_head(case: Case, size: int, random: np.random.Generator) -> list[float]:
    """The MCC of a linear head on the vectors of a simple random sample, at each of several settings."""
    drawn, rest = np.split(random.permutation(len(case.truth)), [size])
    vectors, truth = unit_rows(case.corpus.vectors), case.truth
    settings = [(1, "balanced"), (10, "balanced"), (100, None)] if truth[drawn].any() else []
    heads = [LogisticRegression(alpha=1 / c, class_weight=weights, max_iter=1000) for c, weights in settings]
    flagged = [head.fit(vectors[drawn], truth[drawn]).predict(vectors[rest]) for head in heads]
    return [matthews_corrcoef(truth[rest], each) for each in flagged] or [0, 0, 0]


def cases(sources: dict[str, Source]) -> dict[str, Case]:
    shipped, flicc, pan = ready.Ready.load(ready.ENGLISH_FILE), sources["FLICC"], sources["PAN en"]

    def case(
        parts: Sequence[Source], rows: np.ndarray | slice = slice(None), labelled: Source | None = None
    ) -> Case:
        texts = np.array([text for part in parts for text in part.texts], object)[rows].tolist()
        vectors, truth = (
            np.concatenate([getattr(x, name) for x in parts])[rows] for name in ("vectors", "labels")
        )
        others = [source for source in sources.values() if not any(source is part for part in parts)]
        opinions = [train(others, shipped.encoder, shipped.cues).probabilities(texts, vectors)]
        if labelled:
            own = LogisticRegression(alpha=0.1, max_iter=1000).fit(
                unit_rows(labelled.vectors), labelled.labels
            )
            opinions.append(own.predict_proba(unit_rows(vectors))[:, 1])
        archetypes = KMeans(_ARCHETYPES, n_init=1, random_state=0).fit_predict(unit_rows(vectors))
        return Case(Readings(texts, vectors, np.column_stack(opinions)), truth, archetypes.astype(np.int64))

    mixed = [flicc, sources["GoEmotions"]]
    labels = np.concatenate([part.labels for part in mixed])
    rare = (labels == 0) | (np.cumsum(labels) <= (labels == 0).sum() / 49)
    on_flicc = case([flicc])
    uninformed = on_flicc.corpus._replace(opinions=np.full((len(flicc.texts), 1), 0.5))
    return {
        "FLICC": on_flicc,
        "PAN, from a classifier of FLICC": case([pan], labelled=flicc),
        "FLICC and GoEmotions, at 2%": case(mixed, rare),
        "FLICC, with nothing to start from": dataclasses.replace(on_flicc, corpus=uninformed),
    }


def measured(case: Case, size: int, repeats: int) -> tuple[dict[str, str], dict[str, str]]:
    """A row on what is learned, and a row on the intervals."""
    random, results = np.random.default_rng(0), defaultdict(list)
    for _ in range(repeats):
        for number, found in enumerate(rounds(case, [size, size], random), 1):
            for name, value in found.items():
                results[number, name].append(value)
    mean = {key: np.mean(values) for key, values in results.items()}
    baseline = np.mean([random_head(case, size, random) for _ in range(min(repeats, 50))], 0).max()
    learning = {
        "at first": matthews_corrcoef(case.truth, labels_of(case.corpus.opinions.mean(1))),
        f"head on {size} random": baseline,
        f"{size} answers": mean[1, "mcc"],
        "its spread": np.std(results[1, "mcc"]),
        f"{2 * size} answers": mean[2, "mcc"],
        "gain promised": mean[1, "promised"],
    }
    intervals = {}
    for number in (1, 2):
        intervals[f"round {number}: corpus"] = f"{mean[number, 'corpus covered']:.1%}"
        intervals[f"round {number}: archetypes"] = f"{mean[number, 'archetypes covered']:.1%}"
    intervals |= {x: f"{100 * mean[2, f'corpus {x}']:.1f}" for x in ("width", "bias")}
    intervals["naive"] = f"{mean[2, 'naive corpus covered']:.0%}"
    return {name: f"{value:.2f}" for name, value in learning.items()}, intervals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--repeats", type=int, default=60)
    parser.add_argument("--size", type=int, default=300)
    flags, settings = parser.parse_args(), load_config("default").embed
    encoder = Encoder.from_pretrained(settings.model, "float32", settings.max_length)
    found = cases(load_sources(flags.data, encoder, per_class=3000, spanish=False))
    rows = {name: measured(case, flags.size, flags.repeats) for name, case in found.items()}
    for table in (0, 1):
        print(markdown([{"corpus": name, **its[table]} for name, its in rows.items()]))


if __name__ == "__main__":
    main()
