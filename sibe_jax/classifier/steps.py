"""The compiled parts of an optimiser step. Each takes one stage, so that all layers share its program."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from sibe_jax.encoders.layers import Seed
from sibe_jax.encoders.model import Stage, apply_stage
from sibe_jax.encoders.packing import EMPTY, Batch
from sibe_jax.runtime.adam import ADAM
from sibe_jax.runtime.shards import Lengths

# A stage's gradient so far, that gradient's squared norm, and the cotangent of the stage's input.
Pulled = tuple[Stage, Float[Array, ""], Float[Array, "rows width"] | None]


@functools.partial(jax.jit, static_argnums=(4, 5))
def forward(
    stage: Stage,
    x: Float[Array, "rows width"] | None,
    batch: Batch,
    seed: Seed,
    first_tokens_only: bool,
    lengths: Lengths,
) -> tuple[Float[Array, "kept outputs"], Callable]:
    return jax.vjp(lambda stage, x: apply_stage(stage, x, batch, seed, first_tokens_only, lengths), stage, x)


@functools.partial(jax.jit, donate_argnums=2)
def backward(pullback: Callable, cotangent: Float[Array, "kept outputs"], earlier: Stage | None) -> Pulled:
    """`earlier` is the gradient of the batch's earlier parts."""
    gradient, cotangent = pullback(cotangent)
    gradient = gradient if earlier is None else optax.tree.add(earlier, gradient)
    return gradient, optax.tree.norm(gradient, squared=True), cotangent


@functools.partial(jax.jit, static_argnums=(4, 5), donate_argnums=7)
def forward_and_backward(
    stage: Stage,
    x: Float[Array, "rows width"] | None,
    batch: Batch,
    seed: Seed,
    first_tokens_only: bool,
    lengths: Lengths,
    cotangent: Float[Array, "kept outputs"],
    earlier: Stage | None,
) -> Pulled:
    """Rematerialisation: needs only the stage's input to have been kept."""
    return backward(forward(stage, x, batch, seed, first_tokens_only, lengths)[1], cotangent, earlier)


@jax.jit
@jax.value_and_grad
def cross_entropy(
    logits: Float[Array, "slots classes"], labels: Int[Array, " slots"], texts: int
) -> Float[Array, ""]:
    """These slots' part of the mean over a batch of `texts`."""
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, jnp.maximum(labels, 0))
    return losses.sum(where=labels != EMPTY) / texts


@jax.jit
def clip_scale(squares: list[Float[Array, ""]], clip_norm: float) -> Float[Array, ""]:
    # The 1e-6 is PyTorch's.
    return jnp.minimum(1, clip_norm / (jnp.sqrt(sum(squares)) + 1e-6))


@functools.partial(jax.jit, donate_argnums=(0, 1))
def update(
    stage: Stage, moments: optax.OptState, gradient: Stage, scale: Float[Array, ""], rate: float
) -> tuple[Stage, optax.OptState]:
    direction, moments = ADAM.update(optax.tree.scale(scale, gradient), moments)
    return optax.tree.add_scale(stage, -rate, direction), moments
