"""Words of a corpus, and the ones that describe each cluster."""

import functools
import itertools
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import regex
from jaxtyping import Bool, Float, Int
from scipy import sparse

from sibe_jax.analysis import stop_words
from sibe_jax.analysis.archetype_table import LONGEST_KEYWORD
from sibe_jax.analysis.privacy import MASKS, mask
from sibe_jax.corpus.cleaning import UNSPACED_LETTER

_CHARACTER = regex.compile(r"\P{M}\p{M}*")
_WORD = regex.compile(
    rf"""{"|".join(map(regex.escape, MASKS))} | (?:[a-z]{{0,6}}n['’]t)\b
       | (?P<unspaced> (?:{UNSPACED_LETTER}\p{{M}}*)+ )
       | (?P<spaced> (?:[[\p{{L}}\p{{N}}]--{UNSPACED_LETTER}][\p{{M}}\u200c\u200d]*)+ )""",
    regex.VERBOSE | regex.V1,
)
# Pairs of characters that are grammar: Chinese particles, and Japanese endings.
_GRAMMAR = regex.compile(r"[的了吗呢吧啊]|^\p{Hiragana}+$")
_STOP_WORDS_TO_TELL_A_LANGUAGE = 2


@dataclass(frozen=True)
class Tokens:
    """A corpus without its stop words. Text i is `ids[offsets[i]:offsets[i + 1]]`."""

    vocabulary: list[str]  # Sorted, so that nothing depends on the order of the texts.
    ids: Int[np.ndarray, "tokens"]
    offsets: Int[np.ndarray, "texts_plus_one"]
    presence: sparse.csr_array  # Texts x words: 1 where the word occurs, however often.
    weights: Float[np.ndarray, "words"]  # Below 1 for words short enough to be some language's stop words.


def tokenize(texts: Sequence[str]) -> Tokens:
    """Case-folded words of cleaned texts, less contact details. Scripts without spaces give bigrams."""
    first_seen: dict[str, int] = {}

    @functools.cache  # Most chunks recur, so the slow Unicode pattern reads few of them.
    def chunk_ids(chunk: str) -> tuple[int, ...]:
        return tuple(first_seen.setdefault(word, len(first_seen)) for word in _words(chunk))

    flat, ends = array("i"), [0]
    for text in texts:
        flat.extend(itertools.chain.from_iterable(map(chunk_ids, mask(text).casefold().split())))
        ends.append(len(flat))

    ids, offsets = np.asarray(flat), np.array(ends)
    foreign = _foreign_stop_words(first_seen, _presence(ids, offsets, len(first_seen)))
    vocabulary = sorted(word for word, i in first_seen.items() if not foreign[i] and _is_content(word))
    places = np.full(len(first_seen), -1, np.int32)
    places[[first_seen[word] for word in vocabulary]] = np.arange(len(vocabulary))
    kept = np.flatnonzero(places[ids] >= 0)
    ids, offsets = places[ids[kept]], np.searchsorted(kept, offsets)
    weights = np.array([_weight(word) for word in vocabulary])
    return Tokens(vocabulary, ids, offsets, _presence(ids, offsets, len(vocabulary)), weights)


def _presence(
    ids: Int[np.ndarray, "tokens"], offsets: Int[np.ndarray, "texts_plus_one"], words: int
) -> sparse.csr_array:
    presence = sparse.csr_array(
        (np.ones(len(ids), np.int32), ids, offsets), shape=(len(offsets) - 1, words), copy=True
    )
    presence.sum_duplicates()
    presence.data[:] = 1
    return presence


def _foreign_stop_words(places: dict[str, int], presence: sparse.csr_array) -> Bool[np.ndarray, "words"]:
    """The words that occur mostly in texts of a language that lists them.

    All the lists at once would cost English "war" and "die", which are German stop words. A text is in the
    language whose list it matches best.
    """
    lists = [stop_words.ENGLISH, *stop_words.other_languages()]
    candidates = sorted(places.keys() & frozenset().union(*lists))
    columns = np.array([places[word] for word in candidates], np.int64)
    listed = np.array([[word in each for word in candidates] for each in lists], np.int32).T
    presence = presence[:, columns]
    matches = presence @ listed
    best = matches.max(1, keepdims=True)
    languages = (matches == best) & (best >= _STOP_WORDS_TO_TELL_A_LANGUAGE)
    languages[languages[:, 0], 1:] = False  # English wins a tie.
    in_favour, told = ((presence.T @ languages) * listed).max(1), presence.T @ languages.any(1)
    foreign = np.zeros(len(places), bool)
    foreign[columns] = 2 * in_favour > told
    return foreign


def top_keywords(tokens: Tokens, labels: Int[np.ndarray, "texts"], count: int = 10) -> list[list[str]]:
    """Up to `count` words for each label 0..k-1, best first, ties in alphabetical order. Ignores label -1.

    A word in n of a cluster's texts scores weight * n^0.75 * log(lift), and must have a lift above 1.
    """
    assigned = np.flatnonzero(labels >= 0)
    membership = sparse.csr_array(
        (np.ones(len(assigned), np.int32), (labels[assigned], assigned)),
        shape=(labels.max(initial=-1) + 1, len(labels)),
    )
    counts = membership @ tokens.presence
    scores = (
        tokens.weights[counts.indices] * counts.data**0.75 * np.log(_lift(counts, membership.sum(axis=1)))
    )

    keywords = []
    for start, stop in itertools.pairwise(counts.indptr):
        ids, score = counts.indices[start:stop], scores[start:stop]
        best = np.lexsort((ids, -score))[:count]
        keywords.append([tokens.vocabulary[i] for i in ids[best[score[best] > 0]]])
    return keywords


def _lift(counts: sparse.csr_array, sizes: Int[np.ndarray, "clusters"]) -> Float[np.ndarray, "entries"]:
    """For each stored count, how many times commoner the word is in that cluster than in all of them."""
    volumes, totals = counts.sum(axis=1), counts.sum(axis=0)[counts.indices]
    sizes = np.where(volumes > 0, sizes, 0)  # An emoji-only cluster would make a footer look distinctive.
    if np.count_nonzero(sizes) == 1:  # Nothing to contrast with: favour frequent words, short of a footer.
        return 2 - totals / sizes.sum()
    cluster = np.repeat(np.arange(len(sizes)), np.diff(counts.indptr))
    # By share of texts, long messages look rich in stop words; by share of words, short ones look rich in
    # a footer. A keyword has to stand out by both.
    expected = np.maximum(sizes / max(sizes.sum(), 1), volumes / max(volumes.sum(), 1))
    return counts.data / totals / expected[cluster]


def _words(chunk: str) -> Iterator[str]:
    for match in _WORD.finditer(chunk):
        if run := match["unspaced"]:
            yield from map("".join, itertools.pairwise(_CHARACTER.findall(run)))
        elif word := match["spaced"]:
            yield word


def _is_content(word: str) -> bool:
    is_word = 1 < len(word) <= LONGEST_KEYWORD and any(map(str.isalpha, word))
    return is_word and word not in stop_words.ENGLISH and not _GRAMMAR.search(word)


def _weight(word: str) -> float:
    """Zipf's law of abbreviation: in any language, function words are the shortest. Bigrams are exempt."""
    return 1.0 if len(word) >= 4 or regex.match(UNSPACED_LETTER, word, regex.V1) else (len(word) - 1) / 3
