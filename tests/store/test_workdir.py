"""Stage results are reused, replaced whole, and never put over a user's files."""

import json
import os

import numpy as np
import pyarrow.parquet
import pytest
import safetensors.numpy

from sibe_jax import InputError
from sibe_jax.store import mirror
from sibe_jax.store.disk import replacing
from sibe_jax.store.workdir import Workdir
from tests.support.disks import files_under, flip_a_byte
from tests.support.processes import outputs_of
from tests.support.stages import stage


def run(root, key, content, fail=False):
    """Returns the result, whose facts hold the content of the call that built it."""

    def build(out):
        (out / "a.txt").write_text(content)
        if fail:
            raise KeyboardInterrupt
        (out / "folder").mkdir()
        (out / "folder" / content).write_text(content)
        return {"content": content}

    return stage(Workdir(root), "example", key, build)


def test_a_stage_is_reused_until_its_key_changes(tmp_path):
    first = run(tmp_path, "key", "one")
    assert run(tmp_path, "key", "two") == first
    assert run(tmp_path, "other", "two").digest != first.digest
    assert [path.name for path in (tmp_path / "folder").iterdir()] == ["two"]
    assert run(tmp_path, "third", "one").digest == first.digest


def test_going_back_to_an_earlier_key_builds_nothing(tmp_path):
    first, _ = run(tmp_path, "key", "one"), run(tmp_path, "other", "two")
    assert run(tmp_path, "key", "three") == first and (tmp_path / "a.txt").read_text() == "one"


def test_building_again_keeps_the_result_that_was_there(tmp_path):
    first, results = run(tmp_path, "key", "one"), Workdir(tmp_path).results
    second = results.get("example", "key", lambda _: {"content": "two"}, again=True)
    assert results.find("example", "key") == second != first == results.with_id(first.id)


def test_a_moved_workdir_is_still_reused(tmp_path):
    first = run(tmp_path / "old", "key", "one")
    assert run((tmp_path / "old").rename(tmp_path / "new"), "key", "two").id == first.id


@pytest.mark.parametrize("file", ["a.txt", "folder/one"])
@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_text("o")])
def test_a_lost_or_cut_file_is_copied_again_or_rebuilt(tmp_path, file, damage):
    first = run(tmp_path, "key", "one")
    damage(tmp_path / file)
    assert run(tmp_path, "key", "two") == first and (tmp_path / file).read_text() == "one"
    damage(first / file)
    assert run(tmp_path, "key", "two").facts == {"content": "two"}


def test_an_interrupted_stage_leaves_the_last_result(tmp_path):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*.*") if path.is_file()}

    first, before = run(tmp_path, "key", "one"), contents()
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, "other", "two", fail=True)
    assert contents() == before
    assert run(tmp_path, "key", "three") == first


@pytest.mark.parametrize("kind", ["local", "bucket"])
def test_a_kill_at_any_file_operation_loses_nothing_of_the_users(tmp_path, kind):
    outcomes = json.loads(outputs_of([["-m", "tests.support.killed_stage", tmp_path, kind]])[0])
    assert outcomes.keys() == {"new built", "new reused", "old reused"}


@pytest.mark.parametrize("size", [10, 2**22])
def test_damage_that_keeps_a_files_size_and_date_is_found(tmp_path, size):
    def stage():
        return Workdir(tmp_path).results.get(
            "example", "key", lambda out: {"size": (out / "x.npy").write_bytes(bytes(size))}
        )

    path = stage() / "x.npy"
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(b"1" * size)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    stage()
    assert path.read_bytes() == bytes(size)


def test_a_stage_that_trips_on_silent_damage_names_the_file(tmp_path, monkeypatch):
    def write(out):
        np.savez(out / "x.npz", x=np.zeros(2**20))
        return {}

    def both():
        workdir = Workdir(tmp_path)
        workdir.results.get("first", "key", write)
        return workdir.results.get("second", "key", lambda _: {"sum": np.load(path)["x"].sum()})

    # A failing disk changes no dates.
    monkeypatch.setattr(mirror, "stamp", lambda path: [path.stat().st_size])
    flip_a_byte(path := Workdir(tmp_path).results.get("first", "key", write) / "x.npz")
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
        stage(Workdir(tmp_path), "example", "other", lambda out: WRITERS[writer](out / "a.txt", x))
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


def test_unfinished_work_lasts_until_its_own_result_is_finished(tmp_path):
    first, second = (Workdir(tmp_path).results.partial("example", key) for key in "ab")
    first.mkdir(parents=True)
    second.mkdir()
    run(tmp_path, "b", "one")
    assert first.exists() and not second.exists()


def test_each_stage_has_its_own_peak_memory(tmp_path):
    script = """
import json, sys, numpy
from sibe_jax.store.workdir import Workdir
for workdir in Workdir.at(sys.argv[1]), Workdir.at(sys.argv[1]):
    for name, size in ("large", 2**28), ("small", 1):
        workdir.results.get(name, "key", lambda _: {"sum": int(numpy.ones(size, bool).all())})
print(json.dumps({result.stage: result.peak_bytes for result in workdir.results.listed()}))
"""
    costs = json.loads(outputs_of([["-c", script, tmp_path]])[0])
    assert 0 < costs["small"] < 2**28 < costs["large"] < 2**29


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
        Workdir(tmp_path).outputs.check_free("example", ["a.txt"])
    run(tmp_path, "key", "one")
    assert sorted(path.read_text() for path in tmp_path.glob("*.txt")) == ["mine", "one"]


def test_one_run_at_a_time(tmp_path):
    with Workdir(tmp_path).locked(), pytest.raises(InputError, match="Another"), Workdir(tmp_path).locked():
        pass
    with Workdir(tmp_path).locked():
        assert run(tmp_path, "key", "one").facts == {"content": "one"}


@pytest.mark.parametrize(("record", "complaint"), [("{", "damaged"), (json.dumps({"format": 99}), "upgrade")])
def test_an_unreadable_record_says_what_to_do(tmp_path, record, complaint):
    (run(tmp_path, "key", "one") / "result.json").write_text(record)
    with pytest.raises(InputError, match=complaint):
        run(tmp_path, "key", "one")


def test_an_edited_table_survives_a_rerun(tmp_path):
    def run(key):
        def build(out):
            (out / "table.csv").write_text(key)
            return {}

        stage(Workdir(tmp_path), "cluster", key, build)

    run("a")
    run("b")
    (tmp_path / "table.csv").write_text("")
    run("b")
    assert (tmp_path / "table.csv").read_text() == "b"
    (tmp_path / "table.csv").write_text("b, and my notes")
    run("b")
    assert (tmp_path / "table.csv").read_text() == "b, and my notes"
    run("c")
    assert sorted(path.read_text() for path in tmp_path.glob("*.csv")) == ["b, and my notes", "c"]
