"""`sibe compare`."""

import functools

import numpy as np
import pytest

from sibe_jax.core.archetypes import space
from sibe_jax.corpus import ReadOptions
from sibe_jax.experiments import baselines
from sibe_jax.experiments.narratives import match_narratives
from sibe_jax.pipeline import commands
from sibe_jax.pipeline.commands import Recipe
from sibe_jax.pipeline.compare import compare
from tests.support.commands import read

pytestmark = pytest.mark.usefixtures("no_report")
NARRATIVES = """Name;Description
boats;The ferry crossing from the harbour pier.
space;Rockets and satellites in orbit.
sport;A football match with a goal and a referee.
"""


@pytest.fixture(scope="module")
def workdir(synthetic, tmp_path_factory, no_report):
    folder = tmp_path_factory.mktemp("compare")
    options = ReadOptions(belief_column="label", group_column="theme")
    commands.run(
        [synthetic.write_csv(folder / "chat.csv")], folder / "work", Recipe("small"), options=options
    )
    return folder / "work"


def test_every_method_and_control_is_scored(workdir, tmp_path, monkeypatch):
    pytest.importorskip("bertopic")
    umap = pytest.importorskip("umap")
    monkeypatch.setattr(umap, "UMAP", functools.partial(umap.UMAP, n_epochs=50))
    (tmp_path / "narratives.csv").write_text(NARRATIVES)
    assert "Automatic matches" in compare(workdir, Recipe(), tmp_path / "narratives.csv")
    rows = {(row["method"], row["space"]): row for row in read(workdir / "comparison/methods.csv")}
    for method in ("Ward", "BERTopic", "HDBSCAN", "Gaussian mixture", "spectral", "k-means"):
        for name in ("encoder", "SiBeGNN"):
            assert float(rows[method, name]["nmi_groups"]) > 0.6, (method, name)
    assert float(rows["control: random partition", "SiBeGNN"]["nmi_groups"]) < 0.1
    alone = rows["control: labels alone", "labels"]
    assert (float(alone["nmi_belief"]), float(alone["dbi"])) == (1, 0)
    assert float(alone["common_dbi"]) > float(rows["archetypes", "SiBeGNN"]["common_dbi"])
    assert {"untrained network", "shuffled labels"} <= {name for _, name in rows}
    matched = [
        (r["method"], r["narrative"]) for r in read(workdir / "comparison/narratives.csv") if r["cluster"]
    ]
    assert [name for method, name in matched if method == "archetypes"] == ["boats", "sport"]


def test_a_sample_and_a_missing_extra_are_stated(workdir, monkeypatch):
    monkeypatch.setattr(space, "EXACT_POINTS", 90)
    find_spec = baselines.importlib.util.find_spec
    monkeypatch.setattr(
        baselines.importlib.util, "find_spec", lambda n: None if n == "bertopic" else find_spec(n)
    )
    text = compare(workdir, Recipe(), "paper")
    assert "sample of 90 of the 120 texts" in text
    assert "not installed" in text
    assert "0/9" in text


def test_narratives_match_one_to_one_and_never_a_random_partition():
    random = np.random.default_rng(0)
    labels = np.arange(900) % 3
    vectors = np.eye(8)[labels] + random.normal(0, 0.1, (900, 8))
    descriptions = np.array([np.eye(8)[1], np.eye(8)[1] + 0.3 * np.eye(8)[7], np.eye(8)[6]])
    assert [(m.narrative, m.archetype) for m in match_narratives(descriptions, vectors, labels)] == [(0, 1)]
    assert match_narratives(descriptions, vectors, labels[np.arange(900) // 3]) == []
