"""Charts of alerting flows over time."""

from collections.abc import Callable
from datetime import UTC, datetime

import plotly.graph_objects as go

from app.charts import style
from app.wording import span

STEPS = (1, 5, 15, 60, 300, 900, 3_600, 10_800, 21_600, 86_400, 604_800, 2_592_000, 31_536_000)
MOST_BARS = 80


def step_for(first: int, last: int) -> int:
    """A round number of seconds per bar."""
    return next((step for step in STEPS if (last - first) / step < MOST_BARS), STEPS[-1])


def timeline(
    flows: dict[str, dict[int, int]],
    step: int,
    height: int,
    link: Callable[[str, int], str] | None = None,
    shades: dict[str, str] | None = None,
) -> go.Figure:
    """Stacked bars from each family's count of flows by a bar's first second."""
    shades = shades or style.colours(flows)
    traces = [
        go.Bar(
            x=[datetime.fromtimestamp(second, UTC).replace(tzinfo=None) for second in counts],
            y=list(counts.values()),
            width=step * 900,
            offset=0,
            name=style.text(family),
            marker_color=shades.get(family),
            customdata=link and [link(family, second) for second in counts],
            hovertemplate="%{x}: %{y:,} flows",
        )
        for family, counts in flows.items()
    ]
    seconds = [second for counts in flows.values() for second in counts]
    edges = [datetime.fromtimestamp(edge, UTC).replace(tzinfo=None) for edge in (min(seconds), max(seconds) + step)]
    layout = {"barmode": "stack", "legend": style.BELOW | {"traceorder": "normal"}, "showlegend": link is not None}
    return style.figure(traces, height, "UTC", f"Flows per {span(step)}", **layout).update_xaxes(
        type="date", range=edges
    )
