"""A user's mistake gets one clear line, before any weights are loaded."""

import shutil

import pytest
import safetensors

from sibe_jax.bin.sibe import main

RUN = "run --input=chat.csv --workdir=run"
COLUMN = "run --workdir=run --belief_column=label"
TUNE = f"{RUN} --config.classifier.model=model"
MISTAKES = {
    f"{COLUMN} --input=absent.csv": "absent.csv",
    f"{TUNE} --labelled=absent.csv": "absent.csv",
    f"{TUNE} --labelled=chat.csv --text_column=words": "no column is named 'words'",
    f"{TUNE} --labelled=chat.csv --label_column=code": "no column is named 'code'",
    f"{RUN} --belief_column=stance": "no column is named 'stance'",
    f"{RUN} --belief_column=theme": "third class",
    f"{TUNE} --labelled=one_class.csv": "both classes",
    f"{COLUMN} --input=one_class.csv": "both classes",
    f"{TUNE} --labelled=5.csv": "at least 5",
    f"{COLUMN} --input=0.csv": "at least 20",
    f"{COLUMN} --input=1.csv": "at least 20",
    f"{COLUMN} --input=identical.csv": "at least 20",
    f"{TUNE} --labelled=chat.csv --input=5.csv": "at least 20",
    # These aren't valid hub names, so the hub is never asked.
    f"{RUN} --labelled=chat.csv --config.classifier.model=./no/model": "./no/model",
    f"{TUNE} --labelled=chat.csv --config.embed.model=./no/model": "./no/model",
    f"{RUN} --classifier=./no/model": "./no/model",
    f"{RUN} --classifier=model": "no classification head",
    f"{TUNE} --labelled=chat.csv --config.embed.emotion_model=model": "no classification head",
    f"{TUNE} --labelled=chat.csv --config.gnn.epoch=3": "did you mean gnn.epochs",
    f"{TUNE} --labelled=chat.csv --config.seed=one": "seed",
    f"{TUNE} --labelled=chat.csv --config=tiny": "Unknown config tiny",
    f"{RUN} --labelled=chat.csv --belief_column=label": "at most one of",
    f"{RUN} --belief_column=": "--belief_column",
    f"{RUN} --colour=red": "colour",
    f"{COLUMN} --input=chat.csv --workdir=chat.csv": "chat.csv",
    f"{COLUMN} --input=chat.csv --workdir=mine": "not written by sibe",
    "run chat.csv": "Unexpected argument",
    "ingest --input=chat.csv": "Missing --workdir",
    "cluster --workdir=run": "not a workdir",
    "assign --workdir=run --input=chat.csv --output=out.csv": "not a workdir",
    "clutser": "Unknown command",
}


@pytest.fixture(autouse=True)
def files(tiny_model, make_synthetic, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(safetensors, "safe_open", lambda *_, **__: pytest.fail("Weights were loaded."))
    shutil.copytree(tiny_model(), tmp_path / "model")
    for name, count in {"chat": 120, "5": 5}.items():
        make_synthetic(count).write_csv(tmp_path / f"{name}.csv")
    (tmp_path / "0.csv").write_text("text,label\n")
    (tmp_path / "1.csv").write_text("text,label\nferry,1\n")
    (tmp_path / "identical.csv").write_text("text,label\n" + "ferry,0\n" * 50 + "ferry,1\n")
    (tmp_path / "one_class.csv").write_text("text,label\n" + "".join(f"ferry {n},1\n" for n in range(50)))
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "archetypes.csv").write_text("mine")


def complaint(command):
    with pytest.raises(SystemExit) as stopped:
        main(command.split())
    line = stopped.value.code
    assert line.startswith("error: ") and "\n" not in line
    return line


@pytest.mark.parametrize("command", MISTAKES)
def test_a_mistake_gets_one_line(command, capsys):
    assert MISTAKES[command] in complaint(command)
    assert not capsys.readouterr().out
