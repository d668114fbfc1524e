"""SiBeGNN's training loop, under both recipes."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sibe_jax import InputError, load_config
from sibe_jax.core.fit import Fit, Stored
from sibe_jax.core.gnn.losses import factored, similarity_gap
from sibe_jax.core.gnn.objective import total_loss
from sibe_jax.core.gnn.problem import embed, input_projection
from sibe_jax.core.graph.neighbours import NeighbourGraph
from sibe_jax.core.graph.signed import Signed
from sibe_jax.core.vectors import principal_axes, unit_rows


@pytest.fixture(scope="module", params=["paper", "default"])
def fit(request, synthetic):
    return Fit(synthetic.vectors, synthetic.beliefs, load_config(request.param, {"gnn.epochs": 23}))


def changed(fit, seed=0, **changes):
    return fit.variant(fit.config.override({"seed": seed} | {f"gnn.{k}": x for k, x in changes.items()}))


def assert_unit_rows(fit):
    assert np.isfinite(list(fit.curves.values())).all()
    for space in (fit.persona, fit.belief):
        assert_allclose(np.linalg.norm(space, axis=1), 1, atol=1e-5)


def test_the_total_is_the_weighted_parts_and_falls(fit):
    fit = changed(fit, recon_weight=0.5, sign_weight=2, belief_weight=3, orth_weight=4)
    assert list(fit.curves) == ["total", "recon", "sign", "belief", "orth"]
    total, *parts = fit.curves.values()
    assert len(total) == 23
    assert_allclose(total, np.dot([0.5, 2, 3, 4], parts), rtol=1e-5)
    assert total[-1] < total[0]
    assert_unit_rows(fit)


@jax.enable_x64()
def test_the_model_with_the_lowest_loss_is_kept(fit):
    """In float64: these rates pull personas so close that float32 can't tell their distances."""
    wide, best_epochs = Fit(fit.vectors.astype(np.float64), fit.beliefs, fit.config), []

    @jax.jit
    def loss_and_persona(network):
        embedding, losses = embed(network.module(), wide.problem), wide.parts.numbers_as(np.float64)[0]
        return total_loss(losses, embedding, wide.problem.data, wide.prepared)[0], embedding.persona

    assert wide.prepared
    for rate in (1e-3, 0.3, 3, 30):
        run = changed(wide, learning_rate=rate, weight_decay=rate / 10)
        loss, persona = loss_and_persona(run.trained.network)
        assert_allclose(loss, run.curves["total"].min(), 1e-9)
        assert_allclose(persona, run.persona, atol=1e-5)
        best_epochs.append(run.curves["total"].argmin())
    # Both cases must occur: still falling at the last epoch, and overshooting.
    assert min(best_epochs) < max(best_epochs) == 22


def test_the_seed_fixes_the_result(fit):
    assert_array_equal(fit.persona, Fit(fit.vectors, fit.beliefs, fit.config).persona)
    assert not np.allclose(fit.persona, changed(fit, seed=1).persona)


def test_new_seeds_weights_and_epochs_compile_nothing(fit, compilations):
    assert_unit_rows(fit)
    with compilations() as names:
        assert_unit_rows(
            changed(fit, 5, sign_weight=0, orth_weight=7, margin=2, learning_rate=0.02, epochs=7)
        )
    assert names == []


def test_a_variant_shares_only_the_steps_that_it_leaves_alone(fit):
    def shared(changes):
        other = fit.variant(fit.config.override(changes))
        steps = ("graph", "prepared", "trained", "hierarchy", "partition")
        return [name for name in steps if other.steps[name] is fit.steps[name]]

    assert shared({"cluster.k_min": 3}) == ["graph", "prepared", "trained", "hierarchy"]
    assert shared({"cluster.pca_variance": 0.3}) == ["graph", "prepared", "trained"]
    assert shared({"seed": 1}) == shared({"gnn.sign_weight": 3}) == ["graph", "prepared"]
    assert shared({"gnn.smoothing_hops": 1}) == shared({"gnn.input_size": 8}) == ["graph"]
    assert shared({"graph.neighbours": 3}) == []


