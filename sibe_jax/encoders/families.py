"""What differs between model families: config keys, weight names and the classification head."""

import dataclasses
from typing import Any

from sibe_jax.errors import InputError


@dataclasses.dataclass(frozen=True)
class Architecture:
    vocabulary: int
    width: int
    depth: int
    heads: int
    inner_width: int
    positions: int
    token_types: int
    # RoBERTa numbers positions from this id plus one; None numbers them from zero.
    position_padding_id: int | None
    activation: str
    epsilon: float
    hidden_dropout: float
    attention_dropout: float
    attention_output_dropout: float
    head_activation: str
    head_input_dropout: float
    head_dropout: float

    @property
    def longest_input(self) -> int:
        return self.positions - (0 if self.position_padding_id is None else self.position_padding_id + 1)


@dataclasses.dataclass(frozen=True)
class Family:
    class_prefix: str
    # Hugging Face puts this before the body's names in a model that has a head.
    body_prefix: str
    layer_prefix: str
    layer_names: dict[str, str]
    head_names: dict[str, str]


EMBEDDING_NAMES = {
    "words": "embeddings.word_embeddings.weight",
    "positions": "embeddings.position_embeddings.weight",
    "token_types": "embeddings.token_type_embeddings.weight",
    "norm": "embeddings.LayerNorm",
}
_BERT_LAYER = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "mix": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "up": "intermediate.dense",
    "down": "output.dense",
    "output_norm": "output.LayerNorm",
}
_DISTILBERT_LAYER = {
    "query": "attention.q_lin",
    "key": "attention.k_lin",
    "value": "attention.v_lin",
    "mix": "attention.out_lin",
    "attention_norm": "sa_layer_norm",
    "up": "ffn.lin1",
    "down": "ffn.lin2",
    "output_norm": "output_layer_norm",
}
_ROBERTA_HEAD = {"hidden": "classifier.dense", "output": "classifier.out_proj"}
FAMILIES = {
    "bert": Family(
        "Bert", "bert.", "encoder.layer", _BERT_LAYER, {"hidden": "bert.pooler.dense", "output": "classifier"}
    ),
    "roberta": Family("Roberta", "roberta.", "encoder.layer", _BERT_LAYER, _ROBERTA_HEAD),
    "xlm-roberta": Family("XLMRoberta", "roberta.", "encoder.layer", _BERT_LAYER, _ROBERTA_HEAD),
    "distilbert": Family(
        "DistilBert",
        "distilbert.",
        "transformer.layer",
        _DISTILBERT_LAYER,
        {"hidden": "pre_classifier", "output": "classifier"},
    ),
}
# Pretraining heads, poolers and index buffers, which a checkpoint may hold and no model here needs.
EXPECTED_UNUSED = ("lm_head.", "cls.", "vocab_", "pooler.", "embeddings.position_ids")
ACTIVATIONS = ("gelu", "gelu_new", "relu", "tanh")


def architecture_of(config: dict[str, Any], name: str) -> Architecture:
    """Reads a Hugging Face config.json, and refuses a model that this code would compute wrongly."""
    kind = config.get("model_type")
    if kind not in FAMILIES:
        raise InputError(f"Model {name} is of type {kind!r}; the supported types are {', '.join(FAMILIES)}.")
    if config.get("position_embedding_type", "absolute") != "absolute" or config.get("is_decoder"):
        raise InputError(f"Model {name} is a decoder or has relative positions, which is not supported.")
    try:
        architecture = _distilbert(config) if kind == "distilbert" else _bert(config, kind != "bert")
    except KeyError as error:
        raise InputError(f"Model {name} has no {error} in its config.json.") from None
    if architecture.activation not in ACTIVATIONS:
        raise InputError(f"Model {name} uses the unsupported activation {architecture.activation!r}.")
    return architecture


def _bert(config: dict[str, Any], roberta: bool) -> Architecture:
    dropout = config.get("hidden_dropout_prob", 0.1)
    head_dropout = dropout if config.get("classifier_dropout") is None else config["classifier_dropout"]
    return Architecture(
        vocabulary=config["vocab_size"],
        width=config["hidden_size"],
        depth=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        inner_width=config["intermediate_size"],
        positions=config["max_position_embeddings"],
        token_types=config.get("type_vocab_size", 2),
        position_padding_id=config.get("pad_token_id", 1) if roberta else None,
        activation=config.get("hidden_act", "gelu"),
        epsilon=config.get("layer_norm_eps", 1e-12),
        hidden_dropout=dropout,
        attention_dropout=config.get("attention_probs_dropout_prob", 0.1),
        attention_output_dropout=dropout,
        head_activation="tanh",
        head_input_dropout=head_dropout if roberta else 0.0,
        head_dropout=head_dropout,
    )


def _distilbert(config: dict[str, Any]) -> Architecture:
    return Architecture(
        vocabulary=config["vocab_size"],
        width=config["dim"],
        depth=config["n_layers"],
        heads=config["n_heads"],
        inner_width=config["hidden_dim"],
        positions=config["max_position_embeddings"],
        token_types=0,
        position_padding_id=None,
        activation=config.get("activation", "gelu"),
        epsilon=1e-12,
        hidden_dropout=config.get("dropout", 0.1),
        attention_dropout=config.get("attention_dropout", 0.1),
        attention_output_dropout=0.0,
        head_activation="relu",
        head_input_dropout=0.0,
        head_dropout=config.get("seq_classif_dropout", 0.2),
    )
