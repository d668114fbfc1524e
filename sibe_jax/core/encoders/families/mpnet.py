"""MPNet: RoBERTa with a learned bias on each attention score, by head and by distance."""

import dataclasses

import numpy as np
from jaxtyping import Int

from sibe_jax.core.encoders.architecture import Architecture, HubConfig
from sibe_jax.core.encoders.families import bert

# Hugging Face fixes these, whatever the config says. Each direction has 16 buckets: one for each of the
# nearest 8 distances, and 8 that widen logarithmically up to 128.
_BUCKETS, _EXACT, _FARTHEST = 16, 8, 128
_PADDING_ID = 1


def bias_rows(behind: Int[np.ndarray, "*shape"]) -> Int[np.ndarray, "*shape"]:
    """The row of the table of biases for a key that lies this many tokens behind its query."""
    distances = np.abs(behind)
    steps = np.log2(np.maximum(distances, _EXACT) / _EXACT) / np.log2(_FARTHEST / _EXACT)
    far = np.minimum(_EXACT + (steps * (_BUCKETS - _EXACT)).astype(int), _BUCKETS - 1)
    return np.where(distances < _EXACT, distances, far) + _BUCKETS * (behind < 0)


def _read(config: HubConfig) -> Architecture:
    base = bert.read(config)
    return dataclasses.replace(
        base,
        token_types=0,
        position_padding_id=_PADDING_ID,
        distance_biases=config.get("relative_attention_num_buckets", 2 * _BUCKETS),
        head_input_dropout=base.hidden_dropout,
        head_dropout=base.hidden_dropout,
    )


MPNET = dataclasses.replace(
    bert.ROBERTA,
    read=_read,
    class_prefix="MPNet",
    body_prefix="mpnet.",
    body_names=bert.BERT.body_names | {"distances": "encoder.relative_attention_bias.weight"},
    layer_names=bert.BERT.layer_names
    | {
        "query": "attention.attn.q",
        "key": "attention.attn.k",
        "value": "attention.attn.v",
        "mix": "attention.attn.o",
        "attention_norm": "attention.LayerNorm",
    },
)
