"""The graphs, SiBeGNN and sweeps on several devices, and their steps lowered for TPU and CUDA."""

import functools
import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sibe_jax import load_config
from sibe_jax.analysis.scoring.scores import Scorer
from sibe_jax.core.fit import Fit, Stored
from sibe_jax.experiments.sweep import Run, sweep
from sibe_jax.parallel.mesh import fetch

CASES = {
    "default": ("default", {}),
    "attention": ("default", {"gnn.layer": "gat", "gnn.persona_unsigned": False}),
    "approximate": ("default", {"graph.exact_up_to": 1, "graph.neighbours": 8}),
    "paper": ("paper", {}),
    "sampled": ("paper", {"graph.exact_up_to": 1, "graph.partners": 32, "gnn.weighted": True}),
    "listed": ("paper", {"graph.exact_up_to": 1, "graph.partners": 32, "graph.min_similarity": 0.8}),
}


def results(x, labels):
    found = {}
    for name, (recipe, changes) in CASES.items():
        config = load_config(recipe, {**changes, "gnn.epochs": 10})
        fit = Fit(x, labels, config, Stored(graph=Fit(x, labels, config).graph_arrays))
        graph = fit.graph
        found[f"{name} degrees"] = np.stack(fetch(graph.degrees))
        if recipe == "paper":
            bits = graph.tiles.positive.left if name == "listed" else graph.tiles.positive.bits
            assert {len(shard.data) for shard in bits.addressable_shards} == {len(bits) // jax.device_count()}
        else:
            found[f"{name} senders"] = np.stack(fetch(graph.senders))
        if name != "approximate":
            found |= {f"{name} curves": np.stack([*fit.curves.values()]), f"{name} persona": fit.persona}
        if name == "default":
            runs = [Run(config.override({"seed": seed})) for seed in range(3)]
            scorer = Scorer(None, np.ones(len(x), int), x, labels, None, 0)
            outcomes = {each.run: each.labels for each in sweep(runs, fit, scorer)}
            found["sweep labels"] = np.stack([outcomes[run] for run in runs])
    return found


def lower_every_step():
    """At the paper's size and RoBERTa-large's width, from shapes alone."""
    from sibe_jax.core.gnn import train as training
    from sibe_jax.core.gnn.model import Embedding, aggregate
    from sibe_jax.core.gnn.objective import Data, prepare_losses
    from sibe_jax.core.gnn.parts import parts_of
    from sibe_jax.core.gnn.problem import Problem
    from sibe_jax.core.graph import approximate, cells, edge_lists, edge_rule, search
    from sibe_jax.core.graph.neighbours import NeighbourGraph
    from sibe_jax.core.graph.signed import Signed
    from sibe_jax.core.graph.threshold import ThresholdGraph
    from sibe_jax.core.graph.tiles import Layout, Pairs, Rule, Tiles
    from sibe_jax.parallel.mesh import sharding

    def shape(*dimensions, dtype="float32", kind="replicated"):
        return jax.ShapeDtypeStruct(dimensions, dtype, sharding=sharding(kind))

    def placed(tree):
        return jax.tree.map(lambda leaf: shape(*leaf.shape, dtype=leaf.dtype), tree)

    def lower(function, *arguments, **static):
        exported = jax.export.export(function, platforms=("tpu", "cuda"))(*arguments, **static)
        assert exported.platforms == ("tpu", "cuda") and exported.nr_devices == 8

    nodes, width, size, tiled = 553_648, 1031, 8192, functools.partial(shape, kind="tiles")
    best = tiled(8, size, 21, dtype="int32"), tiled(8, size, 21)
    lower(search.improve, best, tiled(8, size, width), shape(size, width), shape(size, dtype="int32"))
    jobs = *[tiled(64, dtype="int32")] * 2, tiled(64, 256, dtype="int32"), tiled(64, 256)
    keys = shape(2000, 256, width, dtype="uint16"), shape(16384, width, dtype="uint16")
    lower(approximate.score_tiles, *keys, jobs, ranked=21)
    lower(cells._nearest_centre, tiled(64, 512, width), shape(6000, width, dtype="bfloat16"))
    lower(cells._nearest_signpost, tiled(64, 512, width), shape(6, 2000, width, dtype="bfloat16"))
    layout = Layout(shape(68, size, dtype="int32"), shape(nodes, dtype="int32"), shape(nodes, width))
    pairs = Pairs(tiled(1176, dtype="int32"), tiled(1176, dtype="int32"), tiled(1176))
    rule = Rule(tiled(1176, 2), pairs)
    lower(edge_rule.stored_bits, rule, layout)
    lower(edge_rule._moments, rule, layout)
    lower(edge_rule.sums_over, rule, layout, shape(nodes, 64))
    lower(edge_lists.thinned, rule, layout, shape(dtype="uint32"), chance=0.5)
    listed = edge_lists.Edges(*(tiled(32, 262_144, dtype=x) for x in ("int32", "int32", "float32")))
    tiles = Signed(listed, Tiles(tiled(1176, size // 8, size, dtype="uint8"), pairs))
    graphs = {
        "paper": ThresholdGraph(tiles, *[Signed(shape(nodes), shape(nodes))] * 2, layout, shape(0, 2)),
        "default": NeighbourGraph(*(Signed(*[shape(nodes, 20, dtype=x)] * 2) for x in ("int32", "float32"))),
    }
    for recipe, changes in (
        ("paper", {}),
        ("default", {}),
        ("default", {"gnn.layer": "gat", "gnn.depth": 2}),
    ):
        config, inputs = load_config(recipe, changes), shape(nodes, 64) if recipe == "default" else None
        problem = Problem(Data(shape(nodes, width), shape(nodes), graphs[recipe], inputs))
        if inputs is not None:
            messages = jax.eval_shape(functools.partial(aggregate, unsigned=True), graphs[recipe], inputs)
            problem = Problem(problem.data, placed(messages))
        parts, embedding = parts_of(config), Embedding(shape(nodes, 16), shape(nodes, 32), shape(nodes))
        losses, optimizer = placed(parts.numbers_as(np.float32))
        prepared = placed(jax.eval_shape(prepare_losses, losses, embedding, problem.data))
        state, epoch = (
            placed(training.first_state(parts, config.gnn, nodes, 0, np.float32)),
            shape(dtype="int32"),
        )
        if recipe == "default":
            lower(jax.jit(prepare_losses), losses, embedding, problem.data)
        lower(jax.jit(training.run_chunk), state, epoch, problem, prepared, losses, optimizer, epoch)
        lower(jax.jit(training.embed_all), state.best, problem)


def on_eight_devices(*arguments):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "8", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run(
        [sys.executable, __file__, *arguments], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def test_one_and_eight_devices_agree(make_synthetic, tmp_path):
    data = make_synthetic(331)
    np.savez(tmp_path / "given.npz", x=data.vectors, labels=data.beliefs)
    on_eight_devices(tmp_path / "given.npz", tmp_path / "found.npz")
    eight = np.load(tmp_path / "found.npz")
    for name, one in results(data.vectors, data.beliefs).items():
        if name.endswith(("senders", "labels")):
            assert_array_equal(eight[name], one, name)
        else:
            assert_allclose(eight[name], one, rtol=1e-5, atol=1e-4, err_msg=name)


def test_every_step_lowers_for_tpu_and_cuda():
    assert "lowered" in on_eight_devices()


if __name__ == "__main__":
    assert jax.device_count() == 8
    if len(sys.argv) > 1:
        np.savez(sys.argv[2], **results(**np.load(sys.argv[1])))
    else:
        # The steps choose their tile sizes by the backend.
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(jax, "default_backend", lambda: "tpu")
            lower_every_step()
        print("lowered")
