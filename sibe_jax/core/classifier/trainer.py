"""Optimiser steps on packed batches, one compiled stage at a time, with each device taking its share."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int, Real

from sibe_jax.core.classifier import steps
from sibe_jax.core.classifier.batches import Part, plan_parts
from sibe_jax.core.classifier.layout import Layout, Trained
from sibe_jax.core.classifier.updates import Adam, AnyOptimizer, MakeOptimizer, Step, learning_rates
from sibe_jax.core.encoders.adapters import merged, new_adapters
from sibe_jax.core.encoders.encoder import Encoder
from sibe_jax.core.encoders.model import Embeddings, Stage, apply_stage
from sibe_jax.core.encoders.packing import EMPTY, assemble
from sibe_jax.core.encoders.stacks import Stacking
from sibe_jax.core.encoders.weights import weight_names
from sibe_jax.parallel.mesh import mesh, paced, place
from sibe_jax.parallel.shards import lengths_of, split, whole, zeros_like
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
        self.encoder, self._settings, self._devices = encoder, settings, devices
        self._dropout_seed = dropout_seed
        tokens = encoder.tokenize(texts)
        self._all_words = np.array(_words(encoder.stages[0]))
        # Adam never moves the vectors of absent words, and in a small model they are most of its work.
        self.word_ids = np.unique(tokens.ids) if optimizer is None else np.arange(len(self._all_words))
        self.tokens = dataclasses.replace(tokens, ids=np.searchsorted(self.word_ids, tokens.ids))
        targets = np.stack([1 - labels, labels], axis=1)
        weights = 0.5 / targets.mean(0) if settings.balance_classes else 1
        self._targets = (targets * weights).astype(self._all_words.dtype)
        stages = [_with_words(encoder.stages[0], self._all_words[self.word_ids]), *encoder.stages[1:]]
        # Steps reuse the weights' buffers, so the encoder has none until `publish`.
        encoder.stages = []
        # With LoRA, every stage but the head is frozen, and its adapters are trained in its place.
        frozen, random = stages[:-1] if settings.lora_rank else [], np.random.default_rng(dropout_seed or 0)
        self._stage_lengths = [lengths_of(stage, devices.shard_weights) for stage in stages]
        self._frozen = list(map(split, frozen, self._stage_lengths))
        trained: list = [new_adapters(stage, settings.lora_rank, random) for stage in frozen]
        trained += stages[len(frozen) :]
        self._layout = Layout(trained, [None] * len(frozen) + self._stage_lengths[len(frozen) :], Stacking())
        self._trained: list = self._layout.placed(trained)
        shares = tuple(settings.layer_decay**below for below in reversed(range(len(stages))))
        self._optimizer: Adam | AnyOptimizer = Adam(self._layout, shares)
        if optimizer is not None:
            names = weight_names(stages, encoder.checkpoint.family, trained)
            self._optimizer = AnyOptimizer(self._layout, shares, optimizer, names)
        self._moments: Any = None
        wanted = {"average": settings.average_share, "kept": settings.keep_best}
        self._copies = {name: list(map(zeros_like, self._trained)) for name, used in wanted.items() if used}

    def publish(self) -> None:
        """Gives the encoder the current weights, to use until the next step."""
        stages: list = self._layout.whole(self._trained)
        for index, stage in enumerate(self._frozen):
            stages[index] = merged(whole(stage, self._stage_lengths[index]), stages[index])
        self._all_words[self.word_ids] = _words(stages[0])
        self.encoder.stages = [_with_words(stages[0], self._all_words), *stages[1:]]

    def keep(self) -> None:
        """Remembers the current weights, for `revert`."""
        self._blend("kept", 1.0)

    def revert(self) -> None:
        """Ends the training on the weights that were last kept."""
        self._trained = self._copies["kept"]

    def state(self) -> dict[str, Any]:
        """All that steps change, in shapes that no layout affects. The next step reuses its buffers."""
        self._start_optimizer()
        trees = {"weights": self._trained} | self._copies
        return {name: self._layout.leaves(tree) for name, tree in trees.items()} | self._optimizer.saved(
            self._moments
        )

    def blank_state(self) -> dict[str, Any]:
        """`state` as shapes alone. It drops the moments, to make room for those that will be restored."""
        shapes = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding), self.state()
        )
        self._moments = None
        return shapes

    def restore(self, state: dict[str, Any]) -> None:
        self.encoder.stages, self._trained, self._moments = [], [], None
        self._trained = self._layout.from_leaves(state["weights"])
        self._copies = {name: self._layout.from_leaves(state[name]) for name in self._copies}
        self._moments = self._optimizer.restored(state)

    def plan(self, batches: Sequence[Int[np.ndarray, " batch"]]) -> list[list[Part]]:
        """For each batch of text indices, the parts that it is taken in."""
        architecture = self.encoder.checkpoint.architecture
        return plan_parts(batches, self.tokens.lengths, architecture, mesh().size, self._devices.accumulate)

    def gradients(
        self, parts: Sequence[Part], step: int = 0
    ) -> tuple[Float[Array, ""], list[Trained], list[Float[Array, ""]]]:
        """A batch's loss, each stage's gradient, and the gradients' squared norms."""
        depth = len(self._trained)
        seeds: Sequence = [None] * depth
        if self._dropout_seed is not None:
            seeds = list(np.random.SeedSequence([self._dropout_seed, step]).generate_state(depth))
        texts = sum(len(row) for part in parts for rows in part.shares for row in rows)
        gradients: list = [None] * depth
        squares: list = [None] * depth
        losses: list[Array] = []
        for part in parts:
            if losses:
                # Parts that were queued together would hold their activations together.
                jax.block_until_ready(squares)
            batch, members = assemble(self.tokens, *part)
            x, pullbacks = None, []
            for index, trained in enumerate(self._trained):
                stage, adapters = (
                    (self._frozen[index], trained) if index < len(self._frozen) else (trained, None)
                )
                call = stage, x, batch, seeds[index], index == depth - 2, self._stage_lengths[index], adapters
                if self._devices.rematerialise:
                    x = paced(apply_stage(*call))
                    pullbacks.append(functools.partial(steps.forward_and_backward, *call))
                else:
                    x, pullback = paced(steps.forward(*call))
                    pullbacks.append(functools.partial(steps.backward, pullback))
            targets = place(self._targets[members] * (members != EMPTY)[:, None], "batches")
            loss, cotangent = steps.cross_entropy(x, targets, texts)
            losses.append(loss)
            for index in reversed(range(depth)):
                gradients[index], squares[index], cotangent = paced(
                    pullbacks.pop()(cotangent, gradients[index])
                )
        return sum(losses[1:], losses[0]), gradients, squares

    def step(self, parts: Sequence[Part], step: int, total: int) -> Float[Array, ""]:
        """Starts step number `step` of `total`, and returns its loss."""
        self.encoder.stages = []
        self._start_optimizer()
        loss, gradients, squares = self.gradients(parts, step)
        settings, averaged = self._settings, math.ceil(self._settings.average_share * total)
        update = Step(
            loss, steps.clip_scale(squares, settings.clip_norm), step, learning_rates(settings, total)
        )
        self._trained, self._moments = paced(
            self._optimizer.apply(self._trained, self._moments, gradients, update)
        )
        if (count := step + 1 - (total - averaged)) > 0:
            self._blend("average", 1 / count)
            if count == averaged:
                self._trained = self._copies.pop("average")
        return loss

    def _blend(self, name: str, share: float) -> None:
        pairs = zip(self._copies[name], self._trained, strict=True)
        self._copies[name] = [paced(steps.blend(copy, trained, share)) for copy, trained in pairs]

    def wait(self) -> None:
        jax.block_until_ready(self._trained)

    def train(self, batches: Sequence[Int[np.ndarray, " batch"]], start: int = 0) -> Iterator[float]:
        """Takes one step for each batch of text indices from `start` on, and yields its loss."""
        for step, parts in itertools.islice(enumerate(self.plan(batches)), start, None):
            yield float(self.step(parts, step, len(batches)))

    def _start_optimizer(self) -> None:
        if self._moments is None:
            self._moments = self._optimizer.start(self._trained)


def _words(embeddings: Stage) -> Float[Array, "words width"]:
    assert isinstance(embeddings, Embeddings)
    return embeddings.words.get_value()


def _with_words(embeddings: Stage, words: Float[np.ndarray, "words width"]) -> Stage:
    copy = jax.tree.map(lambda leaf: leaf, embeddings)
    # A CPU device would share the array's memory.
    copy.words = nnx.Param(place(words.copy(), "replicated"))
    return copy
