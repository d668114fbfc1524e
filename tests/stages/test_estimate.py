"""The estimate before a run, and the refusal of what can't fit."""

import dataclasses
import re

import numpy as np
import pytest

from sibe_jax import load_config
from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.parallel import machine
from sibe_jax.parallel.memory import GIB
from sibe_jax.parallel.mesh import as_accelerator
from sibe_jax.stages import estimate, finetune
from sibe_jax.stages.estimate import after_encoding, refusal
from sibe_jax.study.costs import Machine, Size
from tests.support.commands import QUICK, sibe

LAPTOP = Machine(500e9, 1000e9, False, 1, 8 * GIB, float("inf"))


def stage_2(config, nodes=500_000):
    return after_encoding(Size(nodes, nodes, 170 * nodes, 391), config, LAPTOP)


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_memory_grows_no_faster_than_the_corpus(recipe):
    config = load_config(recipe)
    for small, large in zip(stage_2(config), stage_2(config, 5_000_000), strict=True):
        assert small.fits(LAPTOP)
        assert large.peak(LAPTOP) <= 10 * small.peak(LAPTOP)


def test_an_exact_graph_that_is_too_large_is_pointed_to_the_sampled_one():
    config = load_config("paper", {"graph.exact_up_to": 600_000})
    too_large = next(cost for cost in stage_2(config) if not cost.fits(LAPTOP))
    assert "It would fit with --config.graph.exact_up_to=1." in refusal(too_large, LAPTOP, config, stage_2)


def test_a_large_model_is_pointed_to_rematerialisation():
    base, config = find_checkpoint("FacebookAI/roberta-base").architecture, load_config()

    def tuning(config):
        return [finetune.cost(base, [512] * 10, 2000, config, LAPTOP)]

    assert not tuning(config)[0].fits(LAPTOP)
    assert "--config.devices.rematerialise=True" in refusal(tuning(config)[0], LAPTOP, config, tuning)


def test_on_an_accelerator_the_estimate_only_warns_and_the_compiler_refuses(
    synthetic, tmp_path, monkeypatch, capsys
):
    small = dataclasses.replace(LAPTOP, accelerated=True, host_bytes=1, device_bytes=1)
    monkeypatch.setattr(estimate, "measure_machine", lambda _: small)
    monkeypatch.setattr(machine, "device_bytes", lambda: 1000)
    np.save(tmp_path / "vectors.npy", synthetic.vectors)
    flags = {"input": synthetic.write_csv(tmp_path / "chat.csv"), "embeddings": tmp_path / "vectors.npy"}
    for recipe, work in (("paper", "The threshold graph"), ("default", "SiBeGNN")):
        with as_accelerator(), pytest.raises(SystemExit, match=f"{work} needs .* and a device has"):
            sibe("run", workdir=tmp_path / recipe, config=recipe, belief_column="label", **flags)
        assert "so the run goes on" in capsys.readouterr().err


def test_a_run_is_refused_before_any_model_runs_and_otherwise_estimated_first(synthetic, tmp_path, capsys):
    flags = {"input": synthetic.write_csv(tmp_path / "chat.csv"), "belief_column": "label"}
    with pytest.raises(SystemExit, match=r"needs about \d\.\d GiB, and this run may use 0\.5\. No setting"):
        sibe("run", *QUICK, "--config.devices.memory_gib=0.5", workdir=tmp_path / "run", **flags)
    assert not list((tmp_path / "run" / "stages").glob("results/encode*"))
    capsys.readouterr()
    sibe("embed", "--config.devices.memory_gib=0", workdir=tmp_path / "run")
    assert re.search(
        r"Estimate: about \d+ s and \d\.\d GiB\n.*encode-\w+: done", capsys.readouterr().err, re.S
    )
