"""All that differs between model families: what the layers compute, and what their weights are called."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal

# Attention's time grows with the square of a text's tokens, so no model reads more at once.
_MOST_TOKENS = 8192
ACTIVATIONS = ("gelu", "gelu_new", "relu", "silu", "tanh")

HubConfig = dict[str, Any]


class Unsupported(Exception):
    """Names a feature of a config that would be computed wrongly."""


@dataclasses.dataclass(frozen=True)
class Rotary:
    base: float
    # Llama 3 slows the long waves: by what factor, and between which two wavelengths it starts to.
    stretch: tuple[float, float, float] | None = None


@dataclasses.dataclass(frozen=True)
class Reach:
    """How one layer's attention sees position."""

    rotary: Rotary | None = None
    # The farthest token that it reads, on either side.
    window: int | None = None


@dataclasses.dataclass(frozen=True)
class Relative:
    """DeBERTa's table of distances, which all layers share. It has `span` rows for each direction."""

    span: int
    # Distances past half the span share rows, logarithmically up to this one. None clips them instead.
    farthest: int | None
    normed: bool
    # The table passes through the layer's own query and key weights.
    shares_weights: bool
    key_bias: bool


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture:
    """The defaults are BERT's."""

    vocabulary: int
    width: int
    depth: int
    heads: int
    inner_width: int
    positions: int
    activation: str
    epsilon: float

    token_types: int = 0
    learned_positions: bool = True
    # RoBERTa numbers positions from this id plus one; None numbers them from zero.
    position_padding_id: int | None = None
    # Stands for a text with no tokens, where the tokenizer adds none of its own.
    blank_id: int = 0
    embedding_norm: bool = True
    # The share of their gradient that the embeddings get.
    embedding_fraction: float = 1.0

    # Norms come before each half of a layer, and once more after the last.
    pre_norm: bool = False
    rms_norm: bool = False
    norm_bias: bool = True
    attention_bias: bool = True
    inner_bias: bool = True
    # One matrix gives queries, keys and values: as three blocks, or as three for each head.
    fused: Literal["blocks", "heads"] | None = None
    # The inner activation is multiplied by a second projection: its own, or the first's second half.
    gate: Literal["own", "fused"] | None = None

    # None is one for each head, and the width divided among them.
    key_heads: int | None = None
    head_depth: int | None = None
    score_scale: float | None = None
    query_key_norm: bool = False
    projection_clip: float | None = None
    causal: bool = False
    # Repeats over the layers.
    reaches: tuple[Reach, ...] = (Reach(),)
    # ALiBi's steepest head loses 2 to the minus this for each token of distance.
    alibi: float | None = None
    relative: Relative | None = None
    # The rows of MPNet's table, which all layers share: a bias on the score for each distance and head.
    distance_biases: int = 0

    pooling: Literal["first", "last", "mean"] = "first"
    # None is a head of one matrix, with no bias.
    head_activation: str | None = "tanh"
    head_bias: bool = True
    head_norm: bool = False

    embedding_dropout: float = 0.0
    attention_dropout: float = 0.0
    attention_output_dropout: float = 0.0
    inner_dropout: float = 0.0
    hidden_dropout: float = 0.0
    head_input_dropout: float = 0.0
    head_dropout: float = 0.0

    @property
    def longest_input(self) -> int:
        unused = 0 if self.position_padding_id is None else self.position_padding_id + 1
        return min(self.positions - unused, _MOST_TOKENS)

    @property
    def depth_of_head(self) -> int:
        return self.head_depth or self.width // self.heads

    @property
    def query_width(self) -> int:
        return self.heads * self.depth_of_head

    @property
    def key_width(self) -> int:
        return (self.key_heads or self.heads) * self.depth_of_head

    @property
    def layer_weights(self) -> int:
        """The numbers in all layers' matrices."""
        inner = (3 if self.gate else 2) * self.inner_width
        return self.depth * self.width * (2 * self.query_width + 2 * self.key_width + inner)

    def forward_flop(self, tokens: int) -> int:
        """Of the matmuls for one text."""
        return tokens * (2 * self.layer_weights + 4 * self.depth * self.query_width * tokens)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Family:
    """Each table maps a module of `model.py` to Hugging Face's name for it."""

    read: Callable[[HubConfig], Architecture]
    class_prefix: str
    # Hugging Face puts this before the body's names in a model that has a head.
    body_prefix: str
    body_names: dict[str, str]
    layer_prefix: str
    layer_names: dict[str, str]
    head_names: dict[str, str]
    # Parts of the names of pretraining heads and buffers, which a checkpoint may hold and nothing needs.
    unused: tuple[str, ...]


def usual_sizes(config: HubConfig) -> dict[str, Any]:
    """Under the keys that most families use."""
    return {
        "vocabulary": config["vocab_size"],
        "width": config["hidden_size"],
        "depth": config["num_hidden_layers"],
        "heads": config["num_attention_heads"],
        "inner_width": config["intermediate_size"],
        "positions": config["max_position_embeddings"],
    }


def rotary_of(parameters: HubConfig, base: float) -> Rotary:
    """From `rope_parameters`, or from the older `rope_scaling` and a base given beside it."""
    kind, stretch = parameters.get("rope_type", parameters.get("type", "default")), None
    if kind not in ("default", "llama3") or parameters.get("partial_rotary_factor", 1) != 1:
        raise Unsupported(f"rotary positions of type {kind!r}")
    if kind == "llama3":
        trained = parameters["original_max_position_embeddings"]
        waves = (trained / parameters[f"{side}_freq_factor"] for side in ("high", "low"))
        stretch = parameters["factor"], next(waves), next(waves)
    return Rotary(parameters.get("rope_theta", base), stretch)
