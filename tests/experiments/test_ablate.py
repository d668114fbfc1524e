"""Sweeps and their tables."""

import json
import shutil

import numpy as np
import pytest
from scipy import stats

from sibe_jax import InputError, load_config
from sibe_jax.analysis.report.tables import latex, markdown
from sibe_jax.analysis.scoring.intervals import interval, paired_difference
from sibe_jax.corpus import ReadOptions
from sibe_jax.departures import CLASSIFIER_DEPARTURES
from sibe_jax.experiments import sweep
from sibe_jax.experiments.variants import clustering_variants, grid_variants, step_variants
from sibe_jax.pipeline import commands
from sibe_jax.pipeline.ablate import ablate
from sibe_jax.pipeline.commands import Recipe
from tests.support.commands import read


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
    calls, train = [], sweep.train
    monkeypatch.setattr(sweep, "train", lambda *a, **k: calls.append(a[1:3]) or train(*a, **k))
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
    min((workdir / "stages/sweep").iterdir()).unlink()
    trainings.clear()
    assert run() == whole
    assert len(trainings) == 1


def test_a_grid_may_cross_stages(workdir):
    ablate(workdir, Recipe(), [], "embed.feature_weight=0,5; graph.neighbours=10,20", 1)
    assert len({row["dbi"] for row in read(workdir / "ablations/grid.csv")}) == 4


def test_a_grid_over_the_classifier_trains_it_again(workdir, tiny_model):
    recipe = Recipe(
        None, {"classifier.model": str(tiny_model("distilbert")), "classifier.learning_rate": 1e-2}
    )
    with pytest.raises(InputError, match="--labelled"):
        ablate(workdir, recipe, [], "classifier.epochs=10,12", 1)
    labelled = workdir / "corpus.parquet"
    ablate(workdir, recipe, [], "classifier.epochs=10,12", 1, labelled, ReadOptions(label_column="belief"))
    assert len(list(workdir.glob("ablations/classifiers/*/classifier/model.safetensors"))) == 2
    assert all(row["nmi_groups"] for row in read(workdir / "ablations/grid.csv"))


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
