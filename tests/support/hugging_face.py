"""Hugging Face's PyTorch models as the oracle for ours."""

import json
import shutil

import numpy as np
import torch
import transformers
from numpy.testing import assert_allclose
from safetensors.numpy import save_file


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


def sentence_model(source, folder, pooling, after=(), transformer=None, model=None):
    """A copy of `source` with sentence-transformers' files in the form that most hub models have.

    `after` holds a kind, a config and weights for each module after the pooling.
    """
    shutil.copytree(source, folder)
    modules = [{"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}]
    pooling = {"word_embedding_dimension": 16, "pooling_mode_mean_tokens": False} | pooling
    for index, (kind, config, weights) in enumerate([("Pooling", pooling, None), *after], 1):
        path = f"{index}_{kind}"
        modules.append(
            {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
        )
        (folder / path).mkdir()
        if config:
            (folder / path / "config.json").write_text(json.dumps(config))
        if weights:
            save_file(weights, folder / path / "model.safetensors")
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "sentence_bert_config.json").write_text(json.dumps(transformer or {"max_seq_length": 20}))
    (folder / "config_sentence_transformers.json").write_text(json.dumps(model or {}))
    return folder


def dense(inputs, outputs, activation="activation.Tanh", **config):
    random = np.random.default_rng(outputs)
    shapes = {"linear.weight": (outputs, inputs), "linear.bias": (outputs,)}
    config |= {"in_features": inputs, "out_features": outputs}
    config["activation_function"] = f"torch.nn.modules.{activation}"
    return (
        "Dense",
        config,
        {name: random.normal(0, 0.3, shape).astype("f4") for name, shape in shapes.items()},
    )
