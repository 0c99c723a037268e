"""A synthetic capture of a small site under attack. It is only ever written to a file."""

from datetime import datetime
from pathlib import Path
from random import Random

from ml.demo.attacks import ATTACKS
from ml.demo.capture_builder import CaptureBuilder
from ml.demo.labels import Attack, label
from ml.demo.site import SECONDS, ordinary_day
from ml.runtime.atomic_files import atomic_write

__all__ = ["Attack", "label", "write_capture"]


def write_capture(path: Path, seed: int, end: datetime) -> list[Attack]:
    """Write the ninety minutes before `end` as a pcap file, and return the attacks in it. A seed fixes the traffic."""
    builder = CaptureBuilder(Random(seed), end.timestamp() - SECONDS)
    ordinary_day(builder)
    truth = []
    for stage in ATTACKS:
        with builder.recording() as openings:
            family, group = stage(builder)
        truth.append(Attack(family, group, frozenset(openings)))
    with atomic_write(path) as scratch:
        builder.write(scratch, SECONDS)
    return truth
