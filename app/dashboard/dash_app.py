"""One Dash app, drawn inside Jinja pages so that all pages share their frame, forms and stylesheet."""

import re
from typing import Any

import dash
from dash import ALL, Input, Output, ctx, dcc, html
from dash.exceptions import PreventUpdate
from flask import Flask, abort, g, render_template
from markupsafe import Markup

from app.accounts import access
from app.dashboard import overview
from app.models import results
from app.web.forms import local_url


class _Embedded(dash.Dash):
    def interpolate_index(self, **parts: Any) -> str:  # type: ignore[override]
        if "dash_page" not in g:
            abort(404)
        template, context = g.dash_page
        scripts = Markup(parts["config"] + parts["scripts"] + parts["renderer"])
        entry = Markup(f"<div data-charts>{parts['app_entry']}</div>")
        return render_template(template, dash_entry=entry, dash_scripts=scripts, **context)


def add_dash(server: Flask) -> dash.Dash:
    before = set(server.view_functions)
    app = _Embedded(
        __name__,
        server=server,  # type: ignore[arg-type]
        url_base_pathname="/dash/",
        suppress_callback_exceptions=True,
        update_title=None,
        include_pages_meta=False,
        add_log_handler=False,
    )
    access.declare(server, set(server.view_functions) - before, access.VIEWER)
    server.extensions["dash"] = app
    app.layout = html.Div([dcc.Location("address"), dcc.Location("leave", refresh=True), html.Div(id="content")])

    @app.callback(Output("content", "children"), Input("address", "pathname"), dash.State("address", "search"))
    def draw(path: str, query: str) -> Any:
        model = re.fullmatch(r"/models/(\d+)", path)
        return results.layout(int(model[1]), query) if model else overview.layout(query)

    @app.callback(Output("leave", "href"), Input({"leads": ALL}, "clickData"), prevent_initial_call=True)
    def follow(_clicks: list[Any]) -> str:
        """A point's `customdata` is the page that lists what it counts."""
        point = (ctx.triggered[0]["value"] or {"points": [{}]})["points"][0]
        if not point.get("customdata"):
            raise PreventUpdate
        return local_url(point["customdata"])

    overview.add_callbacks(app)
    results.add_callbacks(app)
    return app
