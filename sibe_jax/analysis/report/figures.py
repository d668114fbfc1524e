"""A report's figures. Each is drawn once, for the page, the SVG and PDF files, and notebooks."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from sibe_jax.analysis.report import drawing, heatmaps, wording
from sibe_jax.analysis.report.contents import Contents
from sibe_jax.analysis.report.heatmaps import labels_of
from sibe_jax.analysis.report.language import lexicon_profile
from sibe_jax.analysis.report.palette import ARCHETYPES, BELIEFS, INK, MUTED

# A share of fewer messages than this is drawn hollow.
FEW_MESSAGES = 30
# Past this many archetypes, boxes round their numbers would hide the map.
MOST_BOXED_NUMBERS = 40
_GREY = "#aab3bf"


def users_text(contents: Contents) -> list[str]:
    """All of it that a figure can show."""
    categories = lexicon_profile(contents)[0].names
    return [*labels_of(contents), *contents.chats.names[: heatmaps.MOST_CHATS], *categories]


def draw(contents: Contents, families: Sequence[str]) -> dict[str, Figure]:
    """Those that apply to this corpus."""
    with drawing.styled(families):
        return {name: figure for name, make in _FIGURES.items() if (figure := make(contents))}


def point_size(points: int) -> float:
    """A diameter in pixels."""
    return float(np.clip(220 / np.sqrt(points), 3, 8))


def _bars(
    panel: Axes, rows: np.ndarray, starts: np.ndarray, ends: np.ndarray, colours: Sequence[str]
) -> None:
    """As one artist, where `barh` makes one for each."""
    xs, ys = np.stack([starts, ends, ends, starts], 1), rows[:, None] + [-0.33, -0.33, 0.33, 0.33]
    panel.add_collection(PolyCollection(list(np.stack([xs, ys], 2)), facecolors=colours), autolim=False)


def _sized_rows(labels: list[str], sizes: np.ndarray, colours: list[str], title: str) -> tuple[Figure, Axes]:
    """Bars of sizes, and an empty panel for the rows' shares."""
    figure, (left, right) = drawing.rows(labels, (2, 3), right=1.55, gap=0.3, bottom=0.35)
    _bars(left, np.arange(len(sizes)), 0 * sizes, sizes, colours)
    for row, size in enumerate(sizes):
        left.text(size + 0.03 * sizes.max(), row, f"{size:,}", va="center", size=8, color=MUTED)
    left.set(title="Messages", xticks=[], xlim=(0, 1.35 * max(sizes.max(), 1)))
    left.spines["bottom"].set_visible(False)
    right.set(title=title, xlim=(-0.02, 1.02), xticks=np.linspace(0, 1, 5))
    right.xaxis.set_major_formatter(PercentFormatter(1))
    right.grid(axis="x")
    return figure, right


def _dots(panel: Axes, x: np.ndarray, y: np.ndarray, hollow: np.ndarray) -> None:
    faces = np.where(hollow, "white", BELIEFS[1]).tolist()
    panel.scatter(x, y, 24, faces, edgecolors=BELIEFS[1], linewidths=1, zorder=3, clip_on=False)


def _shares(contents: Contents) -> Figure:
    rows, title = contents.archetypes, wording.SHARE_TITLES[contents.basis]
    sizes, shares = (np.array([row[name] for row in rows]) for name in ("messages", "share"))
    figure, panel = _sized_rows(labels_of(contents), sizes, contents.colours, title)
    if contents.overall["low"] is not None:
        lows, highs = ([row[end] for row in rows] for end in ("low", "high"))
        panel.hlines(range(len(rows)), lows, highs, color=BELIEFS[1], alpha=0.35, linewidth=3)
    panel.axvline(contents.overall["share"], color=MUTED, linewidth=0.8, linestyle=(0, (3, 2)))
    _dots(panel, shares, np.arange(len(rows)), np.zeros(len(rows), bool))
    for place, row in enumerate(rows):
        drawing.beside(panel, place, wording.with_span(row["share"], row["low"], row["high"]), 8)
    return figure


