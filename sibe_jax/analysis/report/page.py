"""report.html: one file that asks for nothing else."""

import base64
import hashlib
import json
from pathlib import Path

import jinja2
from markupsafe import Markup

from sibe_jax.analysis.findings.shares import above, extreme
from sibe_jax.analysis.report import contents as limits
from sibe_jax.analysis.report import heatmaps, palette, share_figures, trust, wording, zoomable
from sibe_jax.analysis.report.contents import Contents
from sibe_jax.analysis.report.exports import Rows
from sibe_jax.analysis.report.language import discourse_profile, lexicon_profile

_FILES = Path(__file__).parent / "assets"
_MOST_CHATS_LISTED = 500


def render(contents: Contents, drawings: dict[str, bytes], tables: dict[str, Rows]) -> str:
    """`drawings` are SVG files, in which matplotlib has escaped the text."""
    scripts = {"library": zoomable.library(), "script": (_FILES / "page.js").read_text(encoding="utf-8")}
    hashes = (base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in scripts.values())
    plot = json.dumps(zoomable.zoomable_map(contents), ensure_ascii=False, separators=(",", ":"))
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FILES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    pages.filters |= {"percent": wording.percent, "commas": "{:,}".format, "counted": wording.counted}
    lexicon, standing_out = lexicon_profile(contents)
    return pages.get_template("report.html").render(
        {name: Markup(text) for name, text in scripts.items()},
        script_hashes=Markup(" ".join(f"'sha256-{each}'" for each in hashes)),
        plot=Markup(plot.replace("<", "\\u003c")),
        drawings={name: Markup(svg[svg.index(b"<svg") :].decode()) for name, svg in drawings.items()},
        contents=contents,
        metrics=contents.metrics,
        tables=tables,
        discourse=discourse_profile(contents),
        categories=[[lexicon.names[each] for each in its[:5]] for its in standing_out],
        cautions=[check for check in tables["checks"] if check["verdict"] == trust.CAUTION],
        wording=wording,
        belief_colours=palette.BELIEFS,
        few_messages=share_figures.FEW_MESSAGES,
        few_coded=share_figures.FEW_CODED,
        fewest_drawn=share_figures.FEWEST_DRAWN,
        extreme=extreme,
        above=above,
        most_chats_drawn=heatmaps.MOST_CHATS,
        most_chats_listed=_MOST_CHATS_LISTED,
        fewest_texts=limits.FEWEST_TEXTS_FOR_A_KEYWORD,
    )
