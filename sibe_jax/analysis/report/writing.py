"""Writes the page, its figures and its tables to a folder."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from sibe_jax.analysis.report import drawing, exports, figures, page
from sibe_jax.analysis.report.contents import Contents
from sibe_jax.parallel.progress import log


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
