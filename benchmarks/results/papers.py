"""The papers' own experiments: each is a study, run with that paper's recipe."""

from typing import Any

from app.studies.cell_text import cell_parts
from benchmarks.results.markdown import Rows
from benchmarks.results.recipes import WITHHELD
from benchmarks.results.run import CIC_TRAIN, UNSW_TRAIN, Run
from ml.runtime.progress import Progress
from ml.studies.options import options_for
from ml.studies.result import ResultTable, StudyReport
from ml.studies.runner import StudyInput, run_study

CAPTURES = {"benign": "captures/benign", "attack": "captures/attacks"}
# Each study's labelled flows, its other sources and its options.
STUDIES: dict[str, tuple[str, dict[str, str], dict[str, Any]]] = {
    "unseen": (CIC_TRAIN, {}, {"recipe": "hybrid", "withhold": WITHHELD, "false_alarms": 0.04}),
    "cross-domain": (CIC_TRAIN, {"target": UNSW_TRAIN}, {"recipe": "sequence"}),
    "selection": (UNSW_TRAIN, {}, {"recipe": "ensemble", "folds": 3}),
    "balancing": (UNSW_TRAIN, {}, {"recipe": "lenet-lstm", "folds": 3}),
    "packet-loss": (CIC_TRAIN, CAPTURES, {"recipe": "lenet-lstm"}),
}


def study(run: Run, name: str) -> dict[str, Any]:
    flows, sources, options = STUDIES[name]
    others = {role: [StudyInput(file, run.paths(file))] for role, file in sources.items()}
    data, steps = StudyInput(flows, run.paths(flows)), run.path("steps", name)
    return run_study(name, data, others, options_for(name)(**options), steps, Progress()).model_dump(mode="json")


def _tables(run: Run, name: str) -> dict[str, dict[str, dict[str, str]]]:
    """A study's tables by title, with each cell's text by its row's name and its column's title."""
    found = {}
    for table in StudyReport(**run.step(study, name)).items:
        if isinstance(table, ResultTable):
            rows = [
                {title: _text(*cell_parts(cell, form)) for cell, (title, form) in zip(row, table.columns, strict=True)}
                for row in table.rows
            ]
            found[table.title] = {str(next(iter(row.values()))): row for row in rows}
    return found


def _text(figure: str, detail: str) -> str:
    return f"{figure} ({detail})" if " to " in detail else f"{figure} {detail}".strip()


def _chosen(rows: dict[str, dict[str, str]], heading: str, columns: list[str]) -> Rows:
    yield [heading, *columns]
    for name, row in rows.items():
        yield [name, *(row.get(column, "") for column in columns)]


def zero_day(run: Run) -> Rows:
    columns = ["Withheld detected", *WITHHELD, "Benign flagged", "ROC-AUC"]
    return _chosen(_tables(run, "unseen")["Against the baselines"], "Detector", columns)


def cross_domain(run: Run) -> Rows:
    scores = next(iter(_tables(run, "cross-domain").values()))
    return _chosen(scores, "Model", ["Binary accuracy", "Accuracy", "Attacks flagged", "Benign flagged", "ROC-AUC"])


def selection(run: Run) -> Rows:
    tables = _tables(run, "selection")
    rows = {
        name: scores | tables["Selections"].get(name, {}) | {"p": _p_value(tables, name)}
        for name, scores in tables["Scores"].items()
    }
    columns = ["Features kept", "Best fitness", "Time", "Median VIF", "Arg-max accuracy", "p", "Accuracy"]
    return _chosen(rows, "Selector", columns)


def balancing(run: Run) -> Rows:
    tables = _tables(run, "balancing")
    classes, rows = tables["Recall of each rare class"], {}
    for name, scores in tables["Scores"].items():
        recalls = {f"{kind} ({row['Test flows']})": row[name].partition(" ")[0] for kind, row in classes.items()}
        rows[name] = recalls | tables["Rare-class recall"][name] | scores
    return _chosen(rows, "Balancer", [*recalls, "Against none", "p", "Arg-max accuracy"])


def _p_value(tables: dict[str, dict[str, dict[str, str]]], name: str) -> str:
    return tables["Paired differences"].get(name, {}).get("Arg-max accuracy: p", "")


def packet_loss(run: Run) -> Rows:
    rows = _tables(run, "packet-loss")["Flows flagged"]
    return _chosen(rows, "Packets", list(rows["Recall"])[1:])
