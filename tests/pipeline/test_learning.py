"""Run with no labels, code, learn: through the commands and `ArchetypeModel`."""

import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from sibe_jax import ArchetypeModel, InputError
from sibe_jax.analysis.report import trust
from sibe_jax.stages.publishing import without_report
from tests.support.commands import QUICK, metrics, sibe, stages_run


@pytest.fixture(scope="module")
def corpus(make_synthetic):
    """The coders' truth is the reverse of what the ready classifier is likely to think."""
    made = make_synthetic(260, 0)
    chats, dates = np.where(made.beliefs, "calm", "wild"), pd.date_range("2024-01-01", periods=260)
    return pd.DataFrame({"text": made.texts, "chat": chats, "date": dates, "truth": 1 - made.beliefs})


@pytest.fixture(scope="module")
def finished(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("learning")
    corpus[:240].to_csv(folder / "chat.csv", index=False)
    with without_report():
        sibe("run", *QUICK, input=folder / "chat.csv", workdir=folder / "run", k=4)
    return folder / "run"


@pytest.fixture
def workdir(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def filled(path, corpus, **more):
    sheet = pd.read_csv(path)
    sheet.assign(conspiratorial=sheet.text.map(corpus.set_index("text").truth), **more).to_csv(
        path, index=False
    )
    return path


def code(workdir, corpus, size, name="ann.csv", **more):
    sibe("sample", workdir=workdir, output=workdir.parent / name, size=size)
    sibe("coded", workdir=workdir, input=filled(workdir.parent / name, corpus, **more))
    return workdir.parent / name


def checks(workdir):
    return {check.subject: check for check in trust.checks(metrics(workdir))}


def messages(workdir):
    return pd.read_parquet(workdir / "messages.parquet")


def test_with_no_labels_nothing_is_measured_or_ranked(no_figures, workdir, capsys):
    sibe("report", workdir=workdir)
    assert capsys.readouterr().out.count("not measured") == 5
    shares, page = pd.read_csv(workdir / "prevalence.csv"), (workdir / "report.html").read_text("utf-8")
    assert shares[["share", "low", "high"]].isna().all(axis=None) and set(shares.basis) == {"not measured"}
    for table in ("archetypes.csv", "tables/chats.csv"):
        assert pd.read_csv(workdir / table).conspiratorial_share.isna().all()
    assert "not measured in any archetype" in page and "share is highest" not in page
    assert checks(workdir)["Classifier"].verdict == trust.CAUTION
    with pytest.raises(SystemExit, match="has 0 coded texts"):
        sibe("learn", workdir=workdir)


def test_learning_mends_the_beliefs_and_keeps_the_archetypes(no_figures, finished, workdir, corpus, capsys):
    with without_report():
        sibe("merge", workdir=workdir, archetypes="2,3", name="Both")
        before, truth = messages(workdir), corpus.truth[:240]
        sheet = pd.read_csv(code(workdir, corpus, 100))
    assert len(sheet) == 100 and checks(workdir)["Classifier"].verdict == trust.CAUTION
    capsys.readouterr()
    sibe("learn", workdir=workdir)
    assert "Another round of 140" in capsys.readouterr().out
    after, kept = messages(workdir), ["id", "archetype", "name", "margin"]
    assert_frame_equal(after[kept], before[kept])
    assert (before.belief == truth).mean() < 0.7 < 0.95 < (after.belief == truth).mean()
    assert pd.read_csv(workdir / "archetypes.csv").conspiratorial_share.notna().all()
    assert after.familiar.mean() > 0.8 and checks(workdir)["Classifier"].verdict == trust.GOOD
    for table, group in (("chats", corpus.chat), ("over_time", corpus.date.dt.strftime("%Y-%m"))):
        found = pd.read_csv(workdir / f"tables/{table}.csv", index_col=0)
        true = truth.groupby(group).mean()[found.index]
        assert ((found.low <= true) & (true <= found.high)).all()
        assert_allclose(found.conspiratorial_share, true, atol=0.1)

    with without_report():
        assert not set(pd.read_csv(code(workdir, corpus, 30, "bo.csv")).text) & set(sheet.text)
        sibe("run", *QUICK, input=finished.parent / "chat.csv", workdir=workdir, k=4)
        assert not {"learned", "train"} & stages_run(capsys)
        assert_frame_equal(messages(workdir), after)
        sibe("learn", "--undo", workdir=workdir)
    assert_frame_equal(messages(workdir), before)


def test_a_model_learns_and_labels_new_texts_after_saving(finished, corpus, tmp_path):
    model = ArchetypeModel.load(finished)
    assert model.prevalence_.share.isna().all()
    with pytest.raises(InputError, match="not both"):
        model.sample(tmp_path / "ann.csv", 5, size=5)
    model.sample(tmp_path / "ann.csv", size=80)
    first = model.assign(corpus[230:].text)
    model.read_coded(filled(tmp_path / "ann.csv", corpus)).learn().save(tmp_path / "saved")
    assert "Another round" in model.advice_
    assigned = model.assign(corpus[230:].text)
    assert_frame_equal(ArchetypeModel.load(tmp_path / "saved").assign(corpus[230:].text), assigned)
    assert assigned.archetype.equals(first.archetype) and (assigned.belief == corpus.truth[230:]).mean() > 0.9
    assert_allclose(assigned.belief_prob[:10], model.messages_.belief_prob[230:])
    assert_allclose(model.by_chat().conspiratorial_share[["calm", "wild"]], [0, 1], atol=0.1)
    assert {"archetype_shares_by_chat", "archetype_shares_over_time"} < set(model.figures())


@without_report()
def test_a_models_answers_are_marked_and_give_way_to_a_persons(workdir, corpus, tmp_path):
    sheet = pd.read_csv(code(workdir, corpus, 240, labelled_by="model: Some-7B"))
    prevalence = metrics(workdir)["prevalence"]
    assert "all of them model-labelled by Some-7B" in prevalence["note"] and "coder" not in prevalence["note"]
    assert checks(workdir)["Coded sample"].verdict == trust.CAUTION
    sheet.assign(conspiratorial="no", labelled_by="Bo").to_csv(tmp_path / "checked.csv", index=False)
    sibe("coded", workdir=workdir, input=tmp_path / "checked.csv")
    prevalence = metrics(workdir)["prevalence"]
    assert prevalence["rows"][-1]["share"] == 0 and "coded by one coder" in prevalence["note"]


@without_report()
def test_a_classifier_that_was_fine_tuned_on_a_sheet_is_not_tested_by_it(
    workdir, corpus, tiny_model, tmp_path
):
    sheet = code(workdir, corpus, 120)
    named = corpus[240:].assign(label=np.where(corpus.truth[240:], "plot", "other"))
    named.to_csv(tmp_path / "more.csv", index=False)
    flags = {
        "config.classifier.model": tiny_model("distilbert", noise=0),
        "config.classifier.learning_rate": 1e-2,
    }
    flags |= {"config.classifier.epochs": 10, "config.classifier.everyday_share": 0, "positive_label": "plot"}
    sibe("finetune", workdir=workdir, labelled=f"{sheet},{tmp_path / 'more.csv'}", **flags)
    sibe("cluster", workdir=workdir)
    found = metrics(workdir)
    assert found["classifier"]["training_texts"] + found["classifier"]["validation_texts"] == 140
    assert found["prevalence"]["basis"] == "coded" and found["prevalence"]["agreement"] is None
    assert "trained on those very texts" in checks(workdir)["Classifier"].finding
    sibe("learn", workdir=workdir)
    assert metrics(workdir)["prevalence"]["learned"]["starts_from"] == ["ready"]
    sibe("cluster", workdir=workdir, classifier=shutil.copytree(workdir / "classifier", tmp_path / "copy"))
    assert metrics(workdir)["prevalence"]["learned"]["starts_from"] == ["ready"]