def _by_chat(contents: Contents) -> Figure | None:
    chats, shown = contents.chats, slice(heatmaps.MOST_CHATS)
    if len(chats.names) < 2:
        return None
    labels, sizes = [drawing.fitted(name) for name in chats.names[shown]], chats.readable[shown]
    figure, panel = _sized_rows(labels, sizes, [_GREY], wording.SHARE_TITLES[contents.source])
    _dots(panel, chats.shares[shown], np.arange(len(sizes)), sizes < FEW_MESSAGES)
    for place, (share, size) in enumerate(zip(chats.shares, sizes, strict=False)):
        drawing.beside(panel, place, wording.percent(share if size else None), 8)
    return figure


def _over_time(contents: Contents) -> Figure | None:
    if (periods := contents.periods) is None:
        return None
    figure, places = Figure((drawing.WIDTH, 4.2)), np.arange(len(periods.names))
    shares, sizes = figure.add_axes((0.08, 0.47, 0.89, 0.44)), figure.add_axes((0.08, 0.09, 0.89, 0.25))
    shares.plot(places, periods.shares, color=BELIEFS[1], linewidth=1.5)
    _dots(shares, places, periods.shares, periods.partial | (periods.readable < FEW_MESSAGES))
    top = min(1, 1.15 * np.nanmax([*periods.shares, 0.04]))
    shares.set(title=wording.SHARE_TITLES[contents.source], ylim=(0, top))
    shares.yaxis.set(major_formatter=PercentFormatter(1), major_locator=MaxNLocator(5, steps=[1, 2, 5]))
    filled = periods.readable > 0
    sizes.bar(places[filled], periods.readable[filled], color=_GREY)
    for place in places[periods.partial]:
        sizes.text(place, periods.readable[place], "part", ha="center", va="bottom", size=7.5)
    sizes.set(title=f"Messages each {periods.unit}", ylim=(0, 1.15 * max(periods.readable.max(), 1)))
    sizes.yaxis.set(
        major_formatter=StrMethodFormatter("{x:,.0f}"), major_locator=MaxNLocator(3, integer=True)
    )
    heatmaps.mark_periods(sizes, periods)
    shares.set(xlim=sizes.get_xlim(), xticks=[])
    for panel in (shares, sizes):
        panel.grid(axis="y")
        panel.spines["left"].set_visible(False)
    return figure


def _map(contents: Contents, by_belief: bool = False) -> Figure:
    drawn = contents.map
    figure, (panel,) = drawing.panels(5.6, left=0.1, right=0.1, top=0.35 if by_belief else 0.1, bottom=0.1)
    colours = to_rgba_array(list(BELIEFS) if by_belief else contents.colours, 0.8)
    size = (0.75 * point_size(len(drawn.places))) ** 2
    faces = colours[drawn.beliefs if by_belief else drawn.archetypes]
    panel.scatter(drawn.places[:, 0], drawn.places[:, 1], s=size, c=faces, linewidths=0, rasterized=True)
    box = {"boxstyle": "round,pad=0.2", "facecolor": "white", "edgecolor": MUTED, "linewidth": 0.5}
    few = len(drawn.anchors) <= MOST_BOXED_NUMBERS
    look: dict[str, Any] = {"va": "center", "bbox": box} if few else {"va": "bottom", "size": 6}
    for archetype, (x, y) in enumerate(drawn.anchors):
        panel.text(x, y, str(archetype), ha="center", **look)
    if by_belief:
        keys = [Line2D([], [], color=colour, marker="o", linewidth=0) for colour in BELIEFS]
        panel.legend(keys, wording.SIDES[contents.source], loc=(0, 1), ncols=2, handletextpad=0.1)
    panel.set_axis_off()
    return figure


