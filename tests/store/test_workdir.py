"""Stage results are reused, replaced whole, and never put over a user's files."""

import json
import os

import numpy as np
import pyarrow.parquet
import pytest
import safetensors.numpy

from sibe_jax import InputError
from sibe_jax.store import mirror
from sibe_jax.store.workdir import Workdir, replacing
from tests.support.disks import files_under, flip_a_byte
from tests.support.processes import outputs_of

OUTPUTS = ("a.txt", "folder")


def run(root, key, content, fail=False):
    """Returns the result, whose facts hold the content of the call that built it."""

    def build(out):
        (out / "a.txt").write_text(content)
        if fail:
            raise KeyboardInterrupt
        (out / "folder").mkdir()
        (out / "folder" / content).write_text(content)
        return {"content": content}

    return Workdir(root).stage("example", key, OUTPUTS, build)


def test_a_stage_is_reused_until_its_key_changes(tmp_path):
    first = run(tmp_path, "key", "one")
    assert run(tmp_path, "key", "two") == first
    assert run(tmp_path, "other", "two").digest != first.digest
    assert [path.name for path in (tmp_path / "folder").iterdir()] == ["two"]
    assert run(tmp_path, "third", "one").digest == first.digest


def test_a_moved_workdir_is_still_reused(tmp_path):
    first = run(tmp_path / "old", "key", "one")
    assert run((tmp_path / "old").rename(tmp_path / "new"), "key", "two") == first


@pytest.mark.parametrize("file", ["a.txt", "folder/one"])
@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_text("o")])
def test_a_lost_or_cut_file_is_rebuilt(tmp_path, file, damage):
    run(tmp_path, "key", "one")
    damage(tmp_path / file)
    assert run(tmp_path, "key", "two").facts == {"content": "two"}


def test_an_interrupted_stage_leaves_the_last_result(tmp_path):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    first, before = run(tmp_path, "key", "one"), contents()
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, "other", "two", fail=True)
    assert contents() == before
    assert run(tmp_path, "key", "three") == first


def test_a_stage_that_forgets_an_output_replaces_nothing(tmp_path):
    def only_the_first(out):
        (out / "a.txt").write_text("two")
        return {}

    first = run(tmp_path, "key", "one")
    with pytest.raises(FileNotFoundError):
        Workdir(tmp_path).stage("example", "other", OUTPUTS, only_the_first)
    assert run(tmp_path, "key", "new") == first


@pytest.mark.parametrize("kind", ["local", "bucket"])
def test_a_kill_at_any_file_operation_loses_nothing_of_the_users(tmp_path, kind):
    outcomes = json.loads(outputs_of([["-m", "tests.support.killed_stage", tmp_path, kind]])[0])
    assert outcomes.keys() == {"new built", "new reused", "old built", "old reused"}


@pytest.mark.parametrize("size", [10, 2**22])
def test_damage_that_keeps_a_files_size_and_date_is_found(tmp_path, size):
    def stage():
        def build(out):
            (out / "stages/x.npy").write_bytes(bytes(size))
            return {}

        Workdir(tmp_path).stage("example", "key", ("stages/x.npy",), build)

    stage()
    path, before = tmp_path / "stages/x.npy", (tmp_path / "stages/x.npy").stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(b"1" * size)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    stage()
    assert path.read_bytes() == bytes(size)


def test_a_stage_that_trips_on_silent_damage_names_the_file(tmp_path, monkeypatch):
    def write(out):
        np.savez(out / "stages/x.npz", x=np.zeros(2**20))
        return {}

    def both():
        workdir = Workdir(tmp_path)
        workdir.stage("first", "key", ("stages/x.npz",), write)
        return workdir.stage("second", "key", (), lambda _: {"sum": np.load(path)["x"].sum()})

    # A failing disk changes no dates.
    monkeypatch.setattr(mirror, "stamp", lambda path: [path.stat().st_size])
    Workdir(tmp_path).stage("first", "key", ("stages/x.npz",), write)
    flip_a_byte(path := tmp_path / "stages/x.npz")
    with pytest.raises(InputError, match=r"x\.npz is damaged"):
        both()
    assert both().facts == {"sum": 0}


