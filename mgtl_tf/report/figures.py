"""Plots, for the report and for comparisons."""

import base64
import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mgtl_tf.data.store.rows import Rows
from mgtl_tf.objectives import Objective
from mgtl_tf.objectives.metrics import Metric
from mgtl_tf.report.evidence import BARS, Evidence, Shift

COLOURS = {"source": "#9aa5b1", "kept": "#1f77b4", "target": "#e8822a"}
# Labels are users' text, in which a $ is a dollar. The browser draws it, in any script.
STYLE: Any = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def canvas(panels: int, columns: int = 3, height: float = 2.9) -> tuple[Figure, list[Axes]]:
    columns = min(columns, panels)
    rows = -(-panels // columns)
    figure = Figure((3.5 * columns, height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(panels)]


@matplotlib.rc_context(STYLE)
def as_uri(figure: Figure) -> str:
    """For an <img>, where an SVG can run no script."""
    svg = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # glyphs missing from Matplotlib's own font
        figure.savefig(svg, format="svg")
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


@matplotlib.rc_context(STYLE)
def learning(objective: Objective, models: Sequence[Evidence], titles: Mapping[str, str]) -> Figure:
    """Each model's last phase."""
    figure, panels = canvas(2)
    metrics = {"score": objective.score_metric, "loss": objective.loss_metric}
    for panel, (measure, metric) in zip(panels, metrics.items(), strict=True):
        for model in models:
            curve = next(one.curve for one in reversed(model.outcomes) if one.curve)
            values = [getattr(point, measure) for point in curve]
            style = "o-" if len(curve) < 5 else "-"  # one point alone draws no line
            panel.plot([point.step for point in curve], values, style, label=titles[model.name])
        panel.set(title=f"Validation {metric.title}", xlabel="training step")
    panels[0].legend()
    return figure


@matplotlib.rc_context(STYLE)
def reliance(losses: Mapping[str, float], metric: Metric) -> Figure:
    names = list(losses)[:BARS]
    figure = Figure((6.5, 0.9 + 0.25 * len(names)), layout="constrained")
    panel, places = figure.add_subplot(), np.arange(len(names))
    panel.barh(places, [max(losses[name], 0) for name in names], color=COLOURS["kept"])
    panel.set_yticks(places, list(map(_short, names)))
    panel.set_xlabel(f"how much worse the {metric.title} is with the column shuffled")
    panel.invert_yaxis()
    return figure


@matplotlib.rc_context(STYLE)
def calibration(objective: Objective, rows: Rows, outputs: np.ndarray) -> Figure:
    figure, (panel,) = canvas(1, height=3.2)
    points = objective.calibration_points(rows, outputs)
    parts = np.array_split(np.argsort(points[0]), min(10, len(rows.ids)))
    parts = [part for part in parts if rows.weight[part].any()]
    predicted, observed = (
        [np.average(values[part], weights=rows.weight[part]) for part in parts] for values in points
    )
    panel.plot(predicted, observed, "-o", markersize=4)
    panel.axline((predicted[0], predicted[0]), slope=1, color=COLOURS["source"], linestyle=":")
    across, up = objective.calibration_axes
    panel.set(xlabel=f"{across},\nby tenths of the test rows", ylabel=up)
    return figure


@matplotlib.rc_context(STYLE)
def scores(values: np.ndarray, threshold: float) -> Figure:
    figure, (panel,) = canvas(1, height=2.6)
    panel.hist(values, 40, range=(0, max(values.max(), 1)), color=COLOURS["kept"])
    panel.axvline(threshold, color="black", linestyle=":")
    panel.set(xlabel="score (kept right of the line)", ylabel="sampled source rows")
    return figure


@matplotlib.rc_context(STYLE)
def shifts(fields: Sequence[Shift]) -> Figure:
    """The paper's Figure 6."""
    figure, panels = canvas(len(fields))
    for panel, field in zip(panels, fields, strict=True):
        groups = [group for group in COLOURS if group in field.shares]
        places, height = np.arange(len(field.labels)), 0.8 / len(groups)
        for turn, group in enumerate(groups):
            shares = field.shares[group]
            panel.barh(places + turn * height, shares, height, color=COLOURS[group], label=group)
        panel.set_yticks(places + 0.4 - height / 2, [_short(label) for label in field.labels])
        panel.set(title=_short(field.name), xlabel="share")
        panel.invert_yaxis()
    panels[0].legend()
    return figure


@matplotlib.rc_context(STYLE)
def comparison(table: pd.DataFrame, metric: Metric) -> Figure:
    figure = Figure((6, 1.2 + 0.3 * len(table)), layout="constrained")
    panel = figure.add_subplot()
    spread = table[f"{metric.name}_sd"].fillna(0)
    panel.errorbar(table[metric.name], table["method"], xerr=spread, fmt="o")
    panel.set_xlabel(f"test {metric.title}: mean and standard deviation over seeds")
    panel.invert_yaxis()
    return figure


def _short(text: str) -> str:
    text = "".join(character if character.isprintable() else " " for character in text[:40])
    return text if len(text) <= 24 else text[:23] + "…"
