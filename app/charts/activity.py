"""Charts of alerting flows over time."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta, tzinfo

import plotly.graph_objects as go

from app.charts import style
from app.web.formatting import local, span, zone

DAY = 86_400
WEEK, MONTH, YEAR = 7 * DAY, 30 * DAY, 365 * DAY
STEPS = (1, 5, 15, 60, 300, 900, 3_600, 10_800, 21_600, DAY, WEEK, MONTH, YEAR)
MOST_BARS = 80
_UNITS = {1: "second", 60: "minute", 3_600: "hour", DAY: "day", WEEK: "week", MONTH: "month", YEAR: "year"}
_DATES = {DAY: "%b %-d, %Y", MONTH: "%b %Y", YEAR: "%Y"}


def bar_edges(first: int, last: int, clock: tzinfo) -> tuple[int, list[int]]:
    """A round number of seconds per bar, and the second at which each bar begins, followed by the end of the last.

    Days, weeks, months and years are those of the calendar, so they differ a little in length.
    """
    step = next((step for step in STEPS if (last - first) / step < MOST_BARS), YEAR)
    edges = [_bar_start(first, step, clock)]
    while edges[-1] <= last:
        edges.append(bar_end(edges[-1], step, clock))
    return step, edges


def bar_end(start: int, step: int, clock: tzinfo) -> int:
    on_calendar = step in (DAY, WEEK, MONTH, YEAR) and start == _bar_start(start, step, clock)
    return _bar_start(start + step * 3 // 2, step, clock) if on_calendar else start + step


def _bar_start(second: int, step: int, clock: tzinfo) -> int:
    moment = datetime.fromtimestamp(second, clock)
    if step < DAY:
        return second - (moment.hour * 3_600 + moment.minute * 60 + moment.second) % step
    days = {DAY: 0, WEEK: moment.weekday(), MONTH: moment.day - 1, YEAR: moment.timetuple().tm_yday - 1}[step]
    return int((moment.replace(hour=0, minute=0, second=0, fold=0) - timedelta(days)).timestamp())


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
    ends = {second: bar_end(second, step, zone()) for counts in flows.values() for second in counts}
    traces = [
        go.Bar(
            x=[_clock(second) for second in counts],
            y=list(counts.values()),
            width=[(ends[second] - second) * 900 for second in counts],
            offset=step * 50,
            name=style.text(family),
            marker_color=shades.get(family),
            customdata=link and [link(family, second) for second in counts],
            hovertemplate=f"%{{x}}: %{{y:,}} {counted.lower()}",
        )
        for family, counts in flows.items()
    ]
    edges = [_clock(min(ends)), _clock(max(ends.values()))]
    layout = {"barmode": "stack", "legend": style.BELOW | {"traceorder": "normal"}, "showlegend": len(flows) > 1}
    chart = style.figure(traces, height, f"Time ({zone()})", f"{counted} per {_UNITS.get(step, span(step))}", **layout)
    # Plotly would otherwise put ticks at half counts on a short axis.
    few = all(sum(counts.get(second, 0) for counts in flows.values()) < 5 for second in ends)
    if step in _DATES:
        # A bar covers a whole period, so the period's name goes under its middle.
        chart.update_xaxes(ticklabelmode="period", tickformat=_DATES[step], hoverformat=_DATES[step])
    if step == YEAR and edges[1].year - edges[0].year <= 12:
        chart.update_xaxes(dtick="M12")
    return chart.update_xaxes(type="date", range=edges).update_yaxes(dtick=1 if few else None)


def _clock(second: int) -> datetime:
    return local(datetime.fromtimestamp(second, UTC))
