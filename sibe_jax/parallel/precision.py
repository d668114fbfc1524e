"""Which number format matmuls use, and a matmul that stays fast in it."""

import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.layout import Layout, with_layout_constraint
from jaxtyping import Array, Float

from sibe_jax.errors import InputError

PRECISIONS = ("auto", "bfloat16", "float32", "float64")


def resolve_precision(precision: str) -> np.dtype:
    """The dtype of matmul operands. `auto` is bfloat16 only where the hardware gains from it."""
    if precision not in PRECISIONS:
        raise InputError(f"Unknown precision {precision!r}: use one of {', '.join(PRECISIONS)}.")
    if precision == "float64" and not jax.enable_x64.value:
        raise InputError("float64 needs JAX's 64-bit mode: set JAX_ENABLE_X64=1.")
    if precision == "auto":
        precision = "bfloat16" if _has_bfloat16_units() else "float32"
    return jnp.dtype(precision)


def _is_before_ampere(device: jax.Device) -> bool:
    """Such NVIDIA GPUs, the V100 and T4 among them, have no bfloat16."""
    return str(getattr(device, "compute_capability", "")).startswith(("5.", "6.", "7."))


def _has_bfloat16_units() -> bool:
    device = jax.local_devices()[0]
    if device.platform != "cpu":
        return not _is_before_ampere(device)
    cpuinfo = Path("/proc/cpuinfo")
    return cpuinfo.exists() and "avx512_bf16" in cpuinfo.read_text()


def wide(dtype: np.dtype) -> np.dtype:
    """The dtype of everything but matmul operands: sums, activations and trained weights."""
    return jnp.promote_types(dtype, jnp.float32)


def contract(spec: str, a: Float[Array, "..."], b: Float[Array, "..."]) -> Float[Array, "..."]:
    """einsum at the operands' full precision: by default, GPUs and TPUs round float32 operands."""
    precision = None if a.dtype == jnp.bfloat16 else lax.Precision.HIGHEST
    return jnp.einsum(spec, a, b, precision=precision, preferred_element_type=wide(a.dtype))


def row_major(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Makes XLA:CPU lay `x` out as written. A transpose that it folds into a matmul halves the rate."""
    layout = Layout(tuple(range(x.ndim)))
    return lax.platform_dependent(x, cpu=lambda x: with_layout_constraint(x, layout), default=lambda x: x)


def transposed(x: Float[Array, "*batch m n"]) -> Float[Array, "*batch n m"]:
    return row_major(row_major(x).mT)


_product = functools.partial(contract, "...ij,...jk->...ik")


def t_matmul(a: Float[Array, "*batch m n"], b: Float[Array, "*batch m k"]) -> Float[Array, "*batch n k"]:
    """aᵀ @ b, by whichever route transposes fewer elements."""
    if a.shape[-2] * a.shape[-1] <= (a.shape[-2] + 2 * a.shape[-1]) * b.shape[-1]:
        return _product(transposed(a), b)
    return transposed(_product(transposed(b), a))


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def matmul_t(
    a: Float[Array, "*batch m k"], b: Float[Array, "*batch n k"], dtype: np.dtype
) -> Float[Array, "*batch m n"]:
    """a @ bᵀ with `dtype` operands and wide results, in the backward pass too."""
    return _forward(a, b, dtype)[0]


def _forward(a: Array, b: Array, dtype: np.dtype) -> tuple[Array, tuple[Array, Array]]:
    a, b = row_major(a.astype(dtype)), row_major(b.astype(dtype))
    return contract("...mk,...nk->...mn", a, b), (a, b)


def _backward(dtype: np.dtype, operands: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    a, b = operands
    cotangent = cotangent.astype(dtype)
    return _product(cotangent, b), t_matmul(cotangent, a)


matmul_t.defvjp(_forward, _backward)


@jax.custom_vjp
def frozen_matmul_t(a: Float[Array, "m k"], b: Float[Array, "n k"]) -> Float[Array, "m n"]:
    """`matmul_t` at the precision of `b`, which gets no gradient: the backward pass keeps nothing new."""
    return _forward(a, b, b.dtype)[0]


frozen_matmul_t.defvjp(
    lambda a, b: (frozen_matmul_t(a, b), b),
    lambda b, cotangent: (_product(cotangent.astype(b.dtype), row_major(b)), None),
)
