"""MPT, with the biases, learned positions and normed queries and keys that SEA-LION v1 turns on."""

from sibe_jax.core.encoders.architecture import Architecture, Family, HubConfig, Unsupported


def _read(config: HubConfig) -> Architecture:
    attention, bias = config.get("attn_config") or {}, not config.get("no_bias", True)
    if (kind := attention.get("attn_type", "multihead_attention")) != "multihead_attention":
        raise Unsupported(kind)
    for option in ("prefix_lm", "rope", "qk_gn"):
        if attention.get(option):
            raise Unsupported(option)
    alibi = attention.get("alibi", True)
    return Architecture(
        vocabulary=config["vocab_size"],
        width=config["d_model"],
        depth=config["n_layers"],
        heads=config["n_heads"],
        inner_width=int(config.get("expansion_ratio", 4) * config["d_model"]),
        positions=config["max_seq_len"],
        activation="gelu",
        epsilon=config.get("layer_norm_epsilon", 1e-5),
        learned_positions=not alibi and config.get("learned_pos_emb", True),
        embedding_norm=False,
        embedding_fraction=config.get("embedding_fraction", 1.0),
        pre_norm=True,
        rms_norm="rmsnorm" in config.get("norm_type", ""),
        norm_bias=bias,
        attention_bias=bias,
        inner_bias=bias,
        fused="blocks",
        score_scale=attention.get("softmax_scale"),
        query_key_norm=attention.get("qk_ln", False),
        projection_clip=attention.get("clip_qkv"),
        causal=True,
        alibi=attention.get("alibi_bias_max", 8) if alibi else None,
        pooling="last",
        head_activation=None,
        embedding_dropout=config.get("emb_pdrop", 0.0),
        attention_dropout=attention.get("attn_pdrop", 0.0),
        attention_output_dropout=config.get("resid_pdrop", 0.0),
        hidden_dropout=config.get("resid_pdrop", 0.0),
    )


MPT = Family(
    read=_read,
    class_prefix="Mpt",
    body_prefix="transformer.",
    body_names={"words": "wte.weight", "positions": "wpe.weight", "final_norm": "norm_f"},
    layer_prefix="blocks",
    layer_names={
        "attention_norm": "norm_1",
        "fused": "attn.Wqkv",
        "query_norm": "attn.q_ln",
        "key_norm": "attn.k_ln",
        "mix": "attn.out_proj",
        "inner_norm": "norm_2",
        "up": "ffn.up_proj",
        "down": "ffn.down_proj",
    },
    head_names={"output": "score"},
    unused=("lm_head.",),
)
