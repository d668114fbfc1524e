"""A workdir and a saved model in format 1 open whole.

Commit b3a96ef wrote format_1.tar.xz from `synthetic` texts and a tiny random model, `base`. It fine-tuned a
classifier, named an archetype at k=3, cut at k=5, merged two under a name, and read a coded sample. It then
assigned new.csv and saved `model`. The report and the curves were left out, for size.
"""

import json
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from sibe_jax import ArchetypeModel
from sibe_jax.core.classifier.familiar import FAMILIAR_FILE
from sibe_jax.store.workdir import Workdir
from sibe_jax.study import history
from tests.support.commands import interrupt, metrics, read, sibe, stages_run, top_files
from tests.support.hugging_face import sentence_model

pytestmark = pytest.mark.usefixtures("no_report")
FITTING = {"ingest", "finetune", "beliefs", "embed", "graph", "train", "tree", "cut"}


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("format_1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "workdir"


def assert_assigns_as_before(assigned):
    before = pd.read_csv("assigned.csv")[["belief_prob", "belief", "archetype", "margin"]]
    assert_frame_equal(assigned[before.columns], before, check_dtype=False, atol=1e-4)


def test_a_workdir_keeps_its_archetypes_names_merges_and_answers(workdir, capsys):
    before, old = pd.read_parquet(workdir / "messages.parquet"), metrics(workdir)
    (workdir / "archetypes.csv").write_text("my notes")
    sibe("rename", workdir=workdir, archetype=3, name="New")
    assert not {name.partition("-")[0] for name in stages_run(capsys)} & {*FITTING, "encode"}
    columns = ["id", "text", "belief_prob", "archetype", "margin"]
    assert_frame_equal(pd.read_parquet(workdir / "messages.parquet")[columns], before[columns])
    assert [row["name"] for row in read(workdir / "archetypes.csv")][2:] == ["Named", "New"]
    assert metrics(workdir)["clustering"]["merged_by_user"] == [[3, 4]]
    assert metrics(workdir)["clustering"].items() >= old["clustering"].items()
    assert not pd.read_parquet(workdir / "messages.parquet").familiar.any()
    shares = [
        [row[name] for row in each["prevalence"]["rows"] for name in ("coded", "share")]
        for each in (metrics(workdir), old)
    ]
    assert metrics(workdir)["prevalence"]["basis"] == "coded" and shares[0] == pytest.approx(shares[1])
    assert [path.read_text() for path in workdir.glob("*.edited-*")] == ["my notes"]
    assert not list(workdir.glob("stages/*.np?"))
    sibe("assign", workdir=workdir, input="new.csv", output="assigned now.csv")
    assert_assigns_as_before(pd.read_csv("assigned now.csv"))


def test_new_code_repeats_no_training_or_encoding_and_finds_an_earlier_cuts_names(workdir, capsys):
    sibe("cluster", workdir=workdir, k=3)
    assert not any(name.startswith(("finetune", "encode")) for name in stages_run(capsys))
    assert metrics(workdir)["archetypes"][0]["name"] == "One of three"
    sibe("finetune", workdir=workdir, labelled="chat.csv")
    assert "finetune" not in stages_run(capsys) and (workdir / "classifier" / FAMILIAR_FILE).exists()


def test_an_encoder_that_declares_another_pooling_is_still_read_by_its_mean(workdir):
    sentence_model(Path("base").rename("plain"), Path("base"), {"pooling_mode_cls_token": True})
    sibe("assign", workdir=workdir, input="new.csv", output="assigned now.csv")
    assert_assigns_as_before(pd.read_csv("assigned now.csv"))
    assert history.current(Workdir(workdir)).config.embed.pooling == "mean"


def test_a_read_only_workdir_assigns_and_stays_as_it_was(workdir):
    before = sorted(workdir.rglob("*"))
    (workdir / "stages").chmod(0o555)
    sibe("assign", workdir=workdir, input="new.csv", output="assigned now.csv")
    (workdir / "stages").chmod(0o755)
    assert_assigns_as_before(pd.read_csv("assigned now.csv"))
    assert sorted(workdir.rglob("*")) == before


def test_an_upgrade_that_was_cut_short_is_finished_by_the_next_command(workdir, monkeypatch):
    before = top_files(workdir)
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="Interrupted"):
        patch.setattr("sibe_jax.study.history.save", interrupt)
        sibe("results", workdir=workdir)
    assert top_files(workdir) == before
    sibe("report", workdir=workdir)
    assert "Named" in [row["name"] for row in read(workdir / "archetypes.csv")]


def test_archetypes_that_were_out_of_date_stay_so(workdir):
    record = workdir / "stages/train.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"digest": "of a later training"}))
    with pytest.raises(SystemExit, match="out of date"):
        sibe("rename", workdir=workdir, archetype=0, name="New")


def test_a_saved_model_loads_assigns_and_saves_again(workdir):
    shutil.rmtree("base")
    before, model = sorted(Path("model").rglob("*.*")), ArchetypeModel.load("model")
    assert sorted(Path("model").rglob("*.*")) == before
    model.save("model")
    for each in (model, ArchetypeModel.load("model")):
        assert each.archetypes_.name[2] == "Named" and each.prevalence_.attrs["basis"] == "coded"
        assert each.labels_.tolist() == pd.read_parquet(workdir / "messages.parquet").archetype.tolist()
        assert_assigns_as_before(each.assign(pd.read_csv("new.csv").text))
