"""Building blocks of the Dash pages, styled like their twins in the templates."""

from collections.abc import Iterable, Sequence
from typing import Any

import plotly.graph_objects as go
from dash import dcc, html
from flask import current_app, g

from app.charts.style import CONFIG


def panel(title: str, *children: Any, hint: str = "", width: str = "col-12", **attributes: Any) -> html.Div:
    heading = [html.H2(title), html.P(hint, className="hint") if hint else None]
    return html.Div(html.Section([*heading, *children], className="panel h-100", **attributes), className=width)


def chart(figure: go.Figure, leads: str = "") -> html.Div:
    """A chart. With `leads`, a name unique on its page, clicking a point opens that point's URL."""
    identity: dict[str, Any] = {"id": {"leads": leads}, "className": "leads"} if leads else {}
    graph = dcc.Graph(figure=figure, config=CONFIG, style={"height": figure.layout.height}, **identity)  # type: ignore[arg-type]
    return html.Div(graph, className="chart", style={"--height": figure.layout.height})


def tile(label: str, value: str, note: str = "", link: str = "") -> Any:
    content = [html.Span(label), html.Strong(value), html.Small(note)]
    return html.A(content, href=link, className="tile") if link else html.Div(content, className="tile")


def tag(text: str, kind: str = "") -> html.Span:
    return html.Span(text, className=f"tag {kind or text}")


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> html.Div:
    """A table whose first column names the row and whose others hold numbers."""

    def line(cell: Any, values: Sequence[Any]) -> html.Tr:
        return html.Tr([cell(value, className="number" if index else "") for index, value in enumerate(values)])

    body = [html.Thead(line(html.Th, headings)), html.Tbody([line(html.Td, row) for row in rows])]
    return html.Div(html.Table(body, className="table table-sm"), className="table-responsive", tabIndex=0)


def remembered(key: str = "always") -> dict[str, Any]:
    """Settings for a control that keeps its choice when the analyst comes back, for as long as `key` is the same."""
    return {"persistence": key, "persistence_type": "session"}


def nothing(sentence: str) -> html.P:
    return html.P(sentence, className="text-body-secondary my-4 text-center")


def dash_page(template: str, **context: Any) -> str:
    """Render a template that places `dash_entry`. What Dash draws there depends on the page's address."""
    g.dash_page = template, context
    return current_app.extensions["dash"].index()
