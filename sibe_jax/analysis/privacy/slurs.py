"""Veils slurs: words that demean people for their origin, faith, sexuality, gender or disability.

The list is model-written. It leaves out swearing, and words whose usual sense is harmless.
"""

import functools
import re

# Each may take a plural ending.
_ENGLISH = """
    abo beaner cameljockey chinaman chinamen chink chinky coolie coon currymuncher dago darkie darky gook
    golliwog gyppo halfbreed heeb hymie injun jap jewboy jigaboo junglebunny kaffir kike kyke mudslime
    muzzie muzzrat niglet nigga niggah nigger nignog nigress negress paki pajeet pickaninny pikey polack
    porchmonkey raghead redskin sandnigger shitskin spearchucker spic squaw towelhead wetback wigger wog wop
    yid zipperhead
    battyboy dyke fag faggot faggy fudgepacker homo lesbo poofter shemale trannie tranny troon
    mongoloid retard retarded spaz
"""
_OTHER_LANGUAGES = """
    bougnoule négro youpin tarlouze tapette judensau kanake kanaken neger schwuchtel schwuchteln
    maricón maricon negrata sudaca frocio froci viado
"""
# Russian and Ukrainian, which take an ending for each case.
_CYRILLIC = "жид жидяр ниггер пидор пидорас пидарас педик хохол хохл чурк хач москал кацап черножоп"
# Harmless phrases that hold one of the words.
_HARMLESS = """
    homo.(?:sapiens|deus|erectus|habilis|neander|economicus|sovieticus)|chinks?.(?:in|of)\\b|spic.(?:and|n).span
    |(?<=van.)dyke|(?<=maine.)coon|(?-i:ABO|Abo|WOP|JAP|FAG)\\b|retard.(?:de|du|sur)\\b|(?<=en.)retard|(?<=de.)retard
"""
# What people type in place of a letter, to get past filters.
_LOOK_ALIKES = {"a": "a4@", "e": "e3", "i": "i1!", "o": "o0"}


def _any_of(words: list[str]) -> str:
    def spelling(word: str) -> str:
        return word[0] + "".join(f"[{_LOOK_ALIKES[c]}]" if c in _LOOK_ALIKES else c for c in word[1:])

    return "|".join(map(spelling, words))


_LATIN = (_ENGLISH + _OTHER_LANGUAGES).split()
_PLURALS = [word[:-1] + "ies" for word in _LATIN if word.endswith("y")]
_SLUR = re.compile(
    rf"""(?<![^\W_]) (?!{_HARMLESS}) (?:
        (?:{_any_of(_LATIN + _PLURALS)})[sz]?
        | (?:{_any_of(_CYRILLIC.split())})(?:[аеиоуыья]|ов|ом|ой|ей|ам|ах|ами)?
        # These are part of no harmless word.
        | [a-z]{{0,12}}?(?:(?<!s)n[i1!]gg[e3]r|f[a4@]gg[o0]t)[a-z]{{0,12}}+
    ) (?![^\W_])""",
    re.VERBOSE | re.IGNORECASE,
)


def veil_slurs(text: str) -> str:
    """`text` with all but the first letter of each slur starred out, so that a reader can still tell."""
    if not any(map(_may_hold_slur, text.split())):
        return text
    return _SLUR.sub(lambda slur: slur[0][0].ljust(len(slur[0]), "*"), text)


@functools.lru_cache(maxsize=1 << 16)
def _may_hold_slur(chunk: str) -> bool:
    """Most chunks recur, so the slow pattern reads few of them."""
    return _SLUR.search(chunk) is not None
