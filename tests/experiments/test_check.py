"""`sibe check` on a tiny model, with its jobs run in this process. Nothing here asserts a speed."""

import numpy as np
import pytest

from sibe_jax.errors import InputError
from sibe_jax.experiments import check as module
from sibe_jax.experiments.timing import agreement, worker
from sibe_jax.experiments.timing.runner import Runner

TINY = module.Sizes("tiny", 8, 1, 200, compared="tiny")


@pytest.fixture
def in_process(monkeypatch):
    monkeypatch.setattr(Runner, "job", lambda _, function, **job: worker.run({"function": function, **job}))
    monkeypatch.setattr(worker, "_WARM_SECONDS", 1e-9)
    for name, size in {"_TEXTS": 16, "_NODES": 200, "_POINTS": 300}.items():
        monkeypatch.setattr(agreement, name, size)


def test_every_stage_has_a_row_and_one_that_disagrees_fails_the_check(in_process, monkeypatch, tmp_path):
    def off_on_the_devices(path, **arrays):
        if str(path).endswith("results-0.npz"):
            arrays["epoch"] = arrays["epoch"] * 1.001
        save(path, **arrays)

    save, output = np.savez, tmp_path / "check.md"
    monkeypatch.setattr(np, "savez", off_on_the_devices)
    with pytest.raises(InputError, match=r"Not right on this machine: SiBeGNN, 200 texts\. The table"):
        module.check(output, TINY)
    rows = [line for line in output.read_text().splitlines() if line.startswith("|")][2:]
    assert [row.split("|")[2].strip() for row in rows] == ["ok", "ok", "ok", "ok", "DISAGREES", "ok"]
    assert [" on cpu" in row for row in rows] == [True] * 5 + [False]


def test_someone_elses_file_is_not_replaced(tmp_path):
    (notes := tmp_path / "notes.md").write_text("# My notes")
    with pytest.raises(InputError, match="not an earlier check's table"):
        module.check(notes)
    assert notes.read_text() == "# My notes"
