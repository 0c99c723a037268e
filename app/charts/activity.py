"""Charts of alerting flows over time."""

from collections.abc import Callable
from datetime import UTC, datetime

import plotly.graph_objects as go

from app.charts import style
from app.wording import local, span, zone

STEPS = (1, 5, 15, 60, 300, 900, 3_600, 10_800, 21_600, 86_400, 604_800, 2_592_000, 31_536_000)
MOST_BARS = 80
_UNITS = {1: "second", 60: "minute", 3_600: "hour", 86_400: "day", 604_800: "week", 31_536_000: "year"}


def step_for(first: int, last: int) -> int:
    """A round number of seconds per bar."""
    return next((step for step in STEPS if (last - first) / step < MOST_BARS), STEPS[-1])


def timeline(
    flows: dict[str, dict[int, int]],
    step: int,
    height: int,
    link: Callable[[str, int], str] | None = None,
    shades: dict[str, str] | None = None,
    counted: str = "Flows",
) -> go.Figure:
    """Stacked bars from each series' counts by a bar's first second, on the user's clock."""
    shades = shades or style.colours(flows)
    traces = [
        go.Bar(
            x=[_clock(second) for second in counts],
            y=list(counts.values()),
            width=step * 900,
            offset=0,
            name=style.text(family),
            marker_color=shades.get(family),
            customdata=link and [link(family, second) for second in counts],
            hovertemplate=f"%{{x}}: %{{y:,}} {counted.lower()}",
        )
        for family, counts in flows.items()
    ]
    seconds = [second for counts in flows.values() for second in counts]
    edges = [_clock(edge) for edge in (min(seconds), max(seconds) + step)]
    layout = {"barmode": "stack", "legend": style.BELOW | {"traceorder": "normal"}, "showlegend": len(flows) > 1}
    chart = style.figure(traces, height, f"Time ({zone()})", f"{counted} per {_UNITS.get(step, span(step))}", **layout)
    # Left to itself, a short axis counts in halves.
    few = all(sum(counts.get(second, 0) for counts in flows.values()) < 5 for second in seconds)
    return chart.update_xaxes(type="date", range=edges).update_yaxes(dtick=1 if few else None)


def _clock(second: int) -> datetime:
    return local(datetime.fromtimestamp(second, UTC))
