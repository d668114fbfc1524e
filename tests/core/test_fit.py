"""`sibe_jax.fit`, with a user's own vectors, layers, losses and optimisers."""

import functools

import jax.numpy as jnp
import jraph
import numpy as np
import optax
import pandas as pd
import pytest
import torch
from flax import nnx
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import sibe_jax
from sibe_jax import InputError, Loss, OverEdges, default_losses, load_config
from sibe_jax.core.features.enrich import enrich, join, own_vectors
from sibe_jax.core.fit import Fit, Stored, check
from sibe_jax.core.gnn import model
from sibe_jax.store.checkpoints import Checkpoints

SHORT = {"gnn.epochs": 23}
CONFIG = load_config("default", SHORT)
# One cheap loss keeps the programs small.
LABELS = default_losses()[2:3]


@pytest.fixture(scope="module")
def fit(synthetic):
    return functools.partial(sibe_jax.fit, synthetic.vectors, synthetic.beliefs, config=CONFIG)


@pytest.fixture(scope="module")
def plain(fit):
    return fit()


class Noisy(nnx.Module):
    """Normalised by the senders' degrees, so that a new text changes those that it hears."""

    def __init__(self, inputs, outputs, *, rngs):
        self.linear, self.norm = nnx.Linear(inputs, outputs, rngs=rngs), nnx.BatchNorm(outputs, rngs=rngs)
        self.dropout = nnx.Dropout(0.3, rngs=rngs)

    def __call__(self, graph):
        convolve = jraph.GraphConvolution(self.linear, add_self_edges=True)
        return self.dropout(self.norm(convolve(graph).nodes))


def test_it_finds_the_themes_and_the_built_in_parts_use_the_same_door(synthetic, fit, plain):
    assert adjusted_rand_score(synthetic.themes, plain.archetypes) == 1
    assert (plain.persona.shape, plain.belief.shape) == ((120, 32), (120, 16))
    rebuilt = [Loss(loss.name, loss.fn, loss.weight) for loss in default_losses(CONFIG.gnn)]
    assert_array_equal(fit(layer=sibe_jax.GCN, losses=rebuilt).persona, plain.persona)


@pytest.mark.parametrize("recipe", ["paper", "default"])
def test_vectors_of_any_scale_are_prepared_as_the_encoders_are(synthetic, recipe):
    settings, x = load_config(recipe).embed, np.vstack([3 + synthetic.vectors, np.zeros((1, 24), np.float32)])
    wanted = enrich(join(x, np.zeros((121, 0)), settings))[0]
    for scaled in (x, x * 1e-30, x * 1e30, np.float64(x) * 1e200):
        assert_allclose(own_vectors(scaled, settings)[0], wanted, atol=1e-5)


def test_the_form_of_the_arrays_changes_nothing(synthetic, plain):
    x, y = synthetic.vectors, synthetic.beliefs
    forms = (
        (x.tolist(), y == 1),
        (pd.Series(list(x)), pd.Series(y, dtype="boolean")),
        (torch.tensor(x, requires_grad=True), 0.2 + 0.7 * y),
        (jnp.array(x) * 2.0**70, y),
    )
    for vectors, beliefs in forms:
        assert_array_equal(sibe_jax.fit(vectors, beliefs, CONFIG).persona, plain.persona)


def test_copies_are_one_node(synthetic, plain):
    rows = np.append(np.arange(120), [7] * 300)
    copied = sibe_jax.fit(synthetic.vectors[rows], synthetic.beliefs[rows], CONFIG)
    assert_array_equal(copied.persona, plain.persona[rows])
    assert_array_equal(copied.archetypes, plain.archetypes[rows])


def test_a_changed_closure_gets_a_new_program_and_an_equal_one_does_not(fit, compilations):
    target = np.zeros((120, 32), np.float32)

    def run(weight, seed=0):
        loss = Loss("pull", lambda embedding, data: ((embedding.persona - target) ** 2).sum(1).mean(), weight)
        return fit(config=CONFIG.override({"seed": seed}), losses=[loss], optimizer=optax.sgd(0.1)).curves

    assert_allclose(run(1)["pull"], 1, atol=1e-5)
    with compilations() as names:
        assert_allclose(run(3, seed=1)["total"], 3, atol=1e-5)
    assert names == []
    target[:, 0] = 1
    moved = run(1)["pull"]
    assert moved[-1] < moved[0] / 2


def test_a_loss_reads_its_data_and_a_weight_of_zero_is_safe(synthetic, fit, plain):
    def crossings(data):
        negative = data.graph.negative
        return abs(data.beliefs[negative.senders] - data.beliefs[negative.receivers]).mean()

    idle = {
        "root": lambda embedding, data: jnp.sqrt(-1 - embedding.persona**2).sum(),
        "edge root": OverEdges(lambda edges: jnp.sqrt(-2 - edges.dots["persona"]), neighbours=8),
        "crossings": lambda embedding, data: data.once(crossings) + data.vectors[5, 3],
        "wrapped": lambda embedding, data: 2 * default_losses()[0].fn(embedding, data),
    }
    result = fit(losses=[*default_losses(), *(Loss(name, fn, 0) for name, fn in idle.items())])
    assert_allclose(result.curves["total"], plain.curves["total"], rtol=1e-3)
    assert_allclose(result.curves["wrapped"], 2 * result.curves["recon"], rtol=1e-5)
    assert_allclose(
        result.curves["crossings"], 1 + own_vectors(synthetic.vectors, CONFIG.embed)[0][5, 3], 1e-6
    )


