"""How the attention kernels' arrays are cut into blocks, which is all that differs on a GPU and a TPU."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

Result = TypeVar("Result")

# Every tiling's block divides this.
ROW_STEP = 256
# A TPU keeps one head of a whole row in its fast memory.
WIDEST_ROW = 8192
_TPU_FAST_BYTES = 48 * 2**20


@dataclasses.dataclass(frozen=True)
class Tiling:
    """A kernel runs once for each block of each head of each row.

    It sees an array of shape (rows, width, heads, depth) as (tokens, depth). One of (rows, width) or
    (rows, heads, width) is a column for the kernel's own block, and a row for the tokens that it meets.
    """

    block: int
    for_tpu: bool = False
    interpret: bool = False

    def call(
        self,
        kernel: Callable,
        name: str,
        first: Int[Array, "rows width"],
        end: Int[Array, "rows width"],
        blocked: Sequence[Array],
        whole: Sequence[Array],
        results: Sequence[Any],
    ) -> list[Array]:
        """The kernel's first argument is for `place`. Each token meets the columns from `first` to `end`."""
        from jax.experimental import pallas

        rows, width, heads, _ = results[0].shape
        bounds = jnp.stack(
            [first[:, :: self.block], end[:, self.block - 1 :: self.block] + self.block - 1], -1
        )
        bounds_spec, parameters = self._platform()
        inputs = [(x, True) for x in blocked] + [(x, False) for x in whole]
        outputs = pallas.pallas_call(
            kernel,
            [jax.eval_shape(functools.partial(self._laid_out, is_own=True), x) for x in results],
            grid=(rows, heads, width // self.block) if self.for_tpu else (width // self.block, heads, rows),
            in_specs=[bounds_spec, *(self._spec(x.shape, is_own) for x, is_own in inputs)],
            out_specs=[self._spec(x.shape, True) for x in results],
            compiler_params=parameters,
            interpret=self.interpret,
            name=name,
        )((bounds // self.block).ravel(), *(self._laid_out(*each) for each in inputs))
        return [
            x[..., 0] if len(like.shape) == 3 else x.swapaxes(1, 2) if self.for_tpu else x
            for x, like in zip(outputs, results, strict=True)
        ]

    def place(self, bounds: Any) -> tuple[Array, Array, tuple[Array, Array]]:
        """Inside a kernel: its block's first column, its head, and the range of blocks that it meets."""
        from jax.experimental import pallas

        row, head, block = self._ordered([pallas.program_id(axis) for axis in range(3)])
        index = 2 * (row * pallas.num_programs(2 if self.for_tpu else 0) + block)
        return block * self.block, head, (bounds[index], bounds[index + 1])

    def part(self, index: Array) -> Any:
        from jax.experimental import pallas

        return pallas.ds(pallas.multiple_of(index * self.block, self.block), self.block)

    def _ordered(self, place: Sequence) -> Sequence:
        """(row, head, block) of a place in the grid. Blocks come fastest, as they share keys and values."""
        return place if self.for_tpu else place[::-1]

    def _laid_out(self, x: Array, is_own: bool) -> Array:
        if x.ndim < 4:
            return jnp.expand_dims(x, -1 if is_own else -2)
        # A TPU's blocks must span the last two axes. A GPU reads a head where it lies.
        return x.swapaxes(1, 2) if self.for_tpu else x

    def _spec(self, shape: tuple[int, ...], is_own: bool) -> Any:
        from jax.experimental import pallas

        tokens = self.block if is_own else shape[1 if len(shape) == 4 else -1]
        sizes = {"row": None, "head": None, "tokens": tokens, "depth": shape[-1], "one": 1}
        if len(shape) == 4:
            axes = ["row", "head", "tokens", "depth"] if self.for_tpu else ["row", "tokens", "head", "depth"]
        else:
            axes = ["row", "head"][: len(shape) - 1] + (["tokens", "one"] if is_own else ["one", "tokens"])

        def index(*place: Array) -> tuple:
            row, head, block = self._ordered(place)
            return tuple({"row": row, "head": head, "tokens": block if is_own else 0}.get(x, 0) for x in axes)

        return pallas.BlockSpec([sizes[axis] for axis in axes], index)

    def _platform(self) -> tuple[Any, Any]:
        """Where the loops' bounds are kept, and the compiler's parameters."""
        from jax.experimental import pallas
        from jax.experimental.pallas import tpu, triton

        if self.for_tpu:
            parameters = tpu.CompilerParams(("parallel",) * 3, vmem_limit_bytes=_TPU_FAST_BYTES)
            return pallas.BlockSpec(memory_space=tpu.SMEM), parameters
        return pallas.BlockSpec(), triton.CompilerParams(num_warps=4, num_stages=2)


GPU, TPU = Tiling(64), Tiling(ROW_STEP, for_tpu=True)


def on_this_platform(run: Callable[[Tiling], Result]) -> Result:
    """The choice is made when the program is lowered, so it holds for devices that can only compile."""
    return lax.platform_dependent(
        cpu=lambda: run(dataclasses.replace(GPU, interpret=True)),
        tpu=lambda: run(TPU),
        default=lambda: run(GPU),
    )
