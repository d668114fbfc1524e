"""Stage 1: the steps that Hugging Face's Trainer takes by default."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from jaxtyping import Int
from transformers import get_linear_schedule_with_warmup
from transformers.trainer_pt_utils import get_length_grouped_indices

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
    learning_rate: float = 2e-5,
    clip_norm: float = 1.0,
    dropout: bool = True,
    bfloat16: bool = False,
    fused: bool = False,
) -> Iterator[float]:
    """Trains in place: one step for each batch of text indices. Yields each step's loss."""
    model, rows = transformer.model, transformer.tokenize(texts)
    targets = torch.as_tensor(labels, device=model.device).long()
    optimiser = torch.optim.AdamW(model.parameters(), learning_rate, weight_decay=0, fused=fused or None)
    schedule = get_linear_schedule_with_warmup(optimiser, 0, len(batches))
    for batch in batches:
        model.train(dropout)
        with torch.autocast(model.device.type, torch.bfloat16, enabled=bfloat16):
            logits = model(**transformer.pad([rows[i] for i in batch])).logits
            loss = torch.nn.functional.cross_entropy(logits, targets[batch])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), clip_norm)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
        yield loss.item()
