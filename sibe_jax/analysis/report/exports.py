"""A report's tables, as rows of plain values and as CSV and LaTeX files."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from sibe_jax.analysis.findings.shares import Shares
from sibe_jax.analysis.report import trust
from sibe_jax.analysis.report.breakdowns import Breakdown
from sibe_jax.analysis.report.contents import Contents
from sibe_jax.analysis.report.language import Profile, discourse_profile, lexicon_profile
from sibe_jax.analysis.report.tables import latex
from sibe_jax.analysis.report.wording import NOT_MEASURED, percent
from sibe_jax.store.rows import columns_of, rows_of, write_csv

Rows = list[dict[str, Any]]
_SHARES = ("share", "low", "high")
_ESTIMATES = ("conspiratorial_share", "classifier_share", "coded_share")
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@[\w.-]+)?")


def tables(contents: Contents) -> dict[str, Rows]:
    """Those that apply to this corpus."""
    chats, periods, lexicon = contents.chats, contents.periods, lexicon_profile(contents)[0]
    spans = {"words": chats.words.tolist(), "from": _days(chats.first), "to": _days(chats.last)}
    found = {
        "archetypes": _archetypes(contents),
        "chats": _groups(contents, chats, "chat", spans),
        "archetypes_by_chat": _cells(contents, chats, "chat"),
        "over_time": periods and _groups(contents, periods, "period", {"partial": periods.partial.tolist()}),
        "archetypes_over_time": periods and _cells(contents, periods, "period"),
        "discourse": (profile := discourse_profile(contents)) and _profile(profile),
        "lexicon": _profile(lexicon, "category", " (% of words)"),
        "examples": [
            {"archetype": archetype, "belief": belief, "copies": example.copies, "text": example.text}
            for archetype, sides in enumerate(contents.examples)
            for belief in (1, 0)
            for example in sides[belief]
        ],
        "checks": [check._asdict() for check in trust.checks(contents.metrics)],
        "settings": [{"setting": name, "value": value} for name, value in settings(contents).items()],
    }
    return {name: rows for name, rows in found.items() if rows}


def write_table(stem: Path, rows: Rows) -> None:
    """The CSV has the values in full; the LaTeX has them rounded for print."""
    write_csv(stem.with_suffix(".csv"), columns_of(rows), rows)
    shown = [{name.replace("_", " "): _for_print(name, x) for name, x in row.items()} for row in rows]
    stem.with_suffix(".tex").write_text(latex(shown), encoding="utf-8")


def settings(contents: Contents) -> dict[str, str]:
    """Without local paths, which can hold a user's name."""
    flat: dict[str, Any] = {}
    for name, value in contents.metrics["config"].items():
        flat |= {f"{name}.{k}": v for k, v in value.items()} if isinstance(value, dict) else {name: value}
    for name, value in flat.items():
        if name == "report.lexicon":
            flat[name] = Path(value).name
        elif name.endswith(("model", "encoder")) and value and value != "classifier":
            flat[name] = (
                value if _HUB_NAME.fullmatch(value) and not Path(value).exists() else "a local folder"
            )
    return {name: str(value) for name, value in flat.items()}


def _for_print(name: str, value: Any) -> Any:
    if value is None and name in _ESTIMATES:
        return NOT_MEASURED
    if name.endswith(_SHARES):
        return percent(value)
    if isinstance(value, bool):
        return "yes" if value else ""
    if isinstance(value, float):
        return f"{value:z.1f}" if name == "mean_words" else f"{value:z.2f}"
    return f"{value:,}" if isinstance(value, int) else value


def _days(days: np.ndarray) -> list[str | None]:
    return [None if day is None else day.isoformat() for day in days.tolist()]


def _archetypes(contents: Contents) -> Rows:
    names = ["archetype", "name", "messages", "corpus_share", "mean_words", *_SHARES]
    names += ["coded"] * (contents.basis == "coded")
    names += [f"fit_{name}" for name in _SHARES] * any(
        row["fit_share"] is not None for row in contents.archetypes
    )
    titles = {"share": f"{contents.basis}_share"}
    return [
        {titles.get(name, name): row.get(name) for name in names}
        | {"keywords": ", ".join(row.get("keywords", ()))}
        for row in (*contents.archetypes, contents.overall)
    ]


def _groups(contents: Contents, groups: Breakdown, title: str, more: dict[str, list]) -> Rows:
    columns = {
        title: groups.names,
        "messages": groups.messages.tolist(),
        **more,
        "readable": groups.readable.tolist(),
        "conspiratorial": groups.conspiratorial.tolist(),
        f"{contents.source}_share": [None if np.isnan(x) else x for x in groups.labelled_shares.tolist()],
    }
    return [row | x for row, x in zip(rows_of(columns), _estimates(contents, groups.estimates), strict=True)]


def _estimates(contents: Contents, estimates: Shares) -> Rows:
    names = {"share": "conspiratorial_share", "low": "low", "high": "high"}
    names |= {"coded": "coded"} if contents.basis == "coded" else {}
    return [{title: row[name] for name, title in names.items()} for row in estimates.rows()]


def _cells(contents: Contents, groups: Breakdown, title: str) -> Rows:
    """Only where there are messages."""
    cells, totals = groups.cells, groups.readable.tolist()
    return [
        {title: groups.names[group], "archetype": archetype, "name": contents.archetypes[archetype]["name"]}
        | {"messages": count, "readable": totals[group], "share": count / totals[group]}
        | estimate
        for group, archetype, count, estimate in zip(
            *(column.tolist() for column in (cells.groups, cells.archetypes, cells.messages)),
            _estimates(contents, cells.estimates),
            strict=True,
        )
    ]


def _profile(profile: Profile, title: str = "feature", unit: str = "") -> Rows:
    """A row for each measure, and a column for each archetype."""
    columns = [*map(str, range(len(profile.differences))), "all"]
    return [
        {title + unit: name, **dict(zip(columns, values, strict=True))}
        for name, values in zip(profile.names, profile.values.T.tolist(), strict=True)
    ]
