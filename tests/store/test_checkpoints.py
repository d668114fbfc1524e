"""Checkpoints, pieces and scalars: what comes back is what was saved, or a clear error."""

import os
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from sibe_jax import InputError
from sibe_jax.store import checkpoints as store
from sibe_jax.store.checkpoints import Checkpoints
from sibe_jax.store.pieces import Pieces
from sibe_jax.store.scalars import Scalars
from tests.support.disks import files_under, flip_a_byte


def state(value):
    return {"a": jnp.full((300, 200), value, jnp.bfloat16), "b": [np.full(2, value, float), np.zeros((0, 2))]}


def assert_restored(folder, step, value):
    found = Checkpoints(folder, 0).restore(state(0))
    assert found[0] == step and isinstance(found[1]["a"], jax.Array)
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), found[1], state(value))


def test_only_the_last_due_checkpoint_is_kept(tmp_path):
    Checkpoints(tmp_path, 1000).save(1, state(1))
    checkpoints = Checkpoints(tmp_path, 0)
    assert checkpoints.restore(state(0)) is None
    for step in (2, 3, 3):
        checkpoints.save(step, state(step))
    assert_restored(tmp_path, 3, 3)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["latest.json", "step-3"]


def test_a_write_in_the_background_counts_only_once_it_is_whole(tmp_path, monkeypatch):
    checkpoints, may_end, seal = Checkpoints(tmp_path, 0), threading.Event(), store.seal
    monkeypatch.setattr(store, "seal", lambda folder: may_end.wait(60) and seal(folder))
    checkpoints.save(1, saved := state(1), background=True)
    saved["a"].delete()
    saved["b"][0][:] = 9
    assert not checkpoints.found() and not checkpoints.due()
    may_end.set()
    checkpoints.wait()
    assert_restored(tmp_path, 1, 1)
    monkeypatch.setattr(store, "seal", lambda _: os.write(-1, b""))
    checkpoints.save(2, state(2), background=True)
    with pytest.raises(OSError, match="Bad file"):
        checkpoints.wait()
    assert_restored(tmp_path, 1, 1)


# pytest puts its own hook in place of the one that hides orbax's late writes.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_neither_nan_nor_a_full_disk_replaces_a_good_checkpoint(tmp_path):
    checkpoints = Checkpoints(tmp_path, 0)
    checkpoints.save(1, state(1))
    checkpoints.save(2, state(np.nan))
    with pytest.raises(InputError, match="no room left"), files_under(50_000):
        checkpoints.save(3, state(3))
    assert_restored(tmp_path, 1, 1)


@pytest.mark.parametrize("damage", [flip_a_byte, lambda path: path.write_bytes(path.read_bytes()[:-3])])
def test_damage_to_any_file_is_refused(tmp_path, damage):
    Checkpoints(tmp_path, 0).save(1, state(1))
    paths = [path for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size]
    assert len(paths) > 3
    for path in paths:
        whole = path.read_bytes()
        damage(path)
        with pytest.raises(InputError, match=f"damaged.*delete {tmp_path},"):
            Checkpoints(tmp_path, 0).restore(state(0))
        path.write_bytes(whole)


def test_a_checkpoint_of_other_shapes_is_refused(tmp_path):
    Checkpoints(tmp_path, 0).save(1, [np.zeros(3)])
    with pytest.raises(InputError, match="another version"):
        Checkpoints(tmp_path, 0).restore([np.zeros(4)])


@pytest.mark.parametrize("rows", [0, 4, 5, 20, 23])
def test_pieces_resume_and_join_as_numpy_would_write_them(tmp_path, rows):
    random, computed = np.random.default_rng(0), []
    whole = {"x": random.normal(size=(rows, 3)).astype(np.float32), "y": random.normal(size=(rows, 2))}

    def compute(part):
        computed.append(part.start)
        if computed == [0, 5, 10]:
            raise KeyboardInterrupt
        return {name: array[part] for name, array in whole.items()}, len(whole["x"][part])

    def write():
        return Pieces(tmp_path / "partial", 0, rows, 5).write(tmp_path / "joined.npz", compute)

    if rows > 10:
        with pytest.raises(KeyboardInterrupt):
            write()
        flip_a_byte(tmp_path / "partial" / "y-5.npy")
        with pytest.raises(InputError, match=r"damaged, in y-5\.npy"):
            write()
        flip_a_byte(tmp_path / "partial" / "y-5.npy")
    assert write() == rows
    assert computed == ([0, 5, 10, *range(10, rows, 5)] if rows > 10 else [0])
    np.savez(tmp_path / "expected.npz", **whole)
    assert (tmp_path / "joined.npz").read_bytes() == (tmp_path / "expected.npz").read_bytes()


def test_scalars_go_on_from_the_resumed_step_even_after_a_torn_write(tmp_path):
    def write(steps, value):
        scalars = Scalars(tmp_path)
        for step in steps:
            scalars.write(step, {"loss": value})
        (path,) = tmp_path.iterdir()
        events = LegacyEventFileLoader(str(path)).Load()
        return path, [(event.step, x.simple_value) for event in events for x in event.summary.value]

    path, _ = write([1, 2, 3, 4], 1)
    path.write_bytes(path.read_bytes()[:-7])
    assert write([3, 4], 2)[1] == [(1, 1), (2, 1), (3, 2), (4, 2)]
    assert write([1], 3)[1] == [(1, 3)]
