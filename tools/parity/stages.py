"""What is compared, in order, and how closely it must agree."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.settings import Config, load_config
from tools.parity import jax_side, measures, torch_side
from tools.parity.case import FINETUNING_STEPS, GNN_STEPS, Case, Nodes, Results, make_nodes

RECIPES = ("paper", "default")
REAL_ENCODER, TIGHT, FLOAT64 = 1e-4, 1e-5, 1e-9
_WIDEST_TINY_ENCODER = 64
# docs/pytorch.md has the differences in sound runs that these were set by.
_TRAINING_LIMITS = {"first losses": 3e-5, "losses": 3e-3, "embeddings": 5e-2}


@dataclasses.dataclass(frozen=True)
class Stage:
    name: str
    # Each side's results in a given precision.
    ours: Callable[[str], Results]
    theirs: Callable[[str], Results]
    # In float32.
    tolerance: float = TIGHT
    measure: Callable[[Any, Any], float] = measures.relative_error
    # By row, where each step feeds the next: the most that a ReLU or argmax flipped by rounding may grow to.
    limits: Mapping[str, float] = dataclasses.field(default_factory=dict)


def stages(case: Case, precision: str) -> Iterator[Stage]:
    tiny = find_checkpoint(case.model).architecture.width <= _WIDEST_TINY_ENCODER
    tolerance = TIGHT if tiny else REAL_ENCODER
    yield Stage("encoder", *_sides("forward", case), tolerance)
    yield Stage("first batch", *_sides("gradients", case), tolerance)
    limits = dict.fromkeys(("losses", "weights"), 10 * tolerance)
    yield Stage(f"{FINETUNING_STEPS} AdamW steps", *_sides("finetuning", case), tolerance, limits=limits)
    ours, theirs = map(cache, _sides("vectors", case))
    for recipe in RECIPES:
        config = load_config(recipe, {"gnn.epochs": GNN_STEPS})
        if precision == "bfloat16":
            sides = (partial(_archetypes_from, case, config, vectors) for vectors in (ours, theirs))
            yield Stage(f"{recipe}, archetypes", next(sides), next(sides), 0, measures.partition_gap)
        else:
            yield from _graph_stages(recipe, make_nodes(case, theirs("float32"), config))


def _graph_stages(recipe: str, nodes: Nodes) -> Iterator[Stage]:
    def edges(rows: tuple[str, ...], part: int, side: Callable, precision: str) -> Results:
        return {row: [each[part]] for row, each in zip(rows, side(precision), strict=True)}

    ours, theirs = _sides("edge_lists", nodes)
    ends, weights = (partial(edges, ("positive", "negative"), part) for part in (0, 1))
    yield Stage(f"{recipe}, edges", partial(ends, ours), partial(ends, theirs), measure=_edge_gap(nodes))
    if nodes.config.gnn.weighted:
        yield Stage(f"{recipe}, edge weights", partial(weights, ours), partial(weights, theirs))
    yield Stage(recipe, *_sides("losses", nodes))
    yield Stage(f"{recipe}, {GNN_STEPS} steps", *_sides("gnn_steps", nodes), limits=_TRAINING_LIMITS)
    yield Stage(
        f"{recipe}, partition", *_sides("partition", nodes), 0, measures.partition_gap, {"1 - ARI": 0.02}
    )


def _edge_gap(nodes: Nodes) -> Callable[[measures.Ends, measures.Ends], float]:
    cosines = nodes.x @ nodes.x.T
    if nodes.config.graph.kind == "neighbours":
        return partial(measures.neighbour_gap, cosines)
    facts = jax_side.fit(nodes, "float32").graph_facts["cosine"]
    return partial(measures.threshold_gap, cosines, [facts["positive_above"], facts["negative_below"]])


def _archetypes_from(
    case: Case, config: Config, vectors: Callable[[str], np.ndarray], precision: str
) -> Results:
    """Only the transformers ever use bfloat16, so later stages feel it through their vectors alone."""
    return jax_side.partition(make_nodes(case, vectors(precision), config), "float32")


def _sides(function: str, inputs: Case | Nodes) -> tuple[Callable[[str], Any], Callable[[str], Any]]:
    return partial(getattr(jax_side, function), inputs), partial(getattr(torch_side, function), inputs)
