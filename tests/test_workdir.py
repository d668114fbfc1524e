"""Stage results are reused, replaced whole, and never put over a user's files."""

import json

import pytest

from sibe_jax import InputError
from sibe_jax.runtime.workdir import Workdir, replacing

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


def test_a_stage_cut_short_between_its_outputs_counts_as_unfinished(tmp_path):
    def only_the_first(out):
        (out / "a.txt").write_text("two")
        return {}

    run(tmp_path, "key", "one")
    with pytest.raises(FileNotFoundError):
        Workdir(tmp_path).stage("example", "other", OUTPUTS, only_the_first)
    assert run(tmp_path, "key", "new").facts == {"content": "new"}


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
