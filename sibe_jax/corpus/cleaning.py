"""One spelling for texts that a reader would call the same."""

import re
import unicodedata

import regex

LINK, HANDLE = PLACEHOLDERS = ("http", "@user")

# Of the scripts that are written without spaces.
UNSPACED_LETTER = r"[\p{L}&&[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]]"
_UNSPACED = regex.compile(UNSPACED_LETTER, regex.V1)
_EMOJI = r"\p{Extended_Pictographic}"
_JOINING_LETTER = r"[\u0600-\u0dff\u1000-\u109f\u1780-\u18af]"  # Arabic to Sinhala, Myanmar, Khmer, Mongolian
_INVISIBLE = regex.compile(
    rf"""[[\p{{Default_Ignorable_Code_Point}}\p{{Cc}}\p{{Cs}}]--\s]
    (?<! \p{{Emoji}} \ufe0f )
    (?<! [{_EMOJI}\p{{Emoji_Modifier}}] \ufe0f? \u200d (?={_EMOJI}) )
    (?<! \U0001f3f4 [\U000e0020-\U000e007f]{{1,7}} )  # The flags of England, Scotland and Wales.
    (?<! {_JOINING_LETTER} [\u200c\u200d] (?=[\u200c\u200d]{{0,8}}{_JOINING_LETTER}) )
    (?<! \p{{ccc=Virama}} [\u200c\u200d] )""",
    regex.VERBOSE | regex.V1,
)
# Normalising sorts stacked marks in quadratic time; Unicode's stream-safe format allows 30.
_EXCESS_MARKS = regex.compile(r"([\p{M}\uff9e\uff9f]{30})[\p{M}\uff9e\uff9f]+")
_MARK_OR_FILLER = regex.compile(r"[\p{M}\u115f\u1160\u2800]")
_NOT_EMOJI = regex.compile(rf"[^{_EMOJI}]+")  # NFKC would turn ‼️ into two exclamation marks.

# Scripts without spaces carry on straight after a link.
_OUTSIDE_LINK = rf"""\s<>"“”«»\u0e00-\u0eff\u3000-\u9fff{_EMOJI}"""
_DOMAINS = "com|org|net|gov|edu|info|news|me|ly|be|co|io|tv|uk|de|ru"
_LINK = regex.compile(
    rf"""(?: (?:https?|ftp|tg):// | (?<![a-z0-9_.@-])
             (?: www\. | [a-z0-9.-]{{1,100}}\.(?:{_DOMAINS})(?=/) ) )
    [^{_OUTSIDE_LINK}]* [^{_OUTSIDE_LINK}.,;:!?)\]'’]""",
    regex.VERBOSE | regex.IGNORECASE,
)
_DOMAIN_AND_SLASH = re.compile(r"\.\w{2,4}/")
# Some corpora come split into tokens: "https :// t . me / some _ channel".
_TOKEN = r"(?> (?!https?\b) [A-Za-z0-9]++ )"
_LABEL = rf"(?> {_TOKEN} (?: [ ]--?[ ] {_TOKEN} ){{0,9}} )"
_JOINER = r"[ ] (?: [-_=&%+~]++ | [?\#] (?= [ ]\w++[ ]= ) | \. (?= [ ][a-z0-9] ) ) [ ]"
_SEGMENT = rf"(?> {_TOKEN} (?: {_JOINER} {_TOKEN} )*+ )"
_SPACED_LINK = regex.compile(
    rf"""(?<![\w.@-])
    (?: (?: (?i:https?) [ ]://[ ] | www [ ]\.[ ] ) {_LABEL} (?: [ ]\.[ ] {_LABEL} ){{0,5}}
        [ ]\.[ ] (?!http) [a-z]{{2,20}}\b
      | (?: (?: t | youtu | bit ) | [a-z0-9]{{4,63}}+ ) [ ]\.[ ] (?:{_DOMAINS}) (?=[ ]/) )
    (?: [ ]/ (?: [ ]?[@?]?[ ] {_SEGMENT}
        # A capitalised word after a later slash more likely starts a sentence.
        (?: [ ]/ (?: [ ]?[@?]?[ ] (?! (?:[A-Z][a-z]*+|[A-Z]++) \b (?! [ ]/ | {_JOINER} ) ) {_SEGMENT} )?+ )*+
    )?+ )?+""",
    regex.VERBOSE,
)
_SPACED_DOMAIN = regex.compile(rf" \. (?:{_DOMAINS}) /")
_HANDLE = regex.compile(r"(?<![A-Za-z0-9_])@[A-Za-z0-9_]++(?!\p{M})")
_READABLE = regex.compile(
    rf"(?:{LINK}|{HANDLE})(*SKIP)(*FAIL)|[\p{{L}}\p{{N}}{_EMOJI}\p{{Regional_Indicator}}]"
)


def clean(text: str) -> str:
    """Normalises Unicode and white space, and replaces links and handles by `PLACEHOLDERS`."""
    # Each check spares most messages a far slower step.
    if not (is_printable := text.isprintable()):
        text = text.replace("\n\n", " ").replace("\n", " ")
        is_printable = text.isprintable()
    text = text.strip() if is_printable and "  " not in text else " ".join(text.split())
    if not ((is_printable or text.isprintable()) and _is_normal(text)):
        text = " ".join(_normalise(text).replace("\u2800", " ").split())  # The blank Braille cell.
    if "www . " in text or ("/" in text and (" :// " in text or _SPACED_DOMAIN.search(text))):
        text = _SPACED_LINK.sub(LINK, text)
    if _may_hold_link(text):
        text = text.replace("t.me/ ", "t.me/")  # The space gets a channel's name past filters.
        text = " ".join([_without_links(x) if "." in x or "/" in x else x for x in text.split(" ")])
    return _HANDLE.sub(HANDLE, text) if "@" in text else text


def word_count(cleaned: str) -> int:
    """In a script without spaces, each letter counts."""
    spaced, letters = (cleaned, 0) if cleaned.isascii() else _UNSPACED.subn(" ", cleaned)
    words = spaced.split()
    return letters + sum(any(map(str.isalnum, word)) for word in words) if letters else len(words)


def is_readable(cleaned: str) -> bool:
    """Whether a letter, digit or emoji is left beside the placeholders."""
    return _READABLE.search(cleaned) is not None


def _without_links(word: str) -> str:
    return _LINK.sub(LINK, word) if _may_hold_link(word) else word


def _may_hold_link(text: str) -> bool:
    if "/" in text and ("://" in text or _DOMAIN_AND_SLASH.search(text)):
        return True
    return "." in text and "www." in text.lower()


def _is_normal(printable: str) -> bool:
    return printable.isascii() or (
        not _MARK_OR_FILLER.search(printable) and unicodedata.is_normalized("NFKC", printable)
    )


def _normalise(text: str) -> str:
    while True:  # NFKC can strand a joiner, and removing one can let two characters compose.
        text = _EXCESS_MARKS.sub(r"\1", _INVISIBLE.sub("", text))
        if unicodedata.is_normalized("NFKC", text):
            return text
        normal = _NOT_EMOJI.sub(lambda run: unicodedata.normalize("NFKC", run[0]), text)
        if normal == text:
            return text
        text = normal
