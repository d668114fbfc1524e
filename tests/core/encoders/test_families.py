"""Each family's outputs and gradients against Hugging Face's PyTorch models, and LoRA against PEFT."""

import json
import shlex
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file, save_file
from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position

from sibe_jax import Encoder, InputError
from sibe_jax.core.classifier.trainer import Trainer
from sibe_jax.core.encoders.adapters import merged
from sibe_jax.core.encoders.architecture import Relative
from sibe_jax.core.encoders.attention import table_rows
from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.core.encoders.layers import Adapter
from sibe_jax.core.encoders.weights import load_blocks, named_weights
from sibe_jax.settings import ClassifierSettings
from tests.support.families import CASES, LABELS
from tests.support.hugging_face import assert_close, reference, relative_errors

TEXTS = ["ferry", "bread of the oven", "goal league goal", "the secret plot is hidden " * 7, "cake a pier"]
BELIEFS, BATCH = np.array([0, 1, 0, 1, 1]), np.arange(5)


@pytest.fixture(params=CASES)
def folder(request, tiny_model):
    family, changes = CASES[request.param]
    return tiny_model(family, LABELS, **changes)


def torch_loss(model, folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    logits = torch.cat([model(tokenizer(text, return_tensors="pt")["input_ids"]).logits for text in TEXTS])
    loss = torch.nn.functional.cross_entropy(logits, torch.as_tensor(BELIEFS))
    loss.backward()
    return loss.item()


def test_outputs_match_and_survive_saving(folder, tmp_path):
    encoder, expected = Encoder.from_pretrained(folder, head=True), reference(folder, TEXTS, head=True)
    both = encoder.run(TEXTS, vectors=True, logits=True)
    assert_close(both.vectors, reference(folder, TEXTS))
    assert_close(both.logits, expected)
    assert_close(encoder.logits(TEXTS), expected)
    encoder.save_pretrained(tmp_path)
    assert_array_equal(reference(tmp_path, TEXTS, head=True), expected)


def test_gradients_match(folder):
    encoder = Encoder.from_pretrained(folder, head=True)
    trainer = Trainer(encoder, TEXTS, BELIEFS, ClassifierSettings(), None)
    loss, gradients = trainer.gradients(trainer.plan([BATCH])[0])
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder).eval()
    assert_close(loss, torch_loss(model, folder))
    ours, words = named_weights(gradients, encoder.checkpoint.family), model.get_input_embeddings().weight
    assert ours.keys() == dict(model.named_parameters()).keys()
    for name, parameter in model.named_parameters():
        expected = parameter.grad[trainer.word_ids] if parameter is words else parameter.grad
        assert_allclose(ours[name], expected, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("case", ["llama 3.2", "mpt", "deberta v3"])
def test_lora_matches_peft_and_saves_an_ordinary_model(tiny_model, case, tmp_path):
    import peft

    folder = tiny_model(CASES[case][0], LABELS, **CASES[case][1])
    encoder = Encoder.from_pretrained(folder, head=True)
    family, settings = encoder.checkpoint.family, ClassifierSettings(lora_rank=2, learning_rate=0.03)
    trainer = Trainer(encoder, TEXTS, BELIEFS, settings, None)
    # Adapters start as no change, with half of their gradient zero.
    list(trainer.train([BATCH] * 2))
    loss, gradients = trainer.gradients(trainer.plan([BATCH])[0])
    trainer.publish()
    encoder.save_pretrained(tmp_path)

    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder).eval()
    heads = tuple(family.head_names.values())
    saved = load_file(tmp_path / "model.safetensors")
    model.load_state_dict({n: torch.tensor(x) for n, x in saved.items() if n.startswith(heads)}, strict=False)
    places = {
        f"{family.body_prefix}{family.layer_prefix}.{index}.{family.layer_names[name]}": (index + 1, name)
        for index, adapters in enumerate(trainer.weights[1:-1])
        for name in adapters
    }
    linear = {name for name, module in model.named_modules() if isinstance(module, torch.nn.Linear)}
    assert places.keys() == linear - set(heads)
    peft.inject_adapter_in_model(peft.LoraConfig(r=2, lora_alpha=4, target_modules=list(places)), model)
    pairs = []
    for path, (index, name) in places.items():
        module, ours = model.get_submodule(path), trainer.weights[index][name]
        for theirs, part in ((module.lora_A, "down"), (module.lora_B, "up")):
            theirs["default"].weight.data = torch.tensor(np.array(getattr(ours, part)))
            pairs.append((getattr(gradients[index][name], part), theirs["default"].weight))
    assert_close(loss, torch_loss(model.eval(), folder))
    for ours, theirs in pairs:
        assert_close(ours, theirs.grad)
    assert_close(
        loss, torch_loss(transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path), folder)
    )
    before = load_file(folder / "model.safetensors")
    changed = {name for name in saved if not name.startswith(heads) and (saved[name] != before[name]).any()}
    assert changed == {f"{path}.weight" for path in places}


