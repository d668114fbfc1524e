"""Coherence of each cluster's keywords, after Röder, Both and Hinneburg (2015).

P is the share of sliding windows that hold a word, or both words of a pair. A window moves one token at a
time over a text without its stop words; a text no longer than the window is one window.

    NPMI(a, b) = log((P(a, b) + eps) / (P(a) P(b))) / -log(P(a, b) + eps)

`npmi` is the mean over pairs of different keywords, with windows of 10. For `c_v`, with windows of 110, each
keyword is the vector of its NPMI with every keyword; the score is the mean cosine of these with their sum.

Two differences from gensim. It drops a word from a window when one copy leaves although another is still
inside; here a window holds what it holds, so the two agree unless a text longer than the window repeats a
keyword. And words that share every window have NPMI 1 here, where its eps gives -1.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from sibe_jax.analysis.keywords import Tokens

C_V_WINDOW = 110
NPMI_WINDOW = 10
_EPSILON = 1e-12


@dataclass(frozen=True)
class Coherence:
    """One score for each cluster; None where fewer than two of its keywords occur in the corpus."""

    c_v: list[float | None]
    npmi: list[float | None]


def coherence(tokens: Tokens, keywords: list[list[str]]) -> Coherence:
    """Scores each list of keywords against the corpus. Words outside its vocabulary are left out."""
    positions = _positions(tokens, {word for words in keywords for word in words})
    clusters = [[positions[word] for word in dict.fromkeys(words) if word in positions] for words in keywords]
    wide, narrow = _Windows(tokens.offsets, C_V_WINDOW), _Windows(tokens.offsets, NPMI_WINDOW)
    return Coherence(
        c_v=[_cosine_with_sum(_npmi(wide.shares(each))) if len(each) > 1 else None for each in clusters],
        npmi=[_mean_of_pairs(_npmi(narrow.shares(each))) if len(each) > 1 else None for each in clusters],
    )


def keyword_diversity(keywords: list[list[str]]) -> float | None:
    """Distinct keywords as a share of all clusters' keywords; None if there are none."""
    words = [word for cluster in keywords for word in cluster]
    return len(set(words)) / len(words) if words else None


def _positions(tokens: Tokens, words: set[str]) -> dict[str, Int[np.ndarray, "_"]]:
    """Where in `tokens.ids` each word occurs, in one pass over the corpus."""
    wanted = np.array([word in words for word in tokens.vocabulary], bool)
    found = np.flatnonzero(wanted[tokens.ids])
    found = found[np.argsort(tokens.ids[found], kind="stable")]
    ids, firsts = np.unique(tokens.ids[found], return_index=True)
    return dict(zip((tokens.vocabulary[i] for i in ids), np.split(found, firsts)[1:], strict=True))


class _Windows:
    """The sliding windows of a corpus, numbered in order and never built."""

    def __init__(self, offsets: Int[np.ndarray, "texts_plus_one"], size: int) -> None:
        self.offsets, self.size = offsets, size
        self.first_of_text = np.append(0, np.cumsum(np.maximum(np.diff(offsets) - size + 1, 1)))

    def shares(self, positions: list[Int[np.ndarray, "_"]]) -> Float[np.ndarray, "words words"]:
        """P(a, b), with P(a) on the diagonal, given each word's positions."""
        position = np.concatenate(positions)
        word = np.repeat(np.arange(len(positions)), [len(each) for each in positions])
        text = np.searchsorted(self.offsets, position, side="right") - 1
        starting_here = self.first_of_text[text] + position - self.offsets[text]
        enters = np.maximum(starting_here - self.size + 1, self.first_of_text[text])
        leaves = np.minimum(starting_here + 1, self.first_of_text[text + 1])

        # Between one entry or exit and the next, all windows hold the same words: count them as a run.
        cuts, run = np.unique(np.concatenate([enters, leaves]), return_inverse=True)
        change = np.zeros((len(cuts), len(positions)), np.int32)
        np.add.at(change, (run, np.tile(word, 2)), np.repeat(np.array([1, -1], np.int32), len(word)))
        holds = (np.cumsum(change[:-1], axis=0) > 0).astype(np.float64)
        return (holds.T * np.diff(cuts)) @ holds / self.first_of_text[-1]


def _npmi(shares: Float[np.ndarray, "words words"]) -> Float[np.ndarray, "words words"]:
    alone, joint = np.diag(shares), shares + _EPSILON
    return np.where(shares == 1, 1.0, np.log(joint / np.outer(alone, alone)) / -np.log(joint))


def _cosine_with_sum(npmi: Float[np.ndarray, "words words"]) -> float:
    total = npmi.sum(axis=0)
    return float(np.mean(npmi @ total / (np.linalg.norm(npmi, axis=1) * np.linalg.norm(total))))


def _mean_of_pairs(npmi: Float[np.ndarray, "words words"]) -> float:
    return float(npmi[np.triu_indices_from(npmi, k=1)].mean())
