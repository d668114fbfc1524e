"""The figures of conspiratorial shares with their limits: by archetype, period and chat."""

import numpy as np
from jaxtyping import Bool, Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from sibe_jax.analysis.findings.shares import Shares
from sibe_jax.analysis.report import drawing, heatmaps, wording
from sibe_jax.analysis.report.breakdowns import Breakdown
from sibe_jax.analysis.report.contents import Contents
from sibe_jax.analysis.report.heatmaps import labels_of
from sibe_jax.analysis.report.palette import BELIEFS, INK, MUTED

# A share that rests on fewer than these is drawn hollow.
FEW_MESSAGES, FEW_CODED = 30, 10
# An archetype that has fewer messages than this in a chat or period is not drawn there.
FEWEST_DRAWN = 5
# How many archetypes get a panel of their own, in rows of three.
_MOST_PANELS, _ACROSS = 6, 3
_GREY = "#aab3bf"


def by_archetype(contents: Contents) -> Figure:
    def column(name: str) -> np.ndarray:
        return np.array([row[name] for row in contents.archetypes], float)

    shares, sizes = Shares(*map(column, Shares._fields)), column("messages").astype(int)
    figure, panel = _rows(contents, labels_of(contents), sizes, contents.colours, shares)
    _points(panel, shares, np.zeros(len(sizes), bool), across=True)
    _provisional(contents, panel, shares, column("classifier_share"), across=True)
    if contents.overall["share"] is not None:
        panel.axvline(contents.overall["share"], color=MUTED, linewidth=0.8, linestyle=(0, (3, 2)))
    return figure


def by_chat(contents: Contents) -> Figure | None:
    chats, shown = contents.chats, slice(heatmaps.MOST_CHATS)
    if len(chats.names) < 2:
        return None
    labels, sizes = [drawing.fitted(name) for name in chats.names[shown]], chats.readable[shown]
    shares = Shares(*(column[shown] for column in chats.estimates))
    figure, panel = _rows(contents, labels, sizes, [_GREY], shares)
    _points(panel, shares, _is_thin(contents, shares, sizes), across=True)
    _provisional(contents, panel, shares, chats.labelled_shares[shown], across=True)
    return figure


def over_time(contents: Contents) -> Figure | None:
    if (periods := contents.periods) is None:
        return None
    figure, places, shares = Figure((drawing.WIDTH, 4.2)), np.arange(len(periods.names)), periods.estimates
    top, sizes = figure.add_axes((0.08, 0.47, 0.89, 0.44)), figure.add_axes((0.08, 0.09, 0.89, 0.25))
    top.plot(places, shares.share, color=BELIEFS[1], linewidth=1.5)
    _points(top, shares, periods.partial | _is_thin(contents, shares, periods.readable))
    flagged = _provisional(contents, top, shares, periods.labelled_shares)
    highest = np.nanmax([*shares.share, *shares.high[~np.isnan(shares.share)], *flagged, 0.04])
    top.set(title=_title(contents, shares), ylim=(0, min(1, 1.15 * highest)))
    top.yaxis.set(major_formatter=PercentFormatter(1), major_locator=MaxNLocator(5, steps=[1, 2, 5]))
    filled = periods.readable > 0
    sizes.bar(places[filled], periods.readable[filled], color=_GREY)
    for place in places[periods.partial]:
        sizes.text(place, periods.readable[place], "part", ha="center", va="bottom", size=7.5)
    sizes.set(title=f"Messages each {periods.unit}", ylim=(0, 1.15 * max(periods.readable.max(), 1)))
    sizes.yaxis.set(
        major_formatter=StrMethodFormatter("{x:,.0f}"), major_locator=MaxNLocator(3, integer=True)
    )
    heatmaps.mark_periods(sizes, periods)
    top.set(xlim=sizes.get_xlim(), xticks=[])
    for panel in (top, sizes):
        panel.grid(axis="y")
        panel.spines["left"].set_visible(False)
    return figure


def archetypes_over_time(contents: Contents) -> Figure | None:
    if (periods := contents.periods) is None or not (shown := _largest_measured(contents)):
        return None
    figure, panels = _grid(contents, shown, height=1.2, left=0.6)
    for archetype, panel in zip(shown, panels, strict=True):
        _points(panel, *_within(contents, periods, archetype, len(periods.names)), size=12)
        heatmaps.mark_periods(panel, periods, most=3)
        panel.set_ylim(0, 1)
        panel.set_yticks([0, 0.5, 1], ["0%", "50%", "100%"] if panel in panels[::_ACROSS] else [""] * 3)
        panel.grid(axis="y")
    return figure


def archetypes_by_chat(contents: Contents) -> Figure | None:
    names = [drawing.fitted(name, 24) for name in contents.chats.names[: heatmaps.MOST_CHATS]]
    if len(names) < 2 or not (shown := _largest_measured(contents)):
        return None
    figure, panels = _grid(contents, shown, 0.8 * drawing.ROW * len(names), drawing.room_for(names))
    for archetype, panel in zip(shown, panels, strict=True):
        _points(panel, *_within(contents, contents.chats, archetype, len(names)), across=True, size=12)
        panel.set(xlim=(-0.02, 1.02), ylim=(len(names) - 0.5, -0.5), yticks=[])
        panel.set_xticks([0, 0.5, 1], ["0%", "50%", "100%"])
        panel.grid(axis="x")
        for row, name in enumerate(names if panel in panels[::_ACROSS] else ()):
            drawing.beside(panel, row, name, -5)
    return figure


