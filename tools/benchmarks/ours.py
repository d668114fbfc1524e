"""sibe-jax's side of each benchmark."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sibe_jax.core.encoders.encoder import Encoder
from sibe_jax.parallel.precision import contract
from sibe_jax.settings import load_config
from tools.benchmarks import work
from tools.benchmarks.worker import measure

Result = dict[str, Any]


def matmul(precision: str) -> Result:
    m, k, n = np.array(work.MATMUL_SHAPE) * (1 if jax.default_backend() == "cpu" else 4)
    a, b = (jax.random.normal(jax.random.key(0), (rows, k), precision) for rows in (m, n))
    product = jax.jit(lambda a, b: contract("mk,nk->mn", a, b))
    return measure(lambda: product(a, b).block_until_ready(), True) | {
        "flop": 2.0 * m * k * n,
        "device": jax.local_devices()[0].device_kind,
    }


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


def finetune(model: str, texts: str, count: int, steps: int) -> Result:
    """Steps from a three-epoch run, in the shapes that the whole run would give them."""
    from sibe_jax.core.classifier.trainer import Trainer
    from sibe_jax.core.encoders.hub import find_checkpoint
    from sibe_jax.core.encoders.weights import load_stages

    checkpoint, (sample, labels) = find_checkpoint(model), work.read_texts(texts, count)
    encoder = Encoder(checkpoint, load_stages(checkpoint, 2, jnp.dtype("bfloat16"), 0), "01", work.MAX_LENGTH)
    trainer = Trainer(encoder, sample, labels, load_config("paper").classifier, 0)
    batches = work.random_batches(len(sample))
    lengths, plans = trainer.tokens.lengths, trainer.plan(batches)
    chosen = work.typical(batches, lengths.tolist(), steps)

    def one_pass() -> None:
        for index in chosen:
            float(trainer.step(plans[index], index, len(batches)))
        trainer.wait()

    members = np.concatenate([batches[index] for index in chosen])
    return measure(one_pass, True) | work.token_work(model, lengths[members], 3)


def stage(
    name: str, vectors: str, count: int, recipe: str, precision: str = "float32", epochs: int = 20
) -> Result:
    """`graph`, `epoch` or `cluster`."""
    from sibe_jax.core.fit import Fit

    config = load_config(recipe, {"gnn.epochs": epochs, "gnn.tile_precision": precision})
    x, labels = work.read_vectors(vectors, count)
    if name == "graph":
        return measure(lambda: Fit(x, labels, config).graph, True) | {"units": len(x)}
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
