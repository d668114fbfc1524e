"""The whole model as one program, for an accelerator: a loop over stacked layers, with narrow activations."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
from jax import lax
from jaxtyping import Array, Float

from sibe_jax.core.encoders.layers import KEPT, Seed
from sibe_jax.core.encoders.model import Adapters, Block, Hidden, Layer, each_device, pool_on_device
from sibe_jax.core.encoders.packing import Batch
from sibe_jax.core.encoders.pooling import Pooling
from sibe_jax.core.encoders.stacks import Stacking
from sibe_jax.parallel.machine import GPU_OPTIONS
from sibe_jax.parallel.precision import wide
from sibe_jax.parallel.shards import Lengths, gathered

# The rest of a layer is computed again by the kernels that read these, which costs less than storing it.
_PRODUCTS = jax.checkpoint_policies.save_only_these_names(KEPT)


@dataclasses.dataclass(frozen=True)
class Pass:
    """How to take one device's share of a batch through a stacked list of blocks."""

    stacking: Stacking
    # For each item of the list.
    lengths: Sequence[Lengths]
    rematerialise: bool = False

    def body(
        self,
        blocks: Sequence,
        adapters: Sequence[Adapters],
        seeds: Sequence[Seed],
        batch: Batch,
        pooled: bool,
    ) -> Hidden:
        """The embeddings and layers, which are all that `blocks` holds. The result is wide again."""
        dtype, stacks = blocks[-1].dtype, self.stacking.stacks
        x = gathered(blocks[0], self.lengths[0])(batch, seeds[0])
        x = x._replace(rows=x.rows.astype(dtype))
        narrow = [_narrowed(block, self.stacking.is_stack(index)) for index, block in enumerate(blocks)]
        items = list(zip(narrow, adapters, seeds, strict=False))

        def layer(index: int, x: Hidden, item: tuple) -> Hidden:
            block, adapters, seed = item
            is_pooled = pooled and index == len(blocks) - 1
            return gathered(block, self.lengths[index])(x, batch, seed, is_pooled, adapters)

        def apply(index: int, x: Hidden, item: tuple) -> Hidden:
            policy = None if self.rematerialise else _PRODUCTS
            # Inside a loop, XLA can't merge the two computations again.
            apart = self.rematerialise and not self.stacking.is_stack(index)
            return jax.checkpoint(functools.partial(layer, index), policy=policy, prevent_cse=apart)(x, item)

        def repeat(x: Hidden, run: list[tuple]) -> tuple[Hidden, None]:
            for index, item in enumerate(run, stacks.start):
                x = apply(index, x, item)
            return x, None

        for index in range(1, len(blocks)):
            if not self.stacking.is_stack(index):
                x = apply(index, x, items[index])
            elif index == stacks.start:
                x = lax.scan(repeat, x, items[stacks])[0]
        return x._replace(rows=x.rows.astype(wide(dtype)))


def _narrowed(block: Block, is_stack: bool) -> Block:
    """Casts a layer's matrices once, so that both passes and their gradients move half the bytes."""
    if not isinstance(block, Layer):
        return block
    return jax.tree.map(lambda leaf: leaf.astype(block.dtype) if leaf.ndim - is_stack == 2 else leaf, block)


@functools.partial(jax.jit, static_argnames=("stacking", "pooling", "logits"), compiler_options=GPU_OPTIONS)
def encode_batch(
    blocks: list[Block], batch: Batch, stacking: Stacking, pooling: Pooling | None, logits: bool
) -> tuple[Float[Array, "slots pooled_width"] | None, Float[Array, "slots classes"] | None]:
    """Each text's vector if there is a `pooling`, and its logits if they are asked for."""

    def on_device(blocks: list, batch: Batch) -> tuple[Array | None, Array | None]:
        body = blocks if isinstance(blocks[-1], Layer) else blocks[:-1]
        nothing, vectors = [None] * len(body), None
        x = Pass(stacking, nothing).body(body, [{}] * len(body), nothing, batch, pooled=pooling is None)
        if pooling is not None:
            vectors, x = pool_on_device(x.rows, batch, blocks[0].architecture, pooling)
        return vectors, blocks[-1](x, batch, None).rows if logits else None

    return each_device(on_device, batch, ("replicated", "batches"))(blocks, batch)
