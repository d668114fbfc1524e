"""Sentence encoders against sentence-transformers, and hub names against a made-up cache."""

import shutil

import numpy as np
import pytest
import torch
from huggingface_hub import constants
from numpy.testing import assert_array_equal
from sentence_transformers import SentenceTransformer
from transformers.models.mpnet.modeling_mpnet import MPNetEncoder

from sibe_jax import Encoder, InputError
from sibe_jax.core.encoders.families.mpnet import bias_rows
from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.core.vectors import unit_rows
from tests.support.hugging_face import assert_close, dense, reference, sentence_model

TEXTS = ["ferry", "Bread of the OVEN", "goal league goal", "the secret plot is hidden " * 7, "cake a pier"]
CLS, MEAN = {"pooling_mode_cls_token": True}, {"pooling_mode_mean_tokens": True}
EVERY = {"pooling_mode": ["lasttoken", "cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean"]}
PROMPT = {"prompts": {"query": "today the ", "other": "lies "}, "default_prompt_name": "query"}
NORMALIZE = "Normalize", None, None
NORM = "LayerNorm", {"dimension": 16}, {"norm.weight": np.full(16, 2, "f4"), "norm.bias": np.ones(16, "f4")}
MODELS = {
    "bge": {"pooling": CLS, "model": PROMPT | {"default_prompt_name": None}},
    "labse": {"pooling": CLS, "after": [dense(16, 8)], "transformer": {"do_lower_case": True}},
    "two flags": {"pooling": MEAN | CLS, "model": {"truncate_dim": 20}},
    "every pooling": {"pooling": EVERY, "model": PROMPT},
    "instructor": {"pooling": EVERY | {"include_prompt": False}, "model": PROMPT},
    "a chain": {
        "pooling": MEAN,
        "after": [
            NORMALIZE,
            dense(16, 16, "activation.GELU", use_residual=True),
            NORM,
            dense(16, 4, "linear.Identity"),
        ],
    },
}


@pytest.mark.parametrize("case", MODELS)
def test_vectors_match_and_survive_saving_by_either_library(tiny_model, case, tmp_path):
    folder = sentence_model(tiny_model(), tmp_path / "model", **MODELS[case])
    ours, theirs = Encoder.from_pretrained(folder), SentenceTransformer(str(folder))
    ours.save_pretrained(tmp_path / "ours")
    theirs.save_pretrained(str(tmp_path / "theirs"), create_model_card=False)
    for each in (folder, tmp_path / "ours", tmp_path / "theirs"):
        assert_close(Encoder.from_pretrained(each).encode(TEXTS), theirs.encode(TEXTS))
    plain = Encoder.from_pretrained(folder, pooling="mean")
    assert_array_equal(plain.encode(TEXTS), Encoder.from_pretrained(tiny_model()).encode(TEXTS))
    assert ours.reading.key and not plain.reading.key


def test_a_normalised_mean_is_the_plain_mean_and_takes_a_prefix(tiny_model, tmp_path):
    folder = sentence_model(tiny_model(), tmp_path / "e5", MEAN, [NORMALIZE])
    assert not find_checkpoint(folder).reading().key
    assert_close(Encoder.from_pretrained(folder).encode(TEXTS), reference(folder, TEXTS, max_length=20))
    prefixed = Encoder.from_pretrained(folder, prefix="today ").encode(TEXTS)
    assert_close(unit_rows(prefixed), SentenceTransformer(str(folder)).encode(TEXTS, prompt="today "))


def test_every_window_of_a_long_text_has_the_prefix(tiny_model):
    encoder, words = Encoder.from_pretrained(tiny_model(), max_length=11, prefix="today "), TEXTS[3].split()
    windows = [" ".join(["today", *words[start : start + 8]]) for start in (0, 6)]
    vectors = encoder.run([" ".join(words[:14])], vectors=True, logits=False, whole=True).vectors
    assert_close(vectors[0], reference(tiny_model(), windows).mean(0))
    with pytest.raises(InputError, match="leaves no room"):
        Encoder.from_pretrained(tiny_model(), max_length=3, prefix="today ").encode(TEXTS)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"after": [("LSTM", None, None)]}, "a LSTM module"),
        ({"after": [dense(16, 8, "activation.Mish")]}, "Mish"),
        ({"after": [dense(12, 8)]}, "misshapen"),
        ({"after": [(*dense(16, 8)[:2], None)]}, "2_Dense/model.safetensors is missing"),
        ({"pooling": {"pooling_mode": "median"}}, "median"),
        ({"model": {"default_prompt_name": "query"}}, "unreadable"),
    ],
)
def test_what_would_be_computed_wrongly_is_refused(tiny_model, tmp_path, changes, complaint):
    with pytest.raises(InputError, match=complaint):
        Encoder.from_pretrained(
            sentence_model(tiny_model(), tmp_path / "model", **{"pooling": CLS} | changes)
        )


def test_a_module_outside_the_folder_is_refused(tiny_model, tmp_path):
    listing = sentence_model(tiny_model(), tmp_path / "model", CLS) / "modules.json"
    listing.write_text(listing.read_text().replace("1_Pooling", "../1_Pooling"))
    with pytest.raises(InputError, match="outside its folder"):
        find_checkpoint(listing.parent).reading()


def test_mpnets_real_buckets_match():
    behind = np.arange(-513, 514)
    assert_array_equal(bias_rows(behind), MPNetEncoder.relative_position_bucket(torch.as_tensor(-behind)))


def test_a_revision_is_pinned_and_an_offline_miss_says_so(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    home, old, new = tmp_path / "models--lab--model", "a" * 40, "b" * 40
    sentence_model(tiny_model(), home / "snapshots" / old, CLS)
    shutil.copytree(tiny_model(), home / "snapshots" / new)
    (home / "refs").mkdir()
    (home / "refs" / "main").write_text(new)
    (home / "refs" / "v1").write_text(old)
    assert find_checkpoint("lab/model").pinned_name == f"lab/model@{new}"
    assert find_checkpoint("lab/model").reading().poolings == ("mean",)
    for revision in ("v1", old):
        assert Encoder.from_pretrained(f"lab/model@{revision}").reading.poolings == ("cls",)
    for name in ("lab/other", "lab/model@v2", f"lab/model@{'c' * 40}"):
        with pytest.raises(InputError, match=r"not in the Hugging Face cache.*HF_HUB_OFFLINE"):
            find_checkpoint(name)
