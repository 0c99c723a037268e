"""Reports on a flow and on an incident. They take a study's shape, and so have its HTML, CSV and PNG exports."""

import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from werkzeug.exceptions import NotFound

from app.explanations.flows import StoredFlow, stored_flow
from app.explanations.incidents import shap_summary
from app.explanations.reasons import flow_reason, reason_of, strongest_row
from app.explanations.similar import similar_flows
from app.explanations.what_if import comparison
from app.store.database import db, now
from app.store.runs import flows_at
from app.store.tables import Incident, Run
from app.triage.changes import summary
from app.triage.direction import technique_of
from app.web import formatting
from ml.correlation.incidents import SEVERITIES
from ml.errors import InputError
from ml.explain.background import NOMINAL_COLUMNS
from ml.explain.flow import POOR_FIT
from ml.explain.reason import Reason
from ml.flows.table import BENIGN, PIECES, plain_name
from ml.models.calibration import THRESHOLD
from ml.studies.result import Axis, CellFormat, Chart, ResultTable, Series, StudyReport, bars, table

SHOWN = 15
_FLOW_HEADINGS = ("Began", "Client", "Server", "Duration", "Community ID")
Items = Iterator[ResultTable | Chart]

log = logging.getLogger(__name__)


def flow_report(flow: StoredFlow, incident: Incident | None) -> StudyReport:
    fields, reason = flow.shown_fields, flow_reason(flow, incident)
    facts = {
        "Family": fields["family"] if fields["alert"] else "No alert",
        "Nearest family": reason.nearest_family,
        "Score": None if fields["score"] is None else _score(fields["score"], fields["pathway"]),
        "Incident": incident and f"{incident.id}: {incident.title}",
        **dict(zip(_FLOW_HEADINGS, _flow_cells(fields), strict=True)),
        "Service": fields.get("service"),
        "Name": fields.get("name"),
        **_origin(flow.run),
    }
    notes, items = [reason.sentence], [_facts(facts), *_cues(reason, "This flow")]
    items += _explained(lambda: _explanations(flow, incident), notes)
    return _result(f"Row {flow.row} of {flow.run.name}", notes, items)


def incident_report(incident: Incident) -> StudyReport:
    reason, hint = reason_of(incident), technique_of(incident)
    facts = {
        "Family": incident.family,
        "Nearest family": reason.nearest_family,
        "ATT&CK": hint and f"Consistent with {hint.technique} {hint.name} ({hint.tactic} {hint.tactic_name})",
        "Severity": SEVERITIES[incident.severity],
        "State": incident.state,
        "Verdict": incident.verdict or "none yet",
        "Owner": incident.owner or "nobody",
        "Flows": formatting.count(incident.flows),
        "Top score": _score(incident.score, incident.pathway),
        "First seen": _moment(incident.first_seen),
        "Last seen": _moment(incident.last_seen),
        "Sources": _hosts(incident, "source", incident.source_count),
        "Targets": _hosts(incident, "target", incident.target_count),
        "Domains": ", ".join(incident.domains),
        "Indicators": ", ".join(incident.indicators),
        "Signs": "; ".join(f"{sign} ({weight:+.2f})" for sign, weight in incident.parts.items()),
        "Next step": incident.next_step,
        "Busiest ports": ", ".join(map(str, incident.ports[:SHOWN])),
        **_origin(incident.run),
    }
    changes = [event.change for event in reversed(incident.history)]
    history = [[_moment(each.created), each.user, summary(each, counted=False), each.note] for each in changes]
    flows = flows_at(incident.run, [row for row, _ in incident.alerts]).to_pylist()
    notes = [reason.sentence]
    items = [
        _facts(facts),
        *_cues(reason, "Strongest flow"),
        _texts(
            "History",
            ["When", "Who", "What", "Note"],
            [[_moment(incident.created), "Flowglass", "raised", ""], *history],
        ),
    ]
    if rows := [[each["row"], *_flow_cells(each)] for each in flows]:
        items.append(_texts("Strongest flows", ["Row", *_FLOW_HEADINGS], rows))
    if (row := strongest_row(incident)) is not None:
        items += _explained(lambda: _summary(incident), notes)
        items += _explained(lambda: _explanations(stored_flow(incident.run_id, row), incident), notes)
    return _result(f"Incident {incident.id}: {incident.title}", notes, items)


