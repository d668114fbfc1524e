"""Stage 2, put together once: vectors and beliefs in; the graph, SiBeGNN and archetypes out."""

import dataclasses
import functools
from collections.abc import Hashable, Sequence
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import Float, Int

from sibe_jax.core.archetypes.hierarchy import Hierarchy
from sibe_jax.core.archetypes.partition import Partition, find_archetypes
from sibe_jax.core.gnn.layers import Layer
from sibe_jax.core.gnn.model import SiBeGNN
from sibe_jax.core.gnn.network import Network
from sibe_jax.core.gnn.objective import Loss
from sibe_jax.core.gnn.parts import Parts, parts_of
from sibe_jax.core.gnn.placing import Placer
from sibe_jax.core.gnn.problem import PROBLEM_SETTINGS, Problem, input_projection, prepare
from sibe_jax.core.gnn.train import Prepared, Trained, first_state, prepared_for, run_chunk, train
from sibe_jax.core.graph.build import Graph, build_graph, evidence_of, graph_from
from sibe_jax.core.graph.neighbours import neighbour_graph
from sibe_jax.core.graph.signed import Evidence
from sibe_jax.core.recording import Checkpoints, Scalars
from sibe_jax.core.steps import Once, step
from sibe_jax.core.trees import named_arrays
from sibe_jax.core.vectors import unit_rows
from sibe_jax.errors import InputError
from sibe_jax.parallel.mesh import fetch
from sibe_jax.parallel.process import release_freed_memory, start_jax
from sibe_jax.settings import Config

Arrays = dict[str, np.ndarray]
# The sizes of `check`'s made-up data. They are unusual, so that an error which is due to them can be told.
_CHECK_NODES, _CHECK_WIDTH = 211, 137


@dataclasses.dataclass(frozen=True)
class Stored:
    """Results of an earlier fit to the same inputs. The steps that made them are not repeated."""

    graph: Arrays | None = None
    weights: Arrays | None = None
    persona: Float[np.ndarray, "nodes persona"] | None = None
    linkage: Float[np.ndarray, "merges 4"] | None = None


