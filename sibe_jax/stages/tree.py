"""Ward's tree of the persona vectors."""

from pathlib import Path

import numpy as np

from sibe_jax.settings import Config
from sibe_jax.stages.graph import stage_2
from sibe_jax.stages.train import TRAIN, load_persona
from sibe_jax.store.results import Facts
from sibe_jax.study import files
from sibe_jax.study.costs import Cost, Machine, Size
from sibe_jax.study.study import Stage, Study


def _build(study: Study, out: Path) -> Facts:
    hierarchy = stage_2(study, persona=load_persona(study)).hierarchy
    np.save(out / files.TREE, hierarchy.linkage)
    return {"dimensions": hierarchy.points.shape[1]}


def _cost(size: Size, _config: Config, _machine: Machine) -> Cost:
    return Cost("tree", size.nodes * 50e-6 * (1 + size.nodes / 150_000) ** 0.5, 2500 * size.nodes)


TREE = Stage(
    "tree",
    key=lambda study: (study[TRAIN].digest, study.config.cluster.pca_variance),
    build=_build,
    code=("stages.tree", "core.fit", "core.archetypes.hierarchy"),
    cost=_cost,
)
