"""An ablation as Markdown, CSV, LaTeX and a plot."""

import dataclasses
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from sibe_jax.analysis.report.tables import TITLES, to_row, write_tables
from sibe_jax.analysis.scoring.intervals import Interval, interval, paired_difference
from sibe_jax.store.disk import replacing
from sibe_jax.store.rows import columns_of, write_csv

_PLOTTED = ("c_v", "cdbi", "common_cdbi", "nmi_groups", "nmi_belief", "persona_belief_auc_neighbours")


@dataclasses.dataclass(frozen=True)
class VariantScores:
    name: str
    # By seed, as metrics.json has them.
    scores: dict[int, dict[str, Any]]
    ari_between_seeds: float | None
    # By seed, where each run's files are.
    places: dict[int, dict[str, str]]

    def values(self, score: str) -> list[float | None]:
        return [scores.get(score) for scores in self.scores.values()]


def write_ablation(stem: Path, variants: list[VariantScores]) -> str:
    """Writes `stem` with each ending, and returns the Markdown. Differences are from the first row."""
    runs = [
        {"variant": v.name, "seed": seed, **to_row(scores)}
        for v in variants
        for seed, scores in v.scores.items()
    ]
    placed = [
        run | places
        for run, places in zip(runs, (x for v in variants for x in v.places.values()), strict=True)
    ]
    write_csv(stem.with_name(f"{stem.name}_runs.csv"), columns_of(runs + placed), placed)
    names = [name for name in columns_of(runs) if name not in ("variant", "seed", "undefined")]
    shown: list[dict[str, Any]] = []
    exact: list[dict[str, Any]] = []
    for variant in variants:
        means = {name: interval(variant.values(name)) for name in names}
        changes = {name: paired_difference(variant.values(name), variants[0].values(name)) for name in names}
        row = {"variant": variant.name, **{TITLES[n]: _text(means[n], n) for n in TITLES if n in means}}
        row["Δ cDBI"] = _text(changes.get("cdbi"), "cdbi", "+")
        row["Δ common cDBI"] = _text(changes.get("common_cdbi"), "cdbi", "+")
        shown.append({**row, "ARI between seeds": variant.ari_between_seeds})
        exact.append({"variant": variant.name, "ari_between_seeds": variant.ari_between_seeds})
        for name in names:
            for column, value in ((name, means[name]), (f"{name}_change", changes[name])):
                exact[-1] |= {column: value and value.mean, f"{column}_ci95": value and value.half_width}
    _plot(stem.with_suffix(".png"), variants, [name for name in _PLOTTED if name in names] or names)
    note = (
        f"Means of {len(variants[0].scores)} seeds ± 95% intervals. Δ is from the first row, paired by seed."
        " (n) counts the seeds where a score was defined, if not all."
    )
    return write_tables(stem, shown, exact, note)


def _text(value: Interval | None, name: str, sign: str = "") -> str:
    if value is None:
        return "undefined"
    digits = 1 if name == "k" else 2 if "dbi" in name else 3
    spread = "" if value.half_width is None else f" ± {value.half_width:.{digits}f}"
    return f"{value.mean:{sign}.{digits}f}{spread}{f' ({value.seeds})' * (value.seeds < value.tried)}"


def _plot(path: Path, variants: list[VariantScores], names: list[str]) -> None:
    figure = Figure((3 + 2.1 * len(names), min(1.2 + 0.3 * len(variants), 100)), layout="constrained")
    panels = figure.subplots(1, len(names), sharey=True, squeeze=False)[0]
    for panel, name in zip(panels, names, strict=True):
        for row, variant in enumerate(variants):
            if value := interval(variant.values(name)):
                panel.errorbar(value.mean, row, xerr=value.half_width, fmt="o", color="C0", markersize=4)
                if row == 0:
                    panel.axvline(value.mean, color="0.7", linewidth=0.8, zorder=0)
        panel.set_title(TITLES[name], fontsize=10)
        panel.grid(axis="y", color="0.93")
        panel.locator_params(axis="x", nbins=4)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(variants)), [variant.name for variant in variants], parse_math=False)
    panels[0].invert_yaxis()
    with replacing(path) as partial:
        figure.savefig(partial, dpi=130)