def test_sea_lions_form_of_mpt_is_gpt2_with_normed_queries_and_keys(tiny_model, tmp_path):
    """transformers' own MPT has none of these options."""
    source, fraction = tiny_model("gpt2", LABELS, activation_function="gelu"), 0.1
    model = transformers.AutoModelForSequenceClassification.from_pretrained(source).eval()
    names = {".h.": ".blocks.", "ln_": "norm_", "c_attn": "Wqkv", "attn.c_proj": "attn.out_proj"}
    names |= {"mlp.c_fc": "ffn.up_proj", "mlp.c_proj": "ffn.down_proj"}
    for block in model.transformer.h:
        norms = block.attn.q_ln, block.attn.k_ln = torch.nn.LayerNorm(16), torch.nn.LayerNorm(16)
        for parameter in (*norms[0].parameters(), *norms[1].parameters()):
            torch.nn.init.normal_(parameter, 0.5, 0.2)
        block.attn.c_attn.register_forward_hook(
            lambda _, __, x, norms=norms: torch.cat(
                [norms[0](x[..., :16]), norms[1](x[..., 16:32]), x[..., 32:]], -1
            )
        )
    loss, weights, expected = torch_loss(model, source), {}, {}
    for name, parameter in model.named_parameters():
        both = [
            x.detach().numpy().T if ".c_" in name else x.detach().numpy() for x in (parameter, parameter.grad)
        ]
        for old, new in names.items():
            name = name.replace(old, new)
        weights[name], expected[name] = both[0].copy(), both[1] * (fraction if ".wpe" in name else 1)
    folder = shutil.copytree(source, tmp_path / "mpt")
    save_file(weights, folder / "model.safetensors")
    config = {"model_type": "mpt", "vocab_size": model.config.vocab_size, "d_model": 16, "n_heads": 2}
    config |= {"n_layers": 2, "max_seq_len": 128, "no_bias": False, "embedding_fraction": fraction}
    (folder / "config.json").write_text(json.dumps(config | {"attn_config": {"alibi": False, "qk_ln": True}}))
    encoder = Encoder.from_pretrained(folder, head=True)
    trainer = Trainer(encoder, TEXTS, BELIEFS, ClassifierSettings(), None)
    found, gradients = trainer.gradients(trainer.plan([BATCH])[0])
    assert_close(found, loss)
    expected["transformer.wte.weight"] = fraction * expected["transformer.wte.weight"][trainer.word_ids]
    jax.tree.map(assert_close, named_weights(gradients, encoder.checkpoint.family), expected)


def test_deberta_v3s_real_buckets_match():
    distances = np.arange(-511, 512)
    expected = make_log_bucket_position(torch.as_tensor(distances), 256, 512).long() + 256
    assert_array_equal(table_rows(distances, Relative(256, 512, True, True, True)), expected.clamp(0, 511))


@pytest.mark.parametrize("name", ["answerdotai/ModernBERT-base", "HuggingFaceTB/SmolLM2-135M"])
def test_pretrained_models_match(name):
    try:
        encoder = Encoder.from_pretrained(name)
    except InputError as error:
        if "could not be fetched" not in str(error):
            raise
        pytest.skip(str(error))
    texts = ["The 7:40 ferry is late again.", " Вода 水 🙂", "They don't want you to know. " * 12]
    assert relative_errors(encoder.encode(texts), reference(name, texts)).max() < 1e-4


