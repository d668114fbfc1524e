"""ModernBERT."""

from sibe_jax.core.encoders.architecture import Architecture, Family, HubConfig, Reach, rotary_of, usual_sizes


def _reach(config: HubConfig, kind: str) -> Reach:
    parameters = (config.get("rope_parameters") or {}).get(kind) or config.get("rope_scaling") or {}
    if kind == "full_attention":
        return Reach(rotary_of(parameters, config.get("global_rope_theta", 160_000.0)))
    rotary = rotary_of(parameters, config.get("local_rope_theta", 10_000.0))
    return Reach(rotary, window=config.get("local_attention", 128) // 2)


def _read(config: HubConfig) -> Architecture:
    local = ["sliding_attention"] * (config.get("global_attn_every_n_layers", 3) - 1)
    kinds = config.get("layer_types") or ["full_attention", *local]
    return Architecture(
        **usual_sizes(config),
        activation=config.get("hidden_activation", "gelu"),
        epsilon=config.get("norm_eps", 1e-5),
        learned_positions=False,
        pre_norm=True,
        norm_bias=config.get("norm_bias", False),
        attention_bias=config.get("attention_bias", False),
        inner_bias=config.get("mlp_bias", False),
        fused="blocks",
        gate="fused",
        reaches=tuple(_reach(config, kind) for kind in kinds),
        pooling="mean" if config.get("classifier_pooling") == "mean" else "first",
        head_activation=config.get("classifier_activation", "gelu"),
        head_bias=config.get("classifier_bias", False),
        head_norm=True,
        embedding_dropout=config.get("embedding_dropout", 0.0),
        attention_dropout=config.get("attention_dropout", 0.0),
        attention_output_dropout=config.get("attention_dropout", 0.0),
        inner_dropout=config.get("mlp_dropout", 0.0),
        head_dropout=config.get("classifier_dropout", 0.0),
    )


MODERNBERT = Family(
    read=_read,
    class_prefix="ModernBert",
    body_prefix="model.",
    body_names={
        "words": "embeddings.tok_embeddings.weight",
        "norm": "embeddings.norm",
        "final_norm": "final_norm",
    },
    layer_prefix="layers",
    layer_names={
        "attention_norm": "attn_norm",
        "fused": "attn.Wqkv",
        "mix": "attn.Wo",
        "inner_norm": "mlp_norm",
        "up": "mlp.Wi",
        "down": "mlp.Wo",
    },
    head_names={"hidden": "head.dense", "norm": "head.norm", "output": "classifier"},
    unused=("decoder.",),
)
