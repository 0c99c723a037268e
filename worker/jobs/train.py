"""Trains a model, and keeps its scored test flows so that a chart can lead to them."""

from collections.abc import Iterator

import pyarrow as pa

from app.jobs.queue import add_job
from app.store.database import db
from app.store.datasets import open_flows, open_traffic
from app.store.models import add_model
from app.store.runs import add_segment, run_on
from app.store.tables import Dataset
from ml.evaluation.metrics import Evaluator
from ml.flows.storage import write_table
from ml.models.archive import SUFFIX, save_model
from ml.models.train_options import TrainOptions
from ml.training import Trained, train
from worker.attempt import Attempt


def run(attempt: Attempt) -> None:
    request = dict(attempt.job.request)
    then_score = request.pop("then_score", 0)
    dataset, options = attempt.dataset, TrainOptions(**request)
    stream = open_traffic(dataset, pieces=False) if options.reads_names else open_flows(dataset)
    trained = train(stream, dataset.name, options, attempt)
    attempt.stage("Saving", 1.0)
    model_file, table = attempt.scratch / f"model{SUFFIX}", attempt.scratch / "test.parquet"
    trained.model.manifest.synthetic = dataset.synthetic
    save_model(trained.model, trained.report, model_file)
    flows = write_table(tested_flows(dataset, trained), table)
    with attempt.finishing() as result:
        name = f"{'+'.join(options.detectors) or options.recipe} on {dataset.name}"
        model = add_model(name, model_file, trained.model.manifest, trained.report)
        add_segment(run_on(dataset, "test", model), table, flows)
        result["model"] = model.id
        if scored := db.session.get(Dataset, then_score):
            add_job("score", f"Score {scored.name}", attempt.job.user, dataset=scored, model=model)


def tested_flows(dataset: Dataset, trained: Trained) -> Iterator[pa.Table]:
    def tested() -> Iterator[pa.Table]:
        rows, first = trained.test_rows, 0
        stream = open_flows(dataset, names=trained.model.reads_names)
        for batch in map(trained.model.scorer(lambda: open_flows(dataset)).in_context, stream):
            own = rows[(rows >= first) & (rows < first + batch.num_rows)]
            if len(own):
                yield batch.take(own - first)
            first += batch.num_rows

    scorer = trained.model.scorer(tested, capture_order=trained.model.manifest.options["capture_order"])
    return Evaluator(trained.model, scorer).scored(tested())
