"""Real runs are killed, starved of disk and sent astray, and still end as an unbroken run does."""

import contextlib
import json
import shutil
import signal
import subprocess
import sys
import tempfile
import types

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sibe_jax import Encoder
from sibe_jax.bin.sibe import main
from sibe_jax.core.classifier.trainer import Trainer
from sibe_jax.store import lease
from sibe_jax.study import files
from tests.support.commands import result
from tests.support.disks import files_under, flip_a_byte
from tests.support.paused_run import PIECE_TEXTS, shorten

STEPS, EPOCHS = 30, 40


@pytest.fixture(scope="module", autouse=True)
def shortened():
    with pytest.MonkeyPatch.context() as patch:
        shorten(patch.setattr)
        yield


@pytest.fixture(scope="module")
def command(tiny_model, synthetic, tmp_path_factory):
    path = synthetic.write_csv(tmp_path_factory.mktemp("input") / "chat.csv")
    settings = {
        "classifier.model": tiny_model("distilbert"),
        "classifier.epochs": 10,
        "classifier.batch_size": 32,
        "classifier.learning_rate": 1e-2,
        "embed.model": "classifier",
        "embed.feature_weight": 0,
        "gnn.epochs": EPOCHS,
        "precision": "float32",
        "devices.checkpoint_seconds": 0,
    }

    def words(workdir, name="run"):
        inputs = [f"--input={path}"] * (name == "run")
        changes = [f"--config.{name}={value}" for name, value in settings.items()]
        return [name, *inputs, f"--labelled={path}", f"--workdir={workdir}", *changes]

    return words


@pytest.fixture(scope="module")
def unbroken(command, shortened, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("unbroken")
    main([*command(workdir), "--config.devices.checkpoint_seconds=1000"])
    return workdir


@contextlib.contextmanager
def paused(words, pattern, count=1):
    """Gives `kill(signal)`, which returns what the run has logged."""
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(
            [sys.executable, "-m", "tests.support.paused_run", pattern, str(count), *words],
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as process,
    ):

        def kill(number):
            process.send_signal(number)
            assert process.wait(120) == (143 if number == signal.SIGTERM else -number)
            log.seek(0)
            return log.read()

        try:
            assert process.stdout.readline() == "paused\n", (log.seek(0), log.read())
            yield kill
        finally:
            process.kill()


def results(workdir, *stages):
    """Each stage's facts, and the bytes of its files."""
    found = [result(workdir, stage) for stage in stages]
    return [(each.facts, {name: (each / name).read_bytes() for name in each.digests}) for each in found]


def curves(trainings):
    (folder,) = trainings.iterdir()
    events = EventAccumulator(str(folder), purge_orphaned_data=False).Reload()
    return {tag: [(x.step, x.value) for x in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def error_of(words):
    with pytest.raises(SystemExit) as stop:
        main(words)
    assert "\n" not in stop.value.code
    return stop.value.code


def test_a_run_killed_in_every_long_stage_ends_like_an_unbroken_one(command, unbroken, tmp_path, capsys):
    words = command(tmp_path)
    # orbax has written step 5, but not yet named it.
    with paused(words, r"partial/finetune/.*step-5$") as kill:
        assert "Another run is using" in error_of(words)
        assert "Resuming" not in kill(signal.SIGKILL)
    # Step 19 is named, but not yet recorded.
    with paused(words, r"partial/finetune/.*latest", 15) as kill:
        log = kill(signal.SIGTERM)
    assert "after step 4\n" in log and "Epoch 1 of" not in log and "Epoch 2 of" in log
    assert log.endswith("run the same command to go on.\n") and "Traceback" not in log
    with paused(words, r"classifier/sibe_validation") as kill:
        log = kill(signal.SIGKILL)
    assert "after step 18\n" in log and "Epoch 6 of" not in log and "Epoch 7 of" in log
    with paused(words, r"partial/encode.*latest", 3) as kill:
        log = kill(signal.SIGKILL)
    assert "finetune: reused" in log and "Epoch" not in log
    with paused(words, r"partial/train/.*latest", 3) as kill:
        assert f"after text {2 * PIECE_TEXTS} of 120" in kill(signal.SIGKILL)
    main(words)
    assert "after step 20\n" in capsys.readouterr().err

    encoded = [path.name for path in unbroken.glob("stages/results/encode-*")]
    stages = ["finetune", *encoded, "train", "cluster"]
    assert encoded and results(tmp_path, *stages) == results(unbroken, *stages)
    for name in ("finetune", "train"):
        assert curves(tmp_path / "tensorboard" / name) == curves(unbroken / "tensorboard" / name)
    assert not [*tmp_path.glob("stages/partial/*/*"), *tmp_path.glob("stages/scratch/*")]


def test_a_fresh_machine_resumes_from_a_bucket(command, unbroken, tmp_path, monkeypatch, capsys):
    words = command(f"bucket://{tmp_path / 'bucket'}", "finetune")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "first"))
    with paused(words, r"bucket/stages/partial/finetune/.*latest", 26) as kill:
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "second"))
        assert "Another run is using bucket://" in error_of(words)
        kill(signal.SIGTERM)
    monkeypatch.setattr(lease, "time", types.SimpleNamespace(sleep=lambda _: None))
    main(words)
    assert "after step 25\n" in capsys.readouterr().err
    assert results(tmp_path / "bucket", "finetune") == results(unbroken, "finetune")
    assert curves(tmp_path / "bucket/tensorboard/finetune") == curves(unbroken / "tensorboard/finetune")
    assert not [path for path in tmp_path.glob("bucket/stages/partial/**/[!.]*") if path.is_file()]


