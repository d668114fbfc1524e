"""Hugging Face's PyTorch models as the oracle for ours."""

import numpy as np
import torch
import transformers
from numpy.testing import assert_allclose


def reference(name, texts, head=False, max_length=128):
    """Each text on its own, so that no padding or mask is involved."""
    kind = transformers.AutoModelForSequenceClassification if head else transformers.AutoModel
    model, tokenizer = (
        kind.from_pretrained(name, dtype=torch.float32).eval(),
        transformers.AutoTokenizer.from_pretrained(name),
    )
    with torch.no_grad():
        inputs = (tokenizer(t, truncation=True, max_length=max_length, return_tensors="pt") for t in texts)
        outputs = [model(each["input_ids"])[0][0].numpy() for each in inputs]
    return np.stack([output if head else output.mean(0) for output in outputs])


def assert_close(actual, expected):
    assert_allclose(actual, expected, atol=1e-5, rtol=0)


def relative_errors(actual, expected):
    return np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)
