"""A synthetic capture of a small site under attack. It is only ever written to a file."""

from datetime import datetime, timedelta
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from ml.demo.attacks import ATTACKS
from ml.demo.capture_builder import CaptureBuilder
from ml.demo.intrusion import STAGES
from ml.demo.labels import Attack, label
from ml.demo.site import SECONDS, ordinary_day
from ml.flows.readers import read_flows
from ml.flows.receipt import SYNTHETIC_FILES
from ml.flows.storage import write_table
from ml.runtime.atomic_files import atomic_write
from ml.runtime.progress import Progress

__all__ = ["Attack", "label", "write_capture", "write_days"]


def write_capture(path: Path, seed: int, end: datetime, *, intrusion: bool = True) -> list[Attack]:
    """Write the ninety minutes before `end` as a pcap file, and return the attacks in it. A seed fixes the traffic."""
    builder = CaptureBuilder(Random(seed), end.timestamp() - SECONDS)
    ordinary_day(builder)
    truth = []
    for stage in (*ATTACKS, *(STAGES if intrusion else ())):
        with builder.recording() as openings:
            family, group = stage(builder)
        truth.append(Attack(family, group, frozenset(openings)))
    with atomic_write(path) as scratch:
        builder.write(scratch, SECONDS)
    return truth


def write_days(folder: Path, end: datetime, progress: Progress) -> tuple[Path, Path]:
    """Write today's capture, which stops at `end`, and yesterday's labelled flows. Return them in that order."""
    today, labelled = map(folder.joinpath, SYNTHETIC_FILES)
    progress.stage("Writing today's synthetic capture", 0.4)
    write_capture(today, 1, end)
    with TemporaryDirectory(prefix="flowglass-") as scratch:
        progress.stage("Writing yesterday's, to train on", 0.8)
        truth = write_capture(yesterday := Path(scratch, "yesterday.pcap"), 2, end - timedelta(days=1), intrusion=False)
        progress.stage("Labelling yesterday's flows", 1.0)
        write_table((label(batch, truth) for batch in read_flows([yesterday])), labelled)
    return today, labelled
