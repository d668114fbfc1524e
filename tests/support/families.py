"""A tiny configuration of each model family."""

LABELS = ("other", "conspiratorial")
_RELATIVE = {"relative_attention": True, "pos_att_type": "c2p|p2c", "position_biased_input": False}
_LLAMA_3 = {"rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
# Windows, buckets and stretches are small enough for the longest text to cross them.
CASES = {
    "xlm-roberta": ("xlm-roberta", {}),
    "mpnet": ("mpnet", {}),
    "distilbert": ("distilbert", {}),
    "deberta v1": ("deberta", _RELATIVE | {"max_relative_positions": 20}),
    "deberta v3": (
        "deberta-v2",
        _RELATIVE | {"position_buckets": 16, "share_att_key": True, "norm_rel_ebd": "layer_norm"},
    ),
    "modernbert": ("modernbert", {"depth": 3, "local_attention": 8, "classifier_pooling": "mean"}),
    "llama 2": ("llama", {}),
    "llama 3.2": (
        "llama",
        {"heads": 4, "num_key_value_heads": 2, "head_dim": 8}
        | {"rope_parameters": _LLAMA_3 | {"rope_theta": 500.0, "original_max_position_embeddings": 64}},
    ),
    "mpt": ("mpt", {"width": 12, "heads": 3, "attn_config": {"clip_qkv": 1.0}}),
}
