"""An accelerator's optimiser step: one program that takes the gradients, clips them and updates the weights.

The host only packs the next batch and launches it, so it runs ahead of the device.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Float, Int, UInt32

from sibe_jax.core.classifier.batches import Part
from sibe_jax.core.classifier.layout import Trained
from sibe_jax.core.classifier.training import State, Training, clip_scale, summed_loss
from sibe_jax.core.classifier.updates import Step
from sibe_jax.core.encoders.packing import Batch, pack_share
from sibe_jax.core.encoders.whole import Pass
from sibe_jax.parallel.machine import GPU_OPTIONS, compiled_to_fit
from sibe_jax.parallel.mesh import AXIS, SHARDINGS, mesh, paced, place, sharding
from sibe_jax.parallel.shards import gathered

_REMEDY = "set devices.rematerialise, devices.accumulate, devices.shard_weights or classifier.lora_rank"


class _Inputs(NamedTuple):
    """What one device needs for one part of a step."""

    batch: Batch
    targets: Float[Any, "slots classes"]
    # These four are the same in every part.
    seeds: UInt32[Any, " blocks"]
    texts: Int[Any, ""]
    number: Int[Any, ""]
    average_share: Float[Any, ""]


class WholeSteps:
    """Holds the state as a flat list between steps: walking its tree would take longer than the launch."""

    def __init__(self, training: Training, frozen: list) -> None:
        self._training, (self._frozen, self._frozen_structure) = training, jax.tree.flatten(frozen)
        self._programs: dict[tuple, Any] = {}
        self._rates: Any = None

    @property
    def state(self) -> State:
        return jax.tree.unflatten(self._structure, self._leaves)

    @state.setter
    def state(self, state: State) -> None:
        self._leaves, self._structure = jax.tree.flatten(state)

    def prepare(self, plans: Sequence[Sequence[Part]], total: int) -> None:
        """Compiles each shape's program, so that one too large for the device stops the run at its start."""
        for parts in {(parts[0].shape, parts[0].slots): parts for parts in plans}.values():
            self._program(parts, total)

    def step(self, parts: Sequence[Part], number: int, rates: np.ndarray, average_share: float) -> Array:
        if self._rates is None or len(self._rates) != len(rates):
            self._rates = place(rates.astype(self._training.targets.dtype), "replicated")
        words = place(self._words(parts, number, average_share), "batches")
        self._leaves, loss = self._program(parts, len(rates))(self._leaves, self._frozen, words, self._rates)
        return paced(loss)

    def gradients(self, parts: Sequence[Part], number: int) -> tuple[Float[Array, ""], list[Trained]]:
        def gradients(weights: list, frozen: list, words: Array) -> tuple[Array, list]:
            loss, found = self._gradients(weights, frozen, words, self._inputs(parts[0], 0, 0, 0, 0))
            return loss, self._training.layout.stacking.unstacked(found)

        return jax.jit(gradients)(
            self.state.weights, self._frozen, place(self._words(parts, number, 0), "batches")
        )

    def lowered(self, parts: Sequence[Part], total: int) -> jax.stages.Lowered:
        """The step for batches of this shape, in a training of `total` steps. It needs no real state."""
        training, like = self._training, self._inputs(parts[0], 0, 0, 0, 0)
        leaves, structure = jax.tree.flatten(training.blank_state())

        def step(leaves: list, frozen: list, words: Array, rates: Array) -> tuple[list, Array]:
            weights, moments, average = jax.tree.unflatten(structure, leaves)
            loss, gradients = self._gradients(weights, frozen, words, like)
            given = _unpacked(words[0, 0], like)
            scale = clip_scale([optax.tree.norm(gradients, squared=True)], training.settings.clip_norm)
            update = Step(loss, scale, given.number, rates)
            weights, moments = training.optimizer.apply(weights, moments, gradients, update)
            if average is not None:
                average = optax.incremental_update(weights, average, given.average_share)
            return jax.tree.leaves(State(weights, moments, average)), loss

        words = self._words(parts, 0, 0)
        results = [leaf.sharding for leaf in leaves], sharding("replicated")
        return jax.jit(step, donate_argnums=0, out_shardings=results, compiler_options=GPU_OPTIONS).lower(
            leaves,
            self._frozen,
            jax.ShapeDtypeStruct(words.shape, words.dtype, sharding=sharding("batches")),
            jax.ShapeDtypeStruct((total,), training.targets.dtype, sharding=sharding("replicated")),
        )

    def _program(self, parts: Sequence[Part], total: int) -> Any:
        if (key := (parts[0].shape, parts[0].slots, total)) not in self._programs:
            self._programs[key] = compiled_to_fit(self.lowered(parts, total), "A fine-tuning step", _REMEDY)
        return self._programs[key]

    def _inputs(self, part: Part, device: int, number: int, texts: int, average_share: float) -> _Inputs:
        training = self._training
        batch, members = pack_share(training.tokens, part.shares[device], part.shape, part.slots, part.fused)
        numbers = np.int32(texts), np.int32(number), training.targets.dtype.type(average_share)
        return _Inputs(batch, training.targets_of(members), training.seeds(number), *numbers)

    def _words(
        self, parts: Sequence[Part], number: int, share: float
    ) -> UInt32[np.ndarray, "devices parts words"]:
        """All of a step's inputs as the bits of one array, since each transfer has a fixed cost."""
        texts = sum(part.texts for part in parts)
        pieces = [
            np.ravel(leaf).view(np.uint32)
            for device in range(len(parts[0].shares))
            for part in parts
            for leaf in jax.tree.leaves(self._inputs(part, device, number, texts, share))
        ]
        return np.concatenate(pieces).reshape(len(parts[0].shares), len(parts), -1)

    def _gradients(self, weights: list, frozen: list, words: Array, like: _Inputs) -> tuple[Array, list]:
        training, frozen = self._training, jax.tree.unflatten(self._frozen_structure, frozen)
        layout, model = training.layout, training.model_layout
        walk = Pass(layout.stacking, model.lengths, training.devices.rematerialise)

        def loss_on_device(weights: list, frozen: list, own: UInt32[Array, "1 words"]) -> Float[Array, " 1"]:
            given, body = _unpacked(own[0], like), frozen or weights[:-1]
            seeds: list = [None] * len(weights)
            if training.dropout_seed is not None:
                seeds = layout.stacking.stacked(list(given.seeds), jnp.stack)
            x = walk.body(body, weights if frozen else [{}] * len(body), seeds, given.batch, pooled=True)
            logits = gathered(weights[-1], model.lengths[-1])(x, given.batch, seeds[-1])
            return summed_loss(logits, given.targets, given.texts)[None]

        specs = [[SHARDINGS[kind] for kind in kinds] for kinds in (layout.kinds, model.kinds[: len(frozen)])]
        losses = jax.shard_map(
            loss_on_device,
            mesh=mesh(),
            in_specs=(*specs, SHARDINGS["batches"]),
            out_specs=jax.P(AXIS),
            check_vma=False,
        )
        of_part = jax.value_and_grad(lambda weights, part: losses(weights, frozen, part).sum())
        if words.shape[1] == 1:
            return of_part(weights, words[:, 0])

        def add(total: tuple, part: Array) -> tuple[tuple, None]:
            return optax.tree.add(total, of_part(weights, part)), None

        zeros = jnp.zeros((), like.targets.dtype), optax.tree.zeros_like(weights)
        return lax.scan(add, zeros, words.swapaxes(0, 1))[0]


def _unpacked(words: UInt32[Array, " words"], like: _Inputs) -> _Inputs:
    leaves, structure = jax.tree.flatten(like)
    pieces = jnp.split(words, np.cumsum([leaf.nbytes // 4 for leaf in leaves[:-1]]))
    arrays = [piece.view(leaf.dtype).reshape(leaf.shape) for piece, leaf in zip(pieces, leaves, strict=True)]
    return jax.tree.unflatten(structure, arrays)
