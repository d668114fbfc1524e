"""metrics.json: what every stage found."""

from pathlib import Path
from typing import Any

from sibe_jax.stages.beliefs import BELIEFS
from sibe_jax.stages.cluster import CLUSTER
from sibe_jax.stages.cut import CUT
from sibe_jax.stages.edits import edits_of
from sibe_jax.stages.embed import EMBED
from sibe_jax.stages.graph import GRAPH
from sibe_jax.stages.ingest import corpus_of
from sibe_jax.stages.languages import surveyed
from sibe_jax.stages.prevalence import PREVALENCE
from sibe_jax.stages.profiles import PROFILES
from sibe_jax.stages.train import TRAIN
from sibe_jax.stages.tree import TREE
from sibe_jax.store.disk import write_json
from sibe_jax.store.results import Facts
from sibe_jax.study.study import FINETUNED, Stage, Study


def metrics_of(study: Study) -> dict[str, Any]:
    results = {
        "corpus": corpus_of(study),
        "belief": study[BELIEFS],
        "embed": study[EMBED],
        "graph": study[GRAPH],
    }
    if study.classifier == FINETUNED:
        results["classifier"] = study.kept_result("finetune")
    merged = [list(each.clusters) for each in edits_of(study).archetypes if len(each.clusters) > 1]
    return {
        **{name: result.facts for name, result in results.items()},
        "gnn": study[TRAIN].facts,
        "languages": surveyed(study),
        "clustering": {**study[TREE].facts, **study[CUT].facts, "merged_by_user": merged},
        **study[CLUSTER].facts,
        "config": study.config.model_dump(),
        "prevalence": study[PREVALENCE].facts,
        "profiles": study[PROFILES].facts,
    }


def _build(study: Study, out: Path) -> Facts:
    write_json(out / "metrics.json", metrics_of(study))
    return {}


METRICS = Stage("metrics", metrics_of, _build, ("stages.metrics",), outputs=("metrics.json",), quiet=True)
