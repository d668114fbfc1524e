"""Building blocks. A module starts as shapes alone; `weights.py` fills it in."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float, UInt32

from sibe_jax.core.encoders.architecture import Architecture
from sibe_jax.parallel.precision import frozen_matmul_t, matmul_t, wide

# Names what an accelerator keeps for the backward pass: the results of matmuls and of attention.
KEPT = "kept"
# None turns dropout off.
Seed = UInt32[Array, ""] | None
# 2^32 times the fraction of the golden ratio, whose multiples stay far apart.
_ROW_STRIDE = np.uint32(0x9E3779B9)
# The same from √2, to tell apart the masks of attention's heads.
HEAD_STRIDE = np.uint32(0x6A09E667)

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    # jax.nn.gelu's exact form goes through erfc, which takes twice as long on CPU.
    "gelu": lambda x: 0.5 * x * (1 + lax.erf(x * math.sqrt(0.5))),
    "gelu_new": jax.nn.gelu,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "tanh": jnp.tanh,
}


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def activate(x: Float[Array, "*shape"], name: str, dtype: np.dtype) -> Float[Array, "*shape"]:
    """An activation whose backward pass keeps one `dtype` array, its slope, in place of three wide ones."""
    return _ACTIVATIONS[name](x.astype(wide(x.dtype))).astype(x.dtype)


@activate.defjvp
def _activate_jvp(name: str, dtype: np.dtype, x: tuple[Array], tangent: tuple[Array]) -> tuple[Array, Array]:
    given, widened = x[0].dtype, x[0].astype(wide(x[0].dtype))
    y, slope = jax.jvp(_ACTIVATIONS[name], (widened,), (jnp.ones_like(widened),))
    sloped = jax.checkpoint(lambda t, slope: t * slope.astype(t.dtype))
    return y.astype(given), sloped(tangent[0], slope.astype(dtype))


def placeholder(*shape: int) -> nnx.Param:
    return nnx.Param(jax.ShapeDtypeStruct(shape, jnp.float32))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Adapter:
    """Adds `scale * up @ down` to a matrix."""

    down: Float[Array | np.ndarray, "rank inputs"]
    up: Float[Array | np.ndarray, "outputs rank"]
    scale: float = dataclasses.field(metadata={"static": True})


class Linear(nnx.Module):
    def __init__(self, inputs: int, outputs: int, dtype: np.dtype, bias: bool = True) -> None:
        self.weight, self.dtype = placeholder(outputs, inputs), dtype
        self.bias = placeholder(outputs) if bias else None

    def __call__(
        self, x: Float[Array, "rows inputs"], adapter: Adapter | None = None
    ) -> Float[Array, "rows outputs"]:
        if adapter is None:
            y = self._product(x, self.weight[...])
        else:
            low = adapter.scale * self._product(x, adapter.down)
            y = self._product(x, self.weight[...], frozen=True) + self._product(low, adapter.up)
        return checkpoint_name(y if self.bias is None else y + self.bias[...].astype(y.dtype), KEPT)

    def _product(self, x: Array, weight: Any, frozen: bool = False) -> Array:
        """Activations keep their dtype: wide on a CPU, and on an accelerator that of the matmuls."""
        if x.dtype == jnp.bfloat16:
            return jnp.einsum("mk,nk->mn", x, weight.astype(x.dtype))
        return frozen_matmul_t(x, weight) if frozen else matmul_t(x, weight, self.dtype)


class Norm(nnx.Module):
    def __init__(self, a: Architecture) -> None:
        self.weight, self.epsilon, self.rms = placeholder(a.width), a.epsilon, a.rms_norm
        self.bias = placeholder(a.width) if a.norm_bias else None

    def __call__(self, x: Float[Array, "rows width"]) -> Float[Array, "rows width"]:
        y = _standardise(x.astype(wide(x.dtype)), self.epsilon, not self.rms) * self.weight[...]
        return (y if self.bias is None else y + self.bias[...]).astype(x.dtype)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _standardise(x: Float[Array, "rows width"], epsilon: float, centre: bool) -> Float[Array, "rows width"]:
    return _standardise_forward(x, epsilon, centre)[0]


def _standardise_forward(x: Array, epsilon: float, centre: bool) -> tuple[Array, tuple[Array, Array]]:
    x = x - x.mean(-1, keepdims=True) if centre else x
    scale = lax.rsqrt((x * x).mean(-1, keepdims=True) + epsilon)
    y = x * scale
    return y, (y, scale)


def _standardise_backward(_: float, centre: bool, kept: tuple[Array, Array], g: Array) -> tuple[Array]:
    y, scale = kept
    centred = g - g.mean(-1, keepdims=True) if centre else g
    return (scale * (centred - y * (g * y).mean(-1, keepdims=True)),)


_standardise.defvjp(_standardise_forward, _standardise_backward)


def dropout(
    x: Float[Array, "*shape"],
    rate: float,
    seed: Seed,
    site: int,
    rows: UInt32[Array, "..."],
    columns: UInt32[Array, "..."] | None = None,
) -> Float[Array, "*shape"]:
    """Dropout whose mask is a hash of each element's row and column, by the numbers given for them.

    Rows are numbered by their tokens' origins, so that packing and sharding change no mask. The hash fuses
    into the neighbouring arithmetic, where threefry costs more than the matmuls on CPU. `site` tells apart
    the masks that share a seed.
    """
    if seed is None or rate == 0:
        return x

    # The backward pass hashes again: that is cheaper than storing the mask.
    @jax.checkpoint
    def drop(x: Array, seed: Array, rows: Array, columns: Array | None) -> Array:
        columns = lax.iota(jnp.uint32, x.shape[-1]) if columns is None else columns
        # On CPU, a layer trains faster with this product than with a selection of x.
        factors = dropout_factors(row_codes(rows, seed, site)[..., None] + columns, rate, wide(x.dtype))
        return (x * factors).astype(x.dtype)

    return drop(x, seed, rows, columns)


def row_codes(rows: UInt32[Array, "*shape"], seed: UInt32[Array, ""], site: int) -> UInt32[Array, "*shape"]:
    """An element's code is its row's code plus its column's number."""
    return rows * _ROW_STRIDE + _scramble(seed + np.uint32(site))


def dropout_factors(codes: UInt32[Array, "*shape"], rate: float, dtype: Any) -> Float[Array, "*shape"]:
    """Zero for the elements that are dropped, and for the others what makes up for them."""
    return jnp.where(_scramble(codes) >= np.uint32(rate * 2**32), np.asarray(1 / (1 - rate), dtype), 0)


def _scramble(bits: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    """MurmurHash3's finaliser, less its last shift, which leaves the high bits as they are."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    return (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
