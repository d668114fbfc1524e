"""Optimiser steps on packed batches, with each device taking its share."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int, Real

from sibe_jax.core.classifier.batches import Part
from sibe_jax.core.classifier.layout import Trained
from sibe_jax.core.classifier.steps import BlockwiseSteps
from sibe_jax.core.classifier.training import State, Training
from sibe_jax.core.classifier.updates import MakeOptimizer, learning_rates
from sibe_jax.core.classifier.whole_steps import WholeSteps
from sibe_jax.core.encoders.adapters import merged
from sibe_jax.core.encoders.encoder import Encoder
from sibe_jax.core.encoders.model import Block, Embeddings
from sibe_jax.parallel.mesh import accelerated, place
from sibe_jax.settings import ClassifierSettings, DeviceSettings


class Trainer:
    """Trains `encoder` in place, with a warm-up, a linear decay to zero and a clipped gradient norm.

    A label may be a probability. `optimizer` takes the built-in Adam's place. Every host must make the same
    calls.
    """

    def __init__(
        self,
        encoder: Encoder,
        texts: Sequence[str],
        labels: Real[np.ndarray, " texts"],
        settings: ClassifierSettings,
        dropout_seed: int | None,
        devices: DeviceSettings = DeviceSettings(),  # noqa: B008 (frozen)
        optimizer: MakeOptimizer | None = None,
    ) -> None:
        self.encoder, self._settings, tokens = encoder, settings, encoder.tokenize(texts)
        self._all_words = np.array(_words(encoder.blocks[0]))
        # Adam never moves the vectors of absent words, and in a small model they are most of its work.
        self.word_ids = np.unique(tokens.ids) if optimizer is None else np.arange(len(self._all_words))
        self.tokens = dataclasses.replace(tokens, ids=np.searchsorted(self.word_ids, tokens.ids))
        blocks = [_with_words(encoder.blocks[0], self._all_words[self.word_ids]), *encoder.blocks[1:]]
        # Steps reuse the weights' buffers, so the encoder has none until `publish`.
        encoder.blocks = []
        family = encoder.checkpoint.family
        training = Training(blocks, family, self.tokens, labels, settings, devices, dropout_seed, optimizer)
        self._training, self._layout, self.plan = training, training.layout, training.plan
        frozen: Any = training.model_layout.placed(blocks)[:-1] if settings.lora_rank else []
        self._frozen: list = frozen
        self._steps = (WholeSteps if accelerated() else BlockwiseSteps)(training, frozen)
        self._steps.state = State(self._layout.placed(training.trained(blocks)))
        self._kept: list[Trained] | None = None
        self._rates, self._is_started = np.zeros(0), False

    @property
    def weights(self) -> list:
        """What is being trained, as it lies on the devices."""
        return self._steps.state.weights

    def publish(self) -> None:
        """Gives the encoder the current weights, to use until the next step."""
        blocks: list = self._layout.whole(self.weights)
        stacking = self._layout.stacking
        if self._frozen:
            blocks[:-1] = stacking.map(merged, self._training.model_layout.whole(self._frozen), blocks[:-1])
        self._all_words[self.word_ids] = _words(blocks[0])
        self.encoder.use([_with_words(blocks[0], self._all_words), *blocks[1:]], stacking)

    def keep(self) -> None:
        """Remembers the current weights, for `revert`."""
        self._kept = None
        self._kept = _copied(self.weights)

    def revert(self) -> None:
        """Ends the training on the weights that were last kept."""
        assert self._kept is not None
        self._steps.state = State(self._kept)

    def state(self) -> dict[str, Any]:
        """All that steps change, in shapes that no layout affects. The next step reuses its buffers."""
        self._start()
        weights, moments, average = self._steps.state
        trees = {"weights": weights, "average": average, "kept": self._kept}
        arrays = {name: self._layout.leaves(tree) for name, tree in trees.items() if tree is not None}
        return arrays | self._training.optimizer.saved(moments)

    def blank_state(self) -> dict[str, Any]:
        """`state` as shapes alone. It drops the moments, to make room for those that will be restored."""
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), self.state())
        self._steps.state, self._kept, self._is_started = State(self.weights), None, False
        return shapes

    def restore(self, state: dict[str, Any]) -> None:
        self.encoder.blocks, self._steps.state, self._is_started = [], State([]), True
        trees = {name: self._layout.from_leaves(state[name]) for name in state.keys() & {"average", "kept"}}
        weights, moments = (
            self._layout.from_leaves(state["weights"]),
            self._training.optimizer.restored(state),
        )
        self._steps.state, self._kept = State(weights, moments, trees.get("average")), trees.get("kept")

    def gradients(self, parts: Sequence[Part], step: int = 0) -> tuple[Float[Array, ""], list[Trained]]:
        """A batch's loss, and each block's gradient."""
        return self._steps.gradients(parts, step)[:2]

    def step(self, parts: Sequence[Part], step: int, total: int) -> Float[Array, ""]:
        """Starts step number `step` of `total`, and returns its loss."""
        self.encoder.blocks = []
        self._start()
        if len(self._rates) != total:
            self._rates = learning_rates(self._settings, total)
        averaged = math.ceil(self._settings.average_share * total)
        in_average = step + 1 - (total - averaged)
        loss = self._steps.step(parts, step, self._rates, 1 / in_average if in_average > 0 else 0)
        if averaged and step == total - 1:
            state = self._steps.state
            self._steps.state = State(state.average or [], state.moments, state.weights)
        return loss

    def wait(self) -> None:
        jax.block_until_ready(self.weights)

    def train(self, batches: Sequence[Int[np.ndarray, " batch"]], start: int = 0) -> Iterator[Any]:
        """Takes one step for each batch of text indices from `start` on, and yields its loss.

        On an accelerator that is an array which may not be computed yet: reading it waits for the step.
        """
        plans = self.plan(batches)
        if isinstance(self._steps, WholeSteps):
            self._steps.prepare(plans[start:], len(batches))
        for step, parts in itertools.islice(enumerate(plans), start, None):
            loss = self.step(parts, step, len(batches))
            yield loss if isinstance(self._steps, WholeSteps) else float(loss)

    def _start(self) -> None:
        """Makes the optimiser's state as late as it can, so that a restored one has its room."""
        if not self._is_started:
            weights, settings, zeros = self.weights, self._settings, self._layout.zeros
            moments = self._training.optimizer.start(weights)
            self._steps.state = State(weights, moments, zeros(weights) if settings.average_share else None)
            if settings.keep_best and self._kept is None:
                self._kept = zeros(weights)
            self._is_started = True


def _copied(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jax.device_put(leaf, leaf.sharding, may_alias=False), tree)


def _words(embeddings: Block) -> Float[Array, "words width"]:
    assert isinstance(embeddings, Embeddings)
    return embeddings.words.get_value()


def _with_words(embeddings: Block, words: Float[np.ndarray, "words width"]) -> Block:
    copy = jax.tree.map(lambda leaf: leaf, embeddings)
    # A CPU device would share the array's memory.
    copy.words = nnx.Param(place(words.copy(), "replicated"))
    return copy
