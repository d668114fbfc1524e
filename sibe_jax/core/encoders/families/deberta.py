"""DeBERTa: v1, and v3, whose type is deberta-v2."""

import dataclasses

from sibe_jax.core.encoders.architecture import Architecture, Family, HubConfig, Relative, Unsupported
from sibe_jax.core.encoders.families import bert


def _read(config: HubConfig) -> Architecture:
    base = bert.read({"type_vocab_size": 0, "layer_norm_eps": 1e-7, **config})
    terms = config.get("pos_att_type") or []
    terms = terms.lower().replace(" ", "").split("|") if isinstance(terms, str) else terms
    if not config.get("relative_attention") or sorted(terms) != ["c2p", "p2c"]:
        raise Unsupported("relative attention other than c2p with p2c")
    if config.get("conv_kernel_size", 0) > 0 or config.get("talking_head"):
        raise Unsupported("a convolution or talking heads")
    if config.get("embedding_size", base.width) != base.width:
        raise Unsupported("embeddings of another width")
    farthest = config.get("max_relative_positions", -1)
    first, buckets = config["model_type"] == "deberta", config.get("position_buckets", -1)
    farthest = farthest if farthest > 0 else base.positions
    depth, head_dropout = config.get("attention_head_size", base.depth_of_head), config.get("cls_dropout")
    return dataclasses.replace(
        base,
        learned_positions=config.get("position_biased_input", True),
        fused="heads" if first else None,
        head_depth=depth,
        # A score is the sum of three terms.
        score_scale=(3 * depth) ** -0.5,
        relative=Relative(
            span=buckets if buckets > 0 else farthest,
            farthest=farthest if buckets > 0 else None,
            normed="layer_norm" in config.get("norm_rel_ebd", "").lower(),
            shares_weights=config.get("share_att_key", False),
            key_bias=not first,
        ),
        head_activation=config.get("pooler_hidden_act", "gelu"),
        head_input_dropout=config.get("pooler_dropout", 0.0),
        head_dropout=base.hidden_dropout if head_dropout is None else head_dropout,
    )


DEBERTA = Family(
    read=_read,
    class_prefix="Deberta",
    body_prefix="deberta.",
    body_names=bert.BERT.body_names
    | {"distances": "encoder.rel_embeddings.weight", "distances_norm": "encoder.LayerNorm"},
    layer_prefix="encoder.layer",
    layer_names=bert.BERT.layer_names
    | {
        "fused": "attention.self.in_proj",
        "query_bias": "attention.self.q_bias",
        "value_bias": "attention.self.v_bias",
        "distance_key": "attention.self.pos_proj",
        "distance_query": "attention.self.pos_q_proj",
    },
    head_names={"hidden": "pooler.dense", "output": "classifier"},
    # Absolute positions serve only the pretraining head, and `_weight` is v3's share of its generator's.
    unused=("_predictions.", "embeddings.position_embeddings.", "._weight", *bert.BERT.unused),
)
DEBERTA_V2 = dataclasses.replace(
    DEBERTA,
    class_prefix="DebertaV2",
    layer_names=bert.BERT.layer_names
    | {part: f"attention.self.{part}_proj" for part in ("query", "key", "value")}
    | {f"distance_{part}": f"attention.self.pos_{part}_proj" for part in ("query", "key")},
)
