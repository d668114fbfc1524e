"""Texts, vectors and models to time and to compare with PyTorch. None needs a download."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

import sibe_jax
from sibe_jax.core.vectors import unit_rows
from sibe_jax.corpus import ReadOptions, read_labelled
from sibe_jax.corpus.options import DEFAULT_OPTIONS
from sibe_jax.errors import InputError

DEMO = Path(sibe_jax.__file__).with_name("demo")
_SIZES = ("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size")
_ROBERTA = {"max_position_embeddings": 514, "type_vocab_size": 1, "layer_norm_eps": 1e-5}
# Each model's type, its _SIZES and its other settings.
SHAPES: dict[str, tuple[str, tuple[int, ...], dict[str, Any]]] = {
    # At the usual 0.02, so narrow a model would be all but linear, and would hide errors.
    "tiny": ("roberta", (1000, 32, 2, 4, 64), {**_ROBERTA, "initializer_range": 0.15}),
    "all-MiniLM-L6-v2": (
        "bert",
        (30522, 384, 6, 12, 1536),
        {"max_position_embeddings": 512, "type_vocab_size": 2},
    ),
    "roberta-base": ("roberta", (50265, 768, 12, 12, 3072), _ROBERTA),
    "roberta-large": ("roberta", (50265, 1024, 24, 16, 4096), _ROBERTA),
}
_TOKENIZER = "PreTrainedTokenizerFast"
_SPECIAL = {"cls_token": "<s>", "pad_token": "<pad>", "sep_token": "</s>"}


def labelled_texts(
    path: str | Path | None, count: int | None = None, options: ReadOptions = DEFAULT_OPTIONS
) -> tuple[list[str], Int[np.ndarray, " texts"]]:
    """At most `count` distinct cleaned texts, shuffled, from the user's file or else the demo's."""
    labelled = read_labelled(path or DEMO / "labelled.csv", options)
    chosen = np.random.default_rng(0).permutation(len(labelled.texts))[:count]
    return [labelled.texts[i] for i in chosen], labelled.labels[chosen]


def joined_texts(count: int, parts: int) -> tuple[list[str], Int[np.ndarray, " texts"]]:
    """Distinct texts and their labels. Each joins about `parts` of the demo's messages, and some far more."""
    random, (texts, labels) = np.random.default_rng(0), labelled_texts(None)
    beliefs = random.integers(2, size=count)
    pools = [np.array(texts, object)[labels == label] for label in (0, 1)]
    counts = np.ceil(random.lognormal(np.log(parts) - 0.4, 0.7, count)).astype(int)
    joined = (" ".join(random.choice(pools[y], n)) for y, n in zip(beliefs, counts, strict=True))
    return [f"{text} {row}" for row, text in enumerate(joined)], beliefs


def clumped_vectors(count: int) -> tuple[Float[np.ndarray, "texts width"], Int[np.ndarray, " texts"]]:
    """Vectors and labels like a corpus's: subjects of uneven size, and a few directions that matter most."""
    random, width, subjects = np.random.default_rng(0), 391, 300
    x = random.standard_normal((subjects, width), np.float32)[random.zipf(1.3, count) % subjects]
    x += random.standard_normal(x.shape, np.float32)
    labels = x[:, 3] + random.standard_normal(count) > np.quantile(x[:, 3], 0.8)
    x /= np.sqrt(np.arange(1, width + 1, dtype=np.float32))
    return unit_rows(x - x.mean(0)), labels.astype(np.int64)


def random_config(name: str) -> dict[str, Any]:
    """The config.json of a model shaped like `name`."""
    if (shape := SHAPES.get(name.rpartition("/")[2])) is None:
        raise InputError(f"Random weights come in the shapes {', '.join(SHAPES)}, not {name}.")
    kind, sizes, others = shape
    common = {"model_type": kind, "pad_token_id": 1, "initializer_range": 0.02}
    common |= {"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1}
    return common | dict(zip(_SIZES, sizes, strict=True)) | others


def random_model(name: str, texts: Sequence[str], folder: Path) -> str:
    """Saves a classifier shaped like `name`, with random weights and a tokenizer fitted to `texts`."""
    # Imported here so that a process that times PyTorch can read its texts without loading JAX.
    import jax

    from sibe_jax.core.encoders.hub import find_checkpoint
    from sibe_jax.core.encoders.model import build_blocks
    from sibe_jax.core.encoders.weights import save_blocks, weight_names

    config, random = random_config(name), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        _fit_tokenizer(texts, config["vocab_size"]).save(str(Path(scratch, "tokenizer.json")))
        files = {"config.json": config, "tokenizer_config.json": {"tokenizer_class": _TOKENIZER, **_SPECIAL}}
        for file, content in files.items():
            Path(scratch, file).write_text(json.dumps(content), encoding="utf-8")
        source = find_checkpoint(scratch)
        blocks = build_blocks(source.architecture, 2, np.dtype(np.float32))
        shapes, structure = jax.tree.flatten(blocks)
        # Biases and norms are random too: at 0 and 1, leaving one out would change nothing.
        arrays = [
            config["initializer_range"] * random.standard_normal(leaf.shape, np.float32)
            + weight.endswith("Norm.weight")
            for weight, leaf in zip(weight_names(blocks, source.family), shapes, strict=True)
        ]
        save_blocks(jax.tree.unflatten(structure, arrays), source, ("other", "conspiratorial"), folder)
    return str(folder)


def _fit_tokenizer(texts: Sequence[str], size: int) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=list(_SPECIAL.values()),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer
