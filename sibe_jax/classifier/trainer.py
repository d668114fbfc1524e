"""Optimiser steps on packed batches, one compiled stage at a time."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float, Int

from sibe_jax.classifier.batches import plan_batches
from sibe_jax.encoders.encoder import Encoder
from sibe_jax.encoders.layers import Seed
from sibe_jax.encoders.model import Embeddings, Stage, apply_stage
from sibe_jax.encoders.packing import Batch, Rows, Shape, assemble
from sibe_jax.runtime.adam import ADAM

# Marks a slot that holds no text.
_NO_LABEL = -1


class Trainer:
    """Trains `encoder` in place: Adam, a linear decay to zero and a clipped gradient norm.

    Only the word vectors that occur in `texts` are optimised. With no weight decay the others would
    never move, and in a small model they are most of the optimiser's work.
    """

    def __init__(
        self,
        encoder: Encoder,
        texts: Sequence[str],
        labels: Int[np.ndarray, " texts"],
        learning_rate: float,
        clip_norm: float,
        dropout_seed: int | None,
    ) -> None:
        self.encoder, self._labels = encoder, labels
        self._learning_rate, self._clip_norm, self._dropout_seed = learning_rate, clip_norm, dropout_seed
        tokens = encoder.tokenize(texts)
        self.word_ids, compact_ids = np.unique(tokens.ids, return_inverse=True)
        self.tokens = dataclasses.replace(tokens, ids=compact_ids)
        self._all_words = np.array(_words(encoder.stages[0]))
        self._stages = [_with_words(encoder.stages[0], self._all_words[self.word_ids]), *encoder.stages[1:]]
        self._moments: list[optax.OptState] = []
        # Steps reuse the weights' buffers, so the encoder has none until `publish`.
        encoder.stages = []

    def publish(self) -> None:
        """Gives the encoder the current weights, to use until the next step."""
        self._all_words[self.word_ids] = _words(self._stages[0])
        self.encoder.stages = [_with_words(self._stages[0], self._all_words), *self._stages[1:]]

    def plan(self, batches: Sequence[Int[np.ndarray, " batch"]]) -> list[tuple[Rows, Shape, int]]:
        """For each batch of text indices: its rows, its shape and its number of slots."""
        lengths = [self.tokens.lengths[members].tolist() for members in batches]
        plans, slots = plan_batches(lengths, self.encoder.checkpoint.architecture), max(map(len, batches))
        return [
            ([members[row].tolist() for row in rows], shape, slots)
            for members, (shape, rows) in zip(batches, plans, strict=True)
        ]

    def fill(self, rows: Rows, shape: Shape, slots: int) -> tuple[Batch, Int[np.ndarray, " slots"]]:
        batch, texts = assemble(self.tokens, rows, shape, slots)
        labels = np.full(slots, _NO_LABEL, np.int32)
        labels[: len(texts)] = self._labels[texts]
        return batch, labels

    def pack(
        self, batches: Sequence[Int[np.ndarray, " batch"]]
    ) -> Iterator[tuple[Batch, Int[np.ndarray, " slots"]]]:
        return (self.fill(*planned) for planned in self.plan(batches))

    def gradients(
        self, batch: Batch, labels: Int[np.ndarray, " slots"], step: int = 0
    ) -> tuple[Float[Array, ""], list[Stage], list[Float[Array, ""]]]:
        """The loss, each stage's gradient, and the gradients' squared norms."""
        seeds: Sequence = [None] * len(self._stages)
        if self._dropout_seed is not None:
            seeds = list(np.random.SeedSequence([self._dropout_seed, step]).generate_state(len(self._stages)))
        x, pullbacks = None, []
        for index, (stage, seed) in enumerate(zip(self._stages, seeds, strict=True)):
            x, pullback = _forward(stage, x, batch, seed, index == len(self._stages) - 2)
            pullbacks.append(pullback)
        loss, cotangent = _cross_entropy(x, labels)
        gradients, squares = [], []
        while pullbacks:
            gradient, square, cotangent = _backward(pullbacks.pop(), cotangent)
            gradients.append(gradient)
            squares.append(square)
        return loss, gradients[::-1], squares

    def step(
        self, batch: Batch, labels: Int[np.ndarray, " slots"], step: int, steps: int
    ) -> Float[Array, ""]:
        """Starts step number `step` of `steps`, and returns its loss."""
        self.encoder.stages = []
        self._moments = self._moments or [_start_adam(stage) for stage in self._stages]
        loss, gradients, squares = self.gradients(batch, labels, step)
        scale, rate = _clip_scale(squares, self._clip_norm), self._learning_rate * (1 - step / steps)
        for index, (stage, moments) in enumerate(zip(self._stages, self._moments, strict=True)):
            self._stages[index], self._moments[index] = _update(stage, moments, gradients.pop(0), scale, rate)
        return loss

    def wait(self) -> None:
        jax.block_until_ready(self._stages)

    def train(self, batches: Sequence[Int[np.ndarray, " batch"]]) -> Iterator[float]:
        """Takes one step for each batch of text indices, and yields its loss."""
        for step, (batch, labels) in enumerate(self.pack(batches)):
            yield float(self.step(batch, labels, step, len(batches)))


def _words(embeddings: Stage) -> Float[Array, "words width"]:
    assert isinstance(embeddings, Embeddings)
    return embeddings.words[...]


def _with_words(embeddings: Stage, words: Float[np.ndarray, "words width"]) -> Stage:
    copy = jax.tree.map(lambda leaf: leaf, embeddings)
    copy.words = nnx.Param(jnp.array(words))
    return copy


_start_adam = jax.jit(ADAM.init)


@functools.partial(jax.jit, static_argnames="first_tokens_only")
def _forward(
    stage: Stage, x: Float[Array, "rows width"] | None, batch: Batch, seed: Seed, first_tokens_only: bool
) -> tuple[Float[Array, "kept outputs"], Callable]:
    return jax.vjp(lambda stage, x: apply_stage(stage, x, batch, seed, first_tokens_only), stage, x)


@jax.jit
def _backward(
    pullback: Callable, cotangent: Float[Array, "kept outputs"]
) -> tuple[Stage, Float[Array, ""], Float[Array, "rows width"] | None]:
    gradient, cotangent = pullback(cotangent)
    return gradient, optax.tree.norm(gradient, squared=True), cotangent


@jax.jit
@jax.value_and_grad
def _cross_entropy(logits: Float[Array, "slots classes"], labels: Int[Array, " slots"]) -> Float[Array, ""]:
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, jnp.maximum(labels, 0))
    return losses.mean(where=labels != _NO_LABEL)


@jax.jit
def _clip_scale(squares: list[Float[Array, ""]], clip_norm: float) -> Float[Array, ""]:
    # The 1e-6 is PyTorch's.
    return jnp.minimum(1, clip_norm / (jnp.sqrt(sum(squares)) + 1e-6))


@functools.partial(jax.jit, donate_argnums=(0, 1))
def _update(
    stage: Stage, moments: optax.OptState, gradient: Stage, scale: Float[Array, ""], rate: float
) -> tuple[Stage, optax.OptState]:
    direction, moments = ADAM.update(optax.tree.scale(scale, gradient), moments)
    return optax.tree.add_scale(stage, -rate, direction), moments
