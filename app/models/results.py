"""The Dash part of a model's page: how good it is, and what it relies on."""

from typing import Any
from urllib.parse import parse_qs

import dash
import sqlalchemy as sa
from dash import Input, Output, State, dcc, html
from flask import url_for

from app.charts import evaluation as charts
from app.charts import training
from app.charts.dash_components import chart, nothing, panel, remembered, table, tile
from app.charts.explanations import SummaryCharts
from app.store.database import db
from app.store.tables import Run, StoredModel
from app.web import formatting
from ml.flows.table import BENIGN
from ml.models.evaluation_report import EvaluationReport, MetricsView

HALF = "col-xl-6"
HELD_OUT = 0
METRICS = {
    "recall": "Recall (attacks flagged)",
    "false_positive_rate": "False-positive rate",
    "precision": "Precision",
    "accuracy": "Accuracy",
    "f1": "F1",
    "macro_f1": "F1, macro",
    "weighted_f1": "F1, weighted",
    "macro_precision": "Precision, macro",
    "weighted_precision": "Precision, weighted",
    "macro_recall": "Recall, macro",
    "weighted_recall": "Recall, weighted",
    "false_negative_rate": "False-negative rate",
    "mcc": "MCC",
    "roc_auc": "ROC-AUC",
    "average_precision": "Average precision",
}
HEADLINES = {
    "binary": ("recall", "false_positive_rate", "precision", "roc_auc"),
    "multiclass": ("accuracy", "macro_f1", "weighted_f1", "mcc"),
}


def layout(model_id: int, query: str) -> list[Any]:
    model = db.get_or_404(StoredModel, model_id)
    evaluations = db.session.scalars(sa.select(Run).filter_by(model_id=model.id, kind="evaluation").order_by(Run.id))
    choices = {HELD_OUT: "Its own held-out flows"} | {run.id: run.name for run in evaluations}
    asked = parse_qs(query.lstrip("?")).get("rows", [""])[0]
    rows = [{"label": label, "value": key} for key, label in choices.items()]
    chosen = next((key for key in choices if str(key) == asked), HELD_OUT)
    controls = [
        html.Label("Figures on", htmlFor="rows"),
        dcc.Dropdown(rows, chosen, id="rows", clearable=False, className="chooser", **remembered(f"{model.id}{query}")),
        *_switch("View", "view", {"binary": "Binary", "multiclass": "Multiclass"}),
        *_switch("Cells", "cells", {"counts": "Counts", "shares": "Shares"}),
    ]
    return [
        dcc.Store("model", data=model.id),
        html.Div(controls, className="controls"),
        html.Div(id="evaluation"),
        dcc.Store("evaluated"),
        html.Div(id="workings", className="row g-3 mt-0"),
    ]


def _switch(label: str, name: str, choices: dict[str, str]) -> list[Any]:
    """A dropdown, since Dash's radio buttons nest one control in another and so confuse screen readers."""
    first, fixed = next(iter(choices)), {"clearable": False, "searchable": False, **remembered()}
    return [html.Label(label, htmlFor=name), dcc.Dropdown(choices, first, id=name, className="switch", **fixed)]


