"""Encoding and fine-tuning on the devices at hand. Script: MODEL OUTPUT LAYOUTS [ADDRESS HOSTS HOST].

Several hosts take an accelerator's programs, as real ones would.
"""

import contextlib
import dataclasses
import sys

import jax
import numpy as np

from sibe_jax.core.classifier.trainer import Trainer
from sibe_jax.core.encoders.encoder import Encoder
from sibe_jax.core.encoders.model import apply_block
from sibe_jax.core.encoders.packing import EMPTY, pack_all
from sibe_jax.parallel.joining import connect
from sibe_jax.parallel.mesh import accelerated, as_accelerator, fetch, place
from sibe_jax.settings import ClassifierSettings, DeviceSettings

LAYOUTS = {
    "plain": DeviceSettings(),
    "sharded": DeviceSettings(shard_weights=True),
    "frugal": DeviceSettings(shard_weights=True, rematerialise=True, accumulate=3),
}
_WORDS = ["ferry", "harbour", "bread", "flour", "oven", "goal", "league", "secret", "plot", "the", "of"]
_random = np.random.default_rng(0)
TEXTS = [" ".join(_random.choice(_WORDS, count)) for count in _random.integers(0, 30, 45)]
LABELS = _random.integers(0, 2, len(TEXTS))
# None divides among eight devices, and two leave some devices idle.
BATCHES = np.split(_random.permutation(45), [19, 22, 44])


def load(model):
    return Encoder.from_pretrained(model, max_length=24, head=True)


def trainer_of(model, layout, dropout_seed=7):
    return Trainer(
        load(model), TEXTS, LABELS, ClassifierSettings(learning_rate=1e-2), dropout_seed, LAYOUTS[layout]
    )


def flat(tree):
    return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(fetch(tree))])


def share_on_one_device(tree):
    leaves = jax.tree.leaves(tree)
    return sum(leaf.addressable_shards[0].data.size for leaf in leaves) / sum(leaf.size for leaf in leaves)


def encoding(model):
    encoder, results = load(model), {}
    for name, texts, whole in (("cut", TEXTS, False), ("whole", TEXTS, True), ("one", TEXTS[:1], False)):
        encoded = encoder.run(texts, vectors=True, logits=True, whole=whole, column=1)
        results |= {f"{name} {field}": value for field, value in dataclasses.asdict(encoded).items()}
    batch, members = next(pack_all(encoder.tokenize(TEXTS), 1024, 12))
    x = apply_block(place(encoder.blocks[0], "replicated"), None, batch)
    return results | {
        "no vectors": encoder.encode([]),
        "activations' share": share_on_one_device(x),
        "busy devices": (members.reshape(jax.device_count(), -1) != EMPTY).any(1).sum(),
    }


def training(model, layout):
    """Stops after two steps, and goes on in a new trainer."""
    first, second = trainer_of(model, layout), trainer_of(model, layout)
    steps = first.train(BATCHES)
    losses = [next(steps)]
    # After one step the means are a tenth of the gradient.
    gradient = 10 * flat(first.state()["means"])
    losses.append(next(steps))
    second.restore(fetch(first.state()))
    losses += second.train(BATCHES, start=2)
    second.publish()
    moments = [(each.mu, each.nu) for trainer in (first, second) for each in trainer._steps.state.moments]
    gradients = [] if accelerated() else [first.gradients(first.plan(BATCHES)[0])[1]]
    return {
        f"{layout} losses": np.array(losses),
        f"{layout} gradient": gradient,
        f"{layout} logits": second.encoder.run(TEXTS, vectors=True, logits=True).logits,
        f"{layout} shares": [
            share_on_one_device(x) for x in (first.weights, second.weights, moments, *gradients)
        ],
    }


def main(model, output, layouts, *joining):
    with connect(*joining), jax.thread_guard(True), as_accelerator() if joining else contextlib.nullcontext():
        results = encoding(model)
        for layout in layouts.split(","):
            results |= training(model, layout)
        np.savez(output, **results)


if __name__ == "__main__":
    main(*sys.argv[1:])
