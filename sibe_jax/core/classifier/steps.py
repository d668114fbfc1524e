"""A CPU's optimiser step, compiled one block at a time, so that all layers share one small program."""

import functools
from collections.abc import Callable, Sequence

import jax
import numpy as np
import optax
from jaxtyping import Array, Float

from sibe_jax.core.classifier.batches import Part
from sibe_jax.core.classifier.layout import Trained
from sibe_jax.core.classifier.training import State, Training, clip_scale, summed_loss
from sibe_jax.core.classifier.updates import Step
from sibe_jax.core.encoders.layers import Seed
from sibe_jax.core.encoders.model import Adapters, Block, Hidden, apply_block
from sibe_jax.core.encoders.packing import Batch, assemble
from sibe_jax.parallel.mesh import paced, place
from sibe_jax.parallel.shards import Lengths

# A block's gradient so far, that gradient's squared norm, and the cotangent of the block's input.
Pulled = tuple[Trained, Float[Array, ""], Hidden | None]

_loss_and_cotangent, _clip_scale = jax.jit(jax.value_and_grad(summed_loss)), jax.jit(clip_scale)


class BlockwiseSteps:
    def __init__(self, training: Training, frozen: list) -> None:
        self._training, self._frozen, self.state = training, frozen, State([])

    def step(self, parts: Sequence[Part], number: int, rates: np.ndarray, average_share: float) -> Array:
        """Moves `state` on by one batch, and returns its loss."""
        loss, gradients, squares = self.gradients(parts, number)
        weights, moments, average = self.state
        update = Step(loss, _clip_scale(squares, self._training.settings.clip_norm), number, rates)
        weights, moments = paced(self._training.optimizer.apply(weights, moments, gradients, update))
        if average and average_share:
            average = [paced(blend(*pair, average_share)) for pair in zip(average, weights, strict=True)]
        self.state = State(weights, moments, average)
        return loss

    def gradients(
        self, parts: Sequence[Part], number: int
    ) -> tuple[Float[Array, ""], list[Trained], list[Float[Array, ""]]]:
        """A batch's loss, each block's gradient, and the gradients' squared norms."""
        training, depth = self._training, len(self.state.weights)
        seeds = [None] * depth if training.dropout_seed is None else list(training.seeds(number))
        texts, lengths = sum(part.texts for part in parts), training.model_layout.lengths
        gradients: list = [None] * depth
        squares: list = [None] * depth
        losses: list[Array] = []
        for part in parts:
            if losses:
                # Parts that were queued together would hold their activations together.
                jax.block_until_ready(squares)
            batch, members = assemble(training.tokens, *part)
            x, pullbacks = None, []
            for index, trained in enumerate(self.state.weights):
                block, adapters = (
                    (self._frozen[index], trained) if index < len(self._frozen) else (trained, None)
                )
                call = block, x, batch, seeds[index], index == depth - 2, lengths[index], adapters
                if training.devices.rematerialise:
                    x = paced(apply_block(*call))
                    pullbacks.append(functools.partial(forward_and_backward, *call))
                else:
                    x, pullback = paced(forward(*call))
                    pullbacks.append(functools.partial(backward, pullback))
            loss, cotangent = _loss_and_cotangent(x, place(training.targets_of(members), "batches"), texts)
            losses.append(loss)
            for index in reversed(range(depth)):
                gradients[index], squares[index], cotangent = paced(
                    pullbacks.pop()(cotangent, gradients[index])
                )
        return sum(losses[1:], losses[0]), gradients, squares


@functools.partial(jax.jit, static_argnums=(4, 5))
def forward(
    block: Block,
    x: Hidden | None,
    batch: Batch,
    seed: Seed,
    pooled: bool,
    lengths: Lengths,
    adapters: Adapters | None,
) -> tuple[Hidden, Callable]:
    if adapters is None:
        return jax.vjp(lambda block, x: apply_block(block, x, batch, seed, pooled, lengths), block, x)
    return jax.vjp(lambda own, x: apply_block(block, x, batch, seed, pooled, lengths, own), adapters, x)


@functools.partial(jax.jit, donate_argnums=2)
def backward(pullback: Callable, cotangent: Hidden, earlier: Trained | None) -> Pulled:
    """`earlier` is the gradient of the batch's earlier parts."""
    gradient, cotangent = pullback(cotangent)
    gradient = gradient if earlier is None else optax.tree.add(earlier, gradient)
    return gradient, optax.tree.norm(gradient, squared=True), cotangent


@functools.partial(jax.jit, static_argnums=(4, 5), donate_argnums=8)
def forward_and_backward(
    block: Block,
    x: Hidden | None,
    batch: Batch,
    seed: Seed,
    pooled: bool,
    lengths: Lengths,
    adapters: Adapters | None,
    cotangent: Hidden,
    earlier: Trained | None,
) -> Pulled:
    """Rematerialisation: needs only the block's input to have been kept."""
    return backward(forward(block, x, batch, seed, pooled, lengths, adapters)[1], cotangent, earlier)


@functools.partial(jax.jit, donate_argnums=0)
def blend(copy: Trained, trained: Trained, share: float) -> Trained:
    return optax.incremental_update(trained, copy, share)
