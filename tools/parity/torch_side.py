"""Each stage as the reference computes it.

A later stage starts from sibe_jax's graph or embedding, so that a difference shows where it arises.
"""

from collections.abc import Iterable

import numpy as np
import torch
from jaxtyping import Float, Shaped
from torch import Tensor

from tools.parity import jax_side
from tools.parity.case import FINETUNING, Case, Nodes, Results, by_module, training_results
from tools.torch_reference import clustering, encoding, gnn
from tools.torch_reference.finetuning import finetune
from tools.torch_reference.graph import Edges, Graph, build_graph


def vectors(case: Case, precision: str) -> Float[np.ndarray, "texts width"]:
    return _array(encoding.encode(_load(case, precision), case.texts, sort=True)[0])


@torch.no_grad()
def forward(case: Case, precision: str) -> Results:
    transformer = _load(case, precision)
    rows = transformer.tokenize(case.sample)
    layers = transformer.model(**transformer.pad(rows), output_hidden_states=True).hidden_states
    results = {
        f"layer {n}": [_array(text[: len(row)]) for text, row in zip(layer, rows, strict=True)]
        for n, layer in enumerate(layers)
    }
    means, logits = map(_array, encoding.encode(transformer, case.sample))
    return results | {"vectors": list(means), "logits": [logits]}


def gradients(case: Case, precision: str) -> Results:
    transformer, batch = _load(case, precision, training=True), case.batches[0]
    inputs = transformer.pad(transformer.tokenize([case.texts[i] for i in batch]))
    with torch.autocast(encoding.DEVICE.type, torch.bfloat16, enabled=precision == "bfloat16"):
        loss = transformer.model(**inputs, labels=_tensor(case.labels[batch]).long()).loss
    return {"loss": [_array(loss)], "gradients": _gradients(loss, transformer.model)}


def finetuning(case: Case, precision: str) -> Results:
    transformer = _load(case, precision, training=True)
    options = {"dropout": False, "bfloat16": precision == "bfloat16", "fused": True}
    steps = finetune(transformer, case.texts, case.labels, case.batches, FINETUNING, **options)
    losses = [loss.item() for loss in steps]
    return {"losses": list(np.array(losses)), "weights": _by_module(transformer.model.named_parameters())}


def _load(case: Case, precision: str, training: bool = False) -> encoding.Transformer:
    dtype = getattr(torch, precision)
    dtype = torch.promote_types(dtype, torch.float32) if training else dtype
    return encoding.load(case.model, case.max_length, head=True, dtype=dtype)


def edge_lists(nodes: Nodes, precision: str) -> list[jax_side.EdgeList]:
    x, config = _tensor(nodes.x.astype(precision)), nodes.config
    graph = build_graph(x, _tensor(nodes.labels), config.graph, config.gnn.weighted)
    return [(ends.cpu().numpy(), _array(weight)) for ends, weight in (graph.positive, graph.negative)]


def initial_model(nodes: Nodes, precision: str, dense: bool = False) -> gnn.SiBeGNN:
    x, labels = _tensor(nodes.x.astype(precision)), _tensor(nodes.labels)
    model = gnn.SiBeGNN(gnn.prepare(_shared_graph(nodes, precision), x, labels, nodes.config.gnn, dense))
    weights = jax_side.initial_network(nodes, precision).weights()
    model.load_state_dict({name: _tensor(weights[_our_name(name)]) for name in model.state_dict()})
    return model


def losses(nodes: Nodes, precision: str, dense: bool = False) -> Results:
    model = initial_model(nodes, precision, dense)
    results: dict[str, list[np.ndarray]] = {}
    for name, loss in zip(("recon", "sign", "belief", "orth"), model.losses(), strict=True):
        results |= {f"{name} loss": [_array(loss)], f"{name} gradient": _gradients(loss, model)}
    return results


def gnn_steps(nodes: Nodes, precision: str) -> Results:
    model = initial_model(nodes, precision)
    return training_results(np.array(list(gnn.train(model)))[:, 0], list(map(_array, model())))


def partition(nodes: Nodes, precision: str) -> Results:
    points, edges = jax_side.fit(nodes, precision).persona, _shared_graph(nodes, precision).unsigned()
    return {"1 - ARI": [clustering.cluster(points, nodes.config.cluster, nodes.x, edges)]}


def _shared_graph(nodes: Nodes, precision: str) -> Graph:
    positive, negative = (
        Edges(_tensor(e).long(), _tensor(w)) for e, w in jax_side.edge_lists(nodes, precision)
    )
    return Graph(positive, negative, symmetric=nodes.config.graph.kind == "threshold")


def _gradients(loss: Float[Tensor, ""], model: torch.nn.Module) -> list[Float[np.ndarray, " values"]]:
    named = dict(model.named_parameters())
    found = torch.autograd.grad(loss, list(named.values()), retain_graph=True, materialize_grads=True)
    return _by_module(zip(named, found, strict=True))


def _by_module(named: Iterable[tuple[str, Float[Tensor, "..."]]]) -> list[Float[np.ndarray, " values"]]:
    return by_module({_our_name(name): _array(tensor) for name, tensor in named})


def _our_name(name: str) -> str:
    """GCNConv keeps its weight in a layer of its own."""
    return name.replace(".lin.", ".")


def _tensor(array: Shaped[np.ndarray, "*shape"]) -> Shaped[Tensor, "*shape"]:
    return torch.tensor(array, device=encoding.DEVICE)


def _array(tensor: Float[Tensor, "*shape"]) -> Float[np.ndarray, "*shape"]:
    return tensor.detach().to("cpu", torch.promote_types(tensor.dtype, torch.float32)).numpy()
