"""Trains SiBeGNN."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from sibe_jax.settings import Config
from sibe_jax.stages.beliefs import BELIEFS
from sibe_jax.stages.embed import EMBED
from sibe_jax.stages.graph import GRAPH, ThresholdWork, on_graph
from sibe_jax.store.results import Facts
from sibe_jax.store.rows import rows_of, write_csv
from sibe_jax.study import files
from sibe_jax.study.costs import Cost, Machine, Size
from sibe_jax.study.study import Stage, Study


def load_persona(study: Study) -> Float[np.ndarray, "nodes persona"]:
    return files.load_array(study[TRAIN] / files.EMBEDDINGS, "persona")


def _key(study: Study) -> tuple:
    config = study.config
    network = config.gnn.model_dump(), config.own_code_digests("gnn"), config.seed
    return study.digests(BELIEFS, EMBED, GRAPH), network


def write_curves(path: Path, curves: Mapping[str, Float[np.ndarray, " epochs"]]) -> list[dict[str, Any]]:
    """Writes a row for each epoch, and returns them."""
    columns = {"epoch": range(len(curves["total"]))} | {name: x.tolist() for name, x in curves.items()}
    rows = list(rows_of(columns))
    write_csv(path, list(columns), rows)
    return rows


def _build(study: Study, out: Path) -> Facts:
    from sibe_jax.store.checkpoints import Checkpoints
    from sibe_jax.store.scalars import Scalars

    fit = on_graph(study)
    fit.checkpoints = Checkpoints(study.partial(TRAIN), study.config.devices.checkpoint_seconds)
    fit.scalars = Scalars(study.curves(TRAIN))
    files.save_arrays(out / files.WEIGHTS, fit.weights)
    files.save_arrays(out / files.EMBEDDINGS, {"belief": fit.belief, "persona": fit.persona})
    rows = write_curves(out / files.LOSSES, fit.curves)
    best = min(rows, key=lambda row: row["total"], default=None)
    return {"best": best, "own_code": study.config.own_code_digests("gnn")}


def _cost(size: Size, config: Config, machine: Machine) -> Cost:
    nodes, epochs = size.nodes, config.gnn.epochs
    if config.graph.kind == "neighbours":
        seconds = 3 + epochs * nodes * 3e-6 * machine.slowness
        return Cost("train", seconds, size.vector_bytes, nodes * (7000 + 32 * config.graph.neighbours))
    work = ThresholdWork(size, config, machine)
    epoch = (work.pairs * 3e-9 + nodes * 2e-6) * machine.slowness
    if config.gnn.weighted:
        epoch += 2 * work.cosine_seconds
    seconds = 4 + work.whole_pass_seconds + epochs * epoch
    return Cost("train", seconds, size.vector_bytes + work.bytes, work.bytes / machine.devices + 9500 * nodes)


TRAIN = Stage(
    "train",
    _key,
    _build,
    code=("stages.train", "core.fit", "core.gnn", "core.optimizers"),
    outputs=(files.LOSSES,),
    cost=_cost,
    on_all_hosts=True,
)
