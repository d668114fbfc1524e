"""Tiny random Hugging Face models, a synthetic corpus, and a compilation cache of the tests' own."""

import contextlib
import copy
import csv
import dataclasses
import os

import jax
import numpy as np
import pytest
import threadpoolctl

# Tests run side by side on small arrays, where a library's idle threads only spin on each other's cores.
os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")
threadpoolctl.threadpool_limits(1)
# Optimising the machine code would take far longer than running it, here and in the processes started here.
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
jax.config.update("jax_disable_most_optimizations", True)
# Compiling UMAP takes a minute, and its plain Python a few seconds. This must precede any import of Numba.
os.environ.setdefault("NUMBA_DISABLE_JIT", "1")
# As in encoders/downloads.py, for the downloads that transformers makes by itself.
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 10)), 24 * 3600))

THEMES = {
    "ferry": "ferry harbour timetable crossing deck captain pier boat",
    "bakery": "bread flour oven baker loaf pastry dough cake",
    "football": "goal league striker match referee penalty stadium coach",
}
# For belief 0, then 1.
BELIEF_WORDS = ("today lovely usual fine", "secret plot hidden lies")
WORDS = " ".join([*THEMES.values(), *BELIEF_WORDS, "the a and of is"]).split()


def pytest_collection_modifyitems(items):
    """Workers take whole files in this order. The quickest come last, so that all workers end together."""
    items.sort(key=lambda item: item.nodeid.startswith("tests/corpus"))
    items.sort(key=lambda item: not item.nodeid.startswith(("tests/tools", "tests/parallel", "tests/store")))


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """Keeps this process, and any that it starts, out of the user's own cache, unless they name one."""
    own = tmp_path_factory.getbasetemp()
    of_all_workers = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    folder = os.environ.get("JAX_COMPILATION_CACHE_DIR") or str(of_all_workers / "xla")
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_COMPILATION_CACHE_DIR", folder)
        patch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        patch.setenv("XDG_STATE_HOME", str(own / "state"))
        yield folder


@pytest.fixture(scope="module")
def optimised():
    """Programs are compiled as users' are: for real models, and for the comparison with PyTorch."""

    def disable(value):
        jax.config.update("jax_disable_most_optimizations", value)
        patch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", str(int(value)))
        jax.clear_caches()

    with pytest.MonkeyPatch.context() as patch:
        disable(False)
        yield
        disable(True)


@pytest.fixture(scope="module")
def no_report():
    """Commands leave the report out, since it takes longer than all else on a small corpus."""
    from sibe_jax.stages.publishing import without_report

    with without_report():
        yield


@pytest.fixture
def no_figures(monkeypatch):
    """The report has its text and tables, but not its slow figures. A module's fixtures still draw them."""
    from matplotlib.figure import Figure

    blank = {"map": Figure(), "map_by_belief": Figure()}
    monkeypatch.setattr("sibe_jax.analysis.report.writing.draw", lambda contents: blank)


@pytest.fixture
def compilations():
    """`with compilations() as names:` collects the name of each program that JAX compiles."""

    @contextlib.contextmanager
    def watch():
        names = []

        def listen(event, _seconds, fun_name="", **_):
            if event == "/jax/core/compile/backend_compile_duration":
                names.append(fun_name)

        jax.monitoring.register_event_duration_secs_listener(listen)
        try:
            jax.jit(lambda x: x + 1)(np.float32(0))
            assert names, "JAX no longer reports compilations under this name"
            names.clear()
            yield names
        finally:
            jax.monitoring.unregister_event_duration_listener(listen)

    return watch


@dataclasses.dataclass(frozen=True)
class Synthetic:
    """Distinct texts. Theme and belief are independent, and each shows in its own words."""

    texts: list[str]
    themes: np.ndarray
    beliefs: np.ndarray
    # Centred and of length 1, like the embed stage's.
    vectors: np.ndarray

    def write_csv(self, path):
        """Columns id, text, label (the belief) and theme."""
        with path.open("w", encoding="utf-8", newline="") as file:
            rows = zip(range(len(self.texts)), self.texts, self.beliefs, self.themes, strict=True)
            csv.writer(file).writerows([("id", "text", "label", "theme"), *rows])
        return path


def _synthetic(count=120, seed=0):
    random, texts = np.random.default_rng(seed), {}
    themes, beliefs = np.arange(count) % 3, np.arange(count) // 3 % 2
    while (place := len(texts)) < count:
        subject = random.choice(list(THEMES.values())[themes[place]].split(), random.integers(4, 8), False)
        stance = random.choice(BELIEF_WORDS[beliefs[place]].split(), 2, False)
        texts[" ".join(random.permutation([*subject, *stance]))] = None
    vectors = random.normal(0, 0.12, (count, 24))
    vectors[np.arange(count), themes] += 1
    vectors[:, 3] += 0.4 * beliefs
    vectors -= vectors.mean(0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return Synthetic(list(texts), themes, beliefs, vectors.astype(np.float32))


@pytest.fixture(scope="session")
def make_synthetic():
    """`make_synthetic(count, seed)` gives a Synthetic."""
    return _synthetic


@pytest.fixture(scope="session")
def synthetic():
    """120 texts on three themes."""
    return _synthetic()


def _tokenizer(family):
    """One token a word, between the family's special tokens."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    roles = {"pad_token": "[PAD]", "cls_token": "[CLS]", "sep_token": "[SEP]", "unk_token": "[UNK]"}
    if "roberta" in family or family == "mpnet":
        roles = {"cls_token": "<s>", "pad_token": "<pad>", "sep_token": "</s>", "unk_token": "<unk>"}
    vocabulary = {word: index for index, word in enumerate([*roles.values(), *WORDS])}
    ends = [(roles[role], vocabulary[roles[role]]) for role in ("sep_token", "cls_token")]
    tokenizer = Tokenizer(models.WordLevel(vocabulary, roles["unk_token"]))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    if family == "llama":
        tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A", special_tokens=ends)
    elif family not in ("mpt", "gpt2"):
        tokenizer.post_processor = processors.BertProcessing(*ends)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, **roles)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """`tiny_model(family, labels, ...)` gives the folder of a random model of that `model_type`.

    With `labels` it has a classification head. With `noise=0` it is easy to train. Other keywords go
    to its config. Folders are shared between tests: copy one before changing it.
    """

    def folder_of(*arguments, **keywords):
        if (key := repr((arguments, keywords))) not in folders:
            folders[key] = build(*arguments, **keywords)
        return folders[key]

    def build(family="bert", labels=(), width=16, heads=2, inner=24, depth=2, noise=0.2, **changes):
        import torch
        import transformers

        tokenizer = _tokenizer(family)
        values = {"hidden_size": width, "num_attention_heads": heads, "num_hidden_layers": depth}
        values["hidden_dim" if family == "distilbert" else "intermediate_size"] = inner
        values |= {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}
        length = "max_seq_len" if family == "mpt" else "max_position_embeddings"
        values[length] = 130 if "roberta" in family or family == "mpnet" else 128
        if labels:
            values["id2label"] = dict(enumerate(labels))
        config = transformers.AutoConfig.for_model(family, **copy.deepcopy(values | changes))
        kind = transformers.AutoModelForSequenceClassification if labels else transformers.AutoModel
        torch.manual_seed(0)
        model = kind.from_config(config)
        with torch.no_grad():
            # Fresh biases are 0 and norms are 1, which would hide a mix-up between them.
            for parameter in model.parameters():
                parameter += noise * torch.randn_like(parameter)
        folder = tmp_path_factory.mktemp(family)
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return folder

    folders = {}
    return folder_of
