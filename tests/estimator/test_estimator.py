"""ArchetypeModel: scikit-learn's conventions, data frames, and saved models."""

import copy
import gc
import json
import shutil
import tempfile

import numpy as np
import pandas as pd
import pytest
import safetensors
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.base import clone, is_clusterer
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score
from sklearn.utils import estimator_checks

from sibe_jax import ArchetypeModel, InputError, load_config
from sibe_jax.bin.sibe import main

pytestmark = pytest.mark.usefixtures("no_report")
QUICK = {"gnn.epochs": 30}
UNREADABLE = [None, " ", float("nan"), "https://example.org/page"]


@pytest.fixture(scope="module")
def frame(synthetic):
    """Four rows with nothing to read, then the synthetic texts. The index has repeats."""
    texts = [*UNREADABLE, *synthetic.texts]
    columns = {"Body": texts, "stance": [None, None, None, "no", *np.where(synthetic.beliefs, "Yes", "no")]}
    columns |= {"date": pd.date_range("2024-01-01", periods=124), "author": "Ann Other"}
    return pd.DataFrame(columns, index=pd.Index([f"r{row // 2}" for row in range(124)], name="key"))


@pytest.fixture(scope="module")
def fitted(frame):
    """Don't edit it: load `saved` instead."""
    return ArchetypeModel(settings=QUICK, n_archetypes=3).fit(frame, "stance")


@pytest.fixture(scope="module")
def saved(fitted, tmp_path_factory):
    fitted.save(path := tmp_path_factory.mktemp("saved"))
    return path


@pytest.fixture(scope="module")
def new(make_synthetic):
    return make_synthetic(12, seed=1)


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_no_attributes_set_in_init,
        estimator_checks.check_parameters_default_constructible,
        estimator_checks.check_get_params_invariance,
        estimator_checks.check_set_params,
        estimator_checks.check_mixin_order,
    ],
)
def test_scikit_learns_checks_that_need_no_numeric_input(check):
    check("ArchetypeModel", ArchetypeModel())


def test_a_clone_is_not_fitted(fitted, tmp_path):
    model = clone(fitted)
    assert is_clusterer(model) and model.get_params() == fitted.get_params() and not hasattr(model, "labels_")
    calls = {
        "predict": ["a"],
        "transform": ["a"],
        "assign": ["a"],
        "save": tmp_path,
        "cut": 2,
        "merge": [0, 1],
    }
    for name, argument in calls.items():
        with pytest.raises(NotFittedError):
            getattr(model, name)(argument)


def test_every_row_keeps_its_place_and_its_index(fitted, frame, synthetic):
    messages = fitted.messages_
    assert messages.index.equals(frame.index) and "author" not in messages
    assert messages.text[4:].tolist() == synthetic.texts
    assert messages.belief[4:].tolist() == synthetic.beliefs.tolist()
    assert messages.date[4:].dt.tz_localize(None).tolist() == frame.date[4:].tolist()
    assert fitted.labels_[:4].tolist() == [-1] * 4 and messages.name[:4].isna().all()
    assert adjusted_rand_score(fitted.labels_[4:], synthetic.themes) > 0.9
    assert fitted.archetypes_.messages.tolist() == np.bincount(fitted.labels_[4:]).tolist()
    assert_allclose(
        fitted.prevalence_.share[:-1], messages[4:].groupby("archetype").belief.mean().astype(float)
    )
    assert fitted.profiles_.index.tolist() == fitted.discourse_.index.tolist() == [0, 1, 2, "all"]


def test_fitted_messages_get_their_own_results_back(fitted, frame):
    assigned = fitted.assign(frame, "stance")
    assert_frame_equal(assigned, fitted.messages_[assigned.columns])
    for X in (frame, frame.Body, frame.Body.tolist(), frame[["Body"]].to_numpy(), iter(frame.Body)):
        assert_array_equal(fitted.predict(X), fitted.labels_)
    assert_allclose(np.linalg.norm(fitted.transform(frame), axis=1), fitted.labels_ >= 0, atol=1e-5)


def test_new_messages_join_their_theme_with_or_without_beliefs(fitted, new):
    assert_array_equal(fitted.predict(new.texts), fitted.labels_[4:][new.themes])
    with_beliefs, without = fitted.assign(new.texts, new.beliefs), fitted.assign(new.texts)
    assert with_beliefs.belief.tolist() == new.beliefs.tolist() and without.belief.isna().all()
    assert_frame_equal(with_beliefs.loc[:, "archetype":"name"], without.loc[:, "archetype":"name"])
    assert with_beliefs.familiar.all() and not without.familiar.any()
    assert without.name.tolist() == fitted.archetypes_.name[without.archetype].tolist()