def test_tensorboard_and_the_classifier_hold_what_training_measured(unbroken):
    epochs = results(unbroken, "finetune")[0][0]["epochs"]
    found = curves(unbroken / "tensorboard" / "finetune")
    steps, losses = np.transpose(found["loss"])
    assert steps.tolist() == list(range(1, STEPS + 1))
    assert losses.reshape(10, 3).mean(1) == pytest.approx([epoch["loss"] for epoch in epochs])
    assert found["validation/f1"] == [(3 * x["epoch"], pytest.approx(x["f1"])) for x in epochs]
    validation = json.loads((unbroken / "classifier" / "sibe_validation.json").read_text())
    saved = result(unbroken, "finetune").facts["validation"]
    assert validation == {"format": 1, "confusion": saved["confusion"], "labelling_models": []}


def test_pieces_are_joined_in_order(unbroken):
    encoder = Encoder.from_pretrained(unbroken / "classifier", head=True)
    expected = encoder.run(files.load_texts(result(unbroken, "ingest")), vectors=True, logits=True)
    found = {
        k: v
        for path in unbroken.glob("stages/results/encode-*/*/*.npz")
        for k, v in files.load_arrays(path).items()
    }
    np.testing.assert_allclose(found["vectors"], expected.vectors, atol=1e-5)
    np.testing.assert_allclose(found["logits"], expected.logits, atol=1e-5)


def test_a_nan_spoils_neither_the_checkpoint_nor_the_last_classifier(
    command, unbroken, tmp_path, monkeypatch, capsys
):
    workdir, real = shutil.copytree(unbroken, tmp_path / "run"), Trainer.train
    words = [*command(workdir, "finetune"), "--config.seed=1"]

    def train(self, batches, start):
        for step, loss in enumerate(real(self, batches, start), start + 1):
            if step == 26:
                # The step's own loss was fine, but its update wasn't.
                state = self.state()
                self.restore({**state, "weights": [np.asarray(x) * np.nan for x in state["weights"]]})
            yield loss

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "train", train)
        assert "loss is not finite" in error_of(words)
    assert results(workdir, "finetune") == results(unbroken, "finetune")

    (partial,) = workdir.glob("stages/partial/finetune/*")
    largest = max(partial.glob("step-25/**/d/*"), key=lambda path: path.stat().st_size)
    flip_a_byte(largest)
    assert f"is damaged, in {largest.relative_to(partial)}: delete {partial}," in error_of(words)
    flip_a_byte(largest)
    main(words)
    assert "after step 25\n" in capsys.readouterr().err


@pytest.mark.parametrize("seconds", [0, 1000], ids=["orbax", "safetensors"])
def test_a_full_disk_stops_fine_tuning_and_spoils_nothing(command, unbroken, tmp_path, capfd, seconds):
    workdir = shutil.copytree(unbroken, tmp_path / "run")
    changes = ["--config.classifier.learning_rate=0.011", f"--config.devices.checkpoint_seconds={seconds}"]
    with files_under(8000):
        error = error_of([*command(workdir, "finetune"), *changes])
    assert "no room left" in error and "Traceback" not in capfd.readouterr().err
    assert results(workdir, "finetune", "cluster") == results(unbroken, "finetune", "cluster")
    assert not [*workdir.glob("stages/partial/*/*/*"), *workdir.glob("stages/scratch/*")]
