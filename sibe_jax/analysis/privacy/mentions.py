"""Masks senders' names where messages mention them.

This runs while the input is read, the only time that the names are known. Only the masked texts are kept,
so no list of senders is stored, and one whom nobody mentions leaves no trace.
"""

import functools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import regex

from sibe_jax.analysis.privacy import NAME, mask
from sibe_jax.analysis.privacy.name_forms import TOKEN, Form, Key, Use, folded, name_forms
from sibe_jax.analysis.privacy.ordinary_words import BARE_NOUNS, FIRST_NAMES, OrdinaryWords

# People speak to a member of their chat, and only about a public figure.
_ADDRESSED_SHARE_OF_A_MEMBER = 0.1
# A word that opens messages is a name if they go on to "you" or a question this often, and not just once.
_ADDRESSED_FOR_EACH_OPENING = 0.25

_MOST_CHUNKS_REMEMBERED = 1 << 20

_TOKEN, _ASCII_TOKEN = regex.compile(TOKEN, regex.V1), re.compile("[a-z0-9]+")
_NEXT_TOKEN = regex.compile(rf"(?:[ ]?[-_.'’][ ]?|[ ])?({TOKEN})", regex.V1)
# The patterns for what stands before a form read this many characters, and those for a cue that many after.
_BEFORE, _AFTER = 20, 200
_GREETED = re.compile(
    r"\b(?:thanks?|thank you|thx|hi|hey|hello|dear|bye|sorry|cc|mrs?|ms|dr|gracias|hola|danke|hallo|merci"
    r"|спасибо|привет) ?[,.]? $",
    re.IGNORECASE,
)
_AFTER_A_FULL_STOP = re.compile(r"[.!?] $")
_CALLING, _CLAUSE_END = re.compile(r"[-_]{0,3} ?[:,]"), re.compile(r" ?(?:[.,!?:;)]|$)")
_SENTENCE_END = re.compile(r" ?(?:[.!?]|$)")
_SECOND_PERSON = re.compile(r"\?|\b(?:you|your|u|please|thanks)\b", re.IGNORECASE)
_SPEAKS = re.compile(
    r" (?:said|says|wrote|writes|asked|asks|told|posted|posts|thinks|mentioned|replied|shared|sent"
    r"|(?:is|was) (?:right|wrong))\b"
)
_VERB = re.compile(r" (?:is|was|has|had|and|will|can|did|does|came|went|got|knows|lives|works|[a-z]{2,}ed)\b")
_POSSESSIVE = re.compile(r" ?['’]s\b")
_DETERMINED = re.compile(
    r"\b(?:the|an?|this|my|y?our|his|her|their|no|any|some|every|of|in) $", re.IGNORECASE
)
_LAST_WORD, _NEXT_WORD = re.compile(r"(\w+),? $"), re.compile(r"[ -](\w\w)")


class _Mention(NamedTuple):
    start: int
    end: int
    key: Key
    use: Use


def mask_mentions(
    texts: Sequence[str], names: Collection[str], languages: Sequence[str] = ()
) -> dict[int, str]:
    """The cleaned `texts` that mention one of `names`, by index, with names and contacts masked.

    `languages` are the corpus's, besides English, whose ordinary words are to be told from names.
    """
    forms = name_forms(names, OrdinaryWords(languages)) if names else {}
    if not forms:
        return {}
    finder = _Finder(forms)
    found = {index: mentions for index, text in enumerate(texts) if (mentions := finder.find(text))}
    is_name, masked_texts = _judge(found.values(), forms), {}
    for index, mentions in found.items():
        if any(map(is_name, mentions)):
            # Addresses go first: one with a mask inside it would no longer be found.
            text = mask(texts[index])
            mentions = mentions if text == texts[index] else finder.find(text)
            masked_texts[index] = _replaced(text, [each for each in mentions if is_name(each)])
    return masked_texts


def _judge(found: Collection[list[_Mention]], forms: dict[Key, Form]) -> Callable[[_Mention], bool]:
    """Tells whether a mention is of a sender, by how the whole corpus uses its form."""
    texts = Counter(key for mentions in found for key in {each.key for each in mentions})
    uses = Counter((each.key, each.use) for mentions in found for each in mentions)

    def is_name(mention: _Mention) -> bool:
        key = mention.key
        addressed = uses[key, Use.ADDRESSED]
        if mention.use == Use.OPENING:
            return addressed > max(1, _ADDRESSED_FOR_EACH_OPENING * uses[key, Use.OPENING])
        is_member = addressed >= _ADDRESSED_SHARE_OF_A_MEMBER * texts[key]
        return mention.use == Use.ADDRESSED or is_member or texts[key] < forms[key].texts_of_a_subject

    return is_name


