"""How shares and scores are worded, the same in the terminal, the page, the figures and the tables."""

from collections.abc import Mapping
from typing import Any

# By the prevalence stage's basis: what its share is, and what its interval is.
SHARE_TITLES = {
    "classifier": "Flagged by the classifier",
    "column": "Marked in the belief column",
    "coded": "Conspiratorial, from the coded sample",
}
NOT_MEASURED = "not measured"
INTERVAL_TITLES = {"classifier": "range", "column": "95% interval", "coded": "95% interval"}
# By the source of the labels: what 0 and 1 are called.
SIDES = {
    "classifier": ("Not flagged", "Flagged as conspiratorial"),
    "column": ("Not marked", "Marked in the column"),
}


def share_title(prevalence: Mapping[str, Any]) -> str:
    """From the prevalence stage's facts."""
    if (prevalence["sample"] or {}).get("models"):
        return "Conspiratorial, from a model-labelled sample"
    return SHARE_TITLES[prevalence["basis"]]


def percent(share: float | None) -> str:
    """Only none is 0%, and only all is 100%."""
    if share is None:
        return "–"
    if 0 < share < 0.0005 or 0.9995 <= share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}" if 0 < share < 0.0995 or 0.99 < share < 1 else f"{share:.0%}"


def span(low: float | None, high: float | None) -> str:
    return "" if low is None else f"{percent(low)} to {percent(high)}"


def with_span(share: float | None, low: float | None, high: float | None) -> str:
    if share is None:
        return NOT_MEASURED
    return percent(share) if low is None else f"{percent(share)} ({span(low, high)})"


def score(scores: Mapping[str, Any], name: str) -> str:
    return f"undefined ({scores['undefined'][name]})" if scores[name] is None else f"{scores[name]:.2f}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1].rstrip() + "…"
