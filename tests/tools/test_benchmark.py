"""The benchmark's bookkeeping. Nothing here asserts a speed."""

import json

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode
from transformers import AutoModel

from sibe_jax.experiments.timing import work
from sibe_jax.experiments.timing.runner import Runner
from tools.benchmark import _rows
from tools.benchmarks.suites import OURS, Case


def test_counted_work_is_what_pytorch_counts(tiny_model):
    folder = tiny_model("distilbert")
    model = AutoModel.from_pretrained(folder, attn_implementation="eager")
    with FlopCounterMode(display=False) as counter:
        for length in (7, 30):
            model(torch.ones(1, length, dtype=torch.long))
    assert work.token_work(str(folder), [7, 30], 1) == {"units": 37, "flop": counter.get_total_flops()}


def test_typical_batches_span_the_lengths():
    lengths = np.random.default_rng(0).permutation(90).tolist()
    chosen = work.typical([np.array([i]) for i in range(90)], lengths, 3)
    assert [lengths[i] for i in chosen] == [15, 45, 75]


def test_a_job_runs_once_and_a_failure_is_not_kept(tiny_model, synthetic, tmp_path):
    texts = tmp_path / "texts.jsonl"
    texts.write_text("".join(json.dumps({"text": text, "label": 0}) + "\n" for text in synthetic.texts))
    runner, job = (
        Runner(tmp_path),
        {"model": str(tiny_model(max_position_embeddings=512)), "texts": str(texts), "count": 9},
    )
    result = runner.job("ours.encode", **job, precision="float32")
    assert result["units"] == sum(len(text.split()) + 2 for text in synthetic.texts[:9])
    assert runner.job("ours.encode", **job, precision="float32") == result
    assert "No module" in runner.job("nobody.encode")["failed"]
    assert len(list((tmp_path / "results").iterdir())) == 1


def test_speed_ups_compare_rates():
    ours = {"units": 100, "warm": 1, "cold": 3, "flop": 50, "peak_bytes": 1e9}
    results = {OURS: ours, "peer": {**ours, "units": 50, "warm": 2}}
    rows = _rows(Case("case", "tokens", "float32", results), {"float32": 100})
    assert (rows[0]["of matmul rate"], rows[1]["our speed-up"]) == ("50%", "4.00x")
