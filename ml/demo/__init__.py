"""A synthetic capture of a small site under attack. It is only ever written to a file."""

from datetime import datetime
from pathlib import Path
from random import Random

from ml.demo.attacks import ATTACKS
from ml.demo.site import SECONDS, ordinary_day
from ml.demo.truth import Attack, label
from ml.demo.wire import Wire
from ml.files import replacing

__all__ = ["Attack", "label", "write_capture"]


def write_capture(path: Path, seed: int, end: datetime) -> list[Attack]:
    """Write the ninety minutes before `end` as a pcap file, and return the attacks in it. A seed fixes the traffic."""
    wire = Wire(Random(seed), end.timestamp() - SECONDS)
    ordinary_day(wire)
    truth = []
    for stage in ATTACKS:
        with wire.recording() as openings:
            family, group = stage(wire)
        truth.append(Attack(family, group, frozenset(openings)))
    with replacing(path) as scratch:
        wire.write(scratch, SECONDS)
    return truth
