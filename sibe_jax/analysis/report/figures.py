"""A report's figures. Each is drawn once, for the page, the SVG and PDF files, and notebooks."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from sibe_jax.analysis.report import drawing, heatmaps, share_figures, wording
from sibe_jax.analysis.report.contents import Contents
from sibe_jax.analysis.report.heatmaps import labels_of
from sibe_jax.analysis.report.language import lexicon_profile
from sibe_jax.analysis.report.palette import ARCHETYPES, BELIEFS, INK, MUTED

# Past this many archetypes, boxes round their numbers would hide the map.
MOST_BOXED_NUMBERS = 40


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
    drawing.bars(
        bars, rows, ends - tree.texts[rows, archetypes], ends, [contents.colours[a] for a in archetypes]
    )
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
    "shares": share_figures.by_archetype,
    "map": _map,
    "map_by_belief": lambda contents: _map(contents, by_belief=True),
    "over_time": share_figures.over_time,
    "archetype_shares_over_time": share_figures.archetypes_over_time,
    "archetypes_over_time": heatmaps.archetypes_over_time,
    "by_chat": share_figures.by_chat,
    "archetype_shares_by_chat": share_figures.archetypes_by_chat,
    "archetypes_by_chat": heatmaps.archetypes_by_chat,
    "discourse": heatmaps.discourse,
    "lexicon": heatmaps.lexicon,
    "dendrogram": _dendrogram,
    "training": _training,
}
