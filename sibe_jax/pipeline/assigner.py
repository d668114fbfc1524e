"""Places messages among a finished workdir's archetypes. No message affects another's result."""

import dataclasses
import functools
import operator
from collections.abc import Sequence

import jax
import numpy as np
import pyarrow as pa
from jaxtyping import Array, Float, Int

from sibe_jax.core.archetypes.partition import margins
from sibe_jax.core.classifier.labels import belief_probabilities, labels_of, positive_column
from sibe_jax.core.encoders.encoder import Encoder
from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.core.features.discourse import discourse_features
from sibe_jax.core.features.enrich import enrich, join
from sibe_jax.core.gnn.model import SiBeGNN
from sibe_jax.core.gnn.problem import aggregate, input_projection
from sibe_jax.core.graph.neighbours import NeighbourGraph, neighbour_graph
from sibe_jax.core.trees import filled
from sibe_jax.core.vectors import squared_distances
from sibe_jax.errors import InputError
from sibe_jax.pipeline import files
from sibe_jax.pipeline.encoding import load_encoder, run_encoder
from sibe_jax.pipeline.ingest import column_beliefs, index_corpus
from sibe_jax.pipeline.plan import Pipeline
from sibe_jax.settings import GnnSettings

# New texts pass through the network in blocks of one shape, so that it compiles once.
_BLOCK = 256


@dataclasses.dataclass(frozen=True)
class Assigned:
    """One row a message. One with nothing to read has archetype -1, no margin or name, and zeros."""

    # NaN where there is no classifier or belief column to say.
    probabilities: Float[np.ndarray, " messages"]
    archetypes: Int[np.ndarray, " messages"]
    margins: Float[np.ndarray, " messages"]
    names: list[str | None]
    persona: Float[np.ndarray, "messages persona"]


@dataclasses.dataclass(frozen=True)
class _Network:
    vectors: Float[np.ndarray, "nodes width"]
    mean: Float[np.ndarray, " width"]
    projection: Float[np.ndarray, "width inputs"]
    inputs: Float[Array, "nodes inputs"]
    model: SiBeGNN


