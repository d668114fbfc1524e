"""Hides phone numbers, e-mail addresses, handles and links in text that others will see.

Each is also found with spaces round its punctuation, as in `t . me / name`: published corpora are often
tokenised, and people write addresses that way to get past filters.
"""

import re

from sibe_jax.corpus import cleaning

EMAIL, LINK, HANDLE, PHONE = MASKS = ("[e-mail]", "[link]", "[handle]", "[phone]")

# Scripts without spaces carry on straight after an address, so their letters aren't part of one.
_WORD = r"[^\W\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\u9fff]"
# With the combining marks and Indic vowel signs, which \w leaves out.
_NAME = rf"(?:{_WORD}|[\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0dff])"
_ENDING = (
    rf"(?:com|org|net|gov|edu|info|news|me|ch|co|io|tv|uk|de|ru|es|fr|it|nl|sg|mx|ar|br|cn|ca|au)(?!{_WORD})"
)
_AT, _DOT = r"[\[(][ ]?(?:at|@)[ ]?[\])]", r"[\[(][ ]?(?:dot|\.)[ ]?[\])]"
_PATH = rf"(?:[ ]?[./_?=&%\#+-]{{1,3}}[ ]?{_WORD}++)*+ (?:[ ]?/)?"
_SPACED_DOMAIN = rf"""(?:@|{_AT}) [ ]? {_WORD}{{1,64}}+ (?:[ ]?[.-][ ]?{_WORD}{{1,64}}+){{0,3}}?
    (?:[ ]?(?:\.|{_DOT}|dot)[ ]?{_ENDING})+"""


def _pattern(source: str) -> re.Pattern[str]:
    return re.compile(source, re.VERBOSE | re.IGNORECASE)


# A text with none of these has no address.
_SIGNS = ("@", "/", ")", "]", cleaning.LINK, "www", "WWW", ".t.me", " dot ", " DOT ")
# Each has a mask, a quick check that spares most messages the slow pattern, and that pattern.
_CONTACTS = [
    (
        EMAIL,
        _pattern(r"@(?<=[^ ]@)"),
        _pattern(
            rf"(?<!{_NAME}) (?:{_NAME}{{1,64}}+[.%+'-]{{0,2}}+){{1,8}}+ @ {_NAME}++ (?:[.-]{_NAME}++)*+"
        ),
    ),
    (
        EMAIL,
        _pattern(_SPACED_DOMAIN),
        _pattern(
            rf"""(?<!{_NAME}) {_NAME}{{1,64}}+ (?:[ ]?(?:[._+-]|{_DOT})[ ]?{_NAME}{{1,64}}+){{0,4}}+
            [ ]? {_SPACED_DOMAIN}"""
        ),
    ),
    (
        EMAIL,
        re.compile(" (?:dot|DOT) "),
        _pattern(rf"(?<!\S) \S{{1,64}}+ [ ]at[ ] {_WORD}++ (?:[ ]dot[ ]{_ENDING})+"),
    ),
    (LINK, re.compile("//"), _pattern(rf"https? [ ]?:[ ]?//[ ]? {_WORD}++ {_PATH}")),
    (LINK, re.compile("www|WWW"), _pattern(rf"www (?=[ ]?\.) {_PATH}")),
    (
        LINK,
        _pattern(rf"\. (?: [ ]?{_ENDING}[ ]?/ | t\.me\b )"),
        _pattern(rf"(?<!{_WORD}) {_WORD}{{1,64}}+ (?: [ ]?\.[ ]?{_ENDING}(?=[ ]?/) | \.t\.me\b ) {_PATH}"),
    ),
    # With no spaces, any ending will do.
    (
        LINK,
        _pattern(r"\.[a-z]{2,20}/"),
        _pattern(
            rf"""(?<![a-z0-9.-]) [a-z0-9-]{{1,64}}+ (?:\.[a-z][a-z0-9-]{{1,63}}+){{1,4}}+
            /[@~+\#]?{_WORD}++ {_PATH}"""
        ),
    ),
    (LINK, re.compile(cleaning.LINK), re.compile(rf"{cleaning.LINK}(?![a-zA-Z])")),
    (
        HANDLE,
        re.compile("@"),
        _pattern(
            rf"""@ (?: {_NAME}++(?:[.-]{_NAME}++)*+ | \w{{1,16}}+ | [ ](?!\d){_NAME}{{4,}}+ )
            (?:[ ]_[ ]{_WORD}++)*+"""
        ),
    ),
    (HANDLE, re.compile("u/"), re.compile(r"(?<![\w/])/?u/[\w-]{3,}")),
]

_SEVEN_DIGITS = re.compile(r"\d(?:\D{0,5}\d){6}")
_NUMBER = re.compile(r"(?:\+ ?)?(?:\( ?(?:\+ ?)?)?\d(?:(?:[ ()]{0,3}| ?\)? ?[-‐‑–./] ?)\d){6,}")
_YEAR, _SEPARATOR = r"(?:19|20)\d\d", r"[ ]?[-–./][ ]?"
_DATE = rf"{_YEAR}{_SEPARATOR}[01]?\d{_SEPARATOR}[0-3]?\d|(?:[0-3]?\d{_SEPARATOR}){{2}}{_YEAR}"
_HARMLESS = re.compile(
    rf"""(?:\(\ ?)? (?: (?:{_DATE}) (?:\ [0-2]?\d | {_SEPARATOR}(?:{_DATE}))?
        | {_YEAR} (?:(?:{_SEPARATOR}|\ ){_YEAR})+
        | [1-9]\d? (?:\.\d{{3}}){{2}} | [1-9]\d{{0,2}} (?:[ .]?\d{{3}})? (?:[ .]000){{2,}}
        | [1-9]\d{{0,2}} (?:[ .]\d00[ .]000 | 0{{5,}}) | \d\.\d+ )""",
    re.VERBOSE,
)
_CHAT_ID = re.compile(r"(?:^|(?<=\())-?\d{4,}(\d{3})(?=\)?$)")


def mask(cleaned: str) -> str:
    """A cleaned text with one of `MASKS` for each contact detail. In doubt, it hides."""
    if any(map(cleaned.__contains__, _SIGNS)):
        for replacement, check, pattern in _CONTACTS:
            if check.search(cleaned):
                cleaned = pattern.sub(replacement, cleaned)
    if _SEVEN_DIGITS.search(cleaned):
        cleaned = _NUMBER.sub(lambda found: found[0] if _HARMLESS.fullmatch(found[0]) else PHONE, cleaned)
    return cleaned


def mask_chat(name: str) -> str:
    """A chat that goes by its id keeps the last digits, which tell it apart but are no phone number."""
    return mask_name(_CHAT_ID.sub(r"id *\1", name))


def mask_name(name: str) -> str:
    """A chat's or an archetype's name, which unlike a message has not been cleaned."""
    return mask(cleaning.clean(name)).replace("\ufffe", "").replace("\uffff", "")  # SVG can't hold these two.
