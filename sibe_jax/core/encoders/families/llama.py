"""Llama 2 and 3, and models of their type such as SmolLM2."""

from sibe_jax.core.encoders.architecture import Architecture, Family, HubConfig, Reach, rotary_of, usual_sizes


def _read(config: HubConfig) -> Architecture:
    parameters = config.get("rope_parameters") or config.get("rope_scaling") or {}
    return Architecture(
        **usual_sizes(config),
        activation=config.get("hidden_act", "silu"),
        epsilon=config.get("rms_norm_eps", 1e-6),
        learned_positions=False,
        blank_id=config.get("bos_token_id") or 0,
        embedding_norm=False,
        pre_norm=True,
        rms_norm=True,
        norm_bias=False,
        attention_bias=config.get("attention_bias", False),
        inner_bias=config.get("mlp_bias", False),
        gate="own",
        key_heads=config.get("num_key_value_heads"),
        head_depth=config.get("head_dim"),
        causal=True,
        reaches=(Reach(rotary_of(parameters, config.get("rope_theta", 10_000.0))),),
        pooling="last",
        head_activation=None,
        attention_dropout=config.get("attention_dropout") or 0.0,
    )


LLAMA = Family(
    read=_read,
    class_prefix="Llama",
    body_prefix="model.",
    body_names={"words": "embed_tokens.weight", "final_norm": "norm"},
    layer_prefix="layers",
    layer_names={
        "attention_norm": "input_layernorm",
        "query": "self_attn.q_proj",
        "key": "self_attn.k_proj",
        "value": "self_attn.v_proj",
        "mix": "self_attn.o_proj",
        "inner_norm": "post_attention_layernorm",
        "up": "mlp.gate_proj",
        "multiplier": "mlp.up_proj",
        "down": "mlp.down_proj",
    },
    head_names={"output": "score"},
    unused=("lm_head.", "rotary_emb.inv_freq"),
)
