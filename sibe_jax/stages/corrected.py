"""What coders' answers add to the prevalence: corrected shares, fit and agreement."""

from typing import Any

import numpy as np

from sibe_jax.analysis.findings import agreement
from sibe_jax.analysis.findings.estimates import CodedShares
from sibe_jax.analysis.findings.sheets import BELIEF, FIT
from sibe_jax.stages.codebook import Codebook, Coded, Frame

Row = dict[str, Any]


def add_coding(facts: dict[str, Any], book: Codebook, source: str) -> None:
    """Puts estimates from the coded samples in place of those in the prevalence stage's `facts`."""
    frame, rows = book.frame, facts["rows"]
    belief, fit = book.coded(BELIEF), book.coded(FIT, unchanged_only=True)
    measures = _between_coders(belief, "") | _between_coders(fit, " on fit")
    if len(belief.texts):
        shares = _fill(rows, ("share", "low", "high", "coded"), belief, frame)
        measures |= _against_labels(
            belief, frame, shares, "classifier" if source == "classifier" else "belief column"
        )
        coders = "one coder" if len(belief.coders) == 1 else f"{len(belief.coders)} coders"
        facts["basis"] = "coded"
        facts["note"] = (
            f"The share is estimated from a stratified random sample of {len(belief.texts):,} texts, coded"
            f" by {coders}, and counts every copy of a text. Its 95% interval covers sampling error, whatever"
            f" the {source}'s errors are in each archetype. It takes the coders' majority as true, and a tie"
            " as half."
        )
        if unknown := sum(not row["coded"] for row in rows):
            facts["note"] += f" Archetypes with no coded text ({unknown}) have an interval of 0 to 100%."
    if len(fit.texts):
        _fill(rows, ("fit_share", "fit_low", "fit_high", "rated"), fit, frame)
        rated = [row.pop("rated") for row in rows]
        for row, count in zip(rows, [*rated[:-1], min(rated)], strict=True):
            if not count:
                row.update(fit_share=None, fit_low=None, fit_high=None)
        facts["note"] += (
            " Fit is the share of messages that coders would say fit their archetype, with a 95% interval."
        )
    if outdated := len(book.coded(FIT).texts) - len(fit.texts):
        facts["note"] += (
            f" The fit ratings of {outdated:,} texts are set aside, as their archetypes have changed."
        )
    if aside := book.set_aside():
        facts["note"] += (
            f" {aside:,} coded texts are kept but not used: they were sampled before the corpus changed."
        )
    facts["agreement"] = {name: value for name, value in measures.items() if value is not None} or None


def _fill(rows: list[Row], names: tuple[str, ...], coded: Coded, frame: Frame) -> CodedShares:
    """Sets each row's estimate, its two limits and its number of coded texts, under `names`."""
    values = np.full(len(frame.copies), np.nan)
    values[coded.texts] = agreement.verdicts(coded.answers)
    shares = CodedShares(values, frame.copies, coded.chances, frame.archetypes, frame.labels)
    counts = np.bincount(frame.archetypes[coded.texts], minlength=len(rows)).tolist()
    for row in rows:
        archetype = None if row["archetype"] == "all" else row["archetype"]
        count = len(coded.texts) if archetype is None else counts[archetype]
        row.update(zip(names, (*shares.of(archetype), count), strict=True))
    return shares


def _between_coders(coded: Coded, subject: str) -> dict[str, float | None]:
    name, kappa = (
        ("Cohen's", agreement.cohen_kappa) if len(coded.coders) == 2 else ("Fleiss'", agreement.fleiss_kappa)
    )
    return {
        f"{name} kappa between coders{subject}": kappa(coded.answers),
        f"Agreement between coders{subject}": agreement.observed_agreement(coded.answers),
    }


def _against_labels(coded: Coded, frame: Frame, shares: CodedShares, source: str) -> dict[str, float | None]:
    verdicts = agreement.verdicts(coded.answers)
    pairs = np.column_stack([verdicts, frame.labels[coded.texts]])[verdicts != 0.5]
    precision, flagged = shares.of(label=1).share, np.average(frame.labels, weights=frame.copies)
    # Each needs coded texts of both labels to be more than a guess.
    known, overall = np.ptp(frame.labels[coded.texts]) > 0, shares.of().share
    return {
        f"Cohen's kappa of coders with the {source}": agreement.cohen_kappa(pairs),
        f"Precision of the {source} in the corpus": precision if known else None,
        f"Recall of the {source} in the corpus": float(precision * flagged / overall)
        if known and overall
        else None,
    }
