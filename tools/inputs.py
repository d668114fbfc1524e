"""Texts and models for comparing with PyTorch. Neither needs a download."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

import sibe_jax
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
    "all-MiniLM-L6-v2": ("bert", (30522, 384, 6, 12, 1536), {}),
    "roberta-base": ("roberta", (50265, 768, 12, 12, 3072), _ROBERTA),
    "roberta-large": ("roberta", (50265, 1024, 24, 16, 4096), _ROBERTA),
}
_SPECIAL = {"cls_token": "<s>", "pad_token": "<pad>", "sep_token": "</s>"}


def labelled_texts(
    path: str | Path | None, count: int | None = None, options: ReadOptions = DEFAULT_OPTIONS
) -> tuple[list[str], Int[np.ndarray, " texts"]]:
    """At most `count` distinct cleaned texts, shuffled, from the user's file or else the demo's."""
    labelled = read_labelled(path or DEMO / "labelled.csv", options)
    chosen = np.random.default_rng(0).permutation(len(labelled.texts))[:count]
    return [labelled.texts[i] for i in chosen], labelled.labels[chosen]


def random_model(name: str, texts: Sequence[str], folder: Path) -> str:
    """Saves a classifier shaped like `name`, with random weights and a tokenizer fitted to `texts`."""
    # Imported here so that a process that times JAX can read its texts without loading PyTorch.
    import torch
    from transformers import AutoConfig, AutoModelForSequenceClassification, PreTrainedTokenizerFast

    if (shape := SHAPES.get(name.rpartition("/")[2])) is None:
        raise InputError(f"Random weights come in the shapes {', '.join(SHAPES)}, not {name}.")
    kind, sizes, others = shape
    config = AutoConfig.for_model(kind, pad_token_id=1, **dict(zip(_SIZES, sizes, strict=True)), **others)
    torch.manual_seed(0)
    model = AutoModelForSequenceClassification.from_config(config)
    for parameter in model.parameters():
        # Biases start at 0 and norms at 1, where leaving one out would change nothing.
        if parameter.ndim == 1:
            parameter.data += config.initializer_range * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer = _fit_tokenizer(texts, config.vocab_size)
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, **_SPECIAL).save_pretrained(folder)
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
