"""What real traffic costs to store, for the sizing guide: python -m benchmarks.sizing

Captures of ordinary devices are metered and scored with all their columns, and written as a sensor writes them.
"""

import tempfile
from pathlib import Path

import pyarrow as pa

from benchmarks.field import FIELD, recordings
from benchmarks.speed.timing import heading, row
from ml.events.storage import in_time_order, write_events
from ml.flows.storage import write_table
from ml.pipeline.files import Scoring

ZEEK_DAY = FIELD / "benign" / "ubuntu-day"


def measure(name: str, recorded: list[Path]) -> None:
    flows: list[pa.Table] = []
    events: list[pa.Table] = []
    for path in recorded:
        flows += Scoring([path], on_events=events.append)
    with tempfile.TemporaryDirectory() as folder:
        flow_file, event_file = Path(folder, "flows.parquet"), Path(folder, "events.parquet")
        flow_count = write_table([pa.concat_tables(flows).combine_chunks()], flow_file)
        event_count = write_events([in_time_order(events)], event_file)
        sizes = flow_file.stat().st_size, event_file.stat().st_size
    each = (event_count / flow_count, sizes[0] / flow_count, sizes[1] / event_count, sum(sizes) / flow_count)
    row(name, f"{flow_count:,}", f"{each[0]:.2f}", *(f"{size:.0f}" for size in each[1:]))


def main() -> None:
    benign = [FIELD / case["name"] for case in recordings() if case["kind"] == "benign"]
    captures = [path for path in benign if path.suffix.startswith(".pcap") and "top-sites" not in path.name]
    heading("Stored bytes", "Source", "Flows", "Events a flow", "A flow", "An event", "A flow with its events")
    measure(f"{len(captures)} captures", captures)
    measure("Lookups in bulk", [path for path in benign if "top-sites" in path.name])
    measure("A desktop's day, from Zeek", [ZEEK_DAY])


if __name__ == "__main__":
    main()
