"""Renaming, merging and cutting again, through the commands."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sibe_jax import InputError
from sibe_jax.core.archetypes.edits import Edits
from sibe_jax.stages.publishing import without_report
from tests.support.commands import QUICK, column, messages, metrics, read, sibe, stages_run

pytestmark = pytest.mark.usefixtures("no_figures")
TRAINING = {"embed", "graph", "train", "tree"}


@pytest.fixture(scope="module")
def finished(synthetic, tmp_path_factory):
    root = tmp_path_factory.mktemp("editing")
    chat = synthetic.write_csv(root / "chat.csv")
    with without_report():
        sibe("run", *QUICK, input=chat, belief_column="label", workdir=root / "run", k=4)
    return root


def test_a_merge_and_a_name_reach_every_output_and_can_be_undone(finished, tmp_path, capsys):
    workdir = shutil.copytree(finished / "run", tmp_path / "run")
    before = column(messages(workdir), "archetype")
    sibe("merge", workdir=workdir, archetypes="2,3", name="Quay  talk")
    assert not stages_run(capsys) & TRAINING
    rows, merged = messages(workdir), before >= 2
    (number,) = set(column(rows, "archetype")[merged].astype(int))
    assert_array_equal([row["name"] == "Quay talk" for row in rows], merged)
    table = read(workdir / "archetypes.csv")
    assert (len(table), table[number]["name"], int(table[number]["messages"])) == (
        3,
        "Quay talk",
        merged.sum(),
    )
    assert metrics(workdir)["scores"]["k"] == 3
    assert "Quay talk" in [row["name"] for row in read(workdir / "prevalence.csv")]
    assert "Quay talk" in (workdir / "report.html").read_text(encoding="utf-8")
    sibe(
        "assign",
        workdir=workdir,
        input=finished / "chat.csv",
        belief_column="label",
        output=tmp_path / "a.csv",
    )
    assert_array_equal(column(read(tmp_path / "a.csv"), "archetype"), column(rows, "archetype"))
    sibe("merge", "--undo", workdir=workdir, archetypes=number)
    assert_array_equal(column(messages(workdir), "archetype"), before)


def test_another_cut_trains_nothing_and_names_return_with_their_own_cut(finished, tmp_path, capsys):
    workdir = shutil.copytree(finished / "run", tmp_path / "run")
    sibe("rename", workdir=workdir, archetype=1, name="=1+1")
    assert read(workdir / "archetypes.csv")[1]["name"] == "'=1+1"
    sibe("cluster", workdir=workdir, k=2)
    assert [row["name"] == "=1+1" for row in metrics(workdir)["archetypes"]] == [False, False]
    sibe("cluster", workdir=workdir, k=4)
    assert metrics(workdir)["archetypes"][1]["name"] == "=1+1"
    assert not stages_run(capsys) & TRAINING


@pytest.mark.parametrize(
    ("numbers", "cause"), [([0], "at least two"), ([0, 1, 2], "leave at least one"), ([0, 3], "0 to 2")]
)
def test_an_impossible_merge_names_its_cause(numbers, cause):
    with pytest.raises(InputError, match=cause):
        Edits.none([5, 4, 3]).merged(numbers)


@pytest.mark.parametrize("seed", range(5))
def test_merges_keep_every_cluster_once_and_the_largest_first(seed):
    random = np.random.default_rng(seed)
    sizes = np.sort(random.integers(1, 9, 12))[::-1].tolist()
    edits = Edits.none(sizes)
    while (count := len(edits.archetypes)) > 2:
        edits = Edits.from_json(edits.merged(random.choice(count, 2, replace=False).tolist()).to_json())
        totals = np.bincount(edits.archetype_of, sizes)
        assert totals.tolist() == [each.texts for each in edits.archetypes] == sorted(totals, reverse=True)
