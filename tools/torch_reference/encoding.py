"""Hugging Face models applied to texts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


class Transformer(NamedTuple):
    model: Any
    tokenizer: Any
    max_length: int
    # Batches are padded to a multiple of this.
    width_step: int = 1

    def tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        return self.tokenizer(list(texts), truncation=True, max_length=self.max_length)["input_ids"]

    def pad(self, rows: Sequence[list[int]]) -> dict[str, Tensor]:
        batch = self.tokenizer.pad(
            {"input_ids": rows}, pad_to_multiple_of=self.width_step, return_tensors="pt"
        )
        return dict(batch.to(self.model.device))


def load(
    name: str,
    max_length: int,
    head: bool = False,
    dtype: torch.dtype = torch.float32,
    form: str = "eager",
    device: torch.device = DEVICE,
) -> Transformer:
    """To encode in bfloat16, load in it. To fine-tune in it, load in float32: the steps use autocast.

    `form` is eager, compiled, or graphs: compiled, and replayed as a CUDA graph for each shape.
    """
    kind = AutoModelForSequenceClassification if head else AutoModel
    model = kind.from_pretrained(name, dtype=dtype).to(device)
    if form in ("compiled", "graphs"):
        model.compile(dynamic=True, mode="reduce-overhead" if form == "graphs" else None)
    # Tensor cores want multiples of 8, and CUDA graphs want few shapes.
    width_step = 1 if device.type == "cpu" else 16 if form == "graphs" else 8
    return Transformer(model, AutoTokenizer.from_pretrained(name), max_length, width_step)


@torch.no_grad()
def encode(
    transformer: Transformer, texts: Sequence[str], batch_size: int = 32, sort: bool = False
) -> tuple[Float[Tensor, "texts width"], Float[Tensor, "texts classes"]]:
    """Mean-pooled vectors, and logits (no columns without a head). `sort` batches texts by length."""
    model, rows = transformer.model.eval(), transformer.tokenize(texts)
    order = np.argsort([-len(row) for row in rows]) if sort else np.arange(len(rows))
    wide, has_head = torch.promote_types(model.dtype, torch.float32), model.base_model is not model
    vectors, logits = [], []
    for first in range(0, len(rows), batch_size):
        batch = transformer.pad([rows[i] for i in order[first : first + batch_size]])
        output = model(**batch, output_hidden_states=has_head)
        last = output.hidden_states[-1] if has_head else output.last_hidden_state
        mask = batch["attention_mask"][..., None]
        vectors.append((last * mask).sum(1, dtype=wide) / mask.sum(1))
        logits.append(output.logits.to(wide) if has_head else vectors[-1][:, :0])
    back = np.argsort(order)
    return torch.cat(vectors)[back], torch.cat(logits)[back]
