"""Each compiled transformer step lowers for TPU and CUDA at RoBERTa-large's shapes. Nothing is run."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AbstractMesh, NamedSharding

from sibe_jax.core.classifier import steps
from sibe_jax.core.encoders.adapters import new_adapters
from sibe_jax.core.encoders.families import architecture_of
from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.core.encoders.model import Hidden, apply_block, build_blocks, pool
from sibe_jax.core.encoders.packing import Batch, row_widths
from sibe_jax.core.encoders.pooling import Pooling
from sibe_jax.parallel.mesh import AXIS, SHARDINGS
from sibe_jax.parallel.shards import weights_kind
from tests.support.families import CASES, LABELS

LARGE = architecture_of(
    {
        "model_type": "roberta",
        "vocab_size": 50265,
        "hidden_size": 1024,
        "num_hidden_layers": 24,
        "num_attention_heads": 16,
        "intermediate_size": 4096,
        "max_position_embeddings": 514,
        "type_vocab_size": 1,
    },
    "roberta-large",
)
PLATFORMS = ("tpu", "cuda")


class Abstract:
    """Shapes on a mesh of devices that aren't there."""

    def __init__(self, devices, shape, slots):
        self.devices, self.mesh = devices, AbstractMesh((devices,), (AXIS,))
        self.tokens, self.slots = devices * sum(row_widths(shape)), devices * slots
        ids, origins = (self.array([self.tokens], dtype) for dtype in (np.int32, np.uint32))
        self.batch = Batch(shape, ids, ids, ids, origins, self.array([self.slots], np.int32))

    def array(self, shape, dtype=np.float32, kind="batches"):
        layout = NamedSharding(self.mesh, SHARDINGS[kind if shape else "replicated"])
        return jax.ShapeDtypeStruct(shape, dtype, sharding=layout)

    def blocks(self, precision, sharded):
        """Each distinct program: a block, its input, whether it is pooled, and its lengths."""
        embeddings, layer, *_, head = build_blocks(LARGE, 2, jnp.dtype(precision))
        x, firsts = (Hidden(self.array([rows, LARGE.width])) for rows in (self.tokens, self.slots))
        for block, *rest in (
            (embeddings, None, False),
            (layer, x, False),
            (layer, x, True),
            (head, firsts, False),
        ):
            lengths = tuple(leaf.shape[0] for leaf in jax.tree.leaves(block)) if sharded else None
            yield self._weights(block, lengths), *rest, lengths

    def _weights(self, block, lengths):
        def one(leaf):
            rows, *rest = leaf.shape
            return self.array(
                [rows + (-rows % self.devices if lengths else 0), *rest], kind=weights_kind(lengths)
            )

        return jax.tree.map(one, block)

    def lowered(self, function, *arguments):
        """The program's text, and the shapes of its results."""
        exported = jax.export.export(function, platforms=PLATFORMS)(*arguments)
        assert (exported.platforms, exported.nr_devices) == (PLATFORMS, self.devices)
        results = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in exported.out_avals]
        return exported.mlir_module(), jax.tree.unflatten(exported.out_tree, results)


def collectives(text):
    return {name for name in ("all_gather", "all_reduce", "reduce_scatter") if f"stablehlo.{name}" in text}


@pytest.mark.parametrize("devices", [1, 8])
@pytest.mark.parametrize("precision", ["bfloat16", "float32"])
def test_encoding_lowers_and_needs_no_collective(devices, precision):
    on = Abstract(devices, ((64, 512),), 8192)
    for block, x, pooled, _ in on.blocks(precision, sharded=False):
        text, output = on.lowered(apply_block, block, x, on.batch, None, pooled)
        assert not collectives(text)
    assert output.rows.shape == (on.slots, 2)
    text, outputs = on.lowered(pool, Hidden(on.array([on.tokens, LARGE.width])), on.batch, LARGE, Pooling())
    assert not collectives(text)
    assert [output.shape for output in jax.tree.leaves(outputs)] == [(on.slots, LARGE.width)] * 2


@pytest.mark.parametrize(
    ("devices", "precision", "sharded"),
    [(1, "float32", False), (8, "bfloat16", False), (8, "bfloat16", True)],
)
def test_fine_tuning_lowers_with_the_collectives_of_its_layout(devices, precision, sharded):
    on = Abstract(devices, ((1, 512), (2, 128)), 16 // devices)
    seed, scalar = on.array([], np.uint32), on.array([])
    gathers, sums = ({"all_gather"}, {"reduce_scatter"}) if sharded else (set(), {"all_reduce"})
    for block, x, pooled, lengths in on.blocks(precision, sharded):
        call = block, x, on.batch, seed, pooled, lengths, None
        assert collectives(on.lowered(apply_block, *call)[0]) == gathers
        text, (output, pullback) = on.lowered(steps.forward, *call)
        assert collectives(text) == gathers
        cotangent = Hidden(on.array(output.rows.shape))
        for function, arguments, expected in (
            (steps.backward, (pullback, cotangent, None), sums),
            (steps.backward, (pullback, cotangent, block), sums),
            (steps.forward_and_backward, (*call, cotangent, block), gathers | sums),
        ):
            text, (gradient, _, _) = on.lowered(function, *arguments)
            assert devices == 1 or collectives(text) == expected
            assert jax.tree.all(jax.tree.map(lambda a, b: a.shape == b.shape, gradient, block))
        on.lowered(steps.blend, block, block, scalar)
    on.lowered(steps._loss_and_cotangent, cotangent, on.array([on.slots, 2]), on.array([], np.int32))
    on.lowered(steps._clip_scale, [scalar] * (LARGE.depth + 2), scalar)


@pytest.mark.parametrize("case", ["deberta v1", "deberta v3", "modernbert", "llama 3.2", "mpt"])
def test_the_other_families_layers_lower_with_and_without_lora(tiny_model, case):
    family, changes = CASES[case]
    a, on = find_checkpoint(tiny_model(family, LABELS, **changes)).architecture, Abstract(8, ((2, 64),), 2)
    layer = build_blocks(a, 2, jnp.dtype("bfloat16"))[2]
    table = on.array([8 * 2 * a.relative.span, a.width]) if a.relative else None
    x, seed = Hidden(on.array([on.tokens, a.width]), table), on.array([], np.uint32)
    for adapters in (None, new_adapters(layer, 2, np.random.default_rng(0))):
        weights, own = jax.tree.map(lambda leaf: on.array(leaf.shape, kind="replicated"), (layer, adapters))
        call = weights, x, on.batch, seed, False, None, own
        assert collectives(on.lowered(steps.forward_and_backward, *call, x, None)[0]) == {"all_reduce"}
