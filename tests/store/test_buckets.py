"""Workdirs in a bucket, and on several hosts."""

import contextlib
import shutil
import types

import fsspec
import pytest

from sibe_jax import InputError
from sibe_jax.store import lease
from sibe_jax.store.disk import write_json
from sibe_jax.store.workdir import Workdir
from tests.support.bucket import Bucket
from tests.support.processes import free_address, run_together
from tests.support.stages import stage


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """`with machine(name) as workdir:` opens the one bucket, with that machine's own local copy."""

    @contextlib.contextmanager
    def opened(name):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / name))
        workdir = Workdir.at(f"bucket://{tmp_path / 'bucket'}")
        with workdir.locked():
            yield workdir

    return opened


def table(workdir, key):
    return stage(workdir, "s", key, lambda out: {"size": (out / "t.csv").write_text(key)})


def test_results_pass_between_machines_and_are_fetched_once(machine, tmp_path, monkeypatch):
    with machine("a") as workdir:
        first = table(workdir, "one")
        write_json(workdir / "metrics.json", 1)
        assert (tmp_path / "bucket/metrics.json").exists()
        (workdir / "other.txt").write_text("other")
    with machine("b") as workdir:
        assert (
            workdir.results.find("s", "one").id == first.id and (workdir / "other.txt").read_text() == "other"
        )
        assert workdir.address("t.csv") == f"bucket://{tmp_path}/bucket/t.csv"
        table(workdir, "two")
    (tmp_path / "bucket/other.txt").unlink()
    with machine("a") as workdir:
        assert (workdir / "t.csv").read_text() == "two" and not (workdir / "other.txt").exists()
    assert (tmp_path / "a/sibe-jax/workdirs").stat().st_mode & 0o777 == 0o700
    monkeypatch.setattr(Bucket, "get_file", None)
    monkeypatch.setattr(Bucket, "put_file", None)
    with machine("a") as workdir:
        assert workdir.results.find("s", "two")


def test_a_table_uploaded_during_a_run_is_kept(machine, tmp_path):
    with machine("a") as workdir:
        table(workdir, "one")
        (tmp_path / "bucket/t.csv").write_text("my notes")
        table(workdir, "two")
    assert sorted(path.read_text() for path in tmp_path.glob("bucket/*.csv")) == ["my notes", "two"]


def test_clearing_the_cache_during_a_run_deletes_nothing_in_the_bucket(machine, tmp_path):
    with pytest.raises(InputError, match="was deleted during the run"), machine("a") as workdir:
        table(workdir, "one")
        shutil.rmtree(tmp_path / "a")
    assert (tmp_path / "bucket/t.csv").read_text() == "one"


def test_a_run_that_was_taken_for_dead_writes_no_more(machine, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 3600)
    monkeypatch.setattr(lease, "time", types.SimpleNamespace(sleep=lambda _: None))
    with pytest.raises(InputError, match="taken over"), machine("a") as paused:
        with machine("b") as workdir:
            table(workdir, "b")
        table(paused, "a")
    assert (tmp_path / "bucket/t.csv").read_text() == "b"


def test_a_machine_takes_back_its_own_lock_without_waiting(machine, tmp_path, monkeypatch):
    with machine("a"):
        left_by_a_kill = (lock := tmp_path / "bucket/stages/leases/0").read_bytes()
    lock.write_bytes(left_by_a_kill)
    monkeypatch.setattr(lease, "time", None)
    with machine("a"):
        assert [path.name for path in lock.parent.iterdir()] == ["1"]


def test_a_missing_gcsfs_names_the_extra(monkeypatch):
    def missing(*_, **__):
        raise ImportError

    monkeypatch.setattr(fsspec, "url_to_fs", missing)
    with pytest.raises(InputError, match=r"pip install '.\[gcs\]'"):
        Workdir.at("gs://bucket/run")


HOST = """
import sys, numpy as np
from sibe_jax import InputError
from sibe_jax.parallel import hosts
from sibe_jax.parallel.joining import connect
from sibe_jax.parallel import mesh
from sibe_jax.store.checkpoints import Checkpoints
from sibe_jax.store.workdir import Workdir
from tests.support import bucket
from tests.support.stages import stage

def alone(out):
    (out / "a.txt").write_text(f"host {sys.argv[2]} of {hosts.count()}")
    return {}

def together(out):
    checkpoints = Checkpoints(workdir.results.partial("b", "key"), 0)
    x = mesh.place(np.arange(4.0), "batches")
    if not (restored := checkpoints.restore([x * 0])):
        checkpoints.save(7, [x])
        hosts.barrier("saved")
        raise KeyboardInterrupt
    step, (y,) = restored
    (out / "b.txt").write_text(f"{step} {mesh.fetch(y)} {y.sharding.is_equivalent_to(x.sharding, 1)}")
    return {"host": hosts.index()}

def refuse(out):
    raise InputError("Only the writer knows this.")

with connect(sys.argv[1], 2, sys.argv[2]):
    for location in sys.argv[3:]:
        for attempt in range(2):
            workdir = Workdir.at(location)
            try:
                with workdir.locked():
                    first = stage(workdir, "a", "key", alone)
                    second = stage(workdir, "b", "key", together, on_all_hosts=True)
                    texts = (first / "a.txt").read_text(), (second / "b.txt").read_text()
                    print("saw", *texts, second.facts, flush=True)
            except KeyboardInterrupt:
                pass
    with workdir.locked():
        stage(workdir, "c", "key", refuse)
"""


def test_two_hosts_share_stages_checkpoints_and_errors(tmp_path):
    address, locations = free_address(), [tmp_path / "shared", f"bucket://{tmp_path / 'bucket'}"]
    commands = [["-c", HOST, address, host, *locations] for host in (0, 1)]
    for process in run_together(commands, XDG_CACHE_HOME=str(tmp_path / "cache")):
        lines = [line for line in process.stdout.splitlines() if line.startswith("saw")]
        assert lines == ["saw host 0 of 1 7 [0. 1. 2. 3.] True {'host': 0}"] * 2, process.stderr
        assert process.returncode == 1 and "Only the writer knows this." in process.stderr
