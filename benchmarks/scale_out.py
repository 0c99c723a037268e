"""One scoring job on one worker and on two, each worker held to one core.

    python -m benchmarks.scale_out MODEL FILE [--flows N]

The file's flows are repeated until there are N. Times run from the job's submission to its end, with all start-up.
"""

import argparse
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import psutil
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from app.jobs import queue
from app.settings import Settings
from app.store import files
from app.store.database import db, migrate, settings, store_app
from app.store.datasets import new_dataset
from app.store.models import add_model
from app.store.tables import Dataset, Incident, Segment, StoredModel
from app.store.workers import all_workers
from ml.flows.readers import read_flows
from ml.flows.storage import write_table
from ml.models.archive import load_model, load_report


def repeated(file: Path, flows: int) -> Iterator[pa.Table]:
    """Each repeat follows the last in time."""
    table = pa.concat_tables(read_flows([file]))
    for repeat, start in enumerate(range(0, flows, table.num_rows)):
        batch = table.slice(0, flows - start)
        if "time" in table.column_names:
            first, last = pc.min_max(table["time"]).as_py().values()
            later = pc.add(batch["time"], (last - first) * repeat).cast(table["time"].type)
            batch = batch.set_column(table.column_names.index("time"), "time", later)
        yield batch


def until(check: Callable[[], object]) -> None:
    while not check():
        db.session.expire_all()
        time.sleep(0.25)


def score(dataset: Dataset, model: StoredModel, cores: list[int]) -> tuple[float, str]:
    """The job's seconds, and a digest of its flows and incidents."""
    with ExitStack() as stack:
        workers = []
        for core in cores:
            command = ["taskset", "--cpu-list", str(core), sys.executable, "-m", "worker"]
            workers.append(stack.enter_context(subprocess.Popen(command, env=os.environ | settings().as_environment())))
            stack.callback(workers[-1].terminate)
        until(lambda: len(all_workers()) == len(cores))
        time.sleep(2)
        job = queue.submit("score", "Score", "benchmark", dataset=dataset, model=model)
        until(lambda: not job.is_active)
        assert job.state == "done" and job.finished, job.error
        time.sleep(0.5)
        # Jobs are the children of the process that a worker forks them from.
        used = [sum(sum(each.cpu_times()[2:4]) for each in psutil.Process(w.pid).children()) for w in workers]
    seconds, run = (job.finished - job.created).total_seconds(), job.result["run"]
    digest = hashlib.sha256(files.read(db.session.scalars(sa.select(Segment.file).filter_by(run_id=run)).one()))
    incidents = sa.select(Incident.title, Incident.members).filter_by(run_id=run).order_by(Incident.id)
    digest.update(repr(db.session.execute(incidents).all()).encode())
    # Or the next workers would begin by explaining them.
    db.session.execute(sa.delete(Incident))
    db.session.commit()
    print(
        f"{len(cores)} worker(s): {seconds:.1f} s, {job.result['flows'] / seconds:,.0f} flows/s, "
        f"CPU {' + '.join(f'{each:.1f}' for each in used)} s, {job.result['incidents']} incidents"
    )
    return seconds, digest.hexdigest()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("file", type=Path)
    parser.add_argument("--flows", type=int, default=2_000_000)
    given, cores = parser.parse_args(), sorted(os.sched_getaffinity(0))[:2]
    embedded: dict[str, Any] = {"database_url": "", "broker_url": "", "files": ""}
    with tempfile.TemporaryDirectory() as folder, store_app(Settings(data_dir=Path(folder), **embedded)).app_context():
        migrate()
        table, copy = Path(folder, "flows.parquet"), shutil.copyfile(given.model, Path(folder, "model.flowglass"))
        dataset = new_dataset("flows")
        dataset.receipt = {"flows": write_table(repeated(given.file, given.flows), table)}
        dataset.file, dataset.state = files.keep(table, "flows"), "ready"
        model = add_model("model", copy, load_model(copy).manifest, load_report(copy))
        db.session.commit()
        (one, alone), (two, shared) = score(dataset, model, cores[:1]), score(dataset, model, cores)
    print(
        f"Two workers are {one / two:.2f} times as fast. The results are {'equal' if alone == shared else 'UNEQUAL'}."
    )
    sys.exit(alone != shared)


if __name__ == "__main__":
    main()
