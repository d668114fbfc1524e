"""Optimiser steps on packed batches, one compiled stage at a time, with each device taking its share."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float, Int, Real

from sibe_jax.core.classifier import steps
from sibe_jax.core.classifier.batches import Part, plan_parts
from sibe_jax.core.classifier.steps import Trained
from sibe_jax.core.encoders.adapters import merged, new_adapters
from sibe_jax.core.encoders.encoder import Encoder
from sibe_jax.core.encoders.model import Embeddings, Stage, apply_stage
from sibe_jax.core.encoders.packing import EMPTY, assemble
from sibe_jax.parallel.mesh import mesh, paced, place
from sibe_jax.parallel.shards import lengths_of, split, trimmed, whole, zeros_like
from sibe_jax.settings import ClassifierSettings, DeviceSettings


class Trainer:
    """Trains `encoder` in place: Adam, a warm-up, a linear decay to zero and a clipped gradient norm.

    A label may be a probability. Only the word vectors that occur in `texts` are optimised. With no weight
    decay the others would never move, and in a small model they are most of the optimiser's work. Every
    host must make the same calls.
    """

    def __init__(
        self,
        encoder: Encoder,
        texts: Sequence[str],
        labels: Real[np.ndarray, " texts"],
        settings: ClassifierSettings,
        dropout_seed: int | None,
        devices: DeviceSettings = DeviceSettings(),  # noqa: B008 (frozen)
    ) -> None:
        self.encoder, self._settings, self._devices = encoder, settings, devices
        self._dropout_seed = dropout_seed
        tokens = encoder.tokenize(texts)
        self.word_ids, compact_ids = np.unique(tokens.ids, return_inverse=True)
        self.tokens = dataclasses.replace(tokens, ids=compact_ids)
        self._all_words = np.array(_words(encoder.stages[0]))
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
        self._lengths = [None] * len(frozen) + self._stage_lengths[len(frozen) :]
        trained = [new_adapters(stage, settings.lora_rank, random) for stage in frozen] + stages[
            len(frozen) :
        ]
        self._trained: list = list(map(split, trained, self._lengths))
        self._moments: list[optax.ScaleByAdamState] = []
        wanted = {"average": settings.average_share, "kept": settings.keep_best}
        self._copies = {name: list(map(zeros_like, self._trained)) for name, used in wanted.items() if used}

    def publish(self) -> None:
        """Gives the encoder the current weights, to use until the next step."""
        stages = list(map(whole, self._trained, self._lengths))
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
        self._start_adam()
        trees = {
            "weights": self._trained,
            "means": [moments.mu for moments in self._moments],
            "squares": [moments.nu for moments in self._moments],
        }
        state = {
            name: jax.tree.leaves(list(map(trimmed, tree, self._lengths)))
            for name, tree in (trees | self._copies).items()
        }
        return {**state, "steps": self._moments[0].count}

    def blank_state(self) -> dict[str, Any]:
        """`state` as shapes alone. It drops the moments, to make room for those that will be restored."""
        shapes = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding), self.state()
        )
        self._moments = []
        return shapes

    def restore(self, state: dict[str, Any]) -> None:
        structure, count = jax.tree.structure(self._trained), np.asarray(state["steps"])
        self.encoder.stages, self._trained, self._moments = [], [], []

        def placed(name: str) -> list:
            return list(map(split, jax.tree.unflatten(structure, state[name]), self._lengths))

        self._trained, self._copies = placed("weights"), {name: placed(name) for name in self._copies}
        pairs = zip(placed("means"), placed("squares"), strict=True)
        self._moments = [_adam_state(count, *pair) for pair in pairs]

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
        self._start_adam()
        loss, gradients, squares = self.gradients(parts, step)
        settings, scale = self._settings, steps.clip_scale(squares, self._settings.clip_norm)
        warmup, averaged = (math.ceil(x * total) for x in (settings.warmup_share, settings.average_share))
        rate = settings.learning_rate * (
            step / warmup if step < warmup else (total - step) / (total - warmup)
        )
        for index, (trained, moments) in enumerate(zip(self._trained, self._moments, strict=True)):
            own_rate = rate * settings.layer_decay ** (len(self._trained) - 1 - index)
            updated = steps.update(trained, moments, gradients.pop(0), scale, own_rate)
            self._trained[index], self._moments[index] = paced(updated)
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

    def _start_adam(self) -> None:
        self._moments = self._moments or [
            _adam_state(np.zeros((), np.int32), zeros_like(stage), zeros_like(stage))
            for stage in self._trained
        ]


def _adam_state(count: Int[np.ndarray, ""], means: Trained, squares: Trained) -> optax.ScaleByAdamState:
    return optax.ScaleByAdamState(place(count, "replicated"), means, squares)


def _words(embeddings: Stage) -> Float[Array, "words width"]:
    assert isinstance(embeddings, Embeddings)
    return embeddings.words.get_value()


def _with_words(embeddings: Stage, words: Float[np.ndarray, "words width"]) -> Stage:
    copy = jax.tree.map(lambda leaf: leaf, embeddings)
    # A CPU device would share the array's memory.
    copy.words = nnx.Param(place(words.copy(), "replicated"))
    return copy
