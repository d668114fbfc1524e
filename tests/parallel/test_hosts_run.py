"""A whole `sibe run`, with fine-tuning, and a sweep, in one process and in two."""

import json

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
from numpy.testing import assert_allclose

from tests.support.processes import free_address, outputs_of

# Runs the command, then prints what it listened on and which files of the workdir it changed.
WATCHED = """
import jax, json, os, sys, psutil
from jax._src import clusters, distributed
from sibe_jax.bin.sibe import main

def refuse(*_, **__):
    raise AssertionError("looked for other hosts")

clusters.ClusterEnv.auto_detect_unset_distributed_params = refuse
if "--hosts=2" not in sys.argv:
    distributed.State.initialize = refuse
workdir, changed = next(x for x in sys.argv if x.startswith("--workdir=")).split("=")[1], set()

def watch(event, arguments):
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if writes or event in ("os.mkdir", "os.rename", "os.remove", "os.rmdir", "shutil.rmtree"):
        changed.update(str(path) for path in arguments[:2] if str(path).startswith(workdir))

sys.addaudithook(watch)
with jax.thread_guard(True):
    main(sys.argv[1:])
ports = [c.laddr for c in psutil.Process().net_connections() if c.status == psutil.CONN_LISTEN]
print(json.dumps({"ports": ports, "changed": sorted(changed)}))
"""
SLURM = {
    "SLURM_JOB_ID": "7",
    "SLURM_STEP_NODELIST": "localhost",
    "SLURM_STEP_NUM_NODES": "2",
    "SLURM_NTASKS": "2",
    "SLURM_PROCID": "1",
    "SLURM_LOCALID": "0",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("hosts")


@pytest.fixture(scope="module")
def command(folder, tiny_model, make_synthetic):
    file, model = make_synthetic(121).write_csv(folder / "chat.csv"), tiny_model("distilbert", noise=0)
    settings = {
        "precision": "float32",
        "classifier.model": model,
        "classifier.epochs": 6,
        "classifier.learning_rate": 1e-2,
        "classifier.batch_size": 15,
        "embed.model": tiny_model("distilbert"),
        "embed.feature_weight": 0,
        "gnn.epochs": 10,
        "gnn.orth_weight": 1,
    }
    flags = [f"--config.{name}={value}" for name, value in settings.items()]
    return ["-c", WATCHED, "run", f"--input={file}", f"--labelled={file}", *flags]


@pytest.fixture(scope="module")
def one(folder, command):
    return outputs_of([[*command, f"--workdir={folder / 'one'}"]], **SLURM)[0]


@pytest.fixture(scope="module")
def two(folder, command):
    layout = ["--config.devices.shard_weights=true", "--config.devices.checkpoint_seconds=1"]
    return on_two_hosts([*command, *layout], folder)


def on_two_hosts(command, folder):
    flags = [f"--workdir={folder / 'two'}", f"--coordinator={free_address()}", "--hosts=2"]
    return outputs_of([[*command, *flags, f"--host_id={host}"] for host in (0, 1)])


def watched(output):
    return json.loads(output.splitlines()[-1])


def test_a_single_host_opens_no_port_and_looks_for_no_cluster_even_under_slurm(one):
    assert watched(one)["ports"] == []
    assert watched(one)["changed"]


@pytest.mark.usefixtures("one", "two")
def test_two_hosts_give_one_hosts_results(folder):
    alone, together = (
        pyarrow.parquet.read_table(folder / name / "messages.parquet").to_pydict() for name in ("one", "two")
    )
    for name in ("belief_prob", "margin"):
        assert_allclose(together.pop(name), alone.pop(name), rtol=0, atol=1e-4)
    assert together == alone
    assert len(set(alone["archetype"])) > 1
    for file in ("persona.npy", "belief.npy"):
        assert_allclose(np.load(folder / "two" / file), np.load(folder / "one" / file), rtol=0, atol=1e-4)


def test_only_the_first_host_writes_and_reports(two):
    writer, other = two
    assert any(path.endswith("metrics.json") for path in watched(writer)["changed"])
    # Each host writes its own shards of a checkpoint.
    assert [path for path in watched(other)["changed"] if ".orbax-checkpoint-tmp" not in path] == []
    assert "archetype" in writer.lower()
    assert "archetype" not in other.lower()


@pytest.mark.usefixtures("two")
def test_a_sweep_on_two_hosts_repeats_the_run(folder):
    sweep = ["-c", WATCHED, "ablate", "--seeds=1", "--grid=gnn.orth_weight=0,1"]
    assert watched(on_two_hosts(sweep, folder)[1])["changed"] == []
    rows = pd.read_csv(folder / "two" / "ablations" / "grid_runs.csv")
    scores = json.loads((folder / "two" / "metrics.json").read_text())["scores"]
    assert rows.k[1] == scores["k"]
    assert rows.silhouette[1] == pytest.approx(scores["silhouette"], abs=1e-4)
    assert rows.silhouette[0] != pytest.approx(scores["silhouette"], abs=1e-4)
