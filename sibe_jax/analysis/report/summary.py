"""What a run prints: the archetype table, and how far to trust it."""

import functools
import textwrap
from pathlib import Path
from typing import Any

from sibe_jax.analysis.report import wording
from sibe_jax.analysis.report.tables import markdown
from sibe_jax.store.mirror import address

_KEYWORDS_SHOWN = 7
_WIDTH = 110


def run_summary(metrics: dict[str, Any], root: Path) -> str:
    """`metrics` is what `publish` returns."""
    prevalence, scores = metrics["prevalence"], metrics["scores"]
    described: list[dict[str, Any]] = [*metrics["archetypes"], {}]  # The last row is the whole corpus.
    # Flags stand in a column of their own, so that nobody takes them for a share.
    provisional = prevalence["basis"] == "classifier" and prevalence["not_measured"]
    rows = [
        {
            "archetype": share["archetype"],
            "name": row.get("name"),
            "messages": share["messages"],
            "conspiratorial": wording.with_span(share["share"], share["low"], share["high"]),
            **({"flagged, provisional": wording.percent(share["classifier_share"])} if provisional else {}),
            "more keywords": _more_keywords(row) if row else "",
        }
        for row, share in zip(described, prevalence["rows"], strict=True)
    ]
    shown = functools.partial(wording.score, scores)
    lines = [
        prevalence["note"],
        *(f"{name}: {value:.2f}." for name, value in (prevalence["agreement"] or {}).items()),
        f"Coherence (c_v) {shown('c_v')}. Silhouette {shown('silhouette')} and cDBI {shown('cdbi')} in the"
        f" persona space; {shown('common_silhouette')} and {shown('common_cdbi')} in the input space.",
        f"Belief read from nearest neighbours (AUC; 0.5 is none): {shown('persona_belief_auc_neighbours')} in"
        f" the persona space, {shown('input_belief_auc_neighbours')} in the input space."
        f" NMI of archetypes with belief: {shown('nmi_belief')}.",
    ]
    if "nmi_groups" in scores:
        lines.append(f"Against the true groups: NMI {shown('nmi_groups')}, ARI {shown('ari_groups')}.")
    if "sampled_texts" in scores:
        lines.append(f"Silhouettes and probes use a sample of {scores['sampled_texts']:,} texts.")
    lines += [f"Warning: {warning}" for warning in metrics["languages"]["warnings"]]
    wrapped = [textwrap.fill(line, _WIDTH, break_long_words=False, break_on_hyphens=False) for line in lines]
    places = f"Results are in {address(root)}", f"The report is {address(root / 'report.html')}"
    return "\n".join([markdown(rows), *wrapped, "", *places])


def _more_keywords(row: dict[str, Any]) -> str:
    named = row["name"].split(", ")
    return ", ".join(word for word in row["keywords"].split(", ")[:_KEYWORDS_SHOWN] if word not in named)