def _result(title: str, notes: list[str], items: list[Any]) -> StudyReport:
    notes = [*dict.fromkeys(notes), f"Written by Flowglass at {_moment(now())}."]
    return StudyReport(study="report", title=title, protocol=notes, items=items)


def _explained(make: Callable[[], Items], notes: list[str]) -> list[ResultTable | Chart]:
    """The parts that could be made, with a note about the rest: a report is still useful without its model."""
    made: list[ResultTable | Chart] = []
    try:
        made.extend(make())
    except InputError as error:
        notes.append(str(error))
    except NotFound:
        notes.append("Its strongest flow is no longer stored.")
    except Exception:
        db.session.rollback()
        log.exception("An explanation for a report failed.")
        notes.append("Some explanations failed; the details are in the server's output.")
    return made


def _summary(incident: Incident) -> Items:
    found = shap_summary(incident)
    means, names = np.mean(found["weights"], axis=0), [plain_name(each["column"]) for each in found["features"]]
    weights = {names[at]: means[at] for at in np.argsort(-np.abs(means))}
    note = (
        f"Mean {found['explainer']} values of the {found['pathway']} pathway over {len(found['weights'])} of its flows."
    )
    yield _pushes("SHAP summary", weights, found["scale"], note)


def _explanations(flow: StoredFlow, incident: Incident | None) -> Items:
    shap = flow.explanation("shap")
    note = (
        f"{shap['explainer']} of row {flow.row} on the {shap['explains']} pathway: from {shap['base']:.2f} for benign "
        f"flows to {shap['output']:.2f}, against a threshold of {shap['threshold']:.2f}."
    )
    if (pieces := len(flow.fields.get(PIECES) or ())) > 1:
        note += (
            f" The model reads this flow as {pieces} pieces, as CICIDS2017 would cut it, and these figures are of "
            f"piece {flow.subject.piece + 1}."
        )
    weights = {f"{each['name']} = {each['shown']}": each["weight"] for each in shap["features"]}
    yield _pushes("SHAP", weights, shap["scale"], note)
    lime = flow.explanation("lime")
    note = f"The local model's fit is R² = {lime['fit']:.2f}, on neighbours that it was not fitted on."
    if lime["fit"] < POOR_FIT:
        yield _texts("LIME", ["Fit"], [[f"{note} That is too poor to rank features by."]])
    else:
        yield _pushes("LIME", {each["condition"]: each["weight"] for each in lime["features"]}, lime["scale"], note)
    agreed = flow.consensus()
    ranks: list[tuple[str, CellFormat]] = [(method, "count") for method in agreed.methods]
    rows: list[list[Any]] = [[name, *places] for name, places in agreed.ranks.items()]
    note = f"{agreed.sentence} The figures are ranks in each method's top five."
    yield table("Where the methods agree", [("Feature", "text"), *ranks], rows, note)
    yield from _inside(flow)
    compared = comparison(flow)
    rows = [[each.name, each.shown, each.benign_shown] for each in compared.fields[: compared.leading]]
    yield _texts("Nearest benign flow", ["Feature", "This flow", "That flow"], rows, compared.sentence)
    if similar := similar_flows(flow, incident):
        rows = [
            [f"{each.incident.id}: {each.incident.title}", f"{each.alike:.0%}", each.incident.verdict or "none yet"]
            for each in similar
        ]
        yield _texts("Similar past flows", ["Incident", "Features alike", "Verdict"], rows)
    columns: list[tuple[str, CellFormat]] = [("Column", "text"), ("Value", "number"), ("Unit", "text")]
    rows = [[each["column"], _value(each), each["unit"], each["usual"], each["weight"]] for each in shap["features"]]
    note = f"Every feature of row {flow.row}. A weight is its effect on the {shap['scale']}."
    yield table("SHAP values", [*columns, ("Nine in ten benign flows", "text"), ("Weight", "number")], rows, note)