def test_no_epochs_give_the_untrained_network(fit):
    untrained = changed(fit, epochs=0)
    assert untrained.curves["total"].shape == (0,)
    assert_unit_rows(untrained)


def test_divergence_is_reported(fit):
    with pytest.raises(InputError, match="learning_rate"):
        assert_unit_rows(changed(fit, learning_rate=1e38))


@pytest.mark.parametrize("case", ["one label", "one dissenter", "isolated nodes"])
def test_degenerate_graphs_train_without_nan(fit, case):
    labels = {"one label": np.zeros(120, int), "one dissenter": np.eye(120, dtype=int)[0]}
    config = fit.config.override({"graph.spread": 9} if case == "isolated nodes" else {})
    assert_unit_rows(Fit(fit.vectors, labels.get(case, fit.beliefs), config))


@pytest.mark.parametrize("sign_space", ["persona", "belief"])
def test_a_negative_edge_between_identical_vectors_trains_without_nan(synthetic, sign_space):
    config = load_config("default", {"gnn.epochs": 23, "gnn.sign_space": sign_space})
    fit = Fit(np.repeat(synthetic.vectors[:60], 2, axis=0), np.arange(120) % 2, config)
    assert_array_equal(fit.graph.senders.negative[:, 0], np.arange(120) ^ 1)
    assert_unit_rows(fit)


def test_an_unsigned_persona_ignores_a_new_messages_label(synthetic, make_synthetic):
    config, new = load_config("default", {"gnn.epochs": 23}), make_synthetic(9, seed=1).vectors
    weights = Fit(synthetic.vectors, synthetic.beliefs, config).weights

    def change_with_label(config):
        fit = Fit(synthetic.vectors, synthetic.beliefs, config, Stored(weights=weights))
        return np.abs(fit.place(new, np.zeros(9, int)) - fit.place(new, np.ones(9, int))).max(1)

    assert change_with_label(config).max() < 1e-5
    assert change_with_label(config.override({"gnn.persona_unsigned": False})).min() > 1e-3


def test_the_similarity_loss_keeps_its_digits_when_the_fit_is_good():
    random = np.random.default_rng(0)
    target = unit_rows(random.normal(size=(300, 6))).astype(np.float32)
    z = (np.pad(target, ((0, 0), (0, 2))) + 1e-3 * random.normal(size=(300, 8))).astype(np.float32)
    wanted = np.float64(target) @ target.T
    gap, scale = np.float64(z) @ z.T - wanted, (wanted**2).sum()
    loss, gradient = jax.jit(jax.value_and_grad(lambda z: similarity_gap(z, *factored(target))))(z)
    # The loss is 1e-5, so subtracting terms near 1 in float32 would leave two digits.
    assert loss == pytest.approx((gap**2).sum() / scale, rel=1e-4)
    assert np.linalg.norm(gradient - 4 * gap @ z / scale) < 1e-3 * np.linalg.norm(gradient)


def test_distances_between_close_neighbours_keep_their_digits():
    z = unit_rows(1 + 1e-3 * np.random.default_rng(0).normal(size=(9, 8))).astype(np.float32)
    senders = (np.arange(9)[:, None] + [1, 2]) % 9
    graph = NeighbourGraph(Signed(senders, senders), Signed(*np.ones((2, 9, 2))))
    wanted = ((z[senders] - z[:, None].astype(np.float64)) ** 2).sum(-1)
    assert_allclose(jax.jit(graph.squared_distances)(z).negative, wanted, rtol=1e-5)


def test_few_wide_rows_get_the_same_inputs_by_the_short_route():
    x = np.random.default_rng(0).normal(size=(12, 40))
    assert_allclose(unit_rows(input_projection(x, 5).T), principal_axes(x)[1].T[:5], atol=1e-9)
