"""The peers' side of each benchmark."""

import functools
import itertools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sibe_jax.experiments.timing import work
from sibe_jax.experiments.timing.worker import measure
from sibe_jax.settings import Config, load_config
from tools.torch_reference import encoding, finetuning

Result = dict[str, Any]
_BATCH_SIZES = (2, 4, 8, 16, 32, 64, 128, 256, 512)


def _seconds(function: Callable[[], object]) -> float:
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def _measure(one_pass: Callable[[], object], compiles: bool) -> Result:
    def finished() -> None:
        one_pass()
        if encoding.DEVICE.type == "cuda":
            torch.cuda.synchronize()

    return measure(finished, compiles) | {"device": encoding.DEVICE.type}


def matmul(precision: str) -> Result:
    m, k, n = np.array(work.MATMUL_SHAPE) * (1 if encoding.DEVICE.type == "cpu" else 4)
    a, b = (torch.randn(rows, k, dtype=getattr(torch, precision), device=encoding.DEVICE) for rows in (m, n))
    repeats = 1 if encoding.DEVICE.type == "cpu" else work.MATMULS_AT_ONCE
    result = _measure(lambda: [a @ b.T for _ in range(repeats)], False)
    return result | {"flop": 2.0 * m * k * n * repeats}


def encode(model: str, texts: str, count: int, precision: str, form: str) -> Result:
    """Sorted by length, at the best of the batch sizes that hold a sensible number of tokens."""
    sample = work.read_texts(texts, count)[0]
    transformer = encoding.load(model, work.MAX_LENGTH, dtype=getattr(torch, precision), form=form)
    lengths = [len(row) for row in transformer.tokenize(sample)]
    run = (
        _onnx(transformer)
        if form == "onnx"
        else lambda t, size: encoding.encode(transformer, t, size, True)[0].cpu()
    )
    tokens = (200, 1200) if encoding.DEVICE.type == "cpu" else (4000, 40000)
    sizes = [size for size in _BATCH_SIZES if tokens[0] <= size * np.mean(lengths) <= tokens[1]] or [32]
    result = _measure(functools.partial(run, sample, sizes[len(sizes) // 2]), form == "compiled")
    times = {
        size: _seconds(functools.partial(run, sample, size))
        for size in sizes
        if size != sizes[len(sizes) // 2]
    }
    if times and min(times.values()) < result["warm"]:
        again = _seconds(functools.partial(run, sample, min(times, key=times.__getitem__)))
        result["warm"] = min(again, *times.values())
    return result | work.token_work(model, lengths, 1)


def _onnx(transformer: encoding.Transformer) -> Callable[[list[str], int], object]:
    import onnxruntime

    names = ["input_ids", "attention_mask"]
    transformer.model.set_attn_implementation("eager")

    class Pooled(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = transformer.model

        def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
            last = self.model(input_ids=ids, attention_mask=mask).last_hidden_state
            return (last * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)

    example = transformer.pad(transformer.tokenize(["a", "a longer text"]))
    with tempfile.TemporaryDirectory() as folder:
        path, axes = str(Path(folder) / "model.onnx"), {name: {0: "batch", 1: "length"} for name in names}
        inputs = tuple(example[name] for name in names)
        torch.onnx.export(Pooled().eval(), inputs, path, input_names=names, dynamic_axes=axes, dynamo=False)
        providers = [p for p in onnxruntime.get_available_providers() if p.startswith(("CUDA", "CPU"))]
        session = onnxruntime.InferenceSession(path, providers=providers)

    def run(texts: list[str], size: int) -> None:
        rows = sorted(transformer.tokenize(texts), key=len, reverse=True)
        for first in range(0, len(rows), size):
            batch = transformer.pad(rows[first : first + size])
            session.run(None, {name: batch[name].cpu().numpy() for name in names})

    return run


def finetune(
    model: str, texts: str, count: int, steps: int, precision: str, grouped: bool, form: str = "eager"
) -> Result:
    """Fused AdamW, and autocast for bfloat16, on random batches or on batches grouped by length."""
    sample, labels = work.read_texts(texts, count)
    transformer, compiled = encoding.load(model, work.MAX_LENGTH, head=True, form=form), form != "eager"
    lengths = [len(row) for row in transformer.tokenize(sample)]
    torch.manual_seed(0)
    batches = (
        finetuning.grouped_batches(lengths, work.BATCH_SIZE) if grouped else work.random_batches(len(sample))
    )
    chosen = [batches[index] for index in work.typical(batches, lengths, steps)]
    settings, narrow = load_config("paper").classifier, precision == "bfloat16"
    losses = finetuning.finetune(
        transformer, sample, labels, chosen * 100, settings, bfloat16=narrow, fused=True
    )
    # The first step also tokenises, and allocates the optimiser's state.
    first_step = _seconds(lambda: next(losses))
    result = _measure(lambda: list(itertools.islice(losses, len(chosen))), compiled)
    result["compile"] += first_step * compiled
    return result | work.token_work(model, np.array(lengths)[np.concatenate(chosen)], 3)


class _Stage2:
    """The reference's stage 2 on stored vectors. `form` is edges, dense or dense-bfloat16."""

    def __init__(self, arrays: tuple[np.ndarray, np.ndarray], config: Config, form: str) -> None:
        from tools.torch_reference import gnn, graph

        self.config, self.arrays = config, arrays
        x, labels = (torch.as_tensor(array, device=encoding.DEVICE) for array in self.arrays)
        self.build = functools.partial(graph.build_graph, x, labels, config.graph, config.gnn.weighted)
        self.graph, self.dense, half = self.build(), form != "edges", form.endswith("bfloat16")
        endless = config.gnn.model_copy(update={"epochs": 10**6})
        self.model = gnn.SiBeGNN(gnn.prepare(self.graph, x, labels, endless, self.dense, half))
        self.losses = gnn.train(self.model, compiled=self.dense, bfloat16=half, fused=self.dense)

    def train(self, epochs: int) -> None:
        list(itertools.islice(self.losses, epochs))

    @functools.cached_property
    def embedded(self) -> list[np.ndarray]:
        return [z.detach().cpu().numpy() for z in self.model()]

    def cluster(self, config: Config | None = None) -> np.ndarray:
        from tools.torch_reference.clustering import cluster

        return cluster(
            self.embedded[1], (config or self.config).cluster, self.arrays[0], self.graph.unsigned()
        )


def stage(name: str, vectors: str, count: int, recipe: str, form: str = "edges", epochs: int = 20) -> Result:
    peer = _Stage2(work.read_vectors(vectors, count), load_config(recipe), form)
    if name == "epoch":
        flop = (
            {"flop": epochs * work.threshold_epoch_flop(len(peer.arrays[1]))} if peer.graph.symmetric else {}
        )
        return _measure(lambda: peer.train(epochs), peer.dense) | {"units": epochs, **flop}
    run = peer.cluster if name == "cluster" else lambda: peer.build().positive.weight.sum().item()
    return _measure(run, False) | {"units": len(peer.arrays[1])}


def ablate(workdir: str, recipe: str, form: str, epochs: int, seeds: int) -> Result:
    """A loop over Tables A3 and A2, worked out from the time of each of its parts: it would take hours.

    The loop is given every saving that is easy to write: one graph, one compilation, and Table A2 on the
    full model's embeddings with one clustering for each PCA setting.
    """
    from sibe_jax.analysis.keywords import tokenize
    from sibe_jax.pipeline.opening import read_only
    from sibe_jax.stages.beliefs import BELIEFS
    from sibe_jax.stages.embed import EMBED
    from sibe_jax.stages.ingest import corpus_of
    from sibe_jax.study import files
    from tools.torch_reference import scoring

    config = load_config(recipe)
    with read_only(workdir) as study:
        corpus, embedded, judged = corpus_of(study), study[EMBED], study[BELIEFS]
    peer = _Stage2((files.load_vectors(embedded), files.load_node_labels(corpus, judged)), config, form)
    tokens = tokenize(files.load_node_texts(corpus))
    training = _measure(lambda: peer.train(epochs), peer.dense)
    (belief, persona), (x, beliefs), labels = peer.embedded, peer.arrays, peer.cluster()
    probing = _seconds(lambda: [scoring.leakage(z, beliefs, "") for z in (belief, persona)])
    judging = _seconds(
        lambda: (scoring.partition_scores(labels, persona, x, beliefs), scoring.topics(tokens, labels, 10))
    )
    table_a2 = config.override(
        {"cluster.pca_variance": 0.6, "cluster.k_max": 20, "cluster.merge_threshold": 0.8}
    )
    own, other = (_seconds(functools.partial(peer.cluster, each)) for each in (config, table_a2))
    # Six loss variants and the untrained network for each seed, and the inputs alone once.
    warm = 6 * seeds * config.gnn.epochs * training["warm"] / epochs + (7 * seeds + 1) * (
        own + judging + probing
    )
    warm += seeds * (3 * other + 18 * judging)
    return {"cold": warm + training["cold"] - training["warm"], "compile": training["compile"]}
