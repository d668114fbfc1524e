"""Adam's direction, as PyTorch computes it."""

import math

import jax
import jax.numpy as jnp
import optax

_DECAYS, _EPSILON = (0.9, 0.999), 1e-8


def _update(
    updates: optax.Updates, state: optax.OptState, params: optax.Params | None = None
) -> tuple[optax.Updates, optax.OptState]:
    assert isinstance(state, optax.ScaleByAdamState)
    state = _MOMENTS.update(updates, state)[1]

    def direction(first: jax.Array, second: jax.Array) -> jax.Array:
        # optax's own 1 - decay**count cancels in float32, which puts every early step off by 1e-5.
        steps = state.count.astype(first.dtype)
        one, two = (-1 / jnp.expm1(steps * math.log(decay)) for decay in _DECAYS)
        return first * one / (jnp.sqrt(second * two) + _EPSILON)

    return jax.tree.map(direction, state.mu, state.nu), state


_MOMENTS = optax.scale_by_adam(*_DECAYS)
ADAM = optax.GradientTransformation(_MOMENTS.init, _update)
