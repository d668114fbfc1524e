"""The built-in layers against PyTorch Geometric's, in outputs and gradients."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import pytest
from flax import nnx
from numpy.testing import assert_allclose

pytest.importorskip("tools.torch_reference")  # PyTorch Geometric can only be imported after it.

import torch
from torch_geometric import nn as geometric

from sibe_jax import GAT, GCN, GraphSAGE, SignedGCN, load_config, neighbour_sum
from sibe_jax.core.fit import Fit
from sibe_jax.core.gnn.layers import BalanceRound
from sibe_jax.core.gnn.model import Round
from sibe_jax.core.gnn.network import Network
from sibe_jax.core.graph.signed import Signed

NODES, INPUTS, OUTPUTS = 14, 5, 6
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(NODES, 2 * INPUTS))


def random_graph():
    """Whole weights, 0 among them, which PyTorch Geometric gets as repeated edges. Node 0 hears nobody."""
    senders, receivers = RANDOM.integers(NODES, size=60), RANDOM.integers(1, NODES, size=60)
    weights = RANDOM.integers(4, size=60) * (senders != receivers)
    ends = torch.tensor(np.repeat([senders, receivers], weights, axis=1))
    return jraph.GraphsTuple(None, weights[:, None], receivers, senders, None, [NODES], [60]), ends


(POSITIVE, POSITIVE_ENDS), (NEGATIVE, NEGATIVE_ENDS) = random_graph(), random_graph()


@jax.enable_x64()
def assert_agree(ours, call, theirs, edges, names, width=INPUTS):
    """`names` gives for each of our arrays PyTorch's, which lie side by side in it."""
    network, x = Network.of(ours), torch.tensor(X[:, :width], requires_grad=True)
    theirs.double()
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)

    def as_ours(part):
        joined = {k: torch.hstack([part(theirs.get_parameter(n)) for n in names[k].split()]) for k in names}
        return {k: joined[k].numpy().reshape(array.shape) for k, array in network.params.items()}

    def loss(params, x):
        output = call(dataclasses.replace(network, params=params).module(), x)
        return jnp.sin(output).sum(), output

    wanted = theirs(x, *edges)
    wanted.sin().sum().backward()
    gradients, output = jax.jit(jax.grad(loss, (0, 1), has_aux=True))(as_ours(torch.detach), X[:, :width])
    expected = wanted.detach().numpy(), (as_ours(lambda parameter: parameter.grad), x.grad.numpy())
    jax.tree.map(functools.partial(assert_allclose, atol=1e-10), (output, gradients), expected)


GAT_NAMES = {"linear.weight": "lin.weight", "as_sender": "att_src", "as_receiver": "att_dst", "bias": "bias"}
SAGE_NAMES = {
    "neighbours.weight": "lin_l.weight",
    "neighbours.bias": "lin_l.bias",
    "own.weight": "lin_r.weight",
}
CASES = {
    "gcn": (
        functools.partial(GCN, symmetric=True),
        geometric.GCNConv,
        {"weight": "lin.weight", "bias": "bias"},
    ),
    "gat": (GAT, geometric.GATConv, GAT_NAMES),
    "three heads": (functools.partial(GAT, heads=3), lambda i, o: geometric.GATConv(i, o // 3, 3), GAT_NAMES),
    "sage": (GraphSAGE, geometric.SAGEConv, SAGE_NAMES),
}


@pytest.mark.parametrize(("ours", "theirs", "names"), CASES.values(), ids=CASES)
def test_a_layer_is_pytorch_geometrics(ours, theirs, names):
    def call(layer, x):
        return layer(POSITIVE._replace(nodes=x))

    assert_agree(ours(INPUTS, OUTPUTS, nnx.Rngs(0)), call, theirs(INPUTS, OUTPUTS), [POSITIVE_ENDS], names)


@pytest.mark.parametrize("first", [True, False])
def test_both_rounds_of_the_signed_gcn_are_signedconv(first):
    def call(both, x):
        return jnp.hstack(both(Signed(POSITIVE._replace(nodes=x[:, :5]), NEGATIVE._replace(nodes=x[:, -5:]))))

    names = {}
    for sign, kind, lin in (("positive", "balanced", "lin_pos"), ("negative", "unbalanced", "lin_neg")):
        names |= {f"{sign}.neighbours.weight": f"{lin}_l.weight", f"{sign}.own.weight": f"{lin}_r.weight"}
        names |= dict.fromkeys([f"{sign}.neighbours.bias", f"{kind}.bias"], f"{lin}_r.bias")
        names[f"{kind}.weight"] = f"{lin}_l.weight {lin}_r.weight"
    ours = (functools.partial(Round, SignedGCN) if first else BalanceRound)(INPUTS, OUTPUTS, nnx.Rngs(0))
    theirs, edges = geometric.SignedConv(INPUTS, OUTPUTS, first), [POSITIVE_ENDS, NEGATIVE_ENDS]
    assert_agree(ours, call, theirs, edges, names, INPUTS if first else 2 * INPUTS)


@pytest.mark.parametrize("recipe", ["paper", "default"])
def test_gcn_on_edges_is_gcn_after_aggregation(synthetic, recipe):
    """With five dissenters, most places for negative edges are empty."""
    graph = Fit(synthetic.vectors, (np.arange(120) < 5).astype(int), load_config(recipe)).problem.data.graph
    layer = GCN(24, 3, nnx.Rngs(0))

    @jax.jit
    def both_ways(x):
        on_edges = [layer(each._replace(nodes=x)) for each in graph.graphs_tuples()]
        return on_edges, list(map(layer.transform, graph.propagate(x)))

    assert_allclose(*both_ways(synthetic.vectors), atol=1e-5)
    if recipe == "default":
        assert len(graph.negative.senders) == 115 * 5 + 5 * 20 and graph.negative.edges.min() > 0


def test_a_sum_over_many_edges_holds_no_vector_for_each():
    senders, receivers = RANDOM.integers(50, size=(2, 20_001), dtype=np.int32)
    weights, x = RANDOM.random((20_001, 1), np.float32), RANDOM.random((50, 64), np.float32)

    def loss(weights, x):
        return (
            neighbour_sum(jraph.GraphsTuple(x, weights, receivers, senders, None, None, None)) ** 2
        ).mean()

    program = jax.jit(jax.grad(loss, (0, 1))).lower(weights, x).compile()
    assert program.memory_analysis().temp_size_in_bytes < 20_001 * 64 * 4 / 2
    w, whole = (torch.tensor(each, requires_grad=True) for each in (weights, x))
    (torch.zeros(50, 64).index_add(0, torch.tensor(receivers), w * whole[senders]) ** 2).mean().backward()
    for found, wanted in zip(program(weights, x), (w.grad, whole.grad), strict=True):
        assert_allclose(found, wanted, rtol=1e-4)
