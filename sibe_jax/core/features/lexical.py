"""Epistemic modality and agency of English text, from word lists and patterns (all model-written).

Each word becomes a one-letter tag, and short patterns over the tags count evidence for and against.
Both features are (for - against) / (for + against + 1): 0 with no evidence, 0.5 with one marker.
"""

import functools
import re
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float

from sibe_jax.core.features import word_lists as lists

_MODALITY_TAGS = {
    "C": lists.CERTAINTY,
    "H": lists.HEDGES,
    "D": lists.DOUBTS,
    "O": lists.OPINION_VERBS,
    "w": lists.NEUTRAL_PHRASES,
    "n": lists.NEGATORS,
    "i": lists.SPEAKERS,
    "a": lists.ADVERBS | lists.BE | lists.AUXILIARIES | {"a", "an", "any", "at", "entirely", "for", "that"},
}
# "a" is a word that negation reaches across: "can't be sure", "without a doubt".
_MODALITY = re.compile(
    r"""(?P<against> na{0,3}C+ | H | D | i[an]{0,3}O )
      | na{0,3}D | C+""",
    re.VERBOSE,
)

_AGENCY_TAGS = {
    "B": lists.BE,
    "G": lists.GET,
    "s": {"'s"},
    "b": {"by"},
    "S": lists.SUBJECTS,
    "x": lists.AUXILIARIES,
    "a": lists.ADVERBS,
    "d": lists.DETERMINERS,
    "f": lists.FUNCTION_WORDS,
    "P": lists.IRREGULAR_PARTICIPLES,
    "V": lists.IRREGULAR_PAST | lists.PRESENT_VERBS,
    "w": lists.NOT_VERBS,
}
# P is a participle, V another verb, g an -ing form and w any other word.
_AGENCY = re.compile(
    r"""(?P<against> [BG]a{0,3}P | BSa{0,3}P  # was quietly moved; were you told
                   | sa{0,3}P(?!d) | Pb )     # it's broken (but not: he's broken the); funded by
      | [Bs]a{0,3}[gG](?!a{0,3}P) | sa{0,3}P  # are hiding
      | (?<=S)[ax]{0,4}(?:[wV]|P(?!b)|G(?!a{0,3}P))  # they never listen
      | (?<=w)(?:[ax]{0,4}(?:V|P(?!b))|xa{0,3}w)     # the council hid; the ferry will sail
    """,
    re.VERBOSE,
)

_PHRASES = sorted(word for words in _MODALITY_TAGS.values() for word in words if " " in word)
_TOKEN = re.compile(rf"(?=\w)(?:{'|'.join(_PHRASES)})\b|\w+%?|'(?:s|d|m|ll|re|ve)\b|[.,;:!?]")
# Also matches "do n't" and "dont". Any auxiliary has the same tag, so "do not" stands for "can't" too.
_NOT = re.compile(r"\b(?:ca|wo|sha) ?n't\b|n't\b|\b(?:can(?:no)?|won|don|doesn|didn|couldn)t\b")


def lexical_features(texts: Sequence[str]) -> Float[np.ndarray, "texts 2"]:
    """Columns: certainty markers against hedges, and active against passive constructions, in [-1, 1]."""
    modality_tag, agency_tag = functools.cache(_modality_tag), functools.cache(_agency_tag)
    features = np.zeros((len(texts), 2), np.float32)
    for row, text in enumerate(texts):
        words = _split(text)
        features[row] = _balance(_MODALITY, modality_tag, words), _balance(_AGENCY, agency_tag, words)
    return features


def _split(text: str) -> list[str]:
    text = text.lower().replace("’", "'").replace("ʼ", "'")
    return _TOKEN.findall(_NOT.sub(_spell_out_not, text))


def _spell_out_not(match: re.Match[str]) -> str:
    return " not" if match[0] == "n't" else "do not"


def _balance(pattern: re.Pattern[str], tag: Callable[[str], str], words: list[str]) -> float:
    matches = pattern.findall("".join(map(tag, words)))
    supporting = matches.count("")  # The pattern's only group is the evidence against.
    return (2 * supporting - len(matches)) / (len(matches) + 1)


def _modality_tag(word: str) -> str:
    return next((tag for tag, words in _MODALITY_TAGS.items() if word in words), "w")


def _agency_tag(word: str) -> str:
    return next((tag for tag, words in _AGENCY_TAGS.items() if word in words), None) or _tag_by_ending(word)


def _tag_by_ending(word: str) -> str:
    if not word.isalpha():
        return "f"
    if word.endswith("ed") and len(word) > 3:
        return "P"
    if word.endswith("ing") and len(word) > 4:
        return "g"
    return "a" if word.endswith("ly") and len(word) > 5 else "w"