def add_callbacks(app: dash.Dash) -> None:
    @app.callback(
        Output("evaluation", "children"),
        Output("evaluated", "data"),
        Input("rows", "value"),
        Input("view", "value"),
        Input("cells", "value"),
        State("model", "data"),
        State("evaluated", "data"),
    )
    def evaluation(rows: int, view: str, cells: str, model_id: int, evaluated: bool | None) -> tuple[list[Any], Any]:
        model = db.get_or_404(StoredModel, model_id)
        if rows == HELD_OUT:
            run = db.session.scalar(sa.select(Run).filter_by(model_id=model.id, kind="test"))
            figures, baseline = model.report["evaluation"], model.report["baseline"]
        else:
            run = db.get_or_404(Run, rows)
            figures, baseline = run.evaluation, None
        kind = "binary" if view == "binary" else "multiclass"
        compared = getattr(EvaluationReport.model_validate(baseline), kind) if baseline else None
        shown = _evaluation(EvaluationReport.model_validate(figures), kind, compared, run, shares=cells == "shares")
        return shown, dash.no_update if evaluated else True

    @app.callback(
        Output("workings", "children"), Input("evaluated", "data"), State("model", "data"), prevent_initial_call=True
    )
    def workings(_evaluated: bool, model_id: int) -> list[Any]:
        """They lie below the evaluation, so they wait for it."""
        return _workings(db.get_or_404(StoredModel, model_id))

    @app.callback(Output("attention", "children"), Input("attended", "value"), State("model", "data"))
    def attention(family: str, model_id: int) -> list[Any]:
        return [
            html.Div(
                [
                    html.H3(summary["title"]),
                    chart(training.attention_bars(summary["labels"], summary["classes"][family])),
                ],
                className=HALF,
            )
            for summary in db.get_or_404(StoredModel, model_id).report["attention"]
            if family in summary["classes"]
        ]

    shown = (Input("shap-pathway", "value"), Input("shap-family", "value"), State("model", "data"))

    @app.callback(
        Output("shap-charts", "children"), Output("shap-feature", "options"), Output("shap-feature", "value"), *shown
    )
    def shap(pathway: int, family: str, model_id: int) -> tuple[list[Any], list[dict[str, Any]], int]:
        summary, plots = _shap_of(model_id, pathway, family)
        explainer, flows = summary.get("explainer", "KernelSHAP"), formatting.count(plots.flows, "validation flow")
        hint = f"{explainer} on {flows}, each a dot. Right pushes toward an alert."
        if not summary.get("families"):
            hint += " This model's file does not name their families; one trained now does."
        figures = [html.Div(chart(figure), className=HALF) for figure in (plots.bars(), plots.beeswarm())]
        options = [{"label": plots.names[at], "value": at} for at in plots.order]
        return [html.P(hint, className="hint"), *figures], options, plots.order[0]

    @app.callback(Output("shap-dependence", "children"), Input("shap-feature", "value"), *shown)
    def dependence(feature: int, pathway: int, family: str, model_id: int) -> Any:
        return chart(_shap_of(model_id, pathway, family)[1].dependence(feature))


def _evaluation(
    evaluation: EvaluationReport, kind: str, baseline: MetricsView | None, run: Run | None, *, shares: bool
) -> list[Any]:
    view: MetricsView = getattr(evaluation, kind)
    origin = f"These figures come from {formatting.count(evaluation.flows, 'flow')}: {evaluation.rows}."
    if evaluation.seen:
        origin += f" The model was trained on flows with the same inputs as {evaluation.seen:,} of them."
    if [row.name for row in view.classes if row.support] == [BENIGN]:
        flagged = tile("Flows flagged", formatting.share(evaluation.binary.metrics["false_positive_rate"]))
        origin += " None is labelled as an attack; evaluate the model on labelled flows for its other figures."
        return [html.P(origin, id="origin"), html.Div([flagged], className="tiles")]
    tiles = [
        tile(METRICS[name], _figure(view, name), f"trees baseline: {_figure(baseline, name)}" if baseline else "")
        for name in HEADLINES[kind]
    ]
    metrics = [
        [label, _figure(view, name), *([_figure(baseline, name)] if baseline else [])]
        for name, label in METRICS.items()
        if name in view.metrics
    ]
    rankings = view.rankings
    if kind == "multiclass":
        rankings = rankings | {row.name: row.ranking for row in view.classes if row.ranking}
    if baseline and baseline.rankings:
        rankings = rankings | {"trees baseline": next(iter(baseline.rankings.values()))}
    matrix = charts.confusion_matrix(view, shares=shares, links=_cell_links(view, kind, run) if run else None)
    # Many classes need the page's whole width.
    width = "col-12" if len(view.labels) > charts.FEW_CLASSES else HALF
    hint = "Click a cell to open its flows." if run else "To open a cell's flows, evaluate the model on a dataset."
    panels = [panel("Confusion matrix", chart(matrix, "confusion"), hint=hint, width=width, id="confusion")]
    panels.append(panel("By class", _class_table(view, baseline)))
    for title, draw, hint in (
        ("Precision and recall", charts.precision_recall_curves, "Average precision is in brackets."),
        ("ROC", charts.roc_curves, "The area under each curve is in brackets."),
    ):
        curves = chart(draw(rankings)) if rankings else nothing("A curve needs two classes.")
        panels.append(panel(title, curves, hint=hint, width=width))
    hint = "Rates and areas are means over the classes." if kind == "multiclass" else ""
    figures = table(["", "This model", *["Trees"] * bool(baseline)], metrics)
    panels.insert(1 if width == HALF else len(panels), panel("Metrics", figures, hint=hint, width=HALF))
    hint = "A pathway is one of the model's detectors. A flow alerts when any of them passes its own threshold."
    panels.append(panel("Which pathway caught what", chart(charts.pathways(evaluation)), hint=hint, width="col-xl"))
    # Under the same key React would keep the charts, and Plotly would draw each at its old width and then again.
    grid = html.Div(panels, className="row g-3", key=width)
    return [html.P(origin, id="origin"), html.Div(tiles, className="tiles"), grid]


