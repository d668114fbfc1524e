"""Stage 2, put together once: vectors and beliefs in; the graph, SiBeGNN and archetypes out."""

import dataclasses
import functools
import operator
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from sibe_jax.core.archetypes.hierarchy import Hierarchy
from sibe_jax.core.archetypes.partition import Partition, find_archetypes
from sibe_jax.core.gnn.model import SiBeGNN
from sibe_jax.core.gnn.problem import aggregate, input_projection, prepare
from sibe_jax.core.gnn.train import CURVES, Trained, train
from sibe_jax.core.graph.build import Graph, build_graph, evidence_of, graph_from
from sibe_jax.core.graph.neighbours import NeighbourGraph, neighbour_graph
from sibe_jax.core.recording import Checkpoints, Scalars
from sibe_jax.core.trees import filled, named_arrays
from sibe_jax.parallel.mesh import fetch
from sibe_jax.parallel.process import release_freed_memory
from sibe_jax.settings import Config, GnnSettings

Arrays = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Stored:
    """Results of an earlier fit to the same inputs. The steps that made them are not repeated."""

    graph: Arrays | None = None
    weights: Arrays | None = None
    persona: Float[np.ndarray, "nodes persona"] | None = None
    linkage: Float[np.ndarray, "merges 4"] | None = None


@dataclasses.dataclass
class Fit:
    """Each step runs when its result is first read. `vectors` are centred and of length 1."""

    vectors: Float[np.ndarray, "nodes width"]
    beliefs: Int[np.ndarray, " nodes"]
    config: Config
    stored: Stored = dataclasses.field(default_factory=Stored)
    checkpoints: Checkpoints | None = None
    scalars: Scalars | None = None

    @functools.cached_property
    def _built(self) -> tuple[Graph, dict[str, Any]]:
        return build_graph(self.vectors, self.beliefs, self.config.graph, self.config.gnn.weighted)

    @functools.cached_property
    def graph(self) -> Graph:
        stored = self.stored.graph
        return self._built[0] if stored is None else graph_from(stored, self.config.graph)

    @property
    def graph_facts(self) -> dict[str, Any]:
        return self._built[1]

    @property
    def graph_arrays(self) -> Arrays:
        return named_arrays(fetch(self.graph))

    @functools.cached_property
    def _trained(self) -> Trained:
        problem = prepare(self.graph, self.vectors, self.beliefs, self.config.gnn)
        release_freed_memory()
        return train(problem, self.config.gnn, self.config.seed, True, self.checkpoints, self.scalars)

    @property
    def weights(self) -> Arrays:
        return named_arrays(self._trained.model)

    @property
    def persona(self) -> Float[np.ndarray, "nodes persona"]:
        return self._trained.persona if self.stored.persona is None else self.stored.persona

    @property
    def belief(self) -> Float[np.ndarray, "nodes belief"]:
        return self._trained.belief

    @property
    def curves(self) -> dict[str, Float[np.ndarray, " epochs"]]:
        return dict(zip(CURVES, self._trained.curves.T, strict=True))

    @functools.cached_property
    def hierarchy(self) -> Hierarchy:
        config = self.config
        return Hierarchy(self.persona, config.cluster.pca_variance, config.seed, self.stored.linkage)

    @functools.cached_property
    def partition(self) -> Partition:
        settings = self.config.cluster
        evidence = evidence_of(self.graph, self.vectors) if settings.choose_k == "graph" else None
        return find_archetypes(self.persona, self.hierarchy, settings, evidence)

    @property
    def archetypes(self) -> Int[np.ndarray, " nodes"]:
        return self.partition.labels

    def place(
        self, vectors: Float[np.ndarray, "new width"], beliefs: Int[np.ndarray, " new"]
    ) -> Float[np.ndarray, "new persona"]:
        """Persona vectors of new texts, each from its own neighbours among the fitted ones."""
        graph = neighbour_graph(
            self.vectors, self.beliefs, self.config.graph, self.config.gnn.weighted, (vectors, beliefs)
        )
        model, projection, inputs = self._placing
        graph, parts = jax.device_get(graph), []
        for first in range(0, len(vectors), _BLOCK):
            rows = np.arange(first, first + _BLOCK).clip(max=len(vectors) - 1)
            block, own = jax.tree.map(operator.itemgetter(rows), graph), vectors[rows] @ projection
            parts.append(_persona(model, block, inputs, own, self.config.gnn))
        return np.concatenate(parts)[: len(vectors)]

    @functools.cached_property
    def _placing(self) -> tuple[SiBeGNN, np.ndarray, jax.Array]:
        settings = self.config.gnn
        projection = input_projection(self.vectors, settings.input_size)
        template = SiBeGNN(settings, len(self.vectors), self.config.seed)
        model = filled(template, self.stored.weights or self.weights)
        return model, projection, jax.device_put(self.vectors @ projection)


# New texts pass through the network in blocks of one shape, so that it compiles once.
_BLOCK = 256


@jax.jit(static_argnames="settings")
def _persona(
    model: SiBeGNN, graph: NeighbourGraph, inputs: jax.Array, own: jax.Array, settings: GnnSettings
) -> jax.Array:
    return model(aggregate(graph, inputs, settings, own)).persona
