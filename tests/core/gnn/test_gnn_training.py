"""SiBeGNN's training loop, under both recipes."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sibe_jax import InputError, load_config
from sibe_jax.core.gnn.losses import embed, total_loss
from sibe_jax.core.gnn.problem import TRACED, aggregate, input_projection, prepare
from sibe_jax.core.gnn.train import train
from sibe_jax.core.graph.build import build_graph
from sibe_jax.core.graph.neighbours import neighbour_graph


@pytest.fixture(scope="module", params=["paper", "default"])
def config(request):
    return load_config(request.param, {"gnn.epochs": 23})


def problem_of(config, x, labels):
    return prepare(build_graph(x, labels, config.graph, config.gnn.weighted)[0], x, labels, config.gnn)


@pytest.fixture(scope="module")
def problem(config, synthetic):
    return problem_of(config, synthetic.vectors, synthetic.beliefs)


def changed(config, **changes):
    return config.override({f"gnn.{name}": value for name, value in changes.items()}).gnn


def assert_unit_rows(trained):
    assert np.isfinite(trained.curves).all()
    for space in (trained.persona, trained.belief):
        assert_allclose(np.linalg.norm(space, axis=1), 1, atol=1e-5)


def test_the_total_is_the_weighted_parts_and_falls(config, problem):
    settings = changed(config, recon_weight=0.5, sign_weight=2, belief_weight=3, orth_weight=4)
    trained = train(problem, settings, 0)
    assert trained.curves.shape == (23, 5)
    assert_allclose(trained.curves[:, 0], trained.curves[:, 1:] @ [0.5, 2, 3, 4], rtol=1e-5)
    assert trained.curves[-1, 0] < trained.curves[0, 0]
    assert_unit_rows(trained)


@jax.enable_x64()
def test_the_model_with_the_lowest_loss_is_kept(config, synthetic):
    """In float64: these rates pull personas so close that float32 can't tell their distances."""
    problem = problem_of(config, synthetic.vectors.astype(np.float64), synthetic.beliefs)
    loss, best_epochs = jax.jit(total_loss, static_argnums=2), []
    for rate in (1e-3, 0.3, 3, 30):
        settings = changed(config, learning_rate=rate, weight_decay=rate / 10)
        trained = train(problem, settings, 0)
        knobs = {name: np.float64(getattr(settings, name)) for name in TRACED}
        assert_allclose(loss(trained.model, problem, config.gnn, knobs)[0], trained.curves[:, 0].min(), 1e-9)
        best_epochs.append(trained.curves[:, 0].argmin())
    # Both cases must occur: still falling at the last epoch, and overshooting.
    assert min(best_epochs) < max(best_epochs) == 22
    persona = jax.jit(embed, static_argnums=2)(trained.model, problem, config.gnn).persona
    assert_allclose(persona, trained.persona, atol=1e-5)


def test_the_seed_fixes_the_result(config, problem):
    first, again, other = (train(problem, config.gnn, seed).persona for seed in (0, 0, 1))
    assert_array_equal(first, again)
    assert not np.allclose(first, other)


def test_new_seeds_weights_and_epochs_compile_nothing(config, problem, compilations):
    train(problem, config.gnn, 0)
    with compilations() as names:
        train(
            problem, changed(config, sign_weight=0, orth_weight=7, margin=2, learning_rate=0.02, epochs=7), 5
        )
    assert names == []


def test_no_epochs_give_the_untrained_network(config, problem):
    untrained = train(problem, changed(config, epochs=0), 0)
    assert untrained.curves.shape == (0, 5)
    assert_unit_rows(untrained)


def test_divergence_is_reported(config, problem):
    with pytest.raises(InputError, match="learning_rate"):
        train(problem, changed(config, learning_rate=1e38), 0)


@pytest.mark.parametrize("case", ["one label", "one dissenter", "isolated nodes"])
def test_degenerate_graphs_train_without_nan(config, synthetic, case):
    labels = {"one label": np.zeros(120, int), "one dissenter": np.eye(120, dtype=int)[0]}
    config = config.override({"graph.spread": 9} if case == "isolated nodes" else {})
    problem = problem_of(config, synthetic.vectors, labels.get(case, synthetic.beliefs))
    assert_unit_rows(train(problem, config.gnn, 0))


@pytest.mark.parametrize("sign_space", ["persona", "belief"])
def test_a_negative_edge_between_identical_vectors_trains_without_nan(synthetic, sign_space):
    config = load_config("default", {"gnn.epochs": 23, "gnn.sign_space": sign_space})
    problem = problem_of(config, np.repeat(synthetic.vectors[:60], 2, axis=0), np.arange(120) % 2)
    assert_array_equal(problem.graph.senders.negative[:, 0], np.arange(120) ^ 1)
    assert_unit_rows(train(problem, config.gnn, 0))


def test_an_unsigned_persona_ignores_a_new_messages_label(synthetic, make_synthetic):
    config = load_config("default", {"gnn.epochs": 23, "gnn.persona_unsigned": True})
    x, labels, new = synthetic.vectors, synthetic.beliefs, make_synthetic(9, seed=1).vectors
    model = train(problem_of(config, x, labels), config.gnn, 0).model
    projection = input_projection(x, config.gnn.input_size)

    def labelled(label):
        graph = neighbour_graph(x, labels, config.graph, config.gnn.weighted, (new, np.full(9, label)))
        return model(aggregate(graph, x @ projection, config.gnn, new @ projection))

    assert_allclose(labelled(0).persona, labelled(1).persona, atol=1e-5)
    assert np.abs(labelled(0).belief - labelled(1).belief).max(1).min() > 0.01