def _figure(view: MetricsView, name: str) -> str:
    value = view.metrics.get(name)
    is_share = not name.endswith(("f1", "mcc", "roc_auc", "average_precision"))
    return formatting.share(value) if is_share else formatting.decimal(value)


def _class_table(view: MetricsView, baseline: MetricsView | None) -> Any:
    theirs = {row.name: row.f1 for row in baseline.classes} if baseline else {}
    headings = ["Class", "Flows", "Alerted", "Precision", "Recall", "ROC-AUC", "Average precision", "F1"]
    rows = [
        [
            row.name,
            formatting.count(row.support),
            *map(formatting.share, (row.alerted, row.precision, row.recall)),
            *map(
                formatting.decimal,
                (row.ranking.roc_auc, row.ranking.average_precision) if row.ranking else (None, None),
            ),
            formatting.decimal(row.f1),
            *[formatting.decimal(theirs.get(row.name))] * bool(baseline),
        ]
        for row in view.classes
        if row.support
    ]
    return table(headings + ["F1 of trees"] * bool(baseline), rows)


def _cell_links(view: MetricsView, kind: str, run: Run) -> list[list[str]]:
    def link(true: str, said: str) -> str:
        binary = {"attack": int(true != BENIGN), "alert": int(said != BENIGN)}
        cell: dict[str, Any] = binary if kind == "binary" else {"truth": true, "family": said}
        return url_for("search.run", run_id=run.id, **cell)

    return [[link(true, said) for said in view.labels] for true in view.labels]


def _workings(model: StoredModel) -> list[Any]:
    report, panels = model.report, []
    if report["attention"]:
        classes = list(report["attention"][0]["classes"])
        chooser = dcc.Dropdown(
            classes, classes[-1 if len(classes) < 2 else 1], id="attended", clearable=False, className="chooser"
        )
        panels.append(
            panel(
                "Attention",
                html.Div([html.Label("Class", htmlFor="attended"), chooser], className="controls"),
                html.Div(id="attention", className="row"),
                hint="Read from the network's own attention layers, averaged over a class's validation flows.",
            )
        )
    columns = [feature["column"] for feature in model.manifest["features"]]
    if report["shap"]:
        panels.append(_shap_panel(report["shap"]))
    if selection := report["selection"]:
        kept, offered = len(selection["kept"]), len(selection["importances"])
        hint = f"The {selection['selector']} selector kept {kept} of {offered}, in blue."
        parts = [
            html.Div(chart(each), className="col-xl-4 flex-grow-1") for each in training.selected_features(selection)
        ]
        panels.append(panel("Selected features", html.Div(parts, className="row"), hint=hint))
    else:
        panels.append(
            panel("Selected features", html.P(f"No selector was used: the model reads {len(columns)} features."))
        )
    for learner, epochs in report["history"].items():
        panels.append(panel(f"Training curves: {learner}", chart(training.loss_curves(epochs)), width=HALF))
    return panels


def _shap_panel(summaries: list[dict[str, Any]]) -> Any:
    def chooser(label: str, name: str, choices: dict[Any, str]) -> list[Any]:
        options = [{"label": text, "value": key} for key, text in choices.items()]
        dropdown = dcc.Dropdown(options, next(iter(choices), None), id=name, clearable=False, className="chooser")
        return [html.Label(label, htmlFor=name), dropdown]

    families = {"": "All", **{family: family for family in sorted(summaries[0].get("families", []))}}
    pathways = {at: summary["pathway"] for at, summary in enumerate(summaries)}
    return panel(
        "SHAP summary",
        html.Div(
            [*chooser("Pathway", "shap-pathway", pathways), *chooser("Family", "shap-family", families)],
            className="controls",
        ),
        html.Div(id="shap-charts", className="row"),
        html.Div(chooser("How the weight depends on", "shap-feature", {}), className="controls mt-3"),
        html.Div(id="shap-dependence"),
        id="shap",
    )


def _shap_of(model_id: int, pathway: int, family: str) -> tuple[dict[str, Any], SummaryCharts]:
    model = db.get_or_404(StoredModel, model_id)
    summary = model.report["shap"][pathway]
    return summary, SummaryCharts(summary, model.manifest["features"], family)
