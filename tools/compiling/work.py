"""A program to compile, and its arguments as shapes alone."""

from typing import Any, NamedTuple

import jax

from sibe_jax.parallel.mesh import sharding


class Work(NamedTuple):
    lowered: jax.stages.Lowered
    # In bfloat16, inside kernels that the compiler can't see into.
    hidden_flop: int = 0
    # How often the job runs this program.
    calls: int = 1


def blank(tree: Any, kind: str) -> Any:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding(kind)), tree)


def shaped(*shape: int, dtype: Any = "float32", kind: str = "replicated") -> Any:
    return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding(kind))
