"""Recipes, overrides and their errors."""

import pytest

from sibe_jax import Config, InputError, load_config


@pytest.mark.parametrize("name", ["default", "paper", "small"])
def test_a_recipe_survives_being_written_as_text(name):
    config = load_config(name)
    assert Config().override({key: str(value) for key, value in config.flat().items()}) == config


def test_the_paper_recipe_has_the_papers_numbers():
    stated = {
        "classifier.model": "FacebookAI/roberta-large",
        "classifier.epochs": 3,
        "classifier.learning_rate": 2e-5,
        "classifier.batch_size": 16,
        "graph.min_similarity": 0.5,
        "cluster.pca_variance": 0.6,
        "cluster.k_max": 20,
        "cluster.merge_threshold": 0.8,
    }
    assert stated.items() <= load_config("paper").flat().items()


def test_small_differs_from_default_only_in_its_classifier():
    differences = load_config("small").flat().items() - load_config("default").flat().items()
    assert {name.split(".")[0] for name, _ in differences} == {"classifier"}


def test_an_override_changes_only_a_copy():
    config = load_config("default")
    changed = config.override({"seed": "7", "gnn.margin": "5e-1"})
    assert changed.flat() == config.flat() | {"seed": 7, "gnn.margin": 0.5}
    assert config == load_config("default")


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"gnn.epoch": 1}, "did you mean gnn.epochs"),
        ({"gnn": 1}, "Unknown setting gnn"),
        ({"seed": "-1"}, "seed is '-1'"),
        ({"gnn.epochs": "1.5"}, "gnn.epochs"),
        ({"gnn.learning_rate": "nan"}, "gnn.learning_rate"),
        ({"graph.kind": "knn"}, "'threshold' or 'neighbours'"),
        ({"cluster.k_min": 9, "cluster.k_max": 8}, "k_min .9. is above"),
        ({"graph.kind": "threshold"}, "graph.kind=neighbours is needed"),
        ({"gnn.inputs": "table"}, "gnn.inputs=features is needed"),
    ],
)
def test_a_bad_setting_is_named(changes, complaint):
    with pytest.raises(InputError, match=complaint):
        load_config("default", changes)


def test_a_file_can_build_on_a_recipe(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text(
        "from sibe_jax import load_config\nget_config = lambda: load_config('small', {'seed': 3})"
    )
    expected = load_config("small", {"seed": 3, "gnn.epochs": 1})
    assert load_config(path, {"gnn.epochs": 1}).flat() == expected.flat()


@pytest.mark.parametrize("source", [None, "", "get_config = dict"])
def test_a_file_without_a_config_is_refused(tmp_path, source):
    if source is not None:
        (tmp_path / "mine.py").write_text(source)
    with pytest.raises(InputError, match=r"mine\.py"):
        load_config(tmp_path / "mine.py")
