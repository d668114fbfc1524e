"""Messages counted by chat and by period, each count with its denominator."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from sibe_jax.analysis.findings.shares import Estimator, Shares
from sibe_jax.analysis.privacy import mask_chat
from sibe_jax.analysis.report.wording import shortened

_LONGEST_CHAT_NAME = 130
# Dates that touch fewer months than this go by the day, and those that touch more by the year.
_FEWEST_MONTHS, _MOST_MONTHS = 3, 240


@dataclasses.dataclass(frozen=True)
class Messages:
    chat_names: Sequence[str]
    chats: Int[np.ndarray, " messages"]
    # datetime64[D], in UTC; NaT where unknown.
    days: Shaped[np.ndarray, " messages"]
    words: Int[np.ndarray, " messages"]
    beliefs: Int[np.ndarray, " messages"]
    # -1 where there is nothing to read.
    archetypes: Int[np.ndarray, " messages"]
    # For the messages that have an archetype.
    estimator: Estimator


@dataclasses.dataclass(frozen=True)
class Cells:
    """Each archetype within each group, where it has messages."""

    groups: Int[np.ndarray, " cells"]
    archetypes: Int[np.ndarray, " cells"]
    messages: Int[np.ndarray, " cells"]
    estimates: Shares
    k: int

    def grid(self, values: np.ndarray, groups: int, empty: float = np.nan) -> Float[np.ndarray, "groups k"]:
        """The cells' `values`, for the first `groups` groups."""
        grid, kept = np.full((groups, self.k), empty, float), self.groups < groups
        grid[self.groups[kept], self.archetypes[kept]] = values[kept]
        return grid


@dataclasses.dataclass(frozen=True)
class Breakdown:
    """Shares are of the readable messages, and NaN where a group has none."""

    names: list[str]
    messages: Int[np.ndarray, " groups"]
    readable: Int[np.ndarray, " groups"]
    conspiratorial: Int[np.ndarray, " groups"]
    estimates: Shares
    cells: Cells

    @property
    def labelled_shares(self) -> Float[np.ndarray, " groups"]:
        """By each message's own label, uncorrected."""
        return self.conspiratorial / np.where(self.readable, self.readable, np.nan)

    def archetype_shares(self, most: int | None = None) -> Float[np.ndarray, "groups archetypes"]:
        counts = self.cells.grid(self.cells.messages, len(self.names[:most]), 0)
        return counts / np.where(self.readable, self.readable, np.nan)[:most, None]


@dataclasses.dataclass(frozen=True)
class Chats(Breakdown):
    """From the one with the most messages."""

    words: Int[np.ndarray, " groups"]
    first: Shaped[np.ndarray, " groups"]
    last: Shaped[np.ndarray, " groups"]


@dataclasses.dataclass(frozen=True)
class Periods(Breakdown):
    """Every period from the first message to the last, empty ones too."""

    unit: str
    # The corpus starts or ends inside the period.
    partial: Bool[np.ndarray, " groups"]
    undated: int


def by_chat(messages: Messages, k: int, show_slurs: bool = False) -> Chats:
    sizes = np.bincount(messages.chats, minlength=len(messages.chat_names)).tolist()
    order = sorted(range(len(sizes)), key=lambda chat: (-sizes[chat], messages.chat_names[chat]))
    groups = np.argsort(order)[messages.chats]
    first, last = np.full((2, len(order)), "NaT", "datetime64[D]")
    np.fmin.at(first, groups, messages.days)
    np.fmax.at(last, groups, messages.days)
    masked = (mask_chat(messages.chat_names[chat], show_slurs) for chat in order)
    names = _told_apart([shortened(name, _LONGEST_CHAT_NAME) for name in masked])
    words = np.bincount(groups, messages.words).astype(np.int64)
    estimator = messages.estimator.within(groups[messages.archetypes >= 0])
    return Chats(names, *_counts(messages, estimator, groups, len(order), k), words, first, last)


def by_period(messages: Messages, k: int) -> Periods | None:
    """None unless the dates span two days or more."""
    dated = ~np.isnat(messages.days)
    if not dated.any() or (first := messages.days[dated].min()) == (last := messages.days[dated].max()):
        return None
    months = (last.astype("datetime64[M]") - first.astype("datetime64[M]")).astype(int) + 1
    unit = "day" if months < _FEWEST_MONTHS else "month" if months <= _MOST_MONTHS else "year"
    kind = f"datetime64[{unit[0].upper()}]"
    period, day = np.int64(1).astype(kind.replace("datetime", "timedelta")), np.timedelta64(1, "D")
    periods = np.arange(first.astype(kind), last.astype(kind) + period, period)
    groups = np.where(dated, (messages.days.astype(kind) - periods[0]).astype(np.int64), -1)
    partial = (periods < first) | (periods + period > last + day)
    counts = _counts(messages, messages.estimator, groups, len(periods), k)
    return Periods(periods.astype(str).tolist(), *counts, unit, partial, int((~dated).sum()))


def _counts(
    messages: Messages, estimator: Estimator, groups: Int[np.ndarray, " messages"], size: int, k: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, Shares, Cells]:
    """Leaves out group -1."""
    placed = messages.archetypes >= 0
    readable = (groups >= 0) & placed
    keys, places, counts = np.unique(
        (groups * k + messages.archetypes)[readable], return_inverse=True, return_counts=True
    )
    cell_of = np.full(len(groups), -1)
    cell_of[readable] = places
    return (
        np.bincount(groups[groups >= 0], minlength=size),
        np.bincount(groups[readable], minlength=size),
        np.bincount(groups[readable & (messages.beliefs == 1)], minlength=size),
        estimator.of(groups[placed], size),
        Cells(keys // k, keys % k, counts, estimator.of(cell_of[placed], len(keys)), k),
    )


def _told_apart(names: list[str]) -> list[str]:
    """Masking can leave several chats with one name."""
    repeats = Counter(names)
    return [name if name and repeats[name] == 1 else f"{name} (chat {n})" for n, name in enumerate(names, 1)]
