"""English words that never make a keyword: scikit-learn's list, and model-written additions for chat."""

from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

# scikit-learn lists these, but they can be what a conversation is about.
_SUBJECTS = "bill cry fire interest mill system"
_ADDITIONS = """
    actually ago anybody came come comes coming did does doing going gets getting goes gone got having just
    know let lets like look looks lot make makes making maybe need probably quite really right said say
    saying says shall sure tell thing things think told took try trying use used using want wants way went
    ah aha btw gonna gotta haha hahaha hello hey hi hm hmm idk imo kinda lmao lol nah nope oh ok okay omg
    pls plz sorry tbh thank thanks thx uh um ur wanna wow ya yea yeah yep yes yup
    aint arent ca cant didnt doesnt dont hasnt havent im isnt ive ll shouldnt thats theres theyre ve wasnt
    whats wo wont wouldnt youre com html http https www
"""

STOP_WORDS: frozenset[str] = ENGLISH_STOP_WORDS.difference(_SUBJECTS.split()).union(_ADDITIONS.split())
