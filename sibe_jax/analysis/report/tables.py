"""Rows as Markdown or LaTeX tables. Users' text stays text in each."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sibe_jax.store.disk import replacing
from sibe_jax.store.rows import Row, columns_of, write_csv

# The scores that tables for reading show; CSV files have all.
TITLES = {
    "k": "k",
    "largest_share": "largest share",
    "c_v": "c_v",
    "silhouette": "silhouette",
    "dbi": "DBI",
    "cdbi": "cDBI",
    "common_cdbi": "common cDBI",
    "nmi_groups": "NMI groups",
    "nmi_belief": "NMI belief",
    "persona_belief_auc_neighbours": "belief AUC, 15-NN",
}
_LATEX = str.maketrans(
    {c: "\\" + c for c in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "Δ": r"$\Delta$"}
    # At the start of a row, the line break before would take these as its options.
    | {"[": "{[}", "*": "{*}"}
)


def to_row(scores: Row) -> dict[str, Any]:
    """Scores as metrics.json has them, with the reasons for undefined ones in one cell."""
    return {**scores, "undefined": "; ".join(f"{name}: {why}" for name, why in scores["undefined"].items())}


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3f}" if value == 0 or abs(value) >= 1e-3 else f"{value:.1e}"
    return "" if value is None else " ".join(str(value).split())


def _grid(rows: Sequence[Row]) -> list[list[str]]:
    columns = columns_of(rows)
    return [columns, *([cell(row.get(column)) for column in columns] for row in rows)]


def markdown(rows: Sequence[Row]) -> str:
    """Padded, so that it also reads well in a terminal."""
    grid = [
        [re.sub(r"([\\|*`\[]|<(?!0\.1%)|(?<!\w)_)", r"\\\1", text) for text in line] for line in _grid(rows)
    ]
    widths = [max(3, *map(len, column)) for column in zip(*grid, strict=True)]
    grid.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in grid)


def latex(rows: Sequence[Row]) -> str:
    """A booktabs tabular."""
    grid = _grid(rows)
    header, *body = (" & ".join(text.translate(_LATEX) for text in line) + r" \\" for line in grid)
    words = [
        all(any(map(str.isalpha, text)) for text in column if text) for column in zip(*grid[1:], strict=True)
    ]
    opening = rf"\begin{{tabular}}{{l{''.join('l' if each else 'r' for each in words[1:])}}}"
    return "\n".join([opening, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])


def write_tables(stem: Path, shown: Sequence[Row], exact: Sequence[Row], note: str) -> str:
    """`shown` as Markdown and LaTeX, and `exact` as CSV. Returns the Markdown."""
    write_csv(stem.with_suffix(".csv"), columns_of(exact), exact)
    text = f"{markdown(shown)}\n{note}\n"
    for suffix, content in ((".md", text), (".tex", f"{latex(shown)}% {' '.join(note.split())}\n")):
        with replacing(stem.with_suffix(suffix)) as partial:
            partial.write_text(content, encoding="utf-8")
    return text