def _largest_measured(contents: Contents) -> list[int]:
    measured = [row for row in contents.archetypes if row["share"] is not None]
    return [row["archetype"] for row in sorted(measured, key=lambda row: -row["messages"])[:_MOST_PANELS]]


def _within(
    contents: Contents, groups: Breakdown, archetype: int, count: int
) -> tuple[Shares, Bool[np.ndarray, " count"]]:
    """One archetype's shares in the first `count` groups, and which rest on little."""
    cells = groups.cells
    messages, *columns = (cells.grid(x, count)[:, archetype] for x in (cells.messages, *cells.estimates))
    shares = Shares(*np.where(messages >= FEWEST_DRAWN, columns, np.nan))
    return shares, _is_thin(contents, shares, messages)


def _is_thin(contents: Contents, shares: Shares, messages: np.ndarray) -> Bool[np.ndarray, " groups"]:
    return shares.coded < FEW_CODED if contents.basis == "coded" else messages < FEW_MESSAGES


def _title(contents: Contents, shares: Shares) -> str:
    return "Conspiratorial share: not measured" if np.isnan(shares.share).all() else contents.share_title


def _rows(
    contents: Contents, labels: list[str], sizes: np.ndarray, colours: list[str], shares: Shares
) -> tuple[Figure, Axes]:
    """Bars of sizes, and an empty panel with the rows' shares written beside it."""
    figure, (left, right) = drawing.rows(labels, (2, 3), right=1.55, gap=0.3, bottom=0.35)
    drawing.bars(left, np.arange(len(sizes)), 0 * sizes, sizes, colours)
    for place, (size, row) in enumerate(zip(sizes, shares.rows(), strict=True)):
        left.text(size + 0.03 * sizes.max(), place, f"{size:,}", va="center", size=8, color=MUTED)
        worded = wording.with_span(row["share"], row["low"], row["high"]) if size else "–"
        drawing.beside(right, place, worded, 8, MUTED if row["share"] is None else INK)
    left.set(title="Messages", xticks=[], xlim=(0, 1.35 * max(sizes.max(), 1)))
    left.spines["bottom"].set_visible(False)
    # Crosses are drawn against the whole scale, so that a provisional flag doesn't look large.
    highest = np.max(
        np.where(np.isnan(shares.share), 1, np.fmax(shares.share, shares.high))[sizes > 0], initial=0
    )
    end = next(end for end in (0.2, 0.4, 1) if highest <= end)
    right.set(title=_title(contents, shares), xlim=(-0.02 * end, 1.02 * end), xticks=np.linspace(0, end, 5))
    right.xaxis.set_major_formatter(PercentFormatter(1, 0))
    right.grid(axis="x")
    return figure, right


def _grid(contents: Contents, shown: list[int], height: float, left: float) -> tuple[Figure, list[Axes]]:
    """A titled panel for each of these archetypes. Sizes are in inches."""
    lines, across, gap, above, below = -(-len(shown) // _ACROSS), min(len(shown), _ACROSS), 0.4, 0.4, 0.35
    whole, width = lines * (above + height + below), (drawing.WIDTH - left) / across - gap
    figure, panels, labels = Figure((drawing.WIDTH, whole)), [], labels_of(contents)
    for place, archetype in enumerate(shown):
        line, column = divmod(place, _ACROSS)
        x, y = left + column * (width + gap), (lines - 1 - line) * whole / lines + below
        panels.append(figure.add_axes((x / drawing.WIDTH, y / whole, width / drawing.WIDTH, height / whole)))
        panels[-1].set_title(drawing.fitted(labels[archetype], int(15 * width)), size=9)
        panels[-1].spines["left"].set_visible(False)
    return figure, panels


def _points(
    panel: Axes, shares: Shares, hollow: Bool[np.ndarray, " groups"], across: bool = False, size: float = 24
) -> None:
    """A dot on a line for each measured share. With `across`, groups are rows."""
    places = np.flatnonzero(~np.isnan(shares.share))
    lines = panel.hlines if across else panel.vlines
    lines(places, shares.low[places], shares.high[places], color=BELIEFS[1], alpha=0.35, linewidth=size / 8)
    x, y = (shares.share[places], places) if across else (places, shares.share[places])
    faces = np.where(hollow[places], "white", BELIEFS[1]).tolist()
    panel.scatter(x, y, size, faces, edgecolors=BELIEFS[1], linewidths=1, zorder=3, clip_on=False)


def _provisional(
    contents: Contents,
    panel: Axes,
    shares: Shares,
    flagged: Float[np.ndarray, " groups"],
    across: bool = False,
) -> Float[np.ndarray, " crosses"]:
    """Before any coding, a cross shows what is flagged where nothing is measured. Returns those shares."""
    places = np.flatnonzero(np.isnan(shares.share) & (contents.basis == "classifier"))
    x, y = (flagged[places], places) if across else (places, flagged[places])
    panel.scatter(x, y, 20, _GREY, marker="x", linewidths=1.2, zorder=3, clip_on=False)
    return flagged[places]
