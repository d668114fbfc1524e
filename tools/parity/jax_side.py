"""Each stage as sibe_jax computes it."""

from typing import cast

import jax
import numpy as np
from jaxtyping import Float, Int

from sibe_jax.core.archetypes.hierarchy import Hierarchy
from sibe_jax.core.archetypes.partition import find_archetypes
from sibe_jax.core.classifier.labels import LABELS
from sibe_jax.core.classifier.trainer import Trainer
from sibe_jax.core.encoders.encoder import Encoder
from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.core.encoders.model import apply_stage
from sibe_jax.core.encoders.packing import EMPTY, pack_all
from sibe_jax.core.encoders.weights import load_stages, named_weights
from sibe_jax.core.gnn import train as training
from sibe_jax.core.gnn.losses import LOSSES, total_loss
from sibe_jax.core.gnn.model import SiBeGNN
from sibe_jax.core.gnn.problem import Problem, prepare
from sibe_jax.core.graph.build import Graph, build_graph, evidence_of
from sibe_jax.core.graph.neighbours import NeighbourGraph
from sibe_jax.core.trees import named_arrays
from sibe_jax.parallel.mesh import mesh
from sibe_jax.parallel.precision import resolve_precision
from tools.parity.case import FINETUNING, Case, Nodes, Results, by_module

# One sign's senders and receivers, in the reference's order, and its weights.
EdgeList = tuple[Int[np.ndarray, "2 edges"], Float[np.ndarray, " edges"]]
_gradient = jax.jit(jax.grad(total_loss, has_aux=True), static_argnums=2)


def vectors(case: Case, precision: str) -> Float[np.ndarray, "texts width"]:
    return Encoder.from_pretrained(case.model, precision, case.max_length).encode(case.texts)


def forward(case: Case, precision: str) -> Results:
    encoder = Encoder.from_pretrained(case.model, precision, case.max_length, head=True)
    tokens, stages = encoder.tokenize(case.sample), encoder.stages[:-1]
    layers: list[dict[int, np.ndarray]] = [{} for _ in stages]
    for batch, members in pack_all(tokens, 1024, encoder.checkpoint.architecture.width):
        # Each device's slots, and one more for its padding.
        slots = np.pad(members.reshape(mesh().size, -1), ((0, 0), (0, 1)), constant_values=EMPTY)
        x, texts = None, np.take_along_axis(slots, np.reshape(batch.segments, (len(slots), -1)), 1).ravel()
        for stage, of_text in zip(stages, layers, strict=True):
            x = apply_stage(stage, x, batch)
            of_text |= {text: np.asarray(x.rows)[texts == text] for text in members[members != EMPTY]}
    results = {f"layer {n}": [of_text[i] for i in sorted(of_text)] for n, of_text in enumerate(layers)}
    return results | {"vectors": list(encoder.encode(case.sample)), "logits": [encoder.logits(case.sample)]}


def gradients(case: Case, precision: str) -> Results:
    trainer, family = _trainer(case, precision), find_checkpoint(case.model).family
    # Packed with the others, the first batch has a shape that fine-tuning compiles anyway.
    loss, stages, _ = trainer.gradients(trainer.plan(case.batches)[0])
    named = named_weights(cast(list, stages), family)
    name = family.body_prefix + family.body_names["words"]
    words = np.zeros((trainer.encoder.checkpoint.architecture.vocabulary, named[name].shape[1]), loss.dtype)
    words[trainer.word_ids] = named[name]
    return {"loss": [np.asarray(loss)], "gradients": by_module(named | {name: words})}


def finetuning(case: Case, precision: str) -> Results:
    trainer = _trainer(case, precision)
    losses = list(np.array(list(trainer.train(case.batches))))
    trainer.publish()
    weights = named_weights(trainer.encoder.stages, trainer.encoder.checkpoint.family)
    return {"losses": losses, "weights": by_module(weights)}


def _trainer(case: Case, precision: str) -> Trainer:
    checkpoint = find_checkpoint(case.model)
    stages = load_stages(checkpoint, len(LABELS), resolve_precision(precision), new_head_seed=0)
    encoder = Encoder(checkpoint, stages, LABELS, case.max_length)
    return Trainer(encoder, case.texts, case.labels, FINETUNING, None)


def graph(nodes: Nodes, precision: str) -> tuple[Graph, dict]:
    return build_graph(nodes.x.astype(precision), nodes.labels, nodes.config.graph, nodes.config.gnn.weighted)


def edge_lists(nodes: Nodes, precision: str) -> list[EdgeList]:
    built = graph(nodes, precision)[0]
    if isinstance(built, NeighbourGraph):
        pairs = zip(*jax.device_get((built.senders, built.weights)), strict=True)
        return [(np.stack([senders[w > 0], w.nonzero()[0]]), w[w > 0]) for senders, w in pairs]
    # Messages from one-hot inputs show the edges that training really uses, however they are stored.
    identity = np.eye(len(nodes.x), dtype=precision)
    masks = (np.asarray(matrix) * (1 - identity) > 0 for matrix in built.propagate(jax.device_put(identity)))
    return [(np.stack(mask.nonzero()[::-1]), np.ones(mask.sum(), precision)) for mask in masks]


def initial_model(nodes: Nodes, precision: str) -> SiBeGNN:
    model = SiBeGNN(nodes.config.gnn, len(nodes.x), nodes.config.seed)
    return jax.tree.map(lambda leaf: leaf.astype(precision), model)


def losses(nodes: Nodes, precision: str) -> Results:
    model, problem, settings = initial_model(nodes, precision), _problem(nodes, precision), nodes.config.gnn
    results = {}
    for index, name in enumerate(LOSSES):
        knobs = {f"{other}_weight": other == name for other in LOSSES} | {"margin": settings.margin}
        gradient, parts = _gradient(
            model, problem, settings, {knob: np.array(value, precision) for knob, value in knobs.items()}
        )
        results[f"{name} loss"] = [np.asarray(parts)[index]]
        results[f"{name} gradient"] = by_module(named_arrays(gradient))
    return results


def gnn_steps(nodes: Nodes, precision: str) -> Results:
    trained = training.train(_problem(nodes, precision), nodes.config.gnn, nodes.config.seed, False)
    return {"losses": list(trained.curves[:, 0]), "embeddings": [trained.belief, trained.persona]}


def _problem(nodes: Nodes, precision: str) -> Problem:
    return prepare(graph(nodes, precision)[0], nodes.x.astype(precision), nodes.labels, nodes.config.gnn)


def persona(nodes: Nodes, precision: str) -> Float[np.ndarray, "nodes persona"]:
    return gnn_steps(nodes, precision)["embeddings"][1]


def partition(nodes: Nodes, precision: str) -> Results:
    points, settings = persona(nodes, precision), nodes.config.cluster
    hierarchy = Hierarchy(points, settings.pca_variance, nodes.config.seed)
    evidence = evidence_of(graph(nodes, precision)[0], nodes.x.astype(precision))
    return {"1 - ARI": [find_archetypes(points, hierarchy, settings, evidence).labels]}
