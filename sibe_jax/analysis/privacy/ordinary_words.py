"""Which of the words in people's names also have an ordinary use."""

import functools
from collections.abc import Sequence

from simplemma.strategies import DefaultDictionaryFactory
from simplemma.strategies.dictionaries.dictionary_factory import SUPPORTED_LANGUAGES

from sibe_jax.analysis import stop_words
from sibe_jax.analysis.empath_file import empath_file

# English first names that are also everyday words. The list is model-written.
_FIRST_NAMES = """
    amber angel april art august autumn bill brook buck carol chase chip chuck cliff crystal daisy dale dawn
    dean don drew earl faith frank gene grace grant guy harry hazel heather holly hope hunter iris ivy jack
    jade jay joy june lance lily mark mason max may miles pat pearl penny ray rich rob robin rod rose ruby
    sandy sky sue summer victor violet wade will
"""
FIRST_NAMES = frozenset(_FIRST_NAMES.split())
# Those of them that are also a sentence's subject with no article, as in "Hope is all we have".
_SUBJECTS = "april art august autumn dawn faith hope joy june may summer will"
BARE_NOUNS = frozenset(_SUBJECTS.split())


class OrdinaryWords:
    """By simplemma's dictionaries, for English and for `languages` (ISO 639)."""

    def __init__(self, languages: Sequence[str]) -> None:
        factory = DefaultDictionaryFactory()
        self._english = factory.get_dictionary("en")
        others = sorted(SUPPORTED_LANGUAGES.intersection(languages) - {"en"})
        self._others = [factory.get_dictionary(language) for language in others]

    def in_english(self, word: str) -> bool:
        """For a word in lower case. Dictionaries list John as john too, so such a word must be common."""
        return word in _common_words() or (word in self._english and word.title() not in self._english)

    def in_another_language(self, word: str) -> bool:
        return any(word in each and word.title() not in each for each in self._others)


@functools.cache
def _common_words() -> frozenset[str]:
    return stop_words.ENGLISH.union(FIRST_NAMES, empath_file().read_text(encoding="utf-8").split())
