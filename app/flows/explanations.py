"""A stored flow's explanations, worked out on first request and kept."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from app.store.database import db
from app.store.models import loaded
from app.store.runs import find_rows, flows_at
from app.store.tables import Explanation, Run
from ml.errors import InputError
from ml.explain.flow import Method, explain
from ml.explain.subject import earlier_flows
from ml.flows.storage import ROW_GROUP
from ml.model import Model


def explanation(run: Run, row: int, method: Method) -> dict[str, Any]:
    if stored := db.session.get(Explanation, (run.id, row, method)):
        return stored.content
    if run.model is None:
        raise InputError("The model that scored this flow has been deleted, so there is nothing to explain it with.")
    model, flow = loaded(run.model), flows_at(run, [row])
    content = explain(model, flow, method, run.spellings, window_before(run, model, flow))
    db.session.add(Explanation(run_id=run.id, row=row, method=method, content=content))
    try:
        db.session.commit()
    except sa.exc.IntegrityError:
        # Someone else asked at the same time. Explanations are seeded, so theirs is the same.
        db.session.rollback()
    return content


def window_before(run: Run, model: Model, flow: pa.Table) -> pa.Table | None:
    """The earlier flows that a windowed model read together with this one."""
    if not model.windowed or "time" not in flow.column_names:
        return None
    host = flow["src_ip"][0].as_py() if "src_ip" in flow.column_names else None
    rows = find_rows(run, ["src_ip"], pc.field("src_ip") == host) if host else np.arange(run.flows)

    def batches() -> Iterator[pa.Table]:
        return (flows_at(run, rows[start : start + ROW_GROUP]) for start in range(0, len(rows), ROW_GROUP))

    return earlier_flows(model, flow, int(np.searchsorted(rows, flow["row"][0].as_py())), batches)
