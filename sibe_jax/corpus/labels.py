"""Two-valued columns, however they are spelled, to 0 and 1."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from sibe_jax.corpus.records import Source, as_text, is_missing, quoted
from sibe_jax.errors import InputError

_SYNONYMS = {"yes": "1", "true": "1", "no": "0", "false": "0"}
_NEGATIVES = {"0", "-1"}


def is_blank(value: Any, positive_label: str | None) -> bool:
    """`none` and `unknown` can also be classes, but only where classes have names."""
    text = as_text(value).strip().casefold()
    return is_missing(text) and not (
        positive_label and text in ("none", "unknown", positive_label.casefold())
    )


def parse_beliefs(cells: Sequence[tuple[Source, str, Any]], positive_label: str | None) -> list[int | None]:
    """As `parse_labels`, with None for a blank. A column that is half blank is not the one that was meant."""
    blank = [is_blank(value, positive_label) for _, _, value in cells]
    if any(blank) and 2 * sum(blank) >= len(cells):
        path, place, _ = cells[blank.index(True)]
        raise InputError(
            f"{path}, {place}: the belief is blank, as in {sum(blank):,} of {len(cells):,} messages; check"
            " --belief_column, or train a classifier on the coded rows with --labelled."
        )
    filled = [cell for cell, skipped in zip(cells, blank, strict=True) if not skipped]
    labels = iter(parse_labels(filled, positive_label))
    return [None if skipped else next(labels) for skipped in blank]


def parse_labels(cells: Sequence[tuple[Source, str, Any]], positive_label: str | None) -> list[int]:
    """0 or 1 for each (file, place, value). All files come together, since one may lack a class."""
    classes = [_class_of(as_text(value)) for _, _, value in cells]
    # The rarer classes are the likelier slips; among equals, those that aren't 0 or 1.
    counts = Counter(classes)
    ranked = sorted(counts, key=lambda name: (-counts[name], name not in ("0", "1")))
    found = " and ".join(quoted(cells[classes.index(name)][2]) for name in ranked[:2])
    if len(ranked) > 2:
        path, place, value = cells[classes.index(ranked[2])]
        raise InputError(
            f"{path}, {place}: {quoted(value)} is a third class, beside {found}; recode the column to two."
        )
    positive = "1" if positive_label is None else _class_of(positive_label)
    others = counts.keys() - {positive}
    # A named class must occur, so that a typing slip can't make every message negative.
    is_named = positive_label is not None and positive in counts
    if others and not is_named and not (positive == "1" and len(others) == 1 and others <= _NEGATIVES):
        problem = "which is positive is unknown" if positive_label is None else f"none is {positive_label!r}"
        raise InputError(
            f"{cells[0][0]}: the classes are {found}, and {problem};"
            " name the positive one with --positive_label."
        )
    return [int(name == positive) for name in classes]


@lru_cache(maxsize=256)
def _class_of(text: str) -> str:
    name = unicodedata.normalize("NFKC", text).strip().casefold().replace("−", "-")
    with suppress(ValueError):
        return as_text(float(name.replace(",", "."))) or name  # 1.0, 1,0 and 1e0 are all 1.
    return _SYNONYMS.get(name, name)