def test_an_optimiser_may_need_the_loss_the_parameters_a_schedule_and_a_key(fit):
    schedule = optax.linear_schedule(1, 0, 5)
    chain = optax.add_noise(1e-8, 0.5, key=0), optax.polyak_sgd(0.5), optax.scale_by_trust_ratio()
    optimizer = optax.chain(*chain, optax.scale_by_schedule(lambda step: 0.02 * schedule(step)))
    total = fit(losses=LABELS, optimizer=optimizer).curves["total"]
    assert (np.diff(total[:6]) < 0).all() and not np.ptp(total[5:])


def test_dropout_and_batch_norm_train_resume_and_place(synthetic, make_synthetic, tmp_path, monkeypatch):
    monkeypatch.setattr(model, "_MOST_EDGES_KEPT", 0)
    config = CONFIG.override({"gnn.persona_unsigned": False, "gnn.persona_skip": False})
    given = synthetic.vectors, synthetic.beliefs, config
    parts = {"layer": Noisy, "losses": LABELS, "optimizer": optax.sgd(0)}
    first, resumed = (Fit(*given, checkpoints=Checkpoints(tmp_path, 0), **parts) for _ in range(2))
    assert len(set(first.curves["total"])) == 23
    assert abs(first.weights["positive.norm.var"] - 1).min() > 0
    assert_array_equal(resumed.curves["total"], first.curves["total"])
    assert_array_equal(resumed.persona, first.persona)
    assert_placed_alone(Fit(*given, Stored(weights=first.weights), layer=Noisy), make_synthetic(3, 1))


def assert_placed_alone(fit, new):
    together = fit.place(new.vectors, new.beliefs)
    assert_allclose(fit.place(new.vectors[1:2], new.beliefs[1:2]), together[1:2], atol=1e-6)
    return together


def test_a_deep_network_places_texts_among_their_own_theme(synthetic, make_synthetic):
    config = CONFIG.override({"gnn.layer": "signed", "gnn.depth": 2, "gnn.epochs": 0})
    fit, new = Fit(synthetic.vectors, synthetic.beliefs, config), make_synthetic(9, 1)
    assert fit.weights["deeper.0.balanced.weight"].shape == (64, 3 * 64)
    nearest = (assert_placed_alone(fit, new) @ fit.persona.T).argmax(1)
    assert_array_equal(synthetic.themes[nearest], new.themes)


def test_a_config_file_brings_its_parts_and_check_finds_their_mistakes(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import numpy, sibe_jax\n"
        "def per_node(settings): return [sibe_jax.Loss('a', lambda z, d: z.logits, settings.a)]\n"
        "def real_size(): return [sibe_jax.Loss('a', lambda z, d: (z.logits * numpy.ones(500)).sum())]\n"
        "def get_config(): return sibe_jax.load_config('default', {'gnn.losses': per_node}, {'gnn.a': 0.5})\n"
    )
    config = load_config(tmp_path / "mine.py")
    with pytest.raises(InputError, match="'a' must return a scalar"):
        check(config)
    check(config.override({"gnn.losses": "real_size"}))


class Narrow(sibe_jax.GCN):
    def __call__(self, graph):
        return super().__call__(graph)[:, :3]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"vectors": np.full((120, 4), np.nan)}, "NaN"),
        ({"vectors": np.arange(120)}, "shape"),
        ({"vectors": [[1, 2], [3]]}, "one length"),
        ({"vectors": np.ones((120, 4), int)}, "distinct"),
        ({"beliefs": [0, 1]}, "each of the 120"),
        ({"beliefs": np.arange(120) - 1}, "row 0 holds -1"),
        ({"losses": LABELS * 2}, "duplicate"),
        ({"losses": []}, "one or more"),
        ({"losses": [Loss("total", jnp.sum)]}, "can't be named"),
        ({"losses": [Loss("a", jnp.sum, np.nan)]}, "finite number"),
        ({"layer": Narrow}, r"Narrow returned shape \(120, 3\)"),
        ({"layer": "gin"}, "gcn, gat, sage, signed"),
        ({"layer": sibe_jax.GAT, "config": "paper"}, "runs only GCN"),
        ({"layer": "gat", "config": "paper"}, "runs only gcn"),
        ({"optimizer": optax.adam}, "GradientTransformation"),
    ],
)
def test_a_mistake_is_named(synthetic, changes, cause):
    with pytest.raises(InputError, match=cause):
        sibe_jax.fit(
            **{"vectors": synthetic.vectors, "beliefs": synthetic.beliefs, "config": CONFIG} | changes
        )
