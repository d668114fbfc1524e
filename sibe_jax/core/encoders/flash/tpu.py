"""Runs an attention kernel on a TPU, which holds one head of a whole row in its fast memory."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas
from jax.experimental.pallas import tpu
from jaxtyping import Array, Int

from sibe_jax.core.encoders.flash import ROW_STEP
from sibe_jax.parallel.mesh import platform

BLOCK = ROW_STEP
_FAST_BYTES = 48 * 2**20


def run(
    body: Callable, name: str, reach: Int[Array, "rows blocks 2"], held: list, met: list, results: list
) -> list[Array]:
    """`reach` has the first block that each block meets, and the one past its last."""
    rows, width, heads, _ = results[0].shape

    def kernel(reach: Any, *refs: Any) -> None:
        outputs = refs[len(held) + len(met) :]
        at = _Place(reach, refs[len(held) : len(held) + len(met)])
        for output, value in zip(outputs, body(at, *(ref[...] for ref in refs[: len(held)])), strict=True):
            output[...] = value.astype(output.dtype)

    inputs = [(x, True) for x in held] + [(x, False) for x in met]
    outputs = pallas.pallas_call(
        kernel,
        [jax.eval_shape(lambda x: _laid_out(x, True), x) for x in results],
        grid=(rows, heads, width // BLOCK),
        in_specs=[pallas.BlockSpec(memory_space=tpu.SMEM), *(_spec(x.shape, own) for x, own in inputs)],
        out_specs=[_spec(x.shape, True) for x in results],
        compiler_params=tpu.CompilerParams(("parallel",) * 3, vmem_limit_bytes=_FAST_BYTES),
        interpret=platform() == "cpu",
        name=name,
    )(reach.ravel(), *(_laid_out(*each) for each in inputs))
    return [
        x[..., 0] if like.ndim == 3 else x.swapaxes(1, 2) for x, like in zip(outputs, results, strict=True)
    ]


def _laid_out(x: Array, is_own: bool) -> Array:
    """A block must span the last two axes. A vector is a column if it is the kernel's own, or else a row."""
    return x.swapaxes(1, 2) if x.ndim == 4 else jnp.expand_dims(x, -1 if is_own else -2)


def _spec(shape: tuple[int, ...], is_own: bool) -> pallas.BlockSpec:
    tokens = BLOCK if is_own else shape[1 if len(shape) == 4 else -1]
    last = (tokens, shape[-1]) if len(shape) == 4 else (tokens, 1) if is_own else (1, tokens)
    leading = 1 if len(shape) == 2 else 2
    return pallas.BlockSpec(
        (None,) * leading + last, lambda row, head, block: (*(row, head)[:leading], block if is_own else 0, 0)
    )


class _Place:
    """See `kernels.Place`."""

    def __init__(self, reach: Any, met: Sequence) -> None:
        row, self.head, block = (pallas.program_id(axis) for axis in range(3))
        index = 2 * (row * pallas.num_programs(2) + block)
        self.start, self._bounds, self._met = block * BLOCK, (reach[index], reach[index + 1]), met

    def loop(self, add: Callable, totals: Any) -> Any:
        def step(block: Array, totals: Any) -> Any:
            part = pallas.ds(pallas.multiple_of(block * BLOCK, BLOCK), BLOCK)
            parts = (ref[:, part] if ref.shape[0] == 1 else ref[part, :] for ref in self._met)
            return add(totals, block * BLOCK, *parts)

        return lax.fori_loop(*self._bounds, step, totals)

    def dots(self, a: Array, b: Array) -> Array:
        return _product(a, b, axis_of_b=1)

    def add_product(self, total: Array, a: Array, b: Array) -> Array:
        return total + _product(a.astype(b.dtype), b, axis_of_b=0)

    def reduced(self, reduce: Callable, x: Array) -> Array:
        return reduce(x, axis=1, keepdims=True)

    def filled(self, value: float) -> Array:
        return jnp.full((BLOCK, 1), value, jnp.float32)

    def spread(self, x: Array, axis: int, like: Array) -> Array:
        return x

    def numbers(self, axis: int) -> Array:
        return lax.broadcasted_iota(jnp.int32, (BLOCK, BLOCK), axis)


def _product(a: Array, b: Array, axis_of_b: int) -> Array:
    if platform() == "cpu":
        # XLA:CPU lacks some of bfloat16's products.
        a, b = a.astype(jnp.float32), b.astype(jnp.float32)
    precision = lax.Precision.DEFAULT if b.dtype == jnp.bfloat16 else lax.Precision.HIGHEST
    return lax.dot_general(a, b, (((1,), (axis_of_b,)), ((), ())), precision, jnp.float32)
