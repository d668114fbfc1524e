"""What the figures share: their style, their fonts, their margins, and how they are saved."""

import contextlib
import io
import itertools
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Sequence

import matplotlib.style
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font

from sibe_jax.analysis.report.palette import INK, MUTED, RULE

# In inches.
WIDTH, ROW = 9.0, 0.24
_LETTER, _LONGEST_LABEL = 0.068, 36
_FONT = "DejaVu Sans"
_STYLE = {
    "font.size": 9,
    "text.color": INK,
    "text.parse_math": False,
    "axes.edgecolor": MUTED,
    "axes.linewidth": 0.6,
    "axes.labelcolor": MUTED,
    "axes.titlesize": 10.5,  # Not bold: each face that a PDF embeds costs more than drawing it.
    "axes.titlelocation": "left",
    "axes.titley": 1.0,  # Spares measuring every label.
    "axes.titlepad": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": RULE,
    "grid.linewidth": 0.6,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "ytick.labelcolor": INK,
    "xtick.major.width": 0.6,
    "ytick.major.size": 0,
    "legend.frameon": False,
}
# In an SVG, text stays text and the viewer finds its fonts. Journals ask for TrueType in a PDF.
_SAVING = {"svg.fonttype": "none", "svg.hashsalt": "sibe", "pdf.fonttype": 42, "savefig.dpi": 170}
_NO_METADATA: dict[str, dict[str, None]] = {
    "svg": dict.fromkeys(("Creator", "Date", "Format", "Type")),
    "pdf": dict.fromkeys(("CreationDate",)),
}


def fonts_for(texts: Iterable[str]) -> tuple[list[str], set[str]]:
    """Installed font families that between them have these texts' characters, and the characters left."""
    missing = {ord(letter) for text in texts for letter in text if letter.isprintable()}
    missing -= FT2Font(font_manager.findfont(_FONT)).get_charmap().keys()
    families = [_FONT]
    regular = [
        font for font in font_manager.fontManager.ttflist if (font.style, font.weight) == ("normal", 400)
    ]
    for font in sorted(regular, key=lambda font: ("Sans" not in font.name, font.name)):
        if not missing:
            break
        if "Last Resort" not in font.name and (found := missing & FT2Font(font.fname).get_charmap().keys()):
            families.append(font.name)
            missing -= found
    return families, set(map(chr, missing))


def styled(families: Sequence[str]) -> contextlib.AbstractContextManager:
    """Also shuts out the user's own matplotlibrc, whose `text.usetex` would run names as TeX."""
    return matplotlib.style.context(["default", {**_STYLE, "font.family": list(families)}])


def saved(figure: Figure, kind: str) -> bytes:
    file = io.BytesIO()
    with matplotlib.style.context(["default", _SAVING]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(file, format=kind, metadata=_NO_METADATA[kind])
    return file.getvalue()


def _widths(text: str) -> Iterator[int]:
    return (2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def fitted(text: str, most: int = _LONGEST_LABEL) -> str:
    """Cut to the width of `most` Latin letters."""
    kept = sum(width <= most for width in itertools.accumulate(_widths(text)))
    return text if kept == len(text) else text[: kept - 1].rstrip() + "…"


def room_for(labels: Iterable[str]) -> float:
    return 0.3 + _LETTER * max(sum(_widths(label)) + 0.3 * sum(map(str.isupper, label)) for label in labels)


def panels(
    height: float,
    widths: Sequence[float] = (1,),
    left: float = 0.6,
    right: float = 0.25,
    top: float = 0.4,
    bottom: float = 0.5,
    gap: float = 0.35,
) -> tuple[Figure, list[Axes]]:
    """Axes side by side, with margins in inches: matplotlib's own layouts draw everything twice."""
    whole = top + height + bottom
    figure, axes = Figure((WIDTH, whole)), []
    for width in np.array(widths) / sum(widths) * (WIDTH - left - right - gap * (len(widths) - 1)):
        axes.append(figure.add_axes((left / WIDTH, bottom / whole, width / WIDTH, height / whole)))
        left += width + gap
    return figure, axes


def rows(
    labels: Sequence[str], widths: Sequence[float] = (1,), **margins: float
) -> tuple[Figure, list[Axes]]:
    """Panels that share labelled rows, from the top down."""
    margins["left"] = max(margins.get("left", 0), room_for(labels))
    figure, axes = panels(max(ROW * len(labels), 0.7), widths, **margins)
    for panel in axes:
        panel.set(yticks=[], ylim=(len(labels) - 0.5, -0.5))
        panel.spines["left"].set_visible(False)
    for row, label in enumerate(labels):
        beside(axes[0], row, label, -5)
    return figure, axes


def bars(panel: Axes, rows: np.ndarray, starts: np.ndarray, ends: np.ndarray, colours: Sequence[str]) -> None:
    """As one artist, where `barh` makes one for each."""
    xs, ys = np.stack([starts, ends, ends, starts], 1), rows[:, None] + [-0.33, -0.33, 0.33, 0.33]
    panel.add_collection(PolyCollection(list(np.stack([xs, ys], 2)), facecolors=colours), autolim=False)


def beside(panel: Axes, row: float, text: str, points: float, colour: str = INK) -> None:
    """Text to the left of a panel, or for positive `points` to its right. Far quicker than a tick."""
    gap = points / 72 / (panel.get_position().width * WIDTH)
    x, side = (gap, "right") if points < 0 else (1 + gap, "left")
    panel.text(x, row, text, transform=panel.get_yaxis_transform(), ha=side, va="center", color=colour)
