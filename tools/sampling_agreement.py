"""Trains on a workdir's exact threshold graph and on samples of it, and says how far the results agree.

Example: python tools/sampling_agreement.py --workdir=runs/paper --partners=256,1024
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

sys.path.insert(0, str(Path(__file__).parents[1]))

from sibe_jax.analysis.report.tables import markdown
from sibe_jax.bin._command import Arguments, Command
from sibe_jax.core.fit import Fit
from sibe_jax.errors import InputError
from sibe_jax.parallel.progress import log
from sibe_jax.pipeline.opening import opened
from sibe_jax.settings import Config
from sibe_jax.stages.graph import stage_2


def _fit(x: np.ndarray, beliefs: np.ndarray, config: Config) -> tuple[dict[str, Any], np.ndarray, np.ndarray]:
    fit = Fit(x, beliefs, config)
    facts, labels, losses = fit.graph_facts, fit.archetypes, fit.curves["total"]
    row = {
        "pairs": f"{facts.get('sampled', {}).get('share_of_pairs', 1):.1%}",
        **{f"{sign} edges": f"{count:,}" for sign, count in facts["edges"].items()},
        "first loss": float(losses[0]),
        "best loss": float(losses.min()),
        "k": int(labels.max()) + 1,
        "NMI belief": normalized_mutual_info_score(beliefs, labels),
    }
    return row, labels, fit.persona


def _act(flags: Arguments) -> str:
    with opened(flags.workdir) as study:
        if (config := study.config).graph.kind != "threshold":
            raise InputError("This workdir has no threshold graph: make one with --config=paper.")
        fit = stage_2(study)
    x, beliefs = fit.vectors, fit.beliefs
    variants: dict[str, dict[str, int]] = {"exact": {"graph.exact_up_to": len(x)}}
    for partners in flags.numbers("partners") if flags.partners else [config.graph.partners]:
        for seed in range(flags.number("samples", 2)):
            sample = {"graph.exact_up_to": 1, "graph.partners": partners, "graph.seed": seed}
            variants[f"{partners} partners, sample {seed}"] = sample
    rows, fits = [], []
    for name, changes in variants.items():
        fits.append(_fit(x, beliefs, config.override(changes)))
        (_, exact_labels, exact_persona), (row, labels, persona) = fits[0], fits[-1]
        row["ARI with exact"] = adjusted_rand_score(exact_labels, labels)
        row["persona cosine"] = float((persona * exact_persona).sum(1).mean())
        rows.append({"graph": name, **row})
        log.info("%s", rows[-1])
    return markdown(rows)


COMMAND = Command(
    __doc__,
    _act,
    ["workdir"],
    own_help={
        "partners": "Values of graph.partners, separated by commas; the workdir's by default.",
        "samples": "How many samples to draw for each; 2 by default.",
    },
)

if __name__ == "__main__":
    COMMAND.main()
