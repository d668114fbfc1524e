"""The comparison as a table, a conclusion and a plot."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from tools.parity.verdicts import AGREES, DIVERGES, MEASURED, ROUNDING, Row

_NUMBERS = {
    "difference": "difference",
    "tolerance": "tolerance",
    "in_float64": "in float64",
    "torch_drift": "PyTorch's own drift",
}


def table(rows: Sequence[Row]) -> str:
    """Markdown that also lines up in a terminal."""
    fields = [field for field in _NUMBERS if any(getattr(row, field) is not None for row in rows)]
    cells = [["stage", *(_NUMBERS[field] for field in fields), "verdict"]]
    cells += [[row.name, *(_number(getattr(row, field)) for field in fields), row.verdict] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in cells)


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.1e}" if value else "0"


def first_diverging(rows: Sequence[Row]) -> Row | None:
    return next((row for row in rows if row.verdict == DIVERGES), None)


def conclusion(rows: Sequence[Row]) -> str:
    counts = Counter(row.verdict for row in rows)
    if first := first_diverging(rows):
        return f"First stage that diverges: {first.name} (by {first.difference:.1e})."
    if counts[MEASURED]:
        return "Differences are from PyTorch in float32; its own drift is what bfloat16 costs PyTorch."
    rounding = f" The other {counts[ROUNDING]} miss it through rounding, and agree in float64."
    return f"{counts[AGREES]} of {len(rows)} rows are within tolerance.{rounding * bool(counts[ROUNDING])}"


def plot(rows: Sequence[Row], title: str, path: Path) -> None:
    """Both loss curves, and below them the gap that the eye can't see."""
    curves = {row.name.removesuffix(": losses"): row.curves for row in rows if row.curves}
    figure = Figure((max(4 * len(curves), 7), 5.5), layout="constrained")
    axes = figure.subplots(2, len(curves), sharex="col", squeeze=False)
    for (above, below), (name, (ours, theirs)) in zip(axes.T, curves.items(), strict=True):
        steps = np.arange(1, len(ours) + 1)
        above.plot(steps, theirs, color="tab:orange", linewidth=4, label="PyTorch")
        above.plot(steps, ours, color="tab:blue", label="JAX")
        above.set(title=name, ylabel="loss")
        below.plot(steps, np.abs(ours / theirs - 1), ".", color="dimgray")
        below.set_yscale("log", nonpositive="mask")
        below.set(xlabel="step", ylabel="relative difference")
        below.locator_params(axis="x", integer=True)
    axes[0, 0].legend()
    figure.suptitle(title)
    figure.savefig(path, dpi=120)
