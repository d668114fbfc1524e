"""What both sides start from."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float, Int
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.core.features.lexical import lexical_features
from sibe_jax.settings import ClassifierSettings, Config
from tools.torch_reference.features import enrich

FINETUNING_STEPS, GNN_STEPS = 20, 100
FINETUNING = ClassifierSettings()
# A side's results for one stage, by row of the table. Each has parts, and the worst part counts.
Results = Mapping[str, Sequence[np.ndarray]]


@dataclasses.dataclass(frozen=True)
class Case:
    # A folder with a two-class head.
    model: str
    texts: list[str]
    labels: Int[np.ndarray, " texts"]
    max_length: int
    batches: list[Int[np.ndarray, " batch"]]

    @property
    def sample(self) -> list[str]:
        """The texts whose every layer is compared."""
        return self.texts[:16]


@dataclasses.dataclass(frozen=True)
class Nodes:
    x: Float[np.ndarray, "nodes width"]
    labels: Int[np.ndarray, " nodes"]
    config: Config


def make_case(
    model: str, texts: list[str], labels: Int[np.ndarray, " texts"], max_length: int, batch: int, folder: Path
) -> Case:
    """A model without a head gets one from PyTorch, so that both sides read the same file."""
    checkpoint = find_checkpoint(model)
    checkpoint.weight_files()
    torch.manual_seed(0)
    AutoModelForSequenceClassification.from_pretrained(
        checkpoint.folder, num_labels=2, ignore_mismatched_sizes=True, dtype=torch.float32
    ).save_pretrained(folder)
    AutoTokenizer.from_pretrained(checkpoint.folder).save_pretrained(folder)
    batches = np.arange(FINETUNING_STEPS * batch).reshape(-1, batch) % len(texts)
    return Case(str(folder), texts, labels, checkpoint.clip_length(max_length), list(batches))


def make_nodes(case: Case, vectors: Float[np.ndarray, "texts width"], config: Config) -> Nodes:
    """The affect features are left out: they need one particular pretrained model."""
    parts = (torch.tensor(part, dtype=torch.float64) for part in (vectors, lexical_features(case.texts)))
    return Nodes(enrich(next(parts), next(parts), config.embed).numpy(), case.labels, config)


def training_results(losses: Float[np.ndarray, " steps"], embeddings: list[np.ndarray]) -> Results:
    """The first losses have a row of their own, since rounding has had no time to grow in them."""
    return {"first losses": list(losses[:5]), "losses": list(losses), "embeddings": embeddings}


def by_module(arrays: Mapping[str, Float[np.ndarray, "..."]]) -> list[Float[np.ndarray, " values"]]:
    """Joins each weight to its bias.

    Softmax ignores attention's key bias, so its true gradient is zero and alone has no relative error.
    """
    groups = itertools.groupby(sorted(arrays), lambda name: name.rpartition(".")[0])
    return [np.concatenate([arrays[name].ravel() for name in names]) for _, names in groups]