WRITERS = {
    "python": lambda path, x: path.write_bytes(x.tobytes()),
    "npy": lambda path, x: np.save(path, x),
    "npz": lambda path, x: np.savez(path, x=x),
    "parquet": lambda path, x: pyarrow.parquet.write_table(pyarrow.table({"x": x}), path),
    "safetensors": lambda path, x: safetensors.numpy.save_file({"x": x}, path),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_full_disk_is_named_and_the_last_result_is_kept(tmp_path, writer):
    first, x = run(tmp_path, "key", "one"), np.random.default_rng(0).random(2**18)
    with pytest.raises(InputError, match="no room left"), files_under(2**20):
        Workdir(tmp_path).stage("example", "other", OUTPUTS, lambda out: WRITERS[writer](out / "a.txt", x))
    assert run(tmp_path, "key", "two") == first
    assert not list(tmp_path.glob("stages/scratch/*"))


def test_a_stages_files_are_on_the_disk_before_they_are_moved_in(tmp_path, monkeypatch):
    flushed, replace = set(), os.replace

    def checked(source, target):
        assert os.lstat(source).st_ino in flushed, source
        replace(source, target)

    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.add(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(os, "replace", checked)
    run(tmp_path, "key", "one")
    assert {(tmp_path / name).stat().st_ino for name in ("", "folder", "stages")} <= flushed


def test_unfinished_work_lasts_until_the_key_changes_or_the_stage_ends(tmp_path):
    workdir = Workdir(tmp_path)
    (first := workdir.partial("example", "a")).mkdir(parents=True)
    assert workdir.partial("example", "a").exists()
    (second := workdir.partial("example", "b")).mkdir()
    assert not first.exists()
    run(tmp_path, "b", "one")
    assert not second.exists()


def test_each_stage_has_its_own_peak_memory(tmp_path):
    script = """
import json, sys, numpy
from sibe_jax.store.workdir import Workdir
for workdir in Workdir.at(sys.argv[1]), Workdir.at(sys.argv[1]):
    for name, size in ("large", 2**28), ("small", 1):
        workdir.stage(name, "key", (), lambda _: {"sum": int(numpy.ones(size, bool).all())})
print(json.dumps({name: workdir.read(name) for name in ("large", "small")}))
"""
    costs = json.loads(outputs_of([["-c", script, tmp_path]])[0])
    assert 0 < costs["small"]["peak_bytes"] < 2**28 < costs["large"]["peak_bytes"] < 2**29


def test_a_file_is_replaced_only_once_whole(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as partial:
        partial.write_text("ne")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_users_own_file_is_never_replaced(tmp_path):
    (tmp_path / "a.txt").write_text("mine")
    with pytest.raises(InputError, match=r"a\.txt was not written by sibe"):
        run(tmp_path, "key", "one")
    assert (tmp_path / "a.txt").read_text() == "mine"


def test_one_run_at_a_time(tmp_path):
    with Workdir(tmp_path).locked(), pytest.raises(InputError, match="Another"), Workdir(tmp_path).locked():
        pass
    with Workdir(tmp_path).locked():
        assert run(tmp_path, "key", "one").facts == {"content": "one"}


@pytest.mark.parametrize(("record", "complaint"), [("{", "damaged"), (json.dumps({"format": 99}), "upgrade")])
def test_an_unreadable_record_says_what_to_do(tmp_path, record, complaint):
    run(tmp_path, "key", "one")
    (tmp_path / "stages" / "example.json").write_text(record)
    with pytest.raises(InputError, match=complaint):
        run(tmp_path, "key", "one")


def test_an_edited_table_survives_a_rerun(tmp_path):
    def run(key):
        def build(out):
            (out / "table.csv").write_text(key)
            return {}

        Workdir(tmp_path).stage("cluster", key, ("table.csv",), build)

    run("a")
    run("b")
    (tmp_path / "table.csv").write_text("b, and my notes")
    run("b")
    assert (tmp_path / "table.csv").read_text() == "b, and my notes"
    run("c")
    assert sorted(path.read_text() for path in tmp_path.glob("*.csv")) == ["b, and my notes", "c"]