def _replaced(text: str, mentions: list[_Mention]) -> str:
    """`mentions` come by their start, and may overlap."""
    pieces, done = [], 0
    for start, end, _, _ in mentions:
        if start >= done:
            pieces += [text[done:start], NAME]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


class _Finder:
    """Finds every form at once, in a time that doesn't depend on how many there are."""

    def __init__(self, forms: dict[Key, Form]) -> None:
        self._forms = forms
        self._unfinished = {key[:length] for key in forms for length in range(1, len(key))}
        self._first_tokens = {key[0] for key in forms}
        self._in_any_case = {key[0] for key, form in forms.items() if form.needs == Use.ANY}
        self._in_any_case |= FIRST_NAMES & self._first_tokens
        # Most chunks recur, so the slow Unicode pattern reads few of them.
        self._starts = functools.lru_cache(maxsize=1 << 16)(self._starts_in)
        self._harmless: set[str] = set()

    def find(self, text: str) -> list[_Mention]:
        """The places where a form is used as it needs to be."""
        chunks = text.split(" ")
        if self._harmless.issuperset(chunks):
            return []
        starts = {x: found for x in set(chunks) - self._harmless if (found := self._starts(x))}
        mentions: list[_Mention] = []
        position = 0
        for chunk in chunks if starts else ():
            for start, end, token in starts.get(chunk, ()):
                mentions.extend(self._mentions_at(text, position + start, position + end, (token,)))
            position += len(chunk) + 1
        return mentions

    def _starts_in(self, chunk: str) -> tuple[tuple[int, int, str], ...]:
        """The tokens that could start a name: an ordinary word in lower case seldom can."""
        is_plain = chunk.islower() and "_" not in chunk and not chunk.endswith(":")
        wanted = self._in_any_case if is_plain else self._first_tokens
        starts: tuple[tuple[int, int, str], ...] = ()
        if not (chunk.isascii() and wanted.isdisjoint(_ASCII_TOKEN.findall(chunk.lower()))):
            tokens = ((*found.span(), folded(found[0])) for found in _TOKEN.finditer(chunk))
            starts = tuple(each for each in tokens if each[2] in wanted)
        if not starts and len(self._harmless) < _MOST_CHUNKS_REMEMBERED:
            self._harmless.add(chunk)
        return starts

    def _mentions_at(self, text: str, start: int, end: int, key: Key) -> Iterator[_Mention]:
        while True:
            if form := self._forms.get(key):
                use = _use(text, start, end, key, form)
                if use >= form.needs:
                    yield _Mention(start, end, key, use)
            if key not in self._unfinished or not (following := _NEXT_TOKEN.match(text, end)):
                return
            key, end = (*key, folded(following[1])), following.end()


def _use(text: str, start: int, end: int, key: Key, form: Form) -> Use:
    before, written = text[max(0, start - _BEFORE) : start], text[start:end]
    is_distinctive, is_capitalised = form.needs == Use.ANY, written.istitle()
    if _CALLING.match(text, end) and (not before or _AFTER_A_FULL_STOP.search(before)):
        is_name = is_distinctive or (is_capitalised and key[0] in FIRST_NAMES)
        return Use.ADDRESSED if is_name or _SECOND_PERSON.search(text, end, end + _AFTER) else Use.OPENING
    # An ordinary word must end the clause: "thanks, will do" greets nobody.
    if _GREETED.search(before) and (is_distinctive or _CLAUSE_END.match(text, end)):
        return Use.ADDRESSED
    if before.endswith(", ") and (is_distinctive or is_capitalised) and _SENTENCE_END.match(text, end):
        return Use.ADDRESSED
    if is_distinctive or "_" in text[start : end + 1]:
        return Use.SPEAKING
    if not is_capitalised:
        return Use.ANY
    if len(key) > 1 and key[0] in FIRST_NAMES:
        return Use.CAPITALISED
    last, following = _LAST_WORD.search(before), _NEXT_WORD.match(text, end)
    is_in_a_title = following and not following[1].islower()
    if is_in_a_title or _DETERMINED.search(before):
        return Use.ANY
    if _SPEAKS.match(text, end):
        return Use.SPEAKING
    # A sentence's first word has a capital anyway.
    is_subject = key[0] in FIRST_NAMES and key[0] not in BARE_NOUNS and _VERB.match(text, end)
    stands_out = last[1].islower() if last else len(key) > 1 or is_subject or _POSSESSIVE.match(text, end)
    return Use.CAPITALISED if stands_out else Use.ANY
