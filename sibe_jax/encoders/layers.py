"""Building blocks. A module starts as shapes alone; `weights.py` fills it in."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax
from jaxtyping import Array, Float, UInt32

from sibe_jax.encoders.packing import Batch
from sibe_jax.runtime.precision import matmul_t

# None turns dropout off.
Seed = UInt32[Array, ""] | None
# 2^32 times the fractions of the golden ratio and of √2, whose multiples stay far apart.
_ROW_STRIDE, _HEAD_STRIDE = np.uint32(0x9E3779B9), np.uint32(0x6A09E667)

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    # jax.nn.gelu's exact form goes through erfc, which takes twice as long on CPU.
    "gelu": lambda x: 0.5 * x * (1 + lax.erf(x * math.sqrt(0.5))),
    "gelu_new": jax.nn.gelu,
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
}


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def activate(x: Float[Array, "*shape"], name: str, dtype: np.dtype) -> Float[Array, "*shape"]:
    """An activation whose backward pass keeps one `dtype` array, its slope, in place of three wide ones."""
    return _ACTIVATIONS[name](x)


@activate.defjvp
def _activate_jvp(name: str, dtype: np.dtype, x: tuple[Array], tangent: tuple[Array]) -> tuple[Array, Array]:
    y, slope = jax.jvp(_ACTIVATIONS[name], x, (jnp.ones_like(x[0]),))
    return y, jax.checkpoint(lambda t, slope: t * slope.astype(t.dtype))(tangent[0], slope.astype(dtype))


def placeholder(*shape: int) -> nnx.Param:
    return nnx.Param(jax.ShapeDtypeStruct(shape, jnp.float32))


class Linear(nnx.Module):
    def __init__(self, inputs: int, outputs: int, dtype: np.dtype) -> None:
        self.weight, self.bias, self.dtype = placeholder(outputs, inputs), placeholder(outputs), dtype

    def __call__(self, x: Float[Array, "rows inputs"]) -> Float[Array, "rows outputs"]:
        return matmul_t(x, self.weight[...], self.dtype) + self.bias[...]


class LayerNorm(nnx.Module):
    def __init__(self, width: int, epsilon: float) -> None:
        self.weight, self.bias, self.epsilon = placeholder(width), placeholder(width), epsilon

    def __call__(self, x: Float[Array, "rows width"]) -> Float[Array, "rows width"]:
        return _standardise(x, self.epsilon) * self.weight[...] + self.bias[...]


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _standardise(x: Float[Array, "rows width"], epsilon: float) -> Float[Array, "rows width"]:
    return _standardise_forward(x, epsilon)[0]


def _standardise_forward(x: Array, epsilon: float) -> tuple[Array, tuple[Array, Array]]:
    centred = x - x.mean(-1, keepdims=True)
    scale = lax.rsqrt((centred * centred).mean(-1, keepdims=True) + epsilon)
    y = centred * scale
    return y, (y, scale)


def _standardise_backward(_: float, kept: tuple[Array, Array], g: Array) -> tuple[Array]:
    y, scale = kept
    return (scale * (g - g.mean(-1, keepdims=True) - y * (g * y).mean(-1, keepdims=True)),)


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
        bits = _scramble((rows * _ROW_STRIDE + _scramble(seed + np.uint32(site)))[..., None] + columns)
        return jnp.where(bits >= np.uint32(rate * 2**32), x * (1 / (1 - rate)), 0)

    return drop(x, seed, rows, columns)


def _scramble(bits: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    """MurmurHash3's finaliser, less its last shift, which leaves the high bits as they are."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    return (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)


def attention(
    query: Float[Array, "tokens heads depth"],
    key: Float[Array, "tokens heads depth"],
    value: Float[Array, "tokens heads depth"],
    batch: Batch,
    dtype: np.dtype,
    rate: float,
    seed: Seed,
) -> Float[Array, "tokens heads depth"]:
    """Softmax attention within each text of a packed batch."""
    query = query / math.sqrt(query.shape[-1])
    heads = lax.iota(jnp.uint32, query.shape[1])[:, None] * _HEAD_STRIDE
    outputs, first = [], 0
    for count, width in batch.shape:
        part = slice(first, first + count * width)
        q, k, v = (x[part].reshape(count, width, *x.shape[1:]).swapaxes(1, 2) for x in (query, key, value))
        text, origins = (x[part].reshape(count, 1, width) for x in (batch.segments, batch.origins))
        scores = matmul_t(q, k, dtype) + jnp.where(text[..., :, None] == text[..., None, :], 0, -1e30)
        weights = jnp.exp(scores - lax.stop_gradient(scores.max(-1, keepdims=True)))
        kept = dropout(weights, rate, seed, 2, origins, (origins + heads)[..., None, :])
        mixed = matmul_t(kept, v.mT, dtype) / weights.sum(-1, keepdims=True)
        outputs.append(mixed.swapaxes(1, 2).reshape(-1, *query.shape[1:]))
        first += count * width
    return jnp.concatenate(outputs)
