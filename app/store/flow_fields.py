"""A flow's identity and core, as the API and the exports give them."""

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import AwareDatetime, BaseModel

from app.store.tables import Run
from ml.flows import table

LISTED = (*table.IDENTITY, *table.CORE, "service", "name", "label", "truth", "alert", "score", "family", "pathway")
"""The columns of a list of flows."""


class FlowFields(BaseModel):
    """What its source does not record is None."""

    time: AwareDatetime | None = None
    src_ip: str | None = None
    src_port: int | None = None
    dst_ip: str | None = None
    dst_port: int | None = None
    protocol: int | None = None
    community_id: str | None = None
    service: str | None = None
    name: str | None = None
    duration: float | None = None
    src_packets: int | None = None
    dst_packets: int | None = None
    src_bytes: int | None = None
    dst_bytes: int | None = None


def without_empty_scores(flows: pa.Table, run: Run) -> pa.Table:
    """Flows with no `family` or `score` where neither a model nor a behaviour gave them one.

    They are stored as benign with a score of 0, which would read as a finding that they are harmless.
    """
    # A sensor goes on without its model when that cannot read the flows.
    if not flows.num_rows or (run.model_name and run.kind != "sensor"):
        return flows
    unscored = pc.and_not(pc.equal(flows["score"], 0), flows["alert"])
    for name in ("family", "score"):
        flows = flows.set_column(flows.column_names.index(name), name, pc.if_else(unscored, None, flows[name]))
    return flows
