"""The demo's two files: a capture to score, and the day before's labelled flows to train on."""

from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from ml.demo import label, write_capture
from ml.flows.readers import read_flows
from ml.flows.receipt import SYNTHETIC_FILES
from ml.flows.storage import write_table
from ml.runtime.progress import Progress


def write_days(folder: Path, end: datetime, progress: Progress) -> tuple[Path, Path]:
    """Write today's capture, which stops at `end`, and yesterday's labelled flows. Return them in that order."""
    today, labelled = map(folder.joinpath, SYNTHETIC_FILES)
    progress.stage("Writing today's synthetic capture", 0.4)
    write_capture(today, 1, end)
    with TemporaryDirectory(prefix="flowglass-") as scratch:
        progress.stage("Writing yesterday's, to train on", 0.8)
        truth = write_capture(yesterday := Path(scratch, "yesterday.pcap"), 2, end - timedelta(days=1))
        progress.stage("Labelling yesterday's flows", 1.0)
        write_table((label(batch, truth) for batch in read_flows([yesterday])), labelled)
    return today, labelled