@pytest.mark.parametrize("texts", [[], [None], UNREADABLE])
def test_nothing_to_read_is_no_error(fitted, texts):
    assert fitted.predict(texts).tolist() == fitted.assign(texts).archetype.tolist() == [-1] * len(texts)
    assert fitted.transform(texts).shape == (len(texts), 32)


def test_later_predictions_load_nothing(fitted, new, monkeypatch):
    expected = fitted.predict(new.texts)
    for module, name in ((safetensors, "safe_open"), (np, "load")):
        monkeypatch.setattr(module, name, lambda *_, **__: pytest.fail("A file was loaded."))
    assert_array_equal(fitted.predict(new.texts), expected)


def test_it_agrees_with_the_commands_and_opens_their_workdir(fitted, frame, new, tmp_path):
    frame.to_csv(tmp_path / "chat.csv")
    pd.DataFrame({"text": new.texts, "stance": new.beliefs}).to_csv(tmp_path / "new.csv")
    shared = [f"--workdir={tmp_path}/run", "--belief_column=stance"]
    main(["run", f"--input={tmp_path}/chat.csv", "--config.gnn.epochs=30", "--k=3", *shared])
    main(["assign", f"--input={tmp_path}/new.csv", f"--output={tmp_path}/out.csv", *shared])
    loaded, theirs = ArchetypeModel.load(tmp_path / "run"), pd.read_csv(tmp_path / "out.csv")
    assert_array_equal(loaded.labels_, fitted.labels_[3:])
    assert loaded.config == fitted.config_
    ours = fitted.assign(new.texts, new.beliefs)
    assert_frame_equal(theirs[ours.columns], ours, check_dtype=False)
    loaded.rename({0: "Only in the copy"})
    assert "Only in the copy" not in (tmp_path / "run" / "archetypes.csv").read_text()


def test_a_moved_model_needs_nothing_that_it_was_made_from(tiny_model, synthetic, new, tmp_path):
    base = shutil.copytree(tiny_model("distilbert"), tmp_path / "base")
    settings = {"classifier.model": base, "classifier.epochs": 10, "classifier.learning_rate": 1e-2}
    labelled = pd.DataFrame({"said": synthetic.texts, "code": synthetic.beliefs})
    columns = {"labelled_text_column": "said", "label_column": "code"}
    tuned = ArchetypeModel(settings=QUICK | settings, **columns).fit(synthetic.texts, labelled=labelled)
    tuned.save(tmp_path / "tuned")
    (tmp_path / "words.dic").write_text("%\n1\tboats\n%\nferry\t1\n")
    config = load_config(
        "default", QUICK | {"embed.model": str(base), "report.lexicon": f"{tmp_path}/words.dic"}
    )
    model = ArchetypeModel(config, classifier=tmp_path / "tuned" / "classifier", n_archetypes=3)
    assert_array_equal(model.fit_predict(synthetic.texts), model.labels_)
    model.save(tmp_path / "first")
    expected = model.assign(new.texts)
    assert expected.belief.tolist() == tuned.assign(new.texts).belief.tolist() == new.beliefs.tolist()
    assert expected.familiar.mean() > 0.7 and not model.assign(["Is my card blocked?"]).familiar.any()

    shutil.copytree(tmp_path / "first", tmp_path / "moved", copy_function=shutil.copyfile)
    for name in ("base", "tuned", "first"):
        shutil.rmtree(tmp_path / name)
    (tmp_path / "words.dic").unlink()
    ArchetypeModel.load(tmp_path / "moved").save(tmp_path / "again")
    loaded = ArchetypeModel.load(tmp_path / "again")
    assert_frame_equal(loaded.assign(new.texts), expected)
    assert_frame_equal(loaded.prevalence_, model.prevalence_)
    assert loaded.merge([0, 1]).profiles_.columns.tolist() == ["boats"]
    main(["cluster", f"--workdir={tmp_path}/moved", "--k=2"])
    assert ArchetypeModel.load(tmp_path / "moved").n_archetypes_ == 2


def test_a_saved_model_is_the_same_model_and_asks_no_hub(fitted, saved, new, monkeypatch):
    expected = fitted.transform(new.texts)
    monkeypatch.setattr(
        "sibe_jax.core.encoders.downloads.snapshot", lambda *_: pytest.fail("The hub was asked.")
    )
    loaded = ArchetypeModel.load(saved)
    assert loaded.get_params() == fitted.get_params()
    assert_frame_equal(loaded.messages_, fitted.messages_)
    vectors = loaded.set_output(transform="pandas").transform(pd.Series(new.texts, list("abcdefghijkl")))
    assert_array_equal(vectors, expected)
    assert (vectors.index[0], vectors.columns[-1]) == ("a", "persona31")
    assert not any(b"Ann Other" in path.read_bytes() for path in saved.rglob("*.*"))


