"""Runs an attention kernel on a Hopper GPU, through Mosaic GPU.

Tiles are copied into shared memory, where the tensor cores read them, and the next ones arrive meanwhile.
Vectors are small, and go straight to registers.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas
from jax.experimental.pallas import mosaic_gpu as gpu
from jaxtyping import Array, Int

from sibe_jax.parallel.mesh import platform

# The rows of one matmul instruction.
BLOCK = 64
_TILES_IN_FLIGHT = 2
_MATRIX = gpu.Layout.WGMMA


def run(
    body: Callable, name: str, reach: Int[Array, "rows blocks 2"], held: list, met: list, results: list
) -> list[Array]:
    """`reach` has the first block that each block meets, and the one past its last."""
    rows, width, heads, depth = results[0].shape
    dtype = results[0].dtype
    swizzle = gpu.find_swizzle(8 * depth * dtype.itemsize)
    transforms = gpu.TilingTransform((8, swizzle // dtype.itemsize)), gpu.SwizzleTransform(swizzle)  # type: ignore[abstract]

    def tiles_for(arrays: list) -> list:
        return [
            gpu.SMEM((BLOCK, depth), dtype, transforms=transforms) if x.ndim == 4 else None for x in arrays
        ]

    def kernel(
        reach: Any, held: list, met: list, *outputs: Any, tiles: list, staged: list, arrived: Any
    ) -> None:
        at = _Place(reach, met, transforms)
        for ref, tile in zip(held, tiles, strict=True):
            if tile is not None:
                gpu.copy_gmem_to_smem(at.part(ref, at.start), tile, arrived)
        own = [at.vector(ref, at.start, 0) if x is None else x for ref, x in zip(held, tiles, strict=True)]
        gpu.barrier_wait(arrived)
        for output, tile, value in zip(outputs, staged, body(at, *own), strict=True):
            if tile is None:
                at.part(output, at.start)[...] = value
            else:
                tile[...] = value.astype(dtype)
                gpu.commit_smem()
                gpu.copy_smem_to_gmem(tile, at.part(output, at.start))
        gpu.wait_smem_to_gmem(0)

    arrived = gpu.Barrier(num_arrivals=sum(x.ndim == 4 for x in held))
    return gpu.kernel(
        kernel,
        out_type=[jax.ShapeDtypeStruct(x.shape, x.dtype) for x in results],
        scratch_types={"tiles": tiles_for(held), "staged": tiles_for(results), "arrived": arrived},
        # Neighbouring blocks run together, and share keys and values in the cache.
        grid=(rows, heads, width // BLOCK),
        grid_names=("row", "head", "block"),
        compiler_params=gpu.CompilerParams(approx_math=True),
        interpret=gpu.InterpretGPUParams(detect_races=True, on_race="raise") if platform() == "cpu" else None,
        kernel_name=name,
    )(reach, held, met)


class _Place:
    """See `kernels.Place`."""

    def __init__(self, reach: Any, met: Sequence, transforms: tuple) -> None:
        self._row, self.head, block = map(lax.axis_index, ("row", "head", "block"))
        self.start, self._met, self._transforms = block * BLOCK, met, transforms
        self._first, self._end = reach[self._row, block, 0], reach[self._row, block, 1]

    def part(self, ref: Any, start: Array) -> Any:
        """One head's block of an array in the GPU's main memory."""
        tokens = pallas.ds(start, BLOCK)
        index = {2: (tokens,), 3: (self.head, tokens), 4: (tokens, self.head)}[ref.ndim]
        return ref.at[self._row, *index]

    def vector(self, ref: Any, start: Array, axis: int) -> Array:
        return gpu.load(self.part(ref, start), layout=_MATRIX.reduce(1 - axis), optimized=False)

    def loop(self, add: Callable, totals: Any) -> Any:
        matrices = [ref.at[self._row, :, self.head] for ref in self._met if ref.ndim == 4]

        def step(indices: tuple[Array], *given: Any) -> Any:
            start, tiles = (self._first + indices[0]) * BLOCK, iter(given[:-1])
            parts = [next(tiles) if ref.ndim == 4 else self.vector(ref, start, 1) for ref in self._met]
            return add(given[-1], start, *parts)

        shape = BLOCK, matrices[0].shape[1]
        spec = gpu.BlockSpec(shape, lambda step: (self._first + step, 0), transforms=self._transforms)
        return gpu.emit_pipeline(
            step,
            grid=(self._end - self._first,),
            in_specs=[spec] * len(matrices),
            max_concurrent_steps=_TILES_IN_FLIGHT,
            init_carry=totals,
        )(*matrices)

    def dots(self, a: Any, b: Any) -> Array:
        def multiply(result: Any) -> Array:
            gpu.wgmma(result, a, b.transpose((1, 0)))
            return result[...]

        return pallas.run_scoped(multiply, gpu.WGMMAAccumulatorRef((BLOCK, BLOCK), jnp.float32))

    def add_product(self, total: Array, a: Array, b: Any) -> Array:
        add = pallas.run_state(lambda total: gpu.wgmma(total, a.astype(b.dtype), b))
        return add(gpu.WGMMAAccumulatorRef.init(total))

    def reduced(self, reduce: Callable, x: Array) -> Array:
        return reduce(gpu.layout_cast(x, _MATRIX), axis=1)

    def filled(self, value: float) -> Array:
        return gpu.layout_cast(jnp.full(BLOCK, value, jnp.float32), _MATRIX.reduce(1))

    def spread(self, x: Array, axis: int, like: Array) -> Array:
        return lax.broadcast_in_dim(x, like.shape, (axis,))

    def numbers(self, axis: int) -> Array:
        return gpu.broadcasted_iota(jnp.int32, (BLOCK, BLOCK), axis, layout=_MATRIX)
