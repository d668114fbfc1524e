"""The dot product of each row of a table with each of its neighbours' rows, and its gradient."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from sibe_jax.parallel.mesh import accelerated
from sibe_jax.parallel.spread import map_rows, sum_rows

Senders = Int[Array, "rows fan_out"]
Table = Float[Array, "nodes width"]
# XLA:CPU writes a gather out in full before it reduces it, but fuses a sum that is spelled out term by term.
# That is three to five times as fast, up to a length at which compiling it would cost more.
_MOST_TERMS = 64


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def neighbour_dots(senders: Senders, table: Table, less_one: bool) -> Float[Array, "nodes fan_out"]:
    """With `less_one` the rows must have length 1, and a·b - 1 is worked out as -‖a - b‖² / 2.

    Taking 1 from the cosine of two close rows would leave few of its digits.
    """
    term = (lambda a, b: -((a - b) ** 2) / 2) if less_one else jnp.multiply
    return map_rows(functools.partial(_summed, term), (senders, table), table)


def _summed(
    term: Callable, rows: tuple[Senders, Float[Array, "rows width"]], table: Table
) -> Float[Array, "rows fan_out"]:
    senders, own = rows
    if _spelled_out(table.shape[1]):
        terms = (term(own[:, None, i], _take(table[:, i], senders)) for i in range(table.shape[1]))
        # Or the whole sum is repeated inside each step of the gradient that reads it.
        return jax.lax.optimization_barrier(functools.reduce(jnp.add, terms))
    return term(own[:, None], _take(table, senders)).sum(-1)


def _received(rows: tuple[Senders, Float[Array, "rows fan_out"]], table: Table) -> Float[Array, "rows width"]:
    senders, weights = rows
    if _spelled_out(senders.shape[1]):
        return sum(weights[:, i, None] * _take(table, senders[:, i]) for i in range(senders.shape[1]))  # type: ignore[return-value]
    return (weights[..., None] * _take(table, senders)).sum(1)


def _add_sent(total: Table, rows: tuple[Senders, Array, Array]) -> Table:
    senders, weights, own = rows
    return total.at[senders].add(weights[..., None] * own[:, None], mode="promise_in_bounds")


def _backward(
    _less_one: bool, kept: tuple[Senders, Table], cotangent: Float[Array, "nodes fan_out"]
) -> tuple[None, Table]:
    """Adds into one table in place, where differentiating the loop would make a table for each piece."""
    senders, table = kept
    zeros = jnp.zeros_like(table)

    def gradient() -> Table:
        received = map_rows(_received, (senders, cotangent), table)
        return received + sum_rows(_add_sent, zeros, (senders, cotangent, table))

    # A loss of weight 0 sends nothing back. On an accelerator, the choice would cost more than it saves.
    return None, gradient() if accelerated() else jax.lax.cond(cotangent.any(), gradient, lambda: zeros)


neighbour_dots.defvjp(lambda *arguments: (neighbour_dots(*arguments), arguments[:2]), _backward)


def _spelled_out(terms: int) -> bool:
    return not accelerated() and terms <= _MOST_TERMS


def _take(x: Float[Array, "nodes ..."], rows: Int[Array, "..."]) -> Float[Array, "..."]:
    return jnp.asarray(x).at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)