def _value(feature: dict[str, Any]) -> Any:
    """A number that names something, such as a port, takes no separator of thousands."""
    return feature["shown"] if feature["name"] in NOMINAL_COLUMNS and feature["value"] is not None else feature["value"]


def _inside(flow: StoredFlow) -> Items:
    for layer in flow.attention:
        strongest = dict(sorted(zip(layer["labels"], layer["weights"], strict=True), key=lambda one: -one[1])[:SHOWN])
        axis = Axis(title="Share of attention", format="share")
        note = "Where a network looked, which need not be what moved the score."
        yield bars(f"Attention: {layer['title']}", axis, strongest, {"weight": [*strongest.values()]}, note)
    if flow.learners:
        rows = [[each["learner"], f"{each['weight']:.0%}", each["answer"]] for each in flow.learners]
        yield _texts("Learners", ["Learner", "Weight", "Its own answer"], rows, "The one that decided comes first.")
    if flow.window:
        weights = {f"Row {each['row']}, {each['back']} before": each["weight"] for each in flow.window}
        yield _pushes("Earlier flows", weights, "raw score", "Each against ordinary benign flows in its place.")
    if errors := {each["name"]: each["weight"] for each in flow.errors[:SHOWN]}:
        axis = Axis(title="Share of the autoencoder's error", format="share")
        yield bars("Reconstruction", axis, errors, {"share": [*errors.values()]})


def _pushes(title: str, weights: dict[str, float], scale: str, note: str) -> Chart:
    labels = list(weights)[:SHOWN]
    series = [
        Series(name=name, shade=shade, x=[weights[label] if sign * weights[label] > 0 else None for label in labels])
        for name, shade, sign in (("toward an alert", "attack", 1), ("away from one", BENIGN, -1))
    ]
    axis = Axis(title=f"Effect on the {scale}")
    return Chart(kind="stacked bars", title=title, note=note, x=axis, labels=labels, series=series)


def _cues(reason: Reason, heading: str) -> Items:
    if rows := [[cue.name, f"{cue.shown}, {cue.standing}", cue.benign, cue.meaning] for cue in reason.features]:
        yield _texts("Why it fired", ["Feature", heading, "Nine in ten benign flows", "Meaning"], rows)


def _texts(title: str, headings: list[str], rows: Iterable[list[Any]], note: str = "") -> ResultTable:
    cells = (["" if cell is None else str(cell) for cell in row] for row in rows)
    return table(title, [(heading, "text") for heading in headings], cells, note)


def _facts(facts: dict[str, Any]) -> ResultTable:
    return _texts("Facts", ["Fact", "Value"], ([name, value] for name, value in facts.items() if value))


def _flow_cells(flow: dict[str, Any]) -> list[str | None]:
    ends = [(flow.get(f"{side}_ip"), flow.get(f"{side}_port")) for side in ("src", "dst")]
    endpoints = [None if end == (None, None) else formatting.endpoint(*end) for end in ends]
    return [_moment(flow.get("time")), *endpoints, formatting.span(flow.get("duration")), flow.get("community_id")]


def _origin(run: Run) -> dict[str, str | None]:
    model = f"{run.model_name} ({f'number {run.model_id}' if run.model_id else 'deleted'})"
    return {"From": formatting.source(run), "Model": run.model_name and model}


def _score(score: float, pathway: str | None) -> str:
    return f"{formatting.score(score)} against a threshold of {THRESHOLD:.2f}" + (
        f", by the {formatting.pathways(pathway)}" if pathway else ""
    )


def _hosts(incident: Incident, side: str, count: int) -> str:
    listed = [host.address for host in incident.hosts if host.side == side][:SHOWN]
    return ", ".join(listed) + f" and {count - len(listed):,} more" * (count > len(listed))


def _moment(time: Any) -> str | None:
    return time and f"{formatting.moment(time)} {formatting.zone()}"