class Assigner:
    """Loads each model and array when it is first needed, and keeps it for later calls."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._root = root = pipeline.workdir.root
        self._config, self._encoder_name = pipeline.located, pipeline.locate(pipeline.encoder_name)
        if self._config.precision == "auto":
            # bfloat16 rounds by a text's place in its batch, which can swap one of its neighbours.
            self._config = self._config.override({"precision": "float32"})
        self._classifier = pipeline.classifier and pipeline.locate(pipeline.classifier)
        self._positive_label = pipeline.positive_label
        self.follow_edits(pipeline)
        self._places = {text: place for place, text in enumerate(files.load_texts(root))}
        self._probabilities, self._labels = np.load(root / files.BELIEFS), files.load_node_labels(root)
        self._persona = files.load_array(root / files.EMBEDDINGS, "persona")
        self._encoders: dict[tuple[str, int, bool], Encoder] = {}

    def follow_edits(self, pipeline: Pipeline) -> None:
        """Reads the archetypes again, after they were renamed, merged or cut anew."""
        self._names = [row["name"] for row in pipeline.cluster().facts["archetypes"]]
        self._partition = files.load_arrays(self._root / files.PARTITION)

    def __call__(self, table: pa.Table, classify: bool = True) -> Assigned:
        """A text that was in the fit gets its own results back.

        Without `classify`, the classifier reads new texts only if their archetypes depend on it.
        """
        texts, index = index_corpus(table)
        places = np.array([self._places.get(text, -1) for text in texts], np.int64)
        new, unsigned = np.flatnonzero(places < 0), self._config.gnn.persona_unsigned
        new_nodes = new[new < index.nodes]
        if len(new_nodes):
            self._check_new(has_beliefs=index.beliefs is not None)
        beliefs = np.where(places < 0, np.float32("nan"), self._probabilities[places])
        if index.beliefs is not None:
            beliefs = column_beliefs(index)
        elif self._classifier and len(new) and (classify or not unsigned):
            beliefs[new] = self._classify(self._classifier, [texts[i] for i in new])

        partition, fitted = self._partition, places[: index.nodes]
        labels, margin, persona = (
            partition["labels"][fitted],
            partition["margins"][fitted],
            self._persona[fitted],
        )
        if len(new_nodes):
            # An unsigned persona is the same for either label; one label for all makes that exact.
            signs = labels_of(beliefs[new_nodes]) * (not unsigned)
            persona[new_nodes] = found = self._embed([texts[i] for i in new_nodes], signs)
            centres, archetype_of = partition["centres"].astype(np.float64), partition["archetype_of"]
            found = found.astype(np.float64)
            labels[new_nodes] = archetype_of[squared_distances(found, centres).argmin(1)]
            margin[new_nodes] = margins(found, centres, labels[new_nodes], archetype_of)
        archetypes, names = index.per_message(labels, -1), [*self._names, None]
        return Assigned(
            beliefs[index.text_of] if index.beliefs is None else index.beliefs.astype(np.float32),
            archetypes,
            index.per_message(margin, np.nan),
            [names[archetype] for archetype in archetypes],
            index.per_message(persona, 0),
        )

    def _check_new(self, has_beliefs: bool) -> None:
        config = self._config
        if (config.gnn.inputs, config.graph.kind) != ("features", "neighbours"):
            raise InputError(
                "This model learned a vector for each of its own messages, as the paper does, so it can't"
                " place new ones: fit with --config=default or --config=small."
            )
        if not (has_beliefs or self._classifier or config.gnn.persona_unsigned):
            raise InputError(
                "This model places a message by its belief too, and has no classifier: give the beliefs."
            )

    def _outputs(
        self, texts: Sequence[str], model: str, max_length: int, output: str
    ) -> Float[np.ndarray, "texts outputs"]:
        if (key := (model, max_length, output == "logits")) not in self._encoders:
            self._encoders[key] = load_encoder(*key, self._config)
        label = self._positive_label if model == self._classifier else None
        return getattr(run_encoder(self._encoders[key], texts, [output], self._config, label), output)

    def _classify(self, classifier: str, texts: Sequence[str]) -> Float[np.ndarray, " texts"]:
        column = positive_column(find_checkpoint(classifier), self._positive_label)
        logits = self._outputs(texts, classifier, self._config.classifier.max_length, "logits")
        return belief_probabilities(logits, column)

    @functools.cached_property
    def _network(self) -> _Network:
        fitted, config = files.load_arrays(self._root / files.EMBEDDED), self._config
        x = fitted["vectors"]
        projection = input_projection(x, config.gnn.input_size)
        model = filled(SiBeGNN(config.gnn, len(x), config.seed), files.load_arrays(self._root / files.MODEL))
        return _Network(x, fitted["mean"], projection, jax.device_put(x @ projection), model)

    def _embed(
        self, texts: Sequence[str], signs: Int[np.ndarray, " texts"]
    ) -> Float[np.ndarray, "texts persona"]:
        """Persona vectors of cleaned texts, each from its own neighbours among the fitted texts."""
        config, network = self._config, self._network
        outputs = functools.cache(functools.partial(self._outputs, texts))
        encoded = outputs(self._encoder_name, config.embed.max_length, "vectors")
        joined = join(encoded, discourse_features(texts, config.embed, outputs), config.embed)
        new = enrich(joined, network.mean)[0]
        graph = neighbour_graph(
            network.vectors, self._labels, config.graph, config.gnn.weighted, (new, signs)
        )
        graph, parts = jax.device_get(graph), []
        for first in range(0, len(new), _BLOCK):
            rows = np.arange(first, first + _BLOCK).clip(max=len(new) - 1)
            block, own = jax.tree.map(operator.itemgetter(rows), graph), new[rows] @ network.projection
            parts.append(_persona(network.model, block, network.inputs, own, config.gnn))
        return np.concatenate(parts)[: len(new)]


@jax.jit(static_argnames="settings")
def _persona(
    model: SiBeGNN,
    graph: NeighbourGraph,
    inputs: Float[Array, "nodes inputs"],
    own: Float[Array, "block inputs"],
    settings: GnnSettings,
) -> Float[Array, "block persona"]:
    return model(aggregate(graph, inputs, settings, own)).persona