@dataclasses.dataclass(eq=False)
class Fit:
    """Each step runs when its result is first read. `vectors` are centred and of length 1.

    `layer`, `losses` and `optimizer` stand in for the config's. With a `device`, it trains on that one alone.
    """

    vectors: Float[np.ndarray, "nodes width"]
    beliefs: Int[np.ndarray, " nodes"]
    config: Config
    stored: Stored = dataclasses.field(default_factory=Stored)
    checkpoints: Checkpoints | None = None
    scalars: Scalars | None = None
    layer: Layer | None = None
    losses: Sequence[Loss] | None = None
    optimizer: optax.GradientTransformation | None = None
    device: Any = None
    show_progress: bool = True

    def __post_init__(self) -> None:
        start_jax()
        self.steps = {name: Once() for name in self._keys()}

    def variant(self, config: Config, persona: np.ndarray | None = None, **changes: Any) -> "Fit":
        """Returns a fit with other settings, which shares each step that they leave as it is.

        With `persona`, those points are clustered in place of the network's. `changes` sets `device` or
        `show_progress`.
        """
        same_graph = _graph_key(config) == _graph_key(self.config)
        stored = Stored(self.stored.graph if same_graph else None, persona=persona)
        other = dataclasses.replace(
            self, config=config, stored=stored, checkpoints=None, scalars=None, **changes
        )
        own, theirs = self._keys(), other._keys()
        other.steps |= {name: self.steps[name] for name in own if own[name] == theirs[name]}
        return other

    def _keys(self) -> dict[str, Hashable]:
        """What each step depends on, besides the vectors, the beliefs and the parts given as arguments."""
        config, gnn, graph = self.config, self.config.gnn, _graph_key(self.config)
        problem = graph, *(getattr(gnn, name) for name in PROBLEM_SETTINGS)
        # A file's losses may read any setting.
        of_losses = (gnn.recon_target, gnn.smoothing_hops, gnn.orth_kind, gnn.loss_neighbours)
        of_losses += () if gnn.losses == "recipe" else (gnn, config.files)  # type: ignore[assignment]
        training = graph, gnn, config.files, config.seed
        given = id(self.stored.persona), id(self.stored.linkage)
        return {
            "_built": graph,
            "graph": graph,
            "_evidence": graph,
            "_spread_problem": problem,
            "problem": (problem, self.device),
            "prepared": (problem, self.device, of_losses),
            "trained": training,
            "hierarchy": (training, given, config.cluster.pca_variance),
            "partition": (training, given, config.cluster),
        }

    @step
    def _built(self) -> tuple[Graph, dict[str, Any]]:
        return build_graph(self.vectors, self.beliefs, self.config.graph, self.config.gnn.weighted)

    @step
    def graph(self) -> Graph:
        stored = self.stored.graph
        return self._built[0] if stored is None else graph_from(stored, self.config.graph)

    @property
    def graph_facts(self) -> dict[str, Any]:
        return self._built[1]

    @property
    def graph_arrays(self) -> Arrays:
        return named_arrays(fetch(self.graph))

    @property
    def parts(self) -> Parts:
        return parts_of(self.config, self.layer, self.losses, self.optimizer)

    @step
    def _spread_problem(self) -> Problem:
        problem = prepare(self.graph, self.vectors, self.beliefs, self.config.gnn)
        release_freed_memory()
        return problem

    @step
    def problem(self) -> Problem:
        if self.device is None:
            return self._spread_problem
        # By way of the host, or the copy would still carry the mesh in its type.
        return jax.device_put(fetch(self._spread_problem), self.device)

    @step
    def prepared(self) -> Prepared:
        parts = self.parts
        return prepared_for(self.problem, parts, self.config.gnn)

    @step
    def trained(self) -> Trained:
        parts, config, records = self.parts, self.config, (self.checkpoints, self.scalars)
        return train(
            self.problem, self.prepared, parts, config.gnn, config.seed, self.show_progress, *records
        )

    @property
    def weights(self) -> Arrays:
        return self.trained.network.weights() if self.stored.weights is None else self.stored.weights

    @property
    def persona(self) -> Float[np.ndarray, "nodes persona"]:
        return self.trained.persona if self.stored.persona is None else self.stored.persona

    @property
    def belief(self) -> Float[np.ndarray, "nodes belief"]:
        return self.trained.belief

    @property
    def curves(self) -> dict[str, Float[np.ndarray, " epochs"]]:
        """The total, and then each loss before weighting."""
        return self.trained.curves

    @step
    def hierarchy(self) -> Hierarchy:
        config = self.config
        return Hierarchy(self.persona, config.cluster.pca_variance, config.seed, self.stored.linkage)

    @step
    def _evidence(self) -> Evidence | None:
        return evidence_of(self.graph, self.vectors)

    @step
    def partition(self) -> Partition:
        settings = self.config.cluster
        evidence = self._evidence if settings.choose_k == "graph" else None
        return find_archetypes(self.persona, self.hierarchy, settings, evidence)

    @property
    def archetypes(self) -> Int[np.ndarray, " nodes"]:
        return self.partition.labels

    def place(
        self, vectors: Float[np.ndarray, "new width"], beliefs: Int[np.ndarray, " new"]
    ) -> Float[np.ndarray, "new persona"]:
        """Returns the persona vectors of new texts, each from its own neighbours among the fitted ones."""
        config = self.config
        if (config.gnn.inputs, config.graph.kind) != ("features", "neighbours"):
            raise InputError("Placing new texts needs gnn.inputs=features and graph.kind=neighbours.")
        if not len(vectors):
            return np.zeros((0, config.gnn.persona_size), self.vectors.dtype)
        edges = neighbour_graph(
            self.vectors, self.beliefs, config.graph, config.gnn.weighted, (vectors, beliefs)
        )
        placer, projection = self._placing
        return placer(edges, vectors @ projection)

    @functools.cached_property
    def _placing(self) -> tuple[Placer, Float[np.ndarray, "width inputs"]]:
        settings = self.config.gnn
        # Only the layer matters now, so a config file that held just losses or an optimiser may be gone.
        parts = parts_of(self.config.override({"gnn.losses": "recipe", "gnn.optimizer": "adam"}), self.layer)
        network = Network.of(SiBeGNN(settings, len(self.vectors), self.config.seed, parts.layer))
        projection = input_projection(self.vectors, settings.input_size)
        arrays = jax.device_put((network.with_weights(self.weights), self.vectors @ projection))
        return Placer(*arrays, settings.persona_unsigned, parts.own_code, lambda: self.graph), projection  # type: ignore[call-arg,arg-type,return-value]


def _graph_key(config: Config) -> Hashable:
    return config.graph, config.gnn.weighted


def check(config: Config, **parts: Any) -> None:
    """Traces one epoch with the user's layer, losses and optimiser on a tiny graph, to find a mistake early.

    `parts` are `Fit`'s arguments of those names. With only built-in parts it returns at once.
    """
    x = unit_rows(np.random.default_rng(0).normal(size=(_CHECK_NODES, _CHECK_WIDTH))).astype(np.float32)
    tiny = Fit(x, np.arange(len(x)) % 2, config.override({"graph.exact_up_to": len(x)}), **parts)
    if not (found := tiny.parts).own_code:
        return
    try:
        state, numbers = first_state(found, config.gnn, len(x), 0, x.dtype), found.numbers_as(x.dtype)
        problem, prepared, epoch = tiny.problem, tiny.prepared, np.int32(0)
        jax.eval_shape(lambda state, at: run_chunk(state, at, problem, prepared, *numbers, at), state, epoch)
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        # Code that holds arrays of the real data's sizes can't be judged on other sizes.
        if not any(str(size) in str(error) for size in x.shape):
            raise
