"""The language survey, its warnings, and the multilingual recipe on model-written parallel texts."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from sklearn.metrics import normalized_mutual_info_score

from sibe_jax import ArchetypeModel, Encoder, load_config
from sibe_jax.analysis.languages import survey, warnings
from sibe_jax.core.features.discourse import discourse_features
from sibe_jax.settings import SENTENCE_ENCODER

# 24 sentences on four subjects, each in six languages.
PARALLEL = pd.read_csv(Path(__file__).with_name("model_written_parallel_texts.csv"))
SCRIPTS = {"en": "Latin", "es": "Latin", "ru": "Cyrillic", "zh": "Han", "ar": "Arabic", "hi": "Devanagari"}
MULTILINGUAL = load_config("multilingual")
CHAT = [
    *(
        "lol",
        "omg ikr",
        "brb gonna grab food",
        "nah fam idk tbh",
        "ty",
        "lmaooo",
        "u coming 2nite?",
        "yo wassup",
    ),
    *(
        "gg wp",
        "hahahaha",
        "smh my head",
        "ya dat b da bomb",
        "plz halp",
        "imo its mid ngl",
        "ಠ_ಠ",
        "¯\\_(ツ)_/¯",
    ),
    *(
        "sudo apt-get install libglib2.0-dev",
        "for (int i = 0; i < n; i++) { x[i] = 0; }",
        "ls -la /var/log",
        "🙂🙂",
    ),
    *("SELECT id FROM users WHERE age > 3;", "def f(x): return x ** 2", "git rebase -i HEAD~3", "0xDEADBEEF"),
    *(
        "https://example.org/es/la-casa-de-los-espiritus",
        "@el_senor_de_los_anillos",
        "𝐭𝐡𝐞 𝐭𝐫𝐮𝐭𝐡 𝐢𝐬 𝐨𝐮𝐭 𝐭𝐡𝐞𝐫𝐞",
    ),
]


def texts_in(language):
    return PARALLEL.text[PARALLEL.language == language].tolist()


@pytest.mark.parametrize("language", SCRIPTS)
def test_a_language_and_its_script_are_found(language):
    found = survey(texts_in(language))
    assert found["scripts"] == {SCRIPTS[language]: 24}
    assert language in found["languages"] and (language == "en") == ("en" in found["languages"])
    assert bool(warnings(found, load_config("small"), None)) == (language != "en")


@pytest.mark.parametrize("texts", [CHAT, CHAT + texts_in("en") + texts_in("es")[:1], [], [" ", "42"]])
def test_slang_code_and_a_stray_quotation_raise_no_alarm(texts):
    assert warnings(survey(texts), load_config("small"), SENTENCE_ENCODER) == []


def test_a_large_corpus_is_sampled_evenly_and_repeatably():
    texts = texts_in("en") * 3000 + texts_in("ru") * 1000
    found = survey(texts)
    assert found == json.loads(json.dumps(survey(texts))) and found["sampled"] == 1000
    # Four standard errors of a sample of 1,000.
    assert found["scripts"]["Cyrillic"] == pytest.approx(250, abs=55)


@pytest.mark.parametrize(
    ("config", "classifier", "expected"),
    [
        (load_config("small"), SENTENCE_ENCODER, ["encoder", "classifier", "discourse", "profiles"]),
        (load_config("small"), None, ["encoder", "discourse", "profiles"]),
        (load_config("paper"), MULTILINGUAL.classifier.model, ["discourse", "profiles"]),
        (MULTILINGUAL, "FacebookAI/roberta-base", ["classifier", "profiles"]),
        (MULTILINGUAL, MULTILINGUAL.classifier.model, ["profiles"]),
        (MULTILINGUAL.override({"report.lexicon": "mine.dic"}), None, []),
    ],
)
def test_each_english_part_gets_its_own_warning(config, classifier, expected):
    found = warnings(survey(texts_in("es")), config, classifier)
    assert len(found) == len(expected)
    assert all(word in sentence for word, sentence in zip(expected, found, strict=True))
    assert not found or "not in English (es " in found[0]


def test_a_language_that_the_multilingual_encoder_lacks_is_named():
    tamil = ["நாளை கனமழை பெய்யும்.", "வங்கி வட்டி விகிதத்தை உயர்த்தியது.", "தேர்தல் ஞாயிற்றுக்கிழமை நடைபெறும்."]
    found = warnings(survey(tamil * 2 + texts_in("ru")), MULTILINGUAL, None)
    assert "The encoder was not trained on ta:" in found[0] and "Cyrillic, Tamil" in found[0]


def test_features_of_no_weight_run_no_model():
    features = discourse_features(["hola"], MULTILINGUAL.embed, lambda *_: pytest.fail("A model was run."))
    assert features.shape == (1, 0)


def test_the_multilingual_encoder_matches_hugging_face():
    """It has XLM-R's tokenizer, whose padding id is 1, on a BERT body, whose positions start at 0."""
    name, texts = MULTILINGUAL.embed.model, [*PARALLEL.text[:6], "தமிழ் 🙂 <pad> ｆｕｌｌ", "largo " * 200]
    model, tokenizer = (
        transformers.AutoModel.from_pretrained(name),
        transformers.AutoTokenizer.from_pretrained(name),
    )
    with torch.no_grad():
        inputs = (tokenizer(text, truncation=True, max_length=40, return_tensors="pt") for text in texts)
        expected = np.stack([model(each["input_ids"])[0][0].mean(0).numpy() for each in inputs])
    errors = Encoder.from_pretrained(name, max_length=40).encode(texts) - expected
    assert (np.linalg.norm(errors, axis=1) / np.linalg.norm(expected, axis=1)).max() < 1e-4


def test_multilingual_archetypes_follow_subject_and_not_language():
    model = ArchetypeModel("multilingual", n_archetypes=4).fit(PARALLEL, "label")
    assert normalized_mutual_info_score(PARALLEL.subject, model.labels_) > 0.7
    assert normalized_mutual_info_score(PARALLEL.language, model.labels_) < 0.05
    assert model.predict(["Die Bank senkt die Zinsen."]) == model.predict(
        ["The bank has raised its interest rate."]
    )
    assert ["profiles" in warning for warning in model.metrics_["languages"]["warnings"]] == [True]
