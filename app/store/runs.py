"""A run's scored flows, which live in Parquet and are addressed by row number."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import sqlalchemy as sa
from flask import abort

from app.store import files
from app.store.database import db
from app.store.tables import Dataset, Run, Segment, StoredModel
from ml.flows.storage import read_rows


def run_on(dataset: Dataset, kind: str, model: StoredModel | None) -> Run:
    return Run(
        kind=kind,
        name=f"the test part of {dataset.name}" if kind == "test" else dataset.name,
        dataset_id=dataset.id,
        model_id=model and model.id,
        model_name=model and model.name,
        spellings=dataset.receipt.get("spellings", {}),
        synthetic=dataset.synthetic,
    )


def add_segment(run: Run, file: Path, flows: int) -> None:
    """Append a finished Parquet file to a run."""
    db.session.add(run)
    db.session.flush()
    db.session.add(Segment(run_id=run.id, first_row=run.flows, file=files.keep(file, "flows")))
    run.flows += flows


def flows_at(run: Run, rows: Sequence[int] | np.ndarray, columns: Sequence[str] | None = None) -> pa.Table:
    """The flows at some rows, in the order asked, with whichever of `columns` the run has and a column `row`."""
    rows = np.asarray(rows, dtype=np.int64)
    if not len(rows):
        return pa.table({"row": rows})
    segments = _segments(run, int(rows.min()), int(rows.max()))
    homes = np.searchsorted([segment.first_row for segment in segments], rows, side="right") - 1
    parts = []
    for home in np.unique(homes):
        path, wanted = files.path_of(segments[home].file), rows[homes == home]
        present = columns and [name for name in columns if name in pq.read_schema(path).names]
        parts.append(read_rows(path, wanted - segments[home].first_row, present).append_column("row", pa.array(wanted)))
    table = pa.concat_tables(parts, promote_options="default")
    return table.take(pc.index_in(rows, table["row"].combine_chunks()))


def find_rows(run: Run, columns: Sequence[str], condition: pc.Expression) -> np.ndarray:
    """The rows at which a condition on some of `columns` holds."""
    found = [np.empty(0, dtype=np.int64)]
    for segment in _segments(run, 0, run.flows):
        with pq.ParquetFile(files.path_of(segment.file)) as file:
            at = segment.first_row
            for batch in file.iter_batches(columns=columns):
                numbered = pa.table(batch).append_column("row", pa.array(np.arange(at, at + batch.num_rows)))
                found.append(numbered.filter(condition)["row"].to_numpy())
                at += batch.num_rows
    return np.concatenate(found)


def run_columns(run: Run) -> list[str]:
    return [name for segment in _segments(run, 0, 0) for name in pq.read_schema(files.path_of(segment.file)).names]


def _segments(run: Run, first: int, last: int) -> Sequence[Segment]:
    own = Segment.run_id == run.id
    start = db.session.scalar(sa.select(sa.func.max(Segment.first_row)).where(own, Segment.first_row <= first)) or 0
    query = sa.select(Segment).where(own, Segment.first_row.between(start, last)).order_by(Segment.first_row)
    return db.session.scalars(query).all()


def flow_or_404(run_id: int, row: int) -> tuple[Run, pa.Table]:
    run = db.get_or_404(Run, run_id)
    if row >= run.flows:
        abort(404)
    return run, flows_at(run, [row])
