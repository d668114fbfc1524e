"""The map as a Bokeh plot. It draws on a plain canvas, so it needs no WebGL."""

from pathlib import Path
from typing import Any

import bokeh
import numpy as np
from bokeh import models
from bokeh.embed import json_item
from bokeh.transform import linear_cmap

from sibe_jax.analysis.report import drawing
from sibe_jax.analysis.report.contents import Contents
from sibe_jax.analysis.report.figures import MOST_BOXED_NUMBERS, point_size
from sibe_jax.analysis.report.heatmaps import labels_of
from sibe_jax.analysis.report.palette import BELIEFS, INK, MUTED
from sibe_jax.analysis.report.wording import SIDES


def library() -> str:
    return (Path(bokeh.__file__).parent / "server/static/js/bokeh.min.js").read_text(encoding="utf-8")


def zoomable_map(contents: Contents) -> Any:
    """page.js finds the plot's parts by their names."""
    drawn, labels = contents.map, [drawing.fitted(label, 32) for label in labels_of(contents)]
    columns: dict[str, Any] = {
        "x": drawn.places[:, 0].copy(),
        "y": drawn.places[:, 1].copy(),
        "archetype": drawn.archetypes.astype(np.uint8),
        "belief": drawn.beliefs.astype(np.uint8),
        "label": [
            f"{labels[a]} · {SIDES[contents.source][b]}"
            for a, b in zip(drawn.archetypes, drawn.beliefs, strict=True)
        ],
        "text": drawn.texts or [""] * len(drawn.places),
    }
    points = models.ColumnDataSource(columns, name="points")
    plot = models.Plot(
        name="map", sizing_mode="stretch_both", toolbar_location="above", outline_line_color=None
    )
    layers: list[Any] = []
    for field, colours in (("archetype", contents.colours), ("belief", list(BELIEFS))):
        fill = linear_cmap(field, colours, -0.5, len(colours) - 0.5)
        dots = models.Scatter(
            size=point_size(len(drawn.places)), fill_color=fill, fill_alpha=0.8, line_color=None
        )
        faded = dots.clone(fill_alpha=0.06)
        layers.append(plot.add_glyph(points, dots, nonselection_glyph=faded, name=field, visible=not layers))
    x, y = drawn.anchors.T.tolist()
    numbers = models.Text(
        anchor="center",
        text_color=INK,
        text_font_size="13px",
        text_font_style="bold",
        background_fill_color="white",
        border_line_color=MUTED,
    )
    numbers.update(padding=(1, 3), border_radius=3)
    if len(x) > MOST_BOXED_NUMBERS:
        numbers.update(
            anchor="bottom", text_font_size="9px", background_fill_color=None, border_line_color=None
        )
    plot.add_glyph(
        models.ColumnDataSource({"x": x, "y": y, "text": [str(n) for n in range(len(x))]}), numbers
    )
    # Bokeh escapes the columns' values.
    tip = (
        '<div style="max-width:min(24em,60vw);font-size:13px"><b>@label</b><div dir="auto">@text</div></div>'
    )
    wheel = models.WheelZoomTool(modifiers="ctrl")
    tools = (
        models.PanTool(),
        models.BoxZoomTool(),
        wheel,
        models.ZoomInTool(factor=0.4),
        models.ZoomOutTool(factor=0.4),
    )
    plot.add_tools(
        *tools, models.ResetTool(), models.HoverTool(renderers=layers, tooltips=tip, limit=2, visible=False)
    )
    plot.toolbar.update(logo=None, active_scroll=wheel)
    return json_item(plot)
