"""Reads a finished run, and writes its report, figures and tables."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet
from matplotlib.figure import Figure

from sibe_jax.analysis.report import drawing, exports, figures, page
from sibe_jax.analysis.report.breakdowns import Messages
from sibe_jax.analysis.report.contents import Contents, Sources, gather
from sibe_jax.corpus.cleaning import word_count
from sibe_jax.parallel.progress import log
from sibe_jax.pipeline import files


def load_contents(root: Path, metrics: dict[str, Any]) -> Contents:
    index, texts = files.load_index(root), files.load_texts(root)
    table = pyarrow.parquet.ParquetFile(root / "messages.parquet").read(
        ["chat", "date", "belief", "archetype"]
    )
    chats = table["chat"].combine_chunks().dictionary_encode()
    messages = Messages(
        chats.dictionary.to_pylist(),
        chats.indices.to_numpy(),
        table["date"].to_numpy().astype("datetime64[D]"),
        np.array(list(map(word_count, texts)))[index.text_of],
        table["belief"].to_numpy(),
        table["archetype"].to_numpy(),
    )
    partition = files.load_arrays(root / files.PARTITION)
    sources = Sources(
        metrics,
        messages,
        texts[: index.nodes],
        index.counts,
        partition["labels"],
        np.load(root / files.BELIEFS)[: index.nodes],
        files.load_array(root / files.EMBEDDINGS, "persona"),
        files.load_array(root / files.EMBEDDED, "features"),
        partition["linkage"],
        _losses(root / "losses.csv"),
    )
    return gather(sources)


def _losses(path: Path) -> dict[str, list[float]]:
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        rows = list(csv.DictReader(file))
    try:
        return (
            {name: [float(row[name]) for row in rows] for name in ("epoch", *list(rows[0])[1:])}
            if rows
            else {}
        )
    except (KeyError, TypeError, ValueError):
        log.warning("%s was edited, so the report leaves out its curves.", path)
        return {}


def draw(contents: Contents) -> dict[str, Figure]:
    families, missing = drawing.fonts_for(figures.users_text(contents))
    if missing:
        log.warning(
            "No installed font has %s, so the PDF figures show boxes for such characters. The page and the"
            " SVG figures use the viewer's fonts.",
            " ".join(sorted(missing)[:5]),
        )
    return figures.draw(contents, families)


def write_report(out: Path, contents: Contents) -> dict[str, Any]:
    (out / "figures").mkdir()
    drawings, tables = {}, exports.tables(contents)
    for name, figure in draw(contents).items():
        drawings[name] = drawing.saved(figure, "svg")
        (out / f"figures/{name}.svg").write_bytes(drawings[name])
        (out / f"figures/{name}.pdf").write_bytes(drawing.saved(figure, "pdf"))
    for name, rows in tables.items():
        exports.write_table(out / "tables" / name, rows)
    (out / "report.html").write_bytes(page.render(contents, drawings, tables).encode())
    return {"figures": list(drawings), "tables": list(tables), "texts_on_map": len(contents.map.places)}
