"""What a report shows. Users' text is masked here, or left out, so the page and the files never see more."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from sibe_jax.analysis.archetype_table import shareable_row
from sibe_jax.analysis.keywords import tokenize
from sibe_jax.analysis.privacy import for_readers
from sibe_jax.analysis.report.breakdowns import Chats, Messages, Periods, by_chat, by_period
from sibe_jax.analysis.report.examples import Example, typical_examples
from sibe_jax.analysis.report.layout import lay_out, sample_for_map
from sibe_jax.analysis.report.palette import archetype_colours
from sibe_jax.analysis.report.tree import Tree, top_of_tree
from sibe_jax.analysis.report.wording import share_title, shortened
from sibe_jax.core.classifier.labels import labels_of
from sibe_jax.core.vectors import centroids

# Without message text, a keyword must be in this many distinct texts: a rarer one could point to its author.
FEWEST_TEXTS_FOR_A_KEYWORD = 5
# These keep the page under 15 MB in any script, at any number of archetypes and examples.
_LONGEST_EXAMPLE, _CHARACTERS_OF_EXAMPLES, _LONGEST_HOVER = 420, 500_000, 180
_MOST_KEYWORDS = 50


@dataclasses.dataclass(frozen=True)
class Sources:
    """A finished run. Arrays have a row for each distinct readable text."""

    metrics: dict[str, Any]
    messages: Messages
    # With senders' names masked already.
    texts: Sequence[str]
    copies: Int[np.ndarray, " texts"]
    labels: Int[np.ndarray, " texts"]
    probabilities: Float[np.ndarray, " texts"]
    persona: Float[np.ndarray, "texts width"]
    features: Float[np.ndarray, "texts features"]
    linkage: Float[np.ndarray, "merges 4"]
    losses: dict[str, list[float]]

    @property
    def show_slurs(self) -> bool:
        return self.metrics["config"]["report"]["show_slurs"]


@dataclasses.dataclass(frozen=True)
class Map:
    places: Float[np.ndarray, "points 2"]
    archetypes: Int[np.ndarray, " points"]
    beliefs: Int[np.ndarray, " points"]
    # Empty without message text.
    texts: list[str]
    # Where each archetype's number goes.
    anchors: Float[np.ndarray, "archetypes 2"]


@dataclasses.dataclass(frozen=True)
class Contents:
    # Without the archetypes' names and keywords, which `archetypes` has in their publishable form.
    metrics: dict[str, Any]
    # The rows of archetypes.csv and prevalence.csv, joined, with `corpus_share` and a list of `keywords`.
    archetypes: list[dict[str, Any]]
    overall: dict[str, Any]
    colours: list[str]
    # For each archetype: the others, then the conspiratorial. Empty without message text.
    examples: list[tuple[list[Example], list[Example]]]
    feature_deviations: Float[np.ndarray, " features"]
    chats: Chats
    periods: Periods | None
    map: Map
    tree: Tree
    losses: dict[str, list[float]]

    @property
    def basis(self) -> str:
        return self.metrics["prevalence"]["basis"]

    @property
    def share_title(self) -> str:
        return share_title(self.metrics["prevalence"])

    @property
    def source(self) -> str:
        """Of each message's own label: "classifier" or "column"."""
        return self.metrics["prevalence"]["source"]

    @property
    def has_text(self) -> bool:
        return self.metrics["config"]["report"]["text"]


def gather(sources: Sources) -> Contents:
    metrics, config = sources.metrics, sources.metrics["config"]
    with_text, k = config["report"]["text"], len(metrics["archetypes"])
    drawn = _map(sources, with_text, config["seed"])
    prevalence = dict(metrics["prevalence"])
    *shares, overall = prevalence.pop("rows")
    return Contents(
        {**{name: x for name, x in metrics.items() if name != "archetypes"}, "prevalence": prevalence},
        _archetypes(sources, shares, with_text),
        overall,
        archetype_colours(drawn.anchors),
        _examples(sources, k, config["report"]["examples"]) if with_text else [],
        sources.features.std(0),
        by_chat(sources.messages, k, sources.show_slurs),
        by_period(sources.messages, k),
        drawn,
        top_of_tree(sources.linkage, sources.labels),
        sources.losses,
    )


def _archetypes(sources: Sources, shares: list[dict[str, Any]], with_text: bool) -> list[dict[str, Any]]:
    shared = None if with_text else _shared_words(sources.texts)
    rows, total = [], sum(row["messages"] for row in sources.metrics["archetypes"])
    for row, share in zip(sources.metrics["archetypes"], shares, strict=True):
        shown = shareable_row(row, sources.show_slurs, shared)
        keywords = shown["keywords"].split(", ")[:_MOST_KEYWORDS] if shown["keywords"] else []
        own = {"corpus_share": row["messages"] / total, "name": shown["name"], "keywords": keywords}
        rows.append(row | share | own)
    return rows


def _shared_words(texts: Sequence[str]) -> set[str]:
    tokens = tokenize(texts)
    return {
        tokens.vocabulary[i] for i in np.flatnonzero(tokens.presence.sum(0) >= FEWEST_TEXTS_FOR_A_KEYWORD)
    }


def _examples(sources: Sources, k: int, count: int) -> list[tuple[list[Example], list[Example]]]:
    persona, labels, believes = sources.persona, sources.labels, labels_of(sources.probabilities) == 1
    distances = np.linalg.norm(persona - centroids(persona, labels)[labels], axis=1)
    length = min(_LONGEST_EXAMPLE, _CHARACTERS_OF_EXAMPLES // max(2 * k * count, 1))

    def of(members: np.ndarray) -> list[Example]:
        facts = distances, sources.probabilities, sources.copies
        return typical_examples(
            sources.texts, np.flatnonzero(members), *facts, count, length, sources.show_slurs
        )

    return [(of((labels == n) & ~believes), of((labels == n) & believes)) for n in range(k) if count]


def _map(sources: Sources, with_text: bool, seed: int) -> Map:
    drawn = sample_for_map(sources.labels, seed)
    labels = sources.labels[drawn]
    places = lay_out(sources.persona[drawn], labels, seed)
    anchors = []
    for archetype in range(labels.max() + 1):
        # Where it is densest: the middle of an archetype that is drawn in two parts is in neither.
        its = places[labels == archetype][:300]
        anchors.append(its[np.quantile(np.linalg.norm(its[:, None] - its, axis=2), 0.3, axis=1).argmin()])
    texts = [_hover(sources.texts[text], sources.show_slurs) for text in drawn.tolist()] if with_text else []
    return Map(places, labels, labels_of(sources.probabilities[drawn]), texts, np.array(anchors))


def _hover(text: str, show_slurs: bool) -> str:
    text = shortened(for_readers(text, show_slurs), _LONGEST_HOVER)
    # The page spends up to six bytes on a character, and one on most English ones.
    size = len(text.encode()) + 5 * text.count("<") + text.count('"') + text.count("\\")
    return shortened(text, len(text) * 250 // size) if size > 250 else text