def _dendrogram(contents: Contents) -> Figure:
    tree, names = contents.tree, labels_of(contents)
    sizes, labels = tree.texts.sum(1), [names[each] for each in tree.texts.argmax(1)]
    margins = {"left": 0.25, "right": 0.55 + drawing.room_for(labels), "gap": 0.06}
    figure, (merges, bars) = drawing.panels(max(drawing.ROW * len(sizes), 1), (3, 2), **margins)
    merges.add_collection(
        LineCollection(list(np.stack([tree.heights, tree.positions], 2)), color=INK, lw=0.9)
    )
    merges.set(xlim=(1.03 * tree.heights.max() or 1, 0), xlabel="Ward distance", title="Merges")
    rows, archetypes = np.nonzero(tree.texts)
    ends = tree.texts.cumsum(1)[rows, archetypes]
    _bars(bars, rows, ends - tree.texts[rows, archetypes], ends, [contents.colours[a] for a in archetypes])
    bars.set(xlim=(0, sizes.max()), xlabel="Distinct texts", title="Branches, by final archetype")
    bars.xaxis.set(major_locator=MaxNLocator(3, integer=True, prune="lower"), major_formatter="{x:,.0f}")
    for row, (label, purity) in enumerate(zip(labels, tree.texts.max(1) / sizes, strict=True)):
        drawing.beside(bars, row, f"{label} ({wording.percent(purity)})", 6)
    for panel in (merges, bars):
        panel.set(yticks=[], ylim=(len(sizes) - 0.5, -0.5))
        panel.spines["left"].set_visible(False)
    return figure


def _training(contents: Contents) -> Figure:
    epochs, clustering = contents.metrics.get("classifier", {}).get("epochs"), contents.metrics["clustering"]
    figure, panels = drawing.panels(2.1, (3, 4, 3) if epochs else (4, 3), gap=0.7, bottom=0.95)
    if epochs:
        curves = {"training loss": "loss", "validation F1": "f1", "validation MCC": "mcc"}
        series = {label: [epoch[name] for epoch in epochs] for label, name in curves.items()}
        _curves(panels[0], [epoch["epoch"] for epoch in epochs], series, "Classifier")
    losses = {name: values for name, values in contents.losses.items() if name != "epoch"}
    _curves(panels[-2], contents.losses.get("epoch", []), losses, "Graph network's losses")
    if any(value > 0 for values in losses.values() for value in values):
        panels[-2].set_yscale("log", nonpositive="mask")
        panels[-2].yaxis.set_major_formatter("{x:g}")
        panels[-2].minorticks_off()
    ks, scores = [int(k) for k in clustering["k_scores"]], list(clustering["k_scores"].values())
    chosen, rule = clustering["k_before_merging"], contents.metrics["config"]["cluster"]["choose_k"]
    panels[-1].plot(ks, scores, color=INK, marker=".", linewidth=1)
    panels[-1].axvline(chosen, color=MUTED, linewidth=0.8, linestyle=(0, (3, 2)))
    panels[-1].set(title=f"Choice of k ({chosen})", xlabel=f"Clusters, by {rule} score")
    for panel in panels:
        panel.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
        panel.grid(axis="y")
    return figure


def _curves(panel: Axes, epochs: Sequence[float], series: dict[str, list[float]], title: str) -> None:
    for (label, values), colour in zip(series.items(), ARCHETYPES, strict=False):
        panel.plot(epochs, values, label=label, color=colour, marker="." if len(epochs) < 20 else None)
    panel.set(title=title, xlabel="Epoch" if epochs else "Not trained")
    if series:
        panel.legend(
            loc="upper left",
            bbox_to_anchor=(-0.15, -0.2),
            ncols=len(series) // 2 + 1,
            fontsize=8,
            handlelength=1,
            columnspacing=0.9,
            handletextpad=0.4,
        )


_FIGURES: dict[str, Callable[[Contents], Figure | None]] = {
    "shares": _shares,
    "map": _map,
    "map_by_belief": lambda contents: _map(contents, by_belief=True),
    "over_time": _over_time,
    "archetypes_over_time": heatmaps.archetypes_over_time,
    "by_chat": _by_chat,
    "archetypes_by_chat": heatmaps.archetypes_by_chat,
    "discourse": heatmaps.discourse,
    "lexicon": heatmaps.lexicon,
    "dendrogram": _dendrogram,
    "training": _training,
}
