"""sibe-jax's side of each benchmark."""

import itertools
from pathlib import Path
from typing import Any

import jax
import numpy as np

from sibe_jax.core.encoders.encoder import Encoder
from sibe_jax.experiments.timing import work
from sibe_jax.experiments.timing.worker import measure
from sibe_jax.parallel.devices import describe_devices
from sibe_jax.parallel.mesh import accelerated
from sibe_jax.parallel.precision import contract, resolve_precision
from sibe_jax.settings import load_config

Result = dict[str, Any]


def matmul(precision: str) -> Result:
    """The rate of all the devices, which is one's times their number."""
    m, k, n = np.array(work.MATMUL_SHAPE) * (4 if accelerated() else 1)
    dtype, repeats = resolve_precision(precision), work.MATMULS_AT_ONCE if accelerated() else 1
    a, b = (jax.random.normal(jax.random.key(0), (rows, k), dtype) for rows in (m, n))
    product = jax.jit(lambda a, b: contract("mk,nk->mn", a, b).astype(dtype if accelerated() else np.float32))
    return measure(lambda: jax.block_until_ready([product(a, b) for _ in range(repeats)]), True) | {
        "flop": 2.0 * m * k * n * repeats * (jax.device_count() if accelerated() else 1),
        "device": describe_devices(),
        "precision": dtype.name,
        "accelerated": accelerated(),
    }


def random_weights(model: str, texts: str, folder: str) -> Result:
    """Not a benchmark: makes a model that needs no download."""
    from sibe_jax.experiments.timing.inputs import random_model

    random_model(model, work.read_texts(texts, 20_000)[0], Path(folder))
    return {}


def vectors(model: str, texts: str, count: int, output: str) -> Result:
    """Not a benchmark: makes the vectors that both sides' later stages start from."""
    from sibe_jax.core.features.enrich import enrich
    from sibe_jax.core.vectors import unit_rows

    sample, labels = work.read_texts(texts, count)
    np.savez(
        output,
        vectors=enrich(unit_rows(Encoder.from_pretrained(model, "auto").encode(sample)))[0],
        labels=labels,
    )
    return {}


def encode(model: str, texts: str, count: int, precision: str) -> Result:
    encoder, sample = (
        Encoder.from_pretrained(model, precision, work.MAX_LENGTH),
        work.read_texts(texts, count)[0],
    )
    return measure(lambda: encoder.encode(sample), True) | work.token_work(
        model, encoder.tokenize(sample).lengths, 1
    )


def finetune(
    model: str, texts: str, count: int, steps: int, precision: str, recipe: str = "default"
) -> Result:
    """Steps from a three-epoch run, in the batches and shapes that the whole run would give them."""
    from sibe_jax.core.classifier.batches import evened
    from sibe_jax.core.classifier.trainer import Trainer
    from sibe_jax.core.encoders.hub import find_checkpoint
    from sibe_jax.core.encoders.weights import load_blocks

    checkpoint, (sample, labels) = find_checkpoint(model), work.read_texts(texts, count)
    blocks, settings = (
        load_blocks(checkpoint, 2, resolve_precision(precision), 0),
        load_config(recipe).classifier,
    )
    trainer = Trainer(Encoder(checkpoint, blocks, "01", work.MAX_LENGTH), sample, labels, settings, 0)
    batches, lengths = work.random_batches(len(sample)), trainer.tokens.lengths
    batches = evened(batches, lengths) if settings.even_batches else batches
    plans = trainer.plan(batches)
    chosen = work.typical(batches, lengths.tolist(), steps)

    def one_pass() -> None:
        for index in chosen:
            trainer.step(plans[index], index, len(batches))
        trainer.wait()

    members = np.concatenate([batches[index] for index in chosen])
    return measure(one_pass, True) | work.token_work(model, lengths[members], 3)


def stage(
    name: str, vectors: str, count: int, recipe: str, precision: str = "float32", epochs: int = 20
) -> Result:
    """`graph`, `epoch`, `cluster`, or `whole` for all three."""
    from sibe_jax.core.fit import Fit

    config = load_config(recipe, {"gnn.epochs": epochs, "gnn.tile_precision": precision})
    x, labels = work.read_vectors(vectors, count)
    if name == "graph":
        result = measure(lambda: jax.block_until_ready(Fit(x, labels, config).graph), True)
        return result | {"units": len(x), "flop": work.graph_flop(len(x), x.shape[1], config.graph.kind)}
    if name == "whole":
        return measure(lambda: Fit(x, labels, load_config(recipe)).archetypes, True) | {"units": len(x)}
    fit = Fit(x, labels, config, show_progress=False)
    jax.block_until_ready(fit.prepared)
    if name == "epoch":
        # A variant with the same seed would share the training too.
        seeds = (config.override({"seed": seed}) for seed in itertools.count(1))
        result = measure(lambda: fit.variant(next(seeds)).persona, True) | {"units": epochs}
        is_dense = config.graph.kind == "threshold"
        return result | ({"flop": epochs * work.threshold_epoch_flop(len(x))} if is_dense else {})
    persona = fit.persona
    return measure(lambda: fit.variant(config, persona).archetypes, False) | {"units": len(x)}
