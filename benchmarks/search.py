"""Reading and searching stored flows: one file of a million, and thousands of a sensor's small files.

Run from the repository's root: python -m benchmarks.search
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.search.flows import FlowSearch
from app.search.results import find
from app.settings import Settings
from app.store import files
from app.store.database import db, migrate, store_app
from app.store.flow_fields import LISTED
from app.store.runs import add_segment, flows_at
from app.store.tables import Run
from ml.flows.dialects import columns_of
from ml.flows.storage import write_table
from ml.flows.table import CORE, IDENTITY

random = np.random.default_rng(0)


def made_up(flows: int) -> pa.Table:
    """As wide as the meter's table."""

    def texts(prefix: str, kinds: int) -> pa.Array:
        return pc.binary_join_element_wise(prefix, pa.array(random.integers(kinds, size=flows)).cast(pa.string()), "")

    columns = {
        "time": pa.array(1_700_000_000_000_000 + np.arange(flows) * 1000, IDENTITY["time"].type),
        "src_ip": texts("10.0.0.", 250),
        "dst_ip": texts("192.0.2.", 250),
        "community_id": texts("1:0123456789", 10**18),
        **{name: random.integers(65536, size=flows, dtype=np.int32) for name in ("src_port", "dst_port", "protocol")},
        **{name: pa.array(random.integers(1000, size=flows)).cast(column.type) for name, column in CORE.items()},
        "alert": np.zeros(flows, bool),
        "score": random.random(flows, np.float32),
        "family": pa.repeat("benign", flows),
    }
    return pa.table(columns | dict.fromkeys(columns_of("flowglass"), pa.nulls(flows, pa.float64())))


def stored(segments: int, flows: int) -> Run:
    run, table = Run(kind="scoring", name="made up"), made_up(flows)
    with files.scratch_folder() as folder:
        write_table([table], folder / "first.parquet")
        for _ in range(segments):
            (folder / "next.parquet").hardlink_to(folder / "first.parquet")
            add_segment(run, folder / "next.parquet", flows)
    db.session.commit()
    return run


def report(what: str, step: Callable[[], object], times: int = 5) -> None:
    seconds = []
    for _ in range(times):
        began = time.process_time()
        step()
        seconds.append(time.process_time() - began)
    print(f"  {what}: {statistics.median(seconds) * 1000:,.0f} ms of processor time")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, store_app(Settings(data_dir=Path(folder))).app_context():
        migrate()
        for segments, flows in ((1, 1_000_000), (2_000, 500)):
            run = stored(segments, flows)
            print(f"{segments:,} files of {flows:,} flows")
            report("50 neighbouring flows", partial(flows_at, run, range(500_000, 500_050), LISTED))
            report("50 scattered flows", partial(flows_at, run, random.integers(run.flows, size=50), LISTED))
            for what, address in (("a page of one host's flows", "10.0.0.9"), ("no match anywhere", "172.16.0.0/12")):
                search = FlowSearch(source=f"run-{run.id}", address=address)
                report(what, partial(find, search, seconds=60), times=3)


if __name__ == "__main__":
    main()
