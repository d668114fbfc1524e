"""A result belongs to the code and settings that made it, and nothing of worth is replaced."""

import os
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import sibe_jax
from sibe_jax.core.features.enrich import own_vectors
from sibe_jax.core.fit import Fit
from sibe_jax.store.workdir import Workdir
from sibe_jax.study import files, history
from tests.support.commands import (
    column,
    interrupt,
    messages,
    metrics,
    read,
    result,
    sibe,
    stages_run,
    top_files,
    write,
)

pytestmark = pytest.mark.usefixtures("no_report")
FITTING = {"embed", "graph", "train", "tree", "cut"}
CONFIG = """
import sibe_jax


def spread(embedding, data):
    return -embedding.persona.var(0).sum()


def mine(settings):
    return [*sibe_jax.default_losses(settings), sibe_jax.Loss("spread", spread, settings.spread_weight)]


def get_config():
    changes = {"gnn.losses": mine, "gnn.epochs": 30, "seed": 3, "precision": "float32"}
    return sibe_jax.load_config("default", changes, own={"gnn.spread_weight": 0.1})
"""


@pytest.fixture(scope="module")
def inputs(synthetic, tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    np.save(folder / "vectors.npy", synthetic.vectors)
    chat = synthetic.write_csv(folder / "chat.csv")
    return {"input": chat, "embeddings": folder / "vectors.npy", "belief_column": "label"}


@pytest.fixture(scope="module")
def finished(inputs, no_report):
    sibe("run", "--config.gnn.epochs=30", **inputs, workdir=inputs["input"].with_name("run"))
    return inputs["input"].with_name("run")


@pytest.fixture
def workdir(finished, tmp_path, capsys):
    capsys.readouterr()
    return shutil.copytree(finished, tmp_path / "run")


@pytest.fixture
def classifier_flags(tiny_model, inputs):
    settings = {"model": tiny_model("distilbert"), "epochs": 10, "learning_rate": 1e-2}
    words = [f"--config.classifier.{name}={value}" for name, value in settings.items()]
    paths = {"input": inputs["input"], "labelled": inputs["input"], "embeddings": inputs["embeddings"]}
    return ["--config.gnn.epochs=30", *words, *(f"--{name}={path}" for name, path in paths.items())]


def upgrade(monkeypatch):
    monkeypatch.setattr("sibe_jax.study.study.code_digest", lambda modules: "of a later release")


def test_the_commands_take_a_users_vectors_as_fit_does(finished, synthetic):
    config = sibe_jax.load_config("default", {"gnn.epochs": 30})
    # Training magnifies a last digit ten thousand times, so its input and its result are compared apart.
    nodes = files.load_index(result(finished, "ingest")).text_of
    vectors = files.load_array(result(finished, "embed") / files.EMBEDDED, "vectors")
    assert_allclose(vectors[nodes], own_vectors(synthetic.vectors, config.embed)[0], atol=1e-6)
    trained = Fit(vectors, synthetic.beliefs[nodes.argsort()], config)
    assert_array_equal(np.load(finished / "persona.npy"), trained.persona[nodes])
    fitted = sibe_jax.fit(synthetic.vectors, synthetic.beliefs, config)
    assert adjusted_rand_score(column(messages(finished), "archetype"), fitted.archetypes) == 1
    assert not list(finished.glob("stages/results/encode*"))


def test_vectors_of_any_scale_may_have_rows_for_blank_records(finished, synthetic, tmp_path):
    rows = [(0, " ", 0), *zip(range(1, 121), synthetic.texts, synthetic.beliefs, strict=True)]
    flags = {
        "input": write(tmp_path / "chat.csv", rows),
        "belief_column": "label",
        "workdir": tmp_path / "run",
    }
    padded = np.vstack([np.full((1, 24), np.nan), synthetic.vectors.astype(float) * 1e60])
    for vectors, complaint in (
        (padded[2:], "119 rows, and the input has 120 messages in 121 records"),
        (padded[::-1], "Row 120 .* NaN"),
        (padded[:, 0], "needs a matrix"),
    ):
        np.save(tmp_path / "x.npy", vectors)
        with pytest.raises(SystemExit, match=complaint):
            sibe("run", **flags, embeddings=tmp_path / "x.npy")
    np.save(tmp_path / "x.npy", padded)
    sibe("run", "--config.gnn.epochs=30", **flags, embeddings=tmp_path / "x.npy")
    assert_allclose(np.load(tmp_path / "run/persona.npy"), np.load(finished / "persona.npy"), atol=1e-3)


def test_new_messages_are_assigned_by_their_own_vectors_in_a_read_only_workdir(
    workdir, make_synthetic, tmp_path
):
    new, before = make_synthetic(12, seed=1), sorted(workdir.rglob("*"))
    flags = {"workdir": workdir, "input": new.write_csv(tmp_path / "new.csv"), "output": tmp_path / "out.csv"}
    np.save(tmp_path / "new.npy", new.vectors)
    (workdir / "stages").chmod(0o555)
    with pytest.raises(SystemExit, match="--embeddings"):
        sibe("assign", **flags)
    sibe("assign", **flags, embeddings=tmp_path / "new.npy")
    (workdir / "stages").chmod(0o755)
    assert_array_equal(
        column(read(flags["output"]), "archetype"), column(messages(workdir), "archetype")[new.themes]
    )
    assert sorted(workdir.rglob("*")) == before


def test_an_output_replaces_only_an_unedited_one(workdir, inputs, tmp_path, monkeypatch):
    flags = {"workdir": workdir, "input": inputs["input"], "output": (output := tmp_path / "out.csv")}
    for _ in range(2):
        sibe("assign", **flags)
    ours = output.read_text()
    output.write_text(ours.replace("ferry", "FERRY", 1))
    with pytest.raises(SystemExit, match="may hold someone's work"):
        sibe("assign", **flags)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another machine"))
    added_column, corrected = ours.replace("\n", ",notes\n", 1), ours.replace(",0.0,0,", ",0.0,1,", 1)
    for theirs in ("item,text,conspiratorial\nm1,ferry,1\n", added_column, corrected):
        output.write_text(theirs)
        with pytest.raises(SystemExit, match="may hold someone's work"):
            sibe("assign", **flags)
        assert output.read_text() == theirs
    output.write_text(ours)
    sibe("assign", **flags)


def test_a_grid_of_encoders_is_refused_beside_a_users_vectors(workdir):
    with pytest.raises(SystemExit, match="your own vectors"):
        sibe("ablate", workdir=workdir, grid="embed.model=one,other")


def test_an_edit_to_a_config_file_reruns_what_it_affects(workdir, tmp_path, capsys):
    (path := tmp_path / "mine.py").write_text(CONFIG)
    sibe("cluster", workdir=workdir, config=path)
    assert (metrics(workdir)["config"]["seed"], metrics(workdir)["config"]["precision"]) == (3, "float32")
    spread = column(read(workdir / "losses.csv"), "spread")
    for content, reruns in (
        (f"# A comment.\n{CONFIG}\nUNUSED = 1\n", set()),
        (CONFIG.replace('"seed"', '"cluster.k_max": 2, "seed"'), {"cut"}),
        (CONFIG.replace("return -", "return -2 * "), {"train", "tree", "cut"}),
    ):
        path.write_text(content)
        capsys.readouterr()
        sibe("rename", workdir=workdir, archetype=0, name="Kept")
        assert not stages_run(capsys) & FITTING
        sibe("cluster", workdir=workdir)
        assert stages_run(capsys) & FITTING == reruns
    assert column(read(workdir / "losses.csv"), "spread")[0] == pytest.approx(2 * spread[0])
    path.write_text(CONFIG)
    sibe("train", workdir=workdir)
    assert (
        not stages_run(capsys) and column(read(workdir / "losses.csv"), "spread").tolist() == spread.tolist()
    )
    assert len(list(workdir.glob("tensorboard/train/*/events*"))) == 3


def test_a_workdir_runs_only_a_config_file_that_this_user_has_named(workdir, tmp_path, monkeypatch, capsys):
    with pytest.raises(SystemExit, match="Unknown config"):
        sibe("embed", workdir=workdir, config=(path := tmp_path / "theirs.py"))
    settings = "def get_config():\n    return sibe_jax.load_config('default', {'seed': 3})\n"
    path.write_text(f"import sibe_jax\nprint('It ran.')\n{settings}")
    sibe("embed", workdir=workdir, config=path)
    for account, runs in ((os.environ["XDG_STATE_HOME"], True), (tmp_path / "another", False)):
        monkeypatch.setattr("sibe_jax.study.config_files._named_here", set())
        monkeypatch.setenv("XDG_STATE_HOME", str(account))
        capsys.readouterr()
        sibe("embed", "--reset", workdir=workdir)
        assert ("It ran." in capsys.readouterr().out) == runs
        assert history.current(Workdir(workdir)).config.seed == 3


def test_a_mistake_in_a_config_files_loss_is_found_before_the_long_work(inputs, tmp_path, capsys):
    (path := tmp_path / "mine.py").write_text(CONFIG.replace(".var(0).sum()", ".var(0)"))
    with pytest.raises(SystemExit, match="spread"):
        sibe("run", **inputs, workdir=tmp_path / "run", config=path)
    assert not stages_run(capsys) & FITTING


def test_an_upgrade_recomputes_only_when_asked_and_the_old_study_comes_back(
    workdir, inputs, tmp_path, monkeypatch, capsys
):
    first, name = result(workdir, "train"), history.study_id(history.current(Workdir(workdir)))
    upgrade(monkeypatch)
    sibe("report", workdir=workdir)
    sibe("report", workdir=workdir, config="default")
    sibe("rename", workdir=workdir, archetype=0, name="Mine")
    sibe("sample", workdir=workdir, output=tmp_path / "sheet.csv")
    answers = "".join(f"{row['item']},1\n" for row in read(tmp_path / "sheet.csv"))
    (tmp_path / "ann.csv").write_text(f"item,conspiratorial\n{answers}")
    sibe("coded", workdir=workdir, input=tmp_path / "ann.csv")
    sibe("assign", workdir=workdir, input=inputs["input"], output=tmp_path / "out.csv")
    assert not stages_run(capsys) & FITTING
    assert len(list(workdir.glob("stages/results/cluster/*"))) == 1
    sibe("cluster", workdir=workdir)
    assert stages_run(capsys) >= FITTING and result(workdir, "train").id != first.id
    assert metrics(workdir)["archetypes"][0]["name"] == "Mine"
    sibe("results", workdir=workdir, restore=name)
    assert result(workdir, "train") == first and not stages_run(capsys) & FITTING


def test_rerun_forces_one_stage(workdir, capsys):
    sibe("cluster", workdir=workdir, rerun="graph")
    assert stages_run(capsys) == {"graph"}
    with pytest.raises(SystemExit, match="this command's stages are encode, beliefs, embed, graph, train"):
        sibe("train", workdir=workdir, rerun="finetune")


def test_changes_that_stick_are_named_and_a_loop_can_go_without_them(workdir, capsys):
    sibe("embed", "--config.gnn.sign_weight=0", workdir=workdir)
    sibe("embed", "--config.gnn.orth_weight=0", workdir=workdir)
    log = capsys.readouterr().err
    assert "gnn.sign_weight=0.0, gnn.orth_weight=0.0" in log and "earlier commands: gnn.sign_weight." in log
    sibe("embed", "--reset", "--config.gnn.belief_weight=0", workdir=workdir)
    gnn = history.current(Workdir(workdir)).config.gnn
    assert (gnn.sign_weight, gnn.orth_weight, gnn.belief_weight, gnn.epochs) == (0.2, 40, 0, 30)
    sibe("embed", workdir=workdir, config="small")
    assert history.current(Workdir(workdir)).config.embed.feature_weight == 0


def test_names_follow_their_archetypes_to_another_k_or_are_said_to_stay(workdir, capsys):
    sibe("cluster", workdir=workdir, k=3)
    for number in range(3):
        sibe("rename", workdir=workdir, archetype=number, name=f"Name {number}")
    before = [row["name"] for row in messages(workdir)]
    sibe("cluster", workdir=workdir, k=4)
    pairs = {(old, row["name"]) for old, row in zip(before, messages(workdir), strict=True)}
    assert sum(old == new for old, new in pairs) == sum(new.startswith("Name") for _, new in pairs) == 2
    (split,) = {old for old, new in pairs if old != new}
    assert f"No new archetype matches these names and merges: '{split}'" in capsys.readouterr().err


def test_a_classifier_outlasts_other_runs_upgrades_and_a_copy_of_its_model(
    workdir, classifier_flags, tiny_model, tmp_path, monkeypatch, capsys
):
    sibe("run", *classifier_flags, workdir=workdir)
    first = top_files(workdir)
    sibe("run", *classifier_flags, "--config.classifier.epochs=11", workdir=workdir)
    assert top_files(workdir)["classifier/model.safetensors"] != first["classifier/model.safetensors"]
    capsys.readouterr()
    sibe("run", *classifier_flags, workdir=workdir)
    assert not stages_run(capsys) and top_files(workdir) == first

    upgrade(monkeypatch)
    copy = shutil.copytree(tiny_model("distilbert"), tmp_path / "elsewhere", copy_function=shutil.copyfile)
    sibe("run", *classifier_flags, f"--config.classifier.model={copy}", workdir=workdir)
    assert not any(name.startswith(("finetune", "encode")) for name in stages_run(capsys))

    now = top_files(workdir)
    for flags, classifiers in (((), 2), (("--classifiers",), 1)):
        sibe("prune", *flags, workdir=workdir)
        assert len(list(workdir.glob("stages/results/finetune/*"))) == classifiers
    assert len(list(workdir.glob("stages/results/train/*"))) == 1
    sibe("cluster", workdir=workdir)
    assert not stages_run(capsys) and top_files(workdir) == now
    sibe("results", workdir=workdir)
    assert capsys.readouterr().out.count("(current)") == 1


@pytest.mark.parametrize("out_of_date", [False, True])
def test_an_aborted_run_leaves_the_study_that_was_there(
    workdir, synthetic, tmp_path, monkeypatch, out_of_date
):
    if out_of_date:
        sibe("embed", "--config.gnn.margin=0.5", workdir=workdir)
    before, other = (
        top_files(workdir),
        write(tmp_path / "other.csv", list(zip(range(60), synthetic.texts, synthetic.beliefs, strict=False))),
    )
    np.save(tmp_path / "other.npy", synthetic.vectors[:60])
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="Interrupted"):
        patch.setattr("sibe_jax.core.fit.train", interrupt)
        sibe("run", input=other, embeddings=tmp_path / "other.npy", belief_column="label", workdir=workdir)
    assert top_files(workdir) == before
    if out_of_date:
        sibe("cluster", workdir=workdir)
    sibe("rename", workdir=workdir, archetype=0, name="Still here")
    assert len(messages(workdir)) == 120
