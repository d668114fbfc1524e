"""Each stage as sibe_jax computes it."""

import dataclasses
import functools
from typing import Any, cast

import jax
import numpy as np
from jaxtyping import Float, Int

from sibe_jax.core.classifier.labels import LABELS
from sibe_jax.core.classifier.trainer import Trainer
from sibe_jax.core.encoders.encoder import Encoder
from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.core.encoders.model import apply_block
from sibe_jax.core.encoders.packing import EMPTY, pack_all
from sibe_jax.core.encoders.weights import load_blocks, named_weights
from sibe_jax.core.fit import Fit
from sibe_jax.core.gnn.model import SiBeGNN
from sibe_jax.core.gnn.network import Network
from sibe_jax.core.gnn.objective import total_loss
from sibe_jax.core.gnn.problem import embed
from sibe_jax.core.gnn.programs import compiled
from sibe_jax.core.graph.neighbours import NeighbourGraph
from sibe_jax.parallel.mesh import mesh
from sibe_jax.parallel.precision import resolve_precision
from tools.parity.case import FINETUNING, Case, Nodes, Results, by_module, training_results

# One sign's senders and receivers, in the reference's order, and its weights.
EdgeList = tuple[Int[np.ndarray, "2 edges"], Float[np.ndarray, " edges"]]


def vectors(case: Case, precision: str) -> Float[np.ndarray, "texts width"]:
    return Encoder.from_pretrained(case.model, precision, case.max_length).encode(case.texts)


def forward(case: Case, precision: str) -> Results:
    encoder = Encoder.from_pretrained(case.model, precision, case.max_length, head=True)
    tokens, blocks = encoder.tokenize(case.sample), encoder.blocks[:-1]
    layers: list[dict[int, np.ndarray]] = [{} for _ in blocks]
    for batch, members in pack_all(tokens, 1024, encoder.checkpoint.architecture.width):
        # Each device's slots, and one more for its padding.
        slots = np.pad(members.reshape(mesh().size, -1), ((0, 0), (0, 1)), constant_values=EMPTY)
        x, texts = None, np.take_along_axis(slots, np.reshape(batch.segments, (len(slots), -1)), 1).ravel()
        for block, of_text in zip(blocks, layers, strict=True):
            x = apply_block(block, x, batch)
            of_text |= {text: np.asarray(x.rows)[texts == text] for text in members[members != EMPTY]}
    results = {f"layer {n}": [of_text[i] for i in sorted(of_text)] for n, of_text in enumerate(layers)}
    return results | {"vectors": list(encoder.encode(case.sample)), "logits": [encoder.logits(case.sample)]}


def gradients(case: Case, precision: str) -> Results:
    trainer, family = _trainer(case, precision), find_checkpoint(case.model).family
    # Packed with the others, the first batch has a shape that fine-tuning compiles anyway.
    loss, blocks = trainer.gradients(trainer.plan(case.batches)[0])
    named = named_weights(cast(list, blocks), family)
    name = family.body_prefix + family.body_names["words"]
    words = np.zeros((trainer.encoder.checkpoint.architecture.vocabulary, named[name].shape[1]), loss.dtype)
    words[trainer.word_ids] = named[name]
    return {"loss": [np.asarray(loss)], "gradients": by_module(named | {name: words})}


def finetuning(case: Case, precision: str) -> Results:
    trainer = _trainer(case, precision)
    losses = list(np.array(list(trainer.train(case.batches))))
    trainer.publish()
    weights = named_weights(trainer.encoder.blocks, trainer.encoder.checkpoint.family)
    return {"losses": losses, "weights": by_module(weights)}


def _trainer(case: Case, precision: str) -> Trainer:
    checkpoint = find_checkpoint(case.model)
    blocks = load_blocks(checkpoint, len(LABELS), resolve_precision(precision), new_head_seed=0)
    encoder = Encoder(checkpoint, blocks, LABELS, case.max_length)
    return Trainer(encoder, case.texts, case.labels, FINETUNING, None)


def fit(nodes: Nodes, precision: str) -> Fit:
    return Fit(nodes.x.astype(precision), nodes.labels, nodes.config, show_progress=False)


def edge_lists(nodes: Nodes, precision: str) -> list[EdgeList]:
    built = fit(nodes, precision).graph
    if isinstance(built, NeighbourGraph):
        pairs = zip(*jax.device_get((built.senders, built.weights)), strict=True)
        return [(np.stack([senders[w > 0], w.nonzero()[0]]), w[w > 0]) for senders, w in pairs]
    # Messages from one-hot inputs show the edges that training really uses, however they are stored.
    identity = np.eye(len(nodes.x), dtype=precision)
    masks = (np.asarray(matrix) * (1 - identity) > 0 for matrix in built.propagate(jax.device_put(identity)))
    return [(np.stack(mask.nonzero()[::-1]), np.ones(mask.sum(), precision)) for mask in masks]


def initial_network(nodes: Nodes, precision: str) -> Network:
    network = Network.of(SiBeGNN(nodes.config.gnn, len(nodes.x), nodes.config.seed))
    return jax.tree.map(lambda leaf: leaf.astype(precision), network)


def losses(nodes: Nodes, precision: str) -> Results:
    """Each loss's gradient is the total's, with a weight of 1 for it and 0 for the others."""
    found, network, results = fit(nodes, precision), initial_network(nodes, precision), {}
    every = found.parts.numbers_as(np.dtype(precision))[0]
    for index, loss in enumerate(every):
        alone = [dataclasses.replace(each, weight=np.array(each is loss, precision)) for each in every]
        arguments = network, alone, found.problem, found.prepared
        gradient, values = compiled(_gradient, *arguments, own_code=found.parts.own_code)(*arguments)
        results[f"{loss.name} loss"] = [np.asarray(values)[index]]
        results[f"{loss.name} gradient"] = by_module(gradient.weights())
    return results


@functools.partial(jax.grad, has_aux=True)
def _gradient(network: Network, losses: list, problem: Any, prepared: list) -> tuple[jax.Array, jax.Array]:
    return total_loss(losses, embed(network.module(), problem), problem.data, prepared)


def gnn_steps(nodes: Nodes, precision: str) -> Results:
    found = fit(nodes, precision)
    return training_results(found.curves["total"], [found.belief, found.persona])


def partition(nodes: Nodes, precision: str) -> Results:
    return {"1 - ARI": [fit(nodes, precision).archetypes]}
