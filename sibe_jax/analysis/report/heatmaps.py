"""The figures with a row for each archetype and a column for each period, chat or measure."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from sibe_jax.analysis.report import drawing
from sibe_jax.analysis.report.breakdowns import Periods
from sibe_jax.analysis.report.contents import Contents
from sibe_jax.analysis.report.language import discourse_profile, lexicon_profile
from sibe_jax.analysis.report.palette import INK

MOST_CHATS, _MOST_CATEGORIES = 20, 24
# Past these, cells are drawn as one image, and carry no numbers.
_MOST_VECTOR_CELLS, _MOST_NUMBERS = 1000, 300
_DIVERGING = "PuOr"


def labels_of(contents: Contents) -> list[str]:
    return [drawing.fitted(f"{row['archetype']}: {row['name']}") for row in contents.archetypes]


def mark_periods(panel: Axes, periods: Periods, most: int = 9) -> None:
    count = len(periods.names)
    steps = (
        (1, 2, 3, 6, 12, 24, 36, 120)
        if periods.unit == "month"
        else (1, 2, 7, 14, 28, count // most + 1, count)
    )
    step = next(step for step in steps if count <= step * (min(most, 7) if periods.unit == "day" else most))
    start = (1 - int(periods.names[0][-2:])) % min(step, 12) if periods.unit == "month" else 0
    panel.set_xticks(range(start, count, step), periods.names[start::step])
    panel.set_xlim(-0.5, count - 0.5)


def archetypes_over_time(contents: Contents) -> Figure | None:
    if (periods := contents.periods) is None:
        return None
    figure, panel = _share_cells(contents, periods.archetype_shares().T, f"the {periods.unit}'s", bottom=0.4)
    mark_periods(panel, periods)
    for place in np.flatnonzero(periods.partial).tolist():
        panel.text(place, -0.5, "part", ha="center", va="bottom", size=7.5)
    return figure


def archetypes_by_chat(contents: Contents) -> Figure | None:
    chats = contents.chats
    if len(chats.names) < 2:
        return None
    names = [
        f"{drawing.fitted(name, 30 if len(chats.names) <= 3 else 22)} ({count:,})"
        for name, count in zip(chats.names[:MOST_CHATS], chats.readable, strict=False)
    ]
    return _share_cells(contents, chats.archetype_shares(MOST_CHATS).T, "the chat's", names)[0]


def discourse(contents: Contents) -> Figure | None:
    if (profile := discourse_profile(contents)) is None:
        return None
    title = "Means, shaded by standard deviations from the corpus"
    figure, panel, key = _cells(contents, profile.differences, _DIVERGING, (-1, 1), title, profile.names)
    key.set_xticks([-1, 0, 1], ["−1", "0", "+1"])
    _numbers(panel, profile.values[:-1], np.abs(profile.differences) > 0.65, lambda mean: f"{mean:z.2f}")
    return figure


def lexicon(contents: Contents) -> Figure | None:
    profile, standing_out = lexicon_profile(contents)
    in_turn = itertools.chain.from_iterable(itertools.zip_longest(*standing_out))
    shown = list(dict.fromkeys(each for each in in_turn if each is not None))[:_MOST_CATEGORIES]
    if not shown:
        return None
    shown.sort(key=lambda category: profile.differences[:, category].argmax())
    names = [drawing.fitted(profile.names[category], 22) for category in shown]
    title = "Use of the category's words, against the corpus"
    figure, _, key = _cells(contents, profile.differences[:, shown], _DIVERGING, (-3, 3), title, names)
    key.set_xticks([-3, 0, 3], ["⅛×", "same", "8×"])
    return figure


def _share_cells(
    contents: Contents,
    shares: Float[np.ndarray, "archetypes columns"],
    whose: str,
    names: Sequence[str] = (),
    bottom: float = 0,
) -> tuple[Figure, Axes]:
    # One tiny group, at 100%, would otherwise leave every other cell pale.
    top = max(float(np.percentile(shares[shares > 0], 98)) if (shares > 0).any() else 1, 0.01)
    title = f"Share of {whose} messages"
    figure, panel, key = _cells(contents, shares, "Blues", (0, top), title, names, bottom)
    key.xaxis.set(
        major_locator=MaxNLocator(3, steps=[1, 2, 5]),
        major_formatter=PercentFormatter(1, 0 if top > 0.03 else 1),
    )
    if shares.shape[1] <= 14:
        _numbers(panel, shares, shares > 0.6 * top, lambda share: f"{share:.0%}")
    return figure, panel


def _cells(
    contents: Contents,
    values: Float[np.ndarray, "archetypes columns"],
    colours: str,
    limits: tuple[float, float],
    title: str,
    names: Sequence[str],
    bottom: float = 0,
) -> tuple[Figure, Axes, Axes]:
    """The figure, its cells and its key. NaN is a hatched gap."""
    labels = labels_of(contents)
    longest = drawing.room_for(names) if names else 0
    slanted = longest * len(names) > drawing.WIDTH - drawing.room_for(labels) + 0.2 * len(names)
    bottom = bottom or (0.1 + 0.72 * longest if slanted else 0.4)
    figure, (panel,) = drawing.rows(labels, top=0.75, bottom=bottom, left=0.72 * longest * slanted)
    many, edges = values.size > _MOST_VECTOR_CELLS, [np.arange(size + 1) - 0.5 for size in values.shape[::-1]]
    look = {"rasterized": True} if many else {"edgecolors": "white", "linewidth": 0.5}
    mesh = panel.pcolormesh(*edges, values, cmap=colormaps[colours], vmin=limits[0], vmax=limits[1], **look)
    for column in np.flatnonzero(np.isnan(values[0])) if values.shape[1] <= 240 else ():
        panel.axvspan(column - 0.5, column + 0.5, fill=False, hatch="///", color="0.85", linewidth=0)
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    panel.set_xticks(range(len(names)), names, parse_math=False, color=INK, **slant)
    panel.spines["bottom"].set_visible(False)
    height, box = figure.get_figheight(), panel.get_position()
    figure.text(box.x0, 1 - 0.25 / height, title, size=10.5, va="center")
    key = figure.add_axes((box.x1 - 0.2, 1 - 0.3 / height, 0.19, 0.1 / height))
    figure.colorbar(mesh, key, orientation="horizontal", extend="both" if limits[0] else "max")
    key.spines[:].set_visible(False)
    key.tick_params(labelsize=8, length=2)
    return figure, panel, key


def _numbers(panel: Axes, values: np.ndarray, dark: np.ndarray, worded: Callable[[float], str]) -> None:
    for row, column in np.argwhere(~np.isnan(values)) if values.size <= _MOST_NUMBERS else ():
        colour = "white" if dark[row, column] else INK
        panel.text(column, row, worded(values[row, column]), ha="center", va="center", size=8, color=colour)
