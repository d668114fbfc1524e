"""DistilBERT."""

from sibe_jax.core.encoders.architecture import Architecture, Family, HubConfig
from sibe_jax.core.encoders.families.bert import BERT


def _read(config: HubConfig) -> Architecture:
    return Architecture(
        vocabulary=config["vocab_size"],
        width=config["dim"],
        depth=config["n_layers"],
        heads=config["n_heads"],
        inner_width=config["hidden_dim"],
        positions=config["max_position_embeddings"],
        activation=config.get("activation", "gelu"),
        epsilon=1e-12,
        head_activation="relu",
        embedding_dropout=config.get("dropout", 0.1),
        attention_dropout=config.get("attention_dropout", 0.1),
        hidden_dropout=config.get("dropout", 0.1),
        head_dropout=config.get("seq_classif_dropout", 0.2),
    )


DISTILBERT = Family(
    read=_read,
    class_prefix="DistilBert",
    body_prefix="distilbert.",
    body_names=BERT.body_names,
    layer_prefix="transformer.layer",
    layer_names={
        "query": "attention.q_lin",
        "key": "attention.k_lin",
        "value": "attention.v_lin",
        "mix": "attention.out_lin",
        "attention_norm": "sa_layer_norm",
        "up": "ffn.lin1",
        "down": "ffn.lin2",
        "inner_norm": "output_layer_norm",
    },
    head_names={"hidden": "pre_classifier", "output": "classifier"},
    unused=("vocab_", *BERT.unused),
)