def test_cutting_trains_nothing_and_can_be_undone(fitted, saved, frame, monkeypatch):
    model = ArchetypeModel.load(saved).rename({0: "Mine"})
    model.predict(frame)
    monkeypatch.setattr("sibe_jax.core.fit.train", lambda *_, **__: pytest.fail("It was trained."))
    assert model.cut(5).n_archetypes_ == 5
    assert_array_equal(model.predict(frame), model.labels_)
    with pytest.raises(InputError, match="at least 151"):
        model.cut(150)
    assert_array_equal(model.cut().labels_, fitted.labels_)
    assert model.archetypes_.name[0] == "Mine"


def test_a_coded_sample_outlasts_saving_and_corrects_the_shares(saved, tmp_path):
    model = ArchetypeModel.load(saved)
    model.sample(tmp_path / "sheet.csv", per_archetype=40)
    model.save(tmp_path / "model")
    sheet = pd.read_csv(tmp_path / "sheet.csv")
    sheet["conspiratorial"] = sheet.text.str.contains("secret").astype(int)
    sheet.to_csv(tmp_path / "ann.csv", index=False)
    shares = ArchetypeModel.load(tmp_path / "model").read_coded(tmp_path / "ann.csv").prevalence_
    assert shares.attrs["basis"] == "coded"
    assert shares.share["all"] == pytest.approx(sheet.conspiratorial.mean())


def test_saving_replaces_only_an_unchanged_model(fitted, saved, tmp_path):
    target = shutil.copytree(saved, tmp_path / "model")
    target.chmod(0o700)
    ArchetypeModel.load(target).rename({1: "Newer"}).save(target)
    assert target.stat().st_mode & 0o777 == 0o700
    assert ArchetypeModel.load(target).archetypes_.name[1] == "Newer"
    (target / "notes.txt").write_text("mine")
    for path, complaint in (
        (target, "notes.txt was added"),
        (tmp_path, "not a saved"),
        (target / "notes.txt", "not a saved"),
    ):
        with pytest.raises(InputError, match=complaint):
            fitted.save(path)
    assert (target / "notes.txt").read_text() == "mine" and list(tmp_path.iterdir()) == [target]


def test_a_damaged_or_newer_model_is_refused(saved, tmp_path):
    with pytest.raises(InputError, match="not a saved model"):
        ArchetypeModel.load(tmp_path / "model")
    target = shutil.copytree(saved, tmp_path / "model")
    next(target.glob("stages/copies/*/tokenizer.json")).write_text("{")
    with pytest.raises(InputError, match=r"model/stages/copies/0/tokenizer\.json is missing or damaged"):
        ArchetypeModel.load(target)
    record = target / "stages" / "model.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"model_format": 3}))
    with pytest.raises(InputError, match="format 3"):
        ArchetypeModel.load(target)


def test_temporary_folders_are_private_and_removed(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    model = ArchetypeModel.load(saved)
    with pytest.raises(InputError, match="Too few"):
        model.fit(["ferry", "bread"], [0, 1])
    with pytest.raises(TypeError, match="save and load"):
        copy.deepcopy(model)
    assert model.predict([" "]) == [-1]
    gc.collect()
    assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o700]
    del model
    gc.collect()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("X", "arguments", "complaint"),
    [
        (["a", "b"], {"y": [0, 1], "labelled": "coded.csv"}, "at most one source"),
        ("one text", {"y": [0]}, "X is a str"),
        (["a", "b"], {"y": [0]}, "one value a row"),
        (["a", "b"], {"y": "stance"}, "no single column"),
        (["a", "b"], {"y": [0, None]}, "^X, row 2: the belief is blank"),
        (["a", "b"], {"y": ["plot", "news"]}, "^X: .* with positive_label"),
        (pd.Series(["a", "b"]), {"y": pd.Series([0, 1], [1, 0])}, "different indexes"),
        (pd.DataFrame({"words": ["a"], "n": [1]}), {"y": [0]}, "^X: .*'words'.* text_column"),
        (["a", "b"], {"labelled": ["a", "b"]}, "data frame"),
        (
            ["a", "b"],
            {"labelled": pd.DataFrame({"text": ["a"], "code": [1]})},
            "^labelled: no column is named 'label'",
        ),
    ],
)
def test_a_mistake_is_named_in_the_callers_terms(X, arguments, complaint):
    with pytest.raises(InputError, match=complaint):
        ArchetypeModel().fit(X, **arguments)