def test_a_decoder_reads_empty_and_long_texts(tiny_model):
    folder, words = tiny_model("mpt", LABELS, **CASES["mpt"][1]), TEXTS[3].split()[:14]
    encoder = Encoder.from_pretrained(folder, max_length=8, head=True)
    encoded = encoder.run(["", " ".join(words)], vectors=True, logits=True, whole=True, column=1)
    windows = [" ".join(words[start : start + 8]) for start in (0, 6)]
    assert_close(encoded.vectors, [*reference(folder, ["[PAD]"]), reference(folder, windows).mean(0)])


def test_a_new_head_is_not_saved_as_multi_label(tiny_model, tmp_path):
    source = find_checkpoint(tiny_model("bert", ("a", "b", "c"), problem_type="multi_label_classification"))
    Encoder(source, load_blocks(source, 2, np.dtype("float32"), 0), LABELS, None).save_pretrained(tmp_path)
    (scores,) = transformers.pipeline("text-classification", str(tmp_path), top_k=None)(["secret plot"])
    assert sum(each["score"] for each in scores) == pytest.approx(1)


def test_a_sharded_language_model_in_bfloat16_loads(tiny_model, tmp_path):
    source = tiny_model("llama", LABELS)
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.bfloat16)
    model.save_pretrained(tmp_path, max_shard_size="4KB")
    transformers.AutoTokenizer.from_pretrained(source).save_pretrained(tmp_path)
    assert len(list(tmp_path.glob("model-*.safetensors"))) > 2
    assert_close(Encoder.from_pretrained(tmp_path).encode(TEXTS), reference(tmp_path, TEXTS))


def test_the_command_for_an_old_checkpoint_converts_it(tiny_model, tmp_path):
    """Like gbert's, this one has a pickle, no tokenizer.json and no model_type."""
    source, old = tiny_model("bert", LABELS), tmp_path / "an old $model"
    old.mkdir()
    weights = load_file(source / "model.safetensors")
    torch.save({name: torch.tensor(x) for name, x in weights.items()}, old / "pytorch_model.bin")
    config = json.loads((source / "config.json").read_text())
    del config["model_type"]
    (old / "config.json").write_text(json.dumps(config))
    vocabulary = transformers.AutoTokenizer.from_pretrained(source).get_vocab()
    (old / "vocab.txt").write_text("\n".join(sorted(vocabulary, key=vocabulary.get)))
    with pytest.raises(InputError, match=r"pytorch_model\.bin") as error:
        Encoder.from_pretrained(old)
    _, *words = shlex.split(str(error.value).partition("safely: ")[2])
    subprocess.run([sys.executable, *words], cwd=tmp_path, check=True)
    converted = Encoder.from_pretrained(tmp_path / words[-1], head=True)
    assert_close(converted.logits(TEXTS), reference(source, TEXTS, head=True))


def test_deberta_v3s_sentencepiece_file_is_read(tiny_model, synthetic, tmp_path):
    import sentencepiece

    folder = shutil.copytree(tiny_model("deberta-v2", LABELS, **CASES["deberta v3"][1]), tmp_path / "v3")
    for path in folder.glob("tokenizer*"):
        path.unlink()
    special = {"pad": "[PAD]", "bos": "[CLS]", "eos": "[SEP]", "unk": "[UNK]"}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(synthetic.texts),
        model_prefix=str(folder / "spm"),
        vocab_size=40,
        **{f"{role}_id": number for number, role in enumerate(special)},
        **{f"{role}_piece": piece for role, piece in special.items()},
    )
    pieces = sentencepiece.SentencePieceProcessor(str(folder / "spm.model")).encode(TEXTS[1])
    assert Encoder.from_pretrained(folder).tokenize(TEXTS[1:2]).ids.tolist() == [1, *pieces, 2]


def test_an_update_below_bfloat16s_spacing_survives_merging(tiny_model):
    layer = Encoder.from_pretrained(tiny_model("llama", width=128), "bfloat16").blocks[1]
    small = Adapter(np.full((1, 128), 5e-5, np.float32), np.ones((128, 1), np.float32), 1.0)
    before, after = (np.float32(each.mix.weight[...]) for each in (layer, merged(layer, {"mix": small})))
    # The mean of 16,384 roundings has a standard error of 3%.
    assert_allclose((after - before).mean(), 5e-5, rtol=0.12)
