"""Cuts the tree into the clusters that the method finds, before the user's merges and names."""

from pathlib import Path

import numpy as np

from sibe_jax.settings import Config
from sibe_jax.stages.embed import EMBED
from sibe_jax.stages.graph import GRAPH, on_graph, stage_2
from sibe_jax.stages.train import TRAIN, load_persona
from sibe_jax.stages.tree import TREE
from sibe_jax.store.results import Facts
from sibe_jax.study import files
from sibe_jax.study.costs import Cost, Machine, Size
from sibe_jax.study.study import Stage, Study


def _key(study: Study) -> tuple:
    settings = study.config.cluster.model_dump(exclude={"keywords"})
    return study.digests(EMBED, GRAPH, TRAIN, TREE), settings, study.config.seed


def _build(study: Study, out: Path) -> Facts:
    # A threshold graph is large, and has no say in k.
    fit = on_graph if study.config.cluster.choose_k == "graph" else stage_2
    partition = fit(study, persona=load_persona(study), linkage=np.load(study[TREE] / files.TREE)).partition
    np.save(out / files.CUT, partition.labels)
    return {
        "k_before_merging": partition.k_before_merging,
        "k_scores": partition.k_scores,
        "sizes": np.bincount(partition.labels).tolist(),
    }


def _cost(size: Size, _config: Config, _machine: Machine) -> Cost:
    return Cost("cut", 1 + size.nodes * 30e-6, size.vector_bytes + 2800 * size.nodes)


CUT = Stage(
    "cut",
    _key,
    _build,
    code=("stages.cut", "core.fit", "core.graph.build", "core.archetypes.partition"),
    cost=_cost,
)
