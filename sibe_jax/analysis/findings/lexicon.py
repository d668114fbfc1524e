"""Counts a lexicon's categories in groups of texts."""

import dataclasses
import functools
import itertools
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import regex
from jaxtyping import Float, Int

from sibe_jax.corpus.cleaning import PLACEHOLDERS, UNSPACED_LETTER

# A token, a stem that ends in *, or (beside a term) any word of these categories.
Pattern = str | frozenset[int]
# The stem of no letters, as in fair-*. The space keeps it apart from every token.
ANY_WORD = " *"

_RUN = rf"(?:[[\p{{L}}\p{{N}}]--{UNSPACED_LETTER}][\p{{M}}\u200c\u200d]*)+"
# Punctuation is a token too: it ends a phrase, and can be part of a term such as 9/11 or :).
_TOKEN = regex.compile(rf"@user|{_RUN}(?:'{_RUN})*|\P{{M}}\p{{M}}*", regex.V1)
# Apostrophes and hyphens.
_PLAIN_MARKS = str.maketrans("’ʼ`´\u2010\u2011", "''''--")
_BATCH = 20_000


class Term(NamedTuple):
    tokens: tuple[str, ...]
    # Must stand beside the term, but aren't counted with it.
    before: tuple[Pattern, ...] = ()
    after: tuple[Pattern, ...] = ()


@dataclasses.dataclass(frozen=True)
class Lexicon:
    categories: list[str]
    terms: dict[Term, set[int]]


def tokens_of(chunk: str) -> list[str]:
    """Of cleaned text with no spaces. A script that is written without spaces gives single characters."""
    chunk = chunk.casefold()
    if chunk.isascii() and chunk.isalnum():
        return [chunk]
    return _TOKEN.findall(chunk.translate(_PLAIN_MARKS))


def count_categories(
    texts: Sequence[str],
    groups: Int[np.ndarray, " texts"],
    copies: Int[np.ndarray, " texts"],
    lexicon: Lexicon,
) -> tuple[Float[np.ndarray, " groups"], Float[np.ndarray, "groups categories"]]:
    """Each group's words, and those in each category. A word belongs to one term, the best that fits."""
    matcher, size = _Matcher(lexicon), int(groups.max()) + 1
    terms = len(matcher.terms)
    words, found = np.zeros(size), np.zeros(size * terms)
    for start in range(0, len(texts), _BATCH):
        batch = slice(start, start + _BATCH)
        ids = matcher.read(texts[batch])
        text = start + np.cumsum(ids == 0)[:-1] - 1
        is_word, term = np.array(matcher.is_word)[ids], matcher.match(ids)[:-1]
        words += np.bincount(groups[text], copies[text] * is_word[:-1], size)
        text, term = text[term >= 0], term[term >= 0]
        found += np.bincount(groups[text].astype(np.int64) * terms + term, copies[text], size * terms)
    counts = np.zeros((len(lexicon.categories), size))
    for categories, its_counts in zip(matcher.categories, found.reshape(size, terms).T, strict=True):
        counts[list(categories)] += its_counts
    return words, counts.T


def _rank(term: Term) -> tuple:
    """Longer phrases first, then terms with a condition, whole words, and longer stems."""
    stems = sum(map(_is_stem, term.tokens))
    return -len(term.tokens), -len(term.before + term.after), stems, -len("".join(term.tokens))


def _is_stem(pattern: str) -> bool:
    return len(pattern) > 1 and pattern.endswith("*")


class _Matcher:
    """Numbers tokens as it meets them, and looks each up once. Token 0 stands between texts."""

    def __init__(self, lexicon: Lexicon) -> None:
        self.terms = sorted(lexicon.terms, key=_rank)
        self.categories = [lexicon.terms[term] for term in self.terms]
        self._starting: dict[str, list[int]] = defaultdict(list)
        for number, term in enumerate(self.terms):
            self._starting[term.tokens[0]].append(number)
        self._known = {
            each for term in self.terms for each in itertools.chain(*term) if isinstance(each, str)
        }
        self._longest = max(map(len, self._known))
        # For each token: the patterns that it fits, its term when alone, and the longer terms it may start.
        self._patterns: list[Sequence[str]] = [()]
        self._alone = [-1]
        self._longer: list[Sequence[int]] = [()]
        self.is_word = [False]
        self._id = functools.cache(self._add)
        self._ids = functools.cache(lambda chunk: tuple(map(self._id, tokens_of(chunk))))
        self._choices = functools.cache(self._possible)

    def read(self, texts: Iterable[str]) -> Int[np.ndarray, " tokens"]:
        flat = array("i", [0])
        for text in texts:
            flat.extend(itertools.chain.from_iterable(map(self._ids, text.split())))
            flat.append(0)
        return np.asarray(flat)

    def match(self, ids: Int[np.ndarray, " tokens"]) -> Int[np.ndarray, " tokens"]:
        """The term that each token counts for, or -1. A term of symbols alone counts as one word."""
        terms = np.array(self._alone)[ids]
        starts = np.flatnonzero(np.array(list(map(bool, self._longer)))[ids])
        pairs, pair_of = np.unique(ids[starts].astype(np.int64) << 32 | ids[starts + 1], return_inverse=True)
        choices = [self._choices(pair >> 32, pair & 0xFFFFFFFF) for pair in pairs.tolist()]
        open_ = np.array(list(map(bool, choices)), bool)[pair_of]
        tokens, free = ids.tolist(), 0
        for start, pair in zip(starts[open_].tolist(), pair_of[open_].tolist(), strict=True):
            for number in choices[pair] if start >= free else ():
                words, before, after = self.terms[number]
                # Token 0 fits nothing, so this stops before either end of the list.
                if all(
                    self._fits(tokens[at], pattern)
                    for at, pattern in itertools.chain(
                        enumerate(words + after, start), zip(itertools.count(start - 1, -1), before[::-1])
                    )
                ):
                    free = start + len(words)
                    terms[start:free] = -1
                    terms[[at for at in range(start, free) if self.is_word[tokens[at]]] or start] = number
                    break
        return terms

    def _add(self, token: str) -> int:
        stems = [token[:length] + "*" for length in range(1, min(len(token), self._longest) + 1)]
        stems += [ANY_WORD] if token[0].isalnum() else []
        patterns = [] if token in PLACEHOLDERS else [each for each in (token, *stems) if each in self._known]
        numbers = sorted(number for each in patterns for number in self._starting.get(each, ()))
        longer = [number for number in numbers if sum(map(len, self.terms[number])) > 1]
        self._patterns.append(patterns or ())
        self._alone.append(numbers[len(longer)] if len(numbers) > len(longer) else -1)
        self._longer.append(longer or ())
        self.is_word.append(token[0].isalnum() and token not in PLACEHOLDERS)
        return len(self.is_word) - 1

    def _possible(self, first: int, second: int) -> list[int]:
        following = ((n, self.terms[n].tokens[1:] + self.terms[n].after) for n in self._longer[first])
        return [number for number, rest in following if not rest or self._fits(second, rest[0])]

    def _fits(self, token: int, pattern: Pattern) -> bool:
        if isinstance(pattern, str):
            return pattern in self._patterns[token]
        return self._alone[token] >= 0 and not pattern.isdisjoint(self.categories[self._alone[token]])
