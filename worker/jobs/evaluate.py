"""Measures a model on a labelled dataset. It raises no incidents."""

from app.store.datasets import open_flows
from app.store.models import loaded
from app.store.runs import add_segment, run_on
from ml.evaluation.metrics import Evaluator
from ml.flows.storage import write_table
from worker.attempt import Attempt


def run(attempt: Attempt) -> None:
    dataset, model, table = attempt.dataset, attempt.model, attempt.scratch / "scored.parquet"
    attempt.stage("Scoring", 0.9)
    fitted = loaded(model)
    evaluator = Evaluator(fitted, fitted.scorer(lambda: open_flows(dataset)))
    flows = write_table(evaluator.scored(attempt.track(open_flows(dataset, names=fitted.reads_names))), table)
    attempt.stage("Measuring", 1.0)
    evaluation = evaluator.evaluation(f"all labelled flows of {dataset.name}")
    with attempt.finishing() as result:
        run = run_on(dataset, "evaluation", model)
        run.evaluation = evaluation.model_dump()
        add_segment(run, table, flows)
        result.update(model=model.id, evaluation=run.id)
