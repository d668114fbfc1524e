"""The forms in which messages may name a sender, and how much each needs before it is taken for a name."""

import enum
import functools
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import regex

from sibe_jax.analysis import stop_words
from sibe_jax.analysis.privacy.ordinary_words import FIRST_NAMES, OrdinaryWords
from sibe_jax.corpus.cleaning import UNSPACED_LETTER, clean

# A word, or one character of a script without spaces.
TOKEN = rf"(?:{UNSPACED_LETTER}\p{{M}}*+|(?:[[\p{{L}}\p{{N}}]--{UNSPACED_LETTER}]\p{{M}}*+)++)"
_TOKEN, _WORD = regex.compile(TOKEN, regex.V1), regex.compile(r"[\p{L}\p{N}\p{M}]+")
_ACCENT = regex.compile(r"(?<=\p{Latin})\p{M}+")
_TITLES = ("dr", "mr", "mrs", "ms", "prof")
# A longer name is known by its start.
_MOST_TOKENS = 12
# A form in this many texts, few of which address anyone by it, is what the corpus is about. The bar is low
# for a word of a slogan, such as Fauci in "Fauci Lies", and high for a person's name.
_SUBJECT_IN_A_SLOGAN, _SUBJECT_IN_A_NAME = 10, 200

# A form's tokens, each `folded`.
Key = tuple[str, ...]


class Use(enum.IntEnum):
    """How a form is used in one place, from the least like a name to the most."""

    ANY = 0
    CAPITALISED = 1  # As in "I agree with Hope".
    SPEAKING = 2  # As in "Hope said so".
    OPENING = 3  # As in "hope: reboot", but also "Truth: they lie".
    ADDRESSED = 4  # As in "thanks, Hope".


class Form(NamedTuple):
    # The least that makes it a name.
    needs: Use
    texts_of_a_subject: int


@functools.lru_cache(maxsize=1 << 18)
def folded(token: str) -> str:
    """The same for José, JOSE and jose."""
    token = token.casefold()
    return token if token.isascii() else _ACCENT.sub("", unicodedata.normalize("NFD", token))


def name_forms(names: Iterable[str], ordinary: OrdinaryWords) -> dict[Key, Form]:
    """Each whole name, and the words of it that people would use alone. The more private reading wins."""
    needs = functools.cache(functools.partial(_needed_use, ordinary=ordinary))
    forms: dict[Key, Form] = {}
    for name in names:
        words = [word for word in _WORD.findall(clean(name).lower()) if word not in _TITLES][:_MOST_TOKENS]
        for spelling, form in _forms_of(words, list(map(needs, words))):
            key = tuple(map(folded, _TOKEN.findall(spelling)[:_MOST_TOKENS]))
            is_stop_word = spelling in stop_words.ENGLISH and spelling not in FIRST_NAMES
            if len(spelling) > 1 and any(map(str.isalpha, spelling)) and not is_stop_word:
                old = forms.get(key, form)
                forms[key] = Form(
                    min(old.needs, form.needs), max(old.texts_of_a_subject, form.texts_of_a_subject)
                )
        # People call darkwolf88 darkwolf, and write Maria Lopez as #MariaLopez.
        variants = {word.rstrip("0123456789") for word in words}
        if words and needs(words[0]) <= Use.CAPITALISED:
            variants.add("".join(words))
        for variant in variants.difference(words):
            if len(variant) > 3 and needs(variant) == Use.ANY:
                forms.setdefault((folded(variant),), Form(Use.ANY, _SUBJECT_IN_A_NAME))
    return forms


def _needed_use(word: str, ordinary: OrdinaryWords) -> Use:
    if word in FIRST_NAMES:
        return Use.CAPITALISED
    if word.isdecimal() or ordinary.in_english(word):
        return Use.SPEAKING
    # Two letters are as often an abbreviation. Only English has the cues for a speaker.
    is_short = len(word) < 3 and len(_TOKEN.findall(word)) == 1
    return Use.CAPITALISED if is_short or ordinary.in_another_language(word) else Use.ANY


def _forms_of(words: list[str], needs: list[Use]) -> Iterator[tuple[str, Form]]:
    if not words:
        return
    is_slogan = Use.SPEAKING in needs and words[0] not in FIRST_NAMES
    bar = _SUBJECT_IN_A_SLOGAN if is_slogan else _SUBJECT_IN_A_NAME
    if len(words) == 1:
        yield words[0], Form(needs[0], bar)
        return
    yield " ".join(words), Form(min(*needs, Use.CAPITALISED), _SUBJECT_IN_A_NAME)
    for place, (word, need) in enumerate(zip(words, needs, strict=True)):
        if need == Use.ANY or (place == 0 and need == Use.CAPITALISED):
            yield word, Form(need, bar)
        elif place == 0:
            yield word, Form(Use.ADDRESSED, bar)
        elif len(words) == 2 and needs[0] <= Use.CAPITALISED:  # A surname that is also a word, such as Baker.
            yield word, Form(Use.CAPITALISED, bar)
