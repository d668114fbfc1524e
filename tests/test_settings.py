"""Recipes, overrides and their errors."""

import numpy as np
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


def _file(tmp_path, definitions, changes):
    config = f"def get_config(): return sibe_jax.load_config('default', {changes})"
    (tmp_path / "mine.py").write_text(
        f"import functools, os, numpy, optax, sibe_jax\n{definitions}\n{config}"
    )
    return tmp_path / "mine.py"


def test_a_built_in_layer_or_optimiser_may_be_given_as_itself(tmp_path):
    config = load_config(
        _file(tmp_path, "", "{'gnn.layer': sibe_jax.GraphSAGE, 'gnn.optimizer': optax.lion}")
    )
    config.check_code()
    assert (config.gnn.layer, config.gnn.optimizer) == ("sage", "lion")


@pytest.mark.parametrize(
    ("definitions", "changes", "cause"),
    [
        ("def gat(inputs, outputs, rngs): pass", "{'gnn.layer': gat}", "rename"),
        ("def adam(rate): pass", "{'gnn.optimizer': adam}", "rename"),
        ("def lion(rate): pass", "{'classifier.optimizer': lion}", "rename"),
        ("", "{'gnn.optimizer': lambda rate: optax.sgd(rate)}", "top level"),
        ("", "{'gnn.layer': functools.partial(sibe_jax.GCN, symmetric=True)}", "top level"),
    ],
)
def test_code_that_its_name_would_not_find_is_refused(tmp_path, definitions, changes, cause):
    with pytest.raises(InputError, match=cause):
        load_config(_file(tmp_path, definitions, changes))


def test_a_files_code_is_known_by_the_values_that_it_has_read(tmp_path, monkeypatch):
    definitions = (
        f"PRIOR = {{'mean': numpy.load({str(tmp_path / 'prior.npy')!r})}}\n"
        "SCALE = float(os.environ['SCALE'])\n"
        "def mine(): return [sibe_jax.Loss('a', lambda z, d: SCALE * (z.logits @ PRIOR['mean']))]"
    )
    path = _file(tmp_path, definitions, "{'gnn.losses': mine}")

    def digest(prior, scale):
        np.save(tmp_path / "prior.npy", [prior])
        monkeypatch.setenv("SCALE", str(scale))
        return load_config(path).own_code_digests("gnn")["gnn.losses"]

    assert digest(1, 1) == digest(1, 1)
    assert len({digest(1, 1), digest(2, 1), digest(1, 2)}) == 3
