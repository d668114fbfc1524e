"""The fused kernels, interpreted, and the plain form in pieces, against the plain form whole."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from sibe_jax.core.encoders import attention as module
from sibe_jax.core.encoders.architecture import Architecture, Reach, Relative
from sibe_jax.core.encoders.attention import attention
from sibe_jax.core.encoders.flash import tpu
from sibe_jax.core.encoders.packing import pack_share
from sibe_jax.core.encoders.tokens import Tokens

PLAIN = Architecture(
    vocabulary=9, width=16, depth=1, heads=2, inner_width=8, positions=512, activation="gelu", epsilon=0
)
# Texts that cross the blocks of both devices, one of a single token, and a row that is mostly padding.
LENGTHS, LONG = np.array([70, 1, 300, 129, 5]), ([[0, 1, 2, 3], [4]], ((2, 512),))
# A GPU's interpreter is slow.
SHORT = [[1, 3], [4]], ((2, 192),)
_ids = np.zeros(LENGTHS.sum(), np.int32)
TOKENS = Tokens(_ids, _ids, np.cumsum(LENGTHS) - LENGTHS, LENGTHS, 0, np.arange(5))


def program(a, reach, fused, dtype=np.float32, packing=LONG, distances=None):
    """Gives the output and the gradients of queries, keys and values, and takes those three."""
    batch = pack_share(TOKENS, *packing, 5, fused)[0]
    real = (batch.segments < 5)[:, None, None]

    def run(q, k, v, cotangent):
        def attend(*heads):
            return real * attention(*heads, distances, batch, a, reach, jnp.dtype(dtype), jnp.uint32(3))

        output, pull = jax.vjp(attend, q, k, v)
        return output, *pull(cotangent)

    return jax.jit(run), list(np.random.default_rng(0).normal(size=(4, len(real), a.heads, 8)).astype(dtype))


def results(*arguments, **keywords):
    run, inputs = program(*arguments, **keywords)
    return np.float32(run(*inputs))


@pytest.mark.parametrize(
    ("changes", "reach"),
    [
        ({"attention_dropout": 0.3}, Reach(window=40)),
        ({"attention_dropout": 0.1, "causal": True, "alibi": 8.0}, Reach()),
    ],
    ids=["a window", "ALiBi"],
)
def test_a_tpus_kernels_give_the_plain_outputs_gradients_and_masks(changes, reach):
    a = dataclasses.replace(PLAIN, **changes)
    assert_allclose(results(a, reach, fused=True), results(a, reach, fused=False), atol=1e-5)


def test_a_gpus_kernels_give_them_too_and_have_no_race(monkeypatch):
    monkeypatch.setattr(module, "_kernels", lambda: "gpu")
    a, reach = dataclasses.replace(PLAIN, attention_dropout=0.3, alibi=8.0), Reach()
    found, expected = results(a, reach, True, jnp.bfloat16, SHORT), results(a, reach, False, packing=SHORT)
    errors = np.linalg.norm((found - expected).reshape(4, -1), axis=1) / np.linalg.norm(
        expected.reshape(4, -1), axis=1
    )
    # A GPU's take only bfloat16, which keeps 8 bits.
    assert errors.max() < 2**-7


def test_a_tpus_kernels_lower(monkeypatch):
    monkeypatch.setattr(tpu, "platform", lambda: "tpu")
    a = dataclasses.replace(PLAIN, attention_dropout=0.1, alibi=8.0)
    run, inputs = program(a, Reach(), True, jnp.bfloat16)
    assert run.trace(*inputs).lower(lowering_platforms=("tpu",)).as_text().count("@tpu_custom_call") == 3


def test_a_few_queries_at_a_time_give_the_same_and_hold_no_whole_matrix(monkeypatch):
    relative = Relative(16, 512, normed=False, shares_weights=True, key_bias=False)
    a = dataclasses.replace(PLAIN, attention_dropout=0.1, relative=relative)
    tables = tuple(jnp.asarray(np.random.default_rng(1).normal(size=(2, 32, 2, 8)), np.float32))
    whole = results(a, Reach(window=200), False, distances=tables)
    monkeypatch.setattr(module, "_WHOLE_WIDTH", 256)
    run, inputs = program(a, Reach(window=200), False, distances=tables)
    assert_allclose(run(*inputs), whole, atol=1e-5)
    assert "512x512x" not in run.lower(*inputs).as_text()
