"""What the page's charts and the exported ones agree on: colours, and figures in the units of their axis."""

from collections.abc import Sequence

import numpy as np

from app.charts import style
from ml.studies.result import Axis, Chart, Series

LOG_FLOOR = 1e-4
"""Where a log axis starts. It has no zero, so smaller values are drawn just outside it."""


def shades(chart: Chart) -> list[str]:
    """A colour for each series. Benign flows and flows without an alert keep the colours they have elsewhere."""
    names = [series.shade or series.name for series in chart.series]
    fixed = {name: style.NEUTRAL[name] for name in names if name in style.NEUTRAL}
    free = [colour for colour in (style.BLUE, *style.PALETTE) if colour not in fixed.values()]
    others = [name for name in dict.fromkeys(names) if name not in fixed]
    return [fixed.get(name) or free[others.index(name) % len(free)] for name in names]


def placed(figures: Sequence[float | None], axis: Axis) -> np.ndarray:
    """Figures as they are drawn: shares and points out of a hundred, and NaN where there is none."""
    values = np.array(figures, dtype=float)
    return (values.clip(min=LOG_FLOOR / 10) if axis.log else values) * scale(axis)


def scale(axis: Axis) -> int:
    return 100 if axis.format in ("share", "points") else 1


def whiskers(series: Series, axis: Axis) -> np.ndarray | None:
    """How far each bar's whisker reaches to the left and to the right."""
    if not series.low:
        return None
    low, value, high = (placed(figures, axis) for figures in (series.low, series.x, series.high))
    return np.nan_to_num([value - low, high - value]).clip(min=0)


def bar_rows(chart: Chart) -> float:
    """The height of a bar chart's plot, in lines of text."""
    return len(chart.labels) * (1 if chart.kind == "stacked bars" else max(1, 0.45 * len(chart.series) + 0.3))


def has_legend(chart: Chart) -> bool:
    """Only a lone series of plain bars is named by its axis."""
    return len(chart.series) > 1 or (bool(chart.series) and chart.kind != "bars")


def is_listed(series: Series, chart: Chart) -> bool:
    """Whether the legend names a series. Crosses in the colour of some dots go under the dots' name."""
    return not (series.crosses and any(each.name == series.shade and not each.crosses for each in chart.series))


def is_dotted(series: Series) -> bool:
    """Whether a line has few enough points to mark each one."""
    return len(series.x) <= 15
