"""Stage 1: the steps that Hugging Face's Trainer takes by default, and the recipe's departures from them."""

import functools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from transformers import get_linear_schedule_with_warmup
from transformers.trainer_pt_utils import get_length_grouped_indices

from sibe_jax.settings import ClassifierSettings
from tools.torch_reference.encoding import Transformer

Batches = Sequence[Int[np.ndarray, " batch"]]


def shuffled_batches(count: int, batch_size: int) -> Batches:
    return [batch.numpy() for batch in torch.randperm(count).split(batch_size)]


def grouped_batches(lengths: Sequence[int], batch_size: int) -> Batches:
    """One epoch of Trainer's `group_by_length`: shuffled, then sorted within runs of up to 50 batches."""
    order = np.array(get_length_grouped_indices(list(lengths), batch_size))
    return np.split(order, range(batch_size, len(order), batch_size))


def finetune(
    transformer: Transformer,
    texts: Sequence[str],
    labels: Int[np.ndarray, " texts"],
    batches: Batches,
    settings: ClassifierSettings,
    dropout: bool = True,
    bfloat16: bool = False,
    fused: bool = False,
) -> Iterator[Float[Tensor, ""]]:
    """Trains in place: one step for each batch of text indices. Yields each loss without waiting for it."""
    model, rows = transformer.model, transformer.tokenize(texts)
    targets = torch.as_tensor(labels, device=model.device).long()
    weights = len(targets) / (2 * targets.bincount()[targets]) if settings.balance_classes else None
    optimiser = torch.optim.AdamW(_by_depth(model, settings), weight_decay=0, fused=fused or None)
    warmup, averaged = (math.ceil(x * len(batches)) for x in (settings.warmup_share, settings.average_share))
    schedule = get_linear_schedule_with_warmup(optimiser, warmup, len(batches))
    average = torch.optim.swa_utils.AveragedModel(model) if averaged else None
    model.train(dropout)

    # A batch that comes again is on the device already, as if a loader had fetched it ahead.
    @functools.cache
    def collated(members: tuple[int, ...]) -> tuple[dict[str, Tensor], Int[Tensor, " batch"]]:
        return transformer.pad([rows[i] for i in members]), torch.tensor(members, device=model.device)

    for step, members in enumerate(batches, 1):
        inputs, batch = collated(tuple(members.tolist()))
        if model.training != dropout:
            model.train(dropout)
        with torch.autocast(model.device.type, torch.bfloat16, enabled=bfloat16):
            logits = model(**inputs).logits
            losses = torch.nn.functional.cross_entropy(logits, targets[batch], reduction="none")
        loss = (losses if weights is None else losses * weights[batch]).mean()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), settings.clip_norm)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
        if average and step > len(batches) - averaged:
            average.update_parameters(model)
            if step == len(batches):
                model.load_state_dict(average.module.state_dict())
        yield loss.detach()


def _by_depth(model: torch.nn.Module, settings: ClassifierSettings) -> list[dict[str, Any]]:
    """Parameter groups, each with the rate for its distance from the head."""
    groups: dict[float, list] = {}
    depth = cast(Any, model).config.num_hidden_layers
    for name, parameter in model.named_parameters():
        layer = re.search(r"\.(\d+)\.", name)
        below = depth - int(layer[1]) if layer else depth + 1 if "embed" in name else 0
        groups.setdefault(settings.learning_rate * settings.layer_decay**below, []).append(parameter)
    return [{"params": parameters, "lr": rate} for rate, parameters in groups.items()]
