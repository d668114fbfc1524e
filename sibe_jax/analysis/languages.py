"""Which languages a corpus is in, and whether the models and word lists can read them."""

import functools
import random
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.corpus import PLACEHOLDERS, clean
from sibe_jax.settings import Config

_SAMPLE, _CHARACTERS = 1000, 500
# Below this the identifier abstains, as it should on "lol" or a line of code.
_CONFIDENCE = 0.6
# Fewer letters than this are more often a face, such as ಠ_ಠ, than a word.
_FEWEST_LETTERS = 3
# A warning needs this share of the identified texts, and more than a few slips among the unidentified.
_SHARE_OF_IDENTIFIED, _SHARE_OF_SAMPLE, _FEWEST_TEXTS = 0.1, 0.02, 3
# Those of BERT uncased, BERT cased and RoBERTa. A model that is distilled or tuned from one keeps its size.
_ENGLISH_VOCABULARIES = (30522, 28996, 50265)
_MULTILINGUAL_ENCODER = "paraphrase-multilingual-MiniLM-L12-v2"
# Those on its model card, then the identifier's names for their varieties and for what it can't tell.
_ITS_LANGUAGES = (
    "ar bg ca cs da de el en es et fa fi fr gl gu he hi hr hu hy id it ja ka ko ku lt lv mk mn mr ms my nl pl"
    " pt ro ru sk sl sq sr sv th tr uk ur vi zh  ary arz bs nn no wuu yue other"
)


def survey(texts: Sequence[str]) -> dict[str, Any]:
    """Counts a seeded sample by language (ISO 639) and script. Texts too short to tell are in neither."""
    sample = random.Random(0).sample(range(len(texts)), min(len(texts), _SAMPLE))
    languages: Counter[str] = Counter()
    scripts: Counter[str] = Counter()
    for place in sample:
        text = " ".join(
            word for word in clean(texts[place][:_CHARACTERS]).split() if word not in PLACEHOLDERS
        )
        if (script := _main_script(text)) is None:
            continue
        scripts[script] += 1
        language = _identifier().classify(text)[0]
        if language in ("und", "zxx"):
            # Whatever it is, a text in another script isn't English.
            language = None if script == "Latin" else "other"
        if language:
            languages[language] += 1
    return {
        "sampled": len(sample),
        "languages": dict(languages.most_common()),
        "scripts": dict(scripts.most_common()),
    }


def main_languages(texts: Sequence[str]) -> list[str]:
    """Those that a fair share of the texts are in."""
    counts = survey(texts)["languages"]
    enough = max(_FEWEST_TEXTS, _SHARE_OF_IDENTIFIED * sum(counts.values()))
    return [language for language, count in counts.items() if count >= enough]


def warnings(
    survey: dict[str, Any], config: Config, classifier_name: str | None, encodes: bool = True
) -> list[str]:
    """What in this run isn't made for a language that enough of the corpus is in.

    `classifier_name` is the classifier, or the model that it is tuned from; None for a belief column.
    `encodes` is false where the user has brought the vectors.
    """
    others = {language: count for language, count in survey["languages"].items() if language != "en"}
    count, identified = sum(others.values()), sum(survey["languages"].values())
    enough = max(_FEWEST_TEXTS, _SHARE_OF_IDENTIFIED * identified, _SHARE_OF_SAMPLE * survey["sampled"])
    if count < enough:
        return []
    encoder = config.embed.model
    if encoder == "classifier":
        encoder = classifier_name or config.classifier.model
    found = []
    if encodes and _is_english(encoder):
        found.append(
            "The encoder was made for English, so archetypes may follow language rather than subject:"
            " use --config=multilingual."
        )
    elif encodes and _MULTILINGUAL_ENCODER in str(find_checkpoint(encoder).config.get("_name_or_path")):
        unknown = {name: n for name, n in others.items() if name not in _ITS_LANGUAGES.split()}
        if sum(unknown.values()) >= enough:
            names = ", ".join(name for name, _ in _commonest(unknown))
            found.append(f"The encoder was not trained on {names}: choose an embed.model that was.")
    if classifier_name and _is_english(classifier_name):
        found.append(
            "The classifier is built on an English model, so its labels are less reliable here:"
            " fine-tune one with --config=multilingual."
        )
    if config.embed.feature_weight:
        found.append(
            "The discourse features were made for English, and mean little for other texts:"
            " --config.embed.feature_weight=0 leaves them out."
        )
    if not config.report.lexicon:
        found.append("The word profiles count English words only: give a .dic file with --lexicon.")
    if not found:
        return []
    main = ", ".join(f"{name} {n / identified:.0%}" for name, n in _commonest(others))
    scripts = ", ".join(name for name, _ in _commonest(survey["scripts"]))
    opening = (
        f"{count / identified:.0%} of the sampled texts whose language could be told are not in English"
        f" ({main}; scripts: {scripts})."
    )
    return [f"{opening} {found[0]}", *found[1:]]


def _commonest(counts: dict[str, int]) -> list[tuple[str, int]]:
    return [(name, n) for name, n in Counter(counts).most_common(6) if n >= 0.02 * max(counts.values())]


def _is_english(model: str) -> bool:
    return find_checkpoint(model).architecture.vocabulary in _ENGLISH_VOCABULARIES


@functools.cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True, min_confidence=_CONFIDENCE)


def _main_script(text: str) -> str | None:
    counts = Counter(map(_script, filter(str.isalpha, text))).most_common(1)
    return counts[0][0] if counts and counts[0][1] >= _FEWEST_LETTERS else None


@functools.cache
def _script(letter: str) -> str:
    """A letter's Unicode name starts with its script."""
    name = unicodedata.name(letter, "Unknown").split()[0]
    return "Han" if name == "CJK" else name.title()
