"""Hugging Face folders in and out."""

import json
import shutil

import numpy as np
import pytest
import transformers
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file, save_file

from sibe_jax import Encoder, InputError

TEXTS = ["ferry", "bread of the oven"]
WEIGHT = "encoder.layer.1.output.dense.weight"


@pytest.fixture
def folder(tiny_model, tmp_path):
    return shutil.copytree(tiny_model("bert"), tmp_path / "model")


def rewrite(folder, change):
    path = folder / "model.safetensors"
    save_file(change({name: array.copy() for name, array in load_file(path).items()}), path)


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert"])
@pytest.mark.parametrize("labels", [(), ("a", "b", "c")])
def test_a_saved_model_loads_in_transformers_unchanged(tiny_model, tmp_path, family, labels):
    source = tiny_model(family, labels)
    Encoder.from_pretrained(source, head=bool(labels)).save_pretrained(tmp_path)
    kind = transformers.AutoModelForSequenceClassification if labels else transformers.AutoModel
    saved, report = kind.from_pretrained(tmp_path, output_loading_info=True)
    assert not report["unexpected_keys"]
    assert all(name.startswith("pooler.") for name in report["missing_keys"])
    original = kind.from_pretrained(source)
    assert saved.config.id2label == original.config.id2label
    for name, weight in saved.state_dict().items():
        assert name in report["missing_keys"] or weight.equal(original.state_dict()[name]), name
    ours, theirs = (transformers.AutoTokenizer.from_pretrained(each)(TEXTS) for each in (tmp_path, source))
    assert ours["input_ids"] == theirs["input_ids"]


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_saving_and_loading_changes_no_output(tiny_model, tmp_path, precision):
    encoder = Encoder.from_pretrained(tiny_model(), precision)
    encoder.save_pretrained(tmp_path)
    assert_array_equal(Encoder.from_pretrained(tmp_path, precision).encode(TEXTS), encoder.encode(TEXTS))


def test_old_names_pretraining_heads_and_shards_are_read(tiny_model, folder):
    weights = load_file(tiny_model() / "model.safetensors") | {"cls.predictions.bias": np.zeros(3)}
    items = [(name.replace("LayerNorm.weight", "LayerNorm.gamma"), x) for name, x in weights.items()]
    (folder / "model.safetensors").unlink()
    for shard in (0, 1):
        save_file(dict(items[shard::2]), folder / f"model-0000{shard + 1}-of-00002.safetensors")
    assert_array_equal(*(Encoder.from_pretrained(each).encode(TEXTS) for each in (folder, tiny_model())))


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda weights: {k: v for k, v in weights.items() if k != WEIGHT}, f"{WEIGHT} is missing"),
        (lambda weights: weights | {WEIGHT: weights[WEIGHT].T.copy()}, f"{WEIGHT} has shape"),
        (lambda weights: weights | {"encoder.adapter.weight": np.zeros(2)}, "unused.*encoder.adapter"),
    ],
)
def test_no_weight_is_skipped_in_silence(folder, change, complaint):
    rewrite(folder, change)
    with pytest.raises(InputError, match=complaint):
        Encoder.from_pretrained(folder)


def test_a_head_is_never_invented_for_inference(folder):
    with pytest.raises(InputError, match="classifier"):
        Encoder.from_pretrained(folder, head=True)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"model_type": "gpt2"}, "gpt2"),
        ({"is_decoder": True}, "decoder"),
        ({"position_embedding_type": "relative_key"}, "relative"),
        ({"hidden_act": "mish"}, "mish"),
        ({"quantization_config": {"bits": 4}}, "quantised"),
        ({"num_hidden_layers": 1}, "unused"),
    ],
)
def test_a_model_that_would_be_computed_wrongly_is_refused(folder, change, complaint):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=complaint):
        Encoder.from_pretrained(folder)


@pytest.mark.parametrize("file", ["config.json", "model.safetensors", "tokenizer.json"])
@pytest.mark.parametrize("damage", ["deleted", "cut short"])
def test_a_broken_file_is_named(folder, file, damage):
    path = folder / file
    if damage == "deleted":
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match=path.stem):
        Encoder.from_pretrained(folder)
