"""Words that never make a keyword.

English has scikit-learn's list, with model-written additions for chat. Other languages have those of the
`stop-words` package (BSD licence).
"""

import functools

import stop_words
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

# The lists hold these, but they can be what a conversation is about.
_SUBJECTS = """
    bill cry fire interest mill system empleo estado estados fuerza poder trabajo valor verdad
    état force governo lavoro stato trabalho verdade жизнь мира
"""
_ADDITIONS = """
    actually ago anybody came come comes coming did does doing going gets getting goes gone got having just
    know let lets like look looks lot make makes making maybe need probably quite really right said say
    saying says shall sure tell thing things think told took try trying use used using want wants way went
    ah aha btw gonna gotta haha hahaha hello hey hi hm hmm idk imo kinda lmao lol nah nope oh ok okay omg
    pls plz sorry tbh thank thanks thx uh um ur wanna wow ya yea yeah yep yes yup
    aint arent ca cant didnt doesnt dont hasnt havent im isnt ive ll shouldnt thats theres theyre ve wasnt
    whats wo wont wouldnt youre com html http https www
"""

ENGLISH: frozenset[str] = ENGLISH_STOP_WORDS.difference(_SUBJECTS.split()).union(_ADDITIONS.split())


@functools.cache
def other_languages() -> list[frozenset[str]]:
    names = sorted(set(stop_words.AVAILABLE_LANGUAGES) - {"english"})
    lists = (map(str.casefold, stop_words.get_stop_words(name)) for name in names)
    return [frozenset(words).difference(_SUBJECTS.split()) for words in lists]
