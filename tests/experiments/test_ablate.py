"""Sweeps and their tables."""

import concurrent.futures
import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from sibe_jax import InputError, load_config
from sibe_jax.analysis.report.tables import latex, markdown
from sibe_jax.analysis.scoring.intervals import interval, paired_difference
from sibe_jax.core import fit
from sibe_jax.corpus import ReadOptions
from sibe_jax.departures import CLASSIFIER_DEPARTURES
from sibe_jax.experiments.variants import clustering_variants, grid_variants, step_variants
from sibe_jax.pipeline import commands
from sibe_jax.pipeline.ablate import ablate
from sibe_jax.pipeline.commands import Recipe
from tests.support.commands import column, messages, read


@pytest.fixture(scope="module")
def fitted(synthetic, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ablate")
    options = ReadOptions(belief_column="label", group_column="theme")
    recipe = Recipe("small", {"gnn.epochs": 20})
    commands.run([synthetic.write_csv(folder / "chat.csv")], folder / "work", recipe, options=options)
    return folder / "work"


@pytest.fixture
def workdir(fitted, tmp_path):
    return shutil.copytree(fitted, tmp_path / "work")


@pytest.fixture
def trainings(monkeypatch):
    calls, train = [], fit.train
    monkeypatch.setattr(fit, "train", lambda *a, **k: calls.append(a[3:5]) or train(*a, **k))
    return calls


def test_the_papers_tables_share_trainings_and_leave_the_run_alone(workdir, trainings, compilations):
    before = (workdir / "metrics.json").read_text()
    with compilations() as names:
        text = ablate(workdir, Recipe(), seeds=2)
    assert not any("run_chunk" in name for name in names)
    assert len(trainings) == len(set(trainings)) == 7 * 2
    assert (workdir / "metrics.json").read_text() == before
    assert "without orth and sign" in text
    for name, count in (("losses", 8), ("clustering", 18)):
        assert len(read(workdir / f"ablations/{name}.csv")) == count
        assert (workdir / f"ablations/{name}.tex").read_text().count(r"\\") == count + 1
        assert (workdir / f"ablations/{name}.png").read_bytes().startswith(b"\x89PNG")
    first, own = read(workdir / "ablations/losses_runs.csv")[0], json.loads(before)["scores"]
    for score in ("k", "c_v", "common_dbi", "nmi_groups", "persona_belief_auc_neighbours"):
        assert float(first[score]) == pytest.approx(own[score], rel=1e-5)


def test_an_interrupted_sweep_does_only_what_is_left(workdir, trainings):
    def run():
        return ablate(workdir, Recipe(), [], "gnn.margin=0.5,1.5", 2)

    whole = run()
    shutil.rmtree(min((workdir / "stages/results/sweep-run").iterdir()))
    trainings.clear()
    assert run() == whole
    assert len(trainings) == 1


def test_a_grid_may_cross_stages(workdir):
    ablate(workdir, Recipe(), [], "embed.feature_weight=0,5; graph.neighbours=10,20", 1)
    assert len({row["dbi"] for row in read(workdir / "ablations/grid.csv")}) == 4


def test_every_row_of_a_grid_over_the_classifier_has_a_classifier(fitted, tiny_model, tmp_path):
    """The workdir has a belief column, and one row has the workdir's own settings."""
    workdir, labelled = shutil.copytree(fitted, tmp_path / "work"), fitted.parent / "chat.csv"
    own = {"model": str(tiny_model("distilbert")), "learning_rate": 1e-2, "epochs": 10}
    commands.stage("embed", workdir, Recipe(None, {f"classifier.{name}": x for name, x in own.items()}))
    with pytest.raises(InputError, match="--labelled"):
        ablate(workdir, Recipe(), [], "classifier.epochs=10,12", 1)
    ablate(workdir, Recipe(), [], "classifier.epochs=10,12", 1, labelled)
    assert len(list(workdir.glob("stages/results/finetune/*/classifier/model.safetensors"))) == 2
    assert all(row["nmi_groups"] for row in read(workdir / "ablations/grid.csv"))
    assert not (workdir / "classifier").exists()


def test_a_second_grid_keeps_the_first_and_its_edits_curves_and_embeddings(workdir):
    ablate(workdir, Recipe(), [], "gnn.margin=0.5,1", 1)
    (first,) = workdir.glob("ablations/grid-*")
    (workdir / "ablations/grid.csv").write_text("my notes")
    ablate(workdir, Recipe(), [], "cluster.k_max=2", 1)
    assert [row["variant"] for row in read(workdir / "ablations/grid.csv")] == ["k_max 2"]
    assert [path.read_text() for path in workdir.glob("ablations/grid.edited-*")] == ["my notes"]
    other, own = read(first / "grid_runs.csv")
    assert_allclose(np.load(workdir / own["persona_file"]), np.load(workdir / "persona.npy"), atol=1e-4)
    assert_array_equal(np.load(workdir / own["archetypes_file"]), column(messages(workdir), "archetype"))
    losses = [
        column(read(workdir / x), "total") for x in ("losses.csv", own["losses_file"], other["losses_file"])
    ]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4) != losses[2]


def test_several_processes_share_a_sweep_and_train_nothing_twice(workdir, trainings):
    """Threads stand in for the processes: each opens the workdir and its locks for itself."""
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(ablate, workdir, Recipe(), [], "gnn.margin=0.5,0.7,1.5", 2) for _ in range(3)]
        assert len({job.result() for job in jobs}) == 1
    assert len(trainings) == 6


def test_the_steps_lead_from_paper_to_default():
    steps = step_variants(load_config("default"))
    assert (steps[0].config, steps[-1].config) == (
        load_config("paper", CLASSIFIER_DEPARTURES),
        load_config("default"),
    )


def test_table_a2_has_the_papers_settings():
    settings = [variant.config.cluster for variant in clustering_variants(load_config("paper"))]
    assert [(s.pca_variance, s.merge_threshold, s.k_min, s.k_max) for s in settings] == [
        (pca, merge, k, 20) for pca in (0.5, 0.6, 0.7) for merge in (0.75, 0.8) for k in (2, 3, 4)
    ]


@pytest.mark.parametrize(
    ("grid", "cause"),
    [
        ("gnn.margin", "write each"),
        ("gnn.margn=1", "gnn.margin"),
        ("seed=1,2", "--seeds"),
        ("gnn.margin=x", "number"),
    ],
)
def test_a_bad_grid_is_explained(grid, cause):
    with pytest.raises(InputError, match=cause):
        grid_variants(load_config("default"), grid)


def test_paired_intervals_agree_with_scipy():
    a, b = np.random.default_rng(0).normal(size=(2, 5))
    ours, theirs = paired_difference(a.tolist(), b.tolist()), stats.ttest_rel(a, b).confidence_interval()
    assert (ours.mean - ours.half_width, ours.mean + ours.half_width) == pytest.approx(tuple(theirs))
    assert interval([1.0, None]).half_width is None
    assert interval([None]) is None


def test_text_stays_text_in_tables():
    rows = [{"name": r"\input{x} | <b> 5%"}]
    assert r"\textbackslash{}input\{x\} \textbar{} \textless{}b\textgreater{} 5\%" in latex(rows)
    assert r"\\input{x} \| \<b> 5%" in markdown(rows)
