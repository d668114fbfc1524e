"""BERT, RoBERTa and XLM-R."""

import dataclasses

from sibe_jax.core.encoders.architecture import Architecture, Family, HubConfig, Unsupported, usual_sizes


def read(config: HubConfig) -> Architecture:
    if config.get("position_embedding_type", "absolute") != "absolute" or config.get("is_decoder"):
        raise Unsupported("relative positions or a decoder's mask")
    dropout, head_dropout = config.get("hidden_dropout_prob", 0.1), config.get("classifier_dropout")
    return Architecture(
        **usual_sizes(config),
        activation=config.get("hidden_act", "gelu"),
        epsilon=config.get("layer_norm_eps", 1e-12),
        token_types=config.get("type_vocab_size", 2),
        embedding_dropout=dropout,
        attention_dropout=config.get("attention_probs_dropout_prob", 0.1),
        attention_output_dropout=dropout,
        hidden_dropout=dropout,
        head_dropout=dropout if head_dropout is None else head_dropout,
    )


def _read_roberta(config: HubConfig) -> Architecture:
    bert, padding_id = read(config), config.get("pad_token_id", 1)
    return dataclasses.replace(bert, position_padding_id=padding_id, head_input_dropout=bert.head_dropout)


BERT = Family(
    read=read,
    class_prefix="Bert",
    body_prefix="bert.",
    body_names={
        "words": "embeddings.word_embeddings.weight",
        "positions": "embeddings.position_embeddings.weight",
        "token_types": "embeddings.token_type_embeddings.weight",
        "norm": "embeddings.LayerNorm",
    },
    layer_prefix="encoder.layer",
    layer_names={
        "query": "attention.self.query",
        "key": "attention.self.key",
        "value": "attention.self.value",
        "mix": "attention.output.dense",
        "attention_norm": "attention.output.LayerNorm",
        "up": "intermediate.dense",
        "down": "output.dense",
        "inner_norm": "output.LayerNorm",
    },
    head_names={"hidden": "bert.pooler.dense", "output": "classifier"},
    unused=("lm_head.", "cls.", "pooler.", "embeddings.position_ids"),
)
ROBERTA = dataclasses.replace(
    BERT,
    read=_read_roberta,
    class_prefix="Roberta",
    body_prefix="roberta.",
    head_names={"hidden": "classifier.dense", "output": "classifier.out_proj"},
)
XLM_ROBERTA = dataclasses.replace(ROBERTA, class_prefix="XLMRoberta")
