"""What a run prints: the archetype table, and how far to trust it."""

from pathlib import Path
from typing import Any

from sibe_jax.report.tables import markdown

_KEYWORDS_SHOWN = 7


def run_summary(facts: dict[str, Any], from_classifier: bool, root: Path) -> str:
    rows = [
        {
            "archetype": row["archetype"],
            "messages": row["messages"],
            "conspiratorial": f"{row['conspiratorial']} ({row['conspiratorial_share']:.0%})",
            "mean words": f"{row['mean_words']:.0f}",
            "keywords": ", ".join(row["keywords"].split(", ")[:_KEYWORDS_SHOWN]),
        }
        for row in facts["archetypes"]
    ]
    scores = facts["scores"]

    def shown(name: str) -> str:
        return f"undefined ({scores['undefined'][name]})" if scores[name] is None else f"{scores[name]:.2f}"

    lines = [
        f"Coherence (c_v) {shown('c_v')}. Silhouette {shown('silhouette')} and cDBI {shown('cdbi')} in the"
        f" persona space; {shown('common_silhouette')} and {shown('common_cdbi')} in the input space.",
        f"Belief read from nearest neighbours (AUC; 0.5 is none): {shown('persona_belief_auc_neighbours')} in"
        f" the persona space, {shown('input_belief_auc_neighbours')} in the input space.",
        f"NMI of archetypes with belief: {shown('nmi_belief')}.",
    ]
    if "nmi_groups" in scores:
        lines.append(f"Against the true groups: NMI {shown('nmi_groups')}, ARI {shown('ari_groups')}.")
    if "sampled_texts" in scores:
        lines.append(f"Silhouettes and probes use a sample of {scores['sampled_texts']:,} texts.")
    if from_classifier:
        lines.append("Conspiratorial counts are the classifier's labels, not corrected for its errors.")
    return "\n".join([markdown(rows), *lines, f"Results are in {root}"])
