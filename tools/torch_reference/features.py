"""The paper's discourse-belief vectors."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import normalize

from sibe_jax.core.features.affect import HEADS_FILE
from sibe_jax.core.features.lexical import lexical_features
from sibe_jax.settings import EmbedSettings


def discourse_features(texts: Sequence[str], vectors: Float[Tensor, "texts 384"]) -> Float[Tensor, "texts 7"]:
    """Modality, agency, sentiment and four emotions, from the vectors that the affect heads read."""
    heads = {name: weight.to(vectors) for name, weight in load_file(HEADS_FILE).items()}
    hidden = (normalize(vectors) @ heads["hidden.weight"] + heads["hidden.bias"]).relu()
    affect = (hidden @ heads["output.weight"] + heads["output.bias"]).sigmoid()
    lexical = torch.as_tensor(lexical_features(texts)).to(vectors)
    return torch.column_stack([lexical, affect[:, 0] - affect[:, 1], affect[:, 2:]])


def enrich(
    vectors: Float[Tensor, "texts width"], features: Float[Tensor, "texts features"], settings: EmbedSettings
) -> Float[Tensor, "texts joined"]:
    vectors = normalize(vectors) if settings.unit_length else vectors
    joined = torch.hstack([vectors, settings.feature_weight * features])
    return normalize(joined - joined.mean(0))
