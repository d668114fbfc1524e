"""The compiled parts of an optimiser step. Each takes one stage, so that all layers share its program."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from sibe_jax.core.classifier.layout import Trained
from sibe_jax.core.encoders.layers import Seed
from sibe_jax.core.encoders.model import Adapters, Hidden, Stage, apply_stage
from sibe_jax.core.encoders.packing import Batch
from sibe_jax.parallel.shards import Lengths

# A stage's gradient so far, that gradient's squared norm, and the cotangent of the stage's input.
Pulled = tuple[Trained, Float[Array, ""], Hidden | None]


@functools.partial(jax.jit, static_argnums=(4, 5))
def forward(
    stage: Stage,
    x: Hidden | None,
    batch: Batch,
    seed: Seed,
    pooled: bool,
    lengths: Lengths,
    adapters: Adapters | None,
) -> tuple[Hidden, Callable]:
    if adapters is None:
        return jax.vjp(lambda stage, x: apply_stage(stage, x, batch, seed, pooled, lengths), stage, x)
    return jax.vjp(lambda own, x: apply_stage(stage, x, batch, seed, pooled, lengths, own), adapters, x)


@functools.partial(jax.jit, donate_argnums=2)
def backward(pullback: Callable, cotangent: Hidden, earlier: Trained | None) -> Pulled:
    """`earlier` is the gradient of the batch's earlier parts."""
    gradient, cotangent = pullback(cotangent)
    gradient = gradient if earlier is None else optax.tree.add(earlier, gradient)
    return gradient, optax.tree.norm(gradient, squared=True), cotangent


@functools.partial(jax.jit, static_argnums=(4, 5), donate_argnums=8)
def forward_and_backward(
    stage: Stage,
    x: Hidden | None,
    batch: Batch,
    seed: Seed,
    pooled: bool,
    lengths: Lengths,
    adapters: Adapters | None,
    cotangent: Hidden,
    earlier: Trained | None,
) -> Pulled:
    """Rematerialisation: needs only the stage's input to have been kept."""
    return backward(forward(stage, x, batch, seed, pooled, lengths, adapters)[1], cotangent, earlier)


@jax.jit
@jax.value_and_grad
def cross_entropy(logits: Hidden, targets: Float[Array, "slots classes"], texts: int) -> Float[Array, ""]:
    """These slots' part of the mean over a batch of `texts`. A row of `targets` sums to its text's weight."""
    return optax.softmax_cross_entropy(logits.rows, targets).sum() / texts


@jax.jit
def clip_scale(squares: list[Float[Array, ""]], clip_norm: float) -> Float[Array, ""]:
    # The 1e-6 is PyTorch's.
    return jnp.minimum(1, clip_norm / (jnp.sqrt(sum(squares)) + 1e-6))


@functools.partial(jax.jit, donate_argnums=0)
def blend(copy: Trained, trained: Trained, share: float) -> Trained:
    return optax.incremental_update(trained, copy, share)
