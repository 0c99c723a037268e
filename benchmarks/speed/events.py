"""`score` with events and every detector, on real traffic that is repeated to make it long enough to time."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.real_traffic import RealTraffic
from benchmarks.speed.commands import Command, scoring
from benchmarks.speed.inputs import REFERENCE, Inputs
from benchmarks.speed.timing import FLOWGLASS, REPEATS, heading, peer, row, run, span

_ROUNDS = 60


def events(inputs: Inputs) -> None:
    if not inputs.real:
        print("Events are timed only with the reference data.")
        return
    traffic = RealTraffic(REFERENCE)
    captures = [traffic.write(inputs.folder / f"benign-{rounds}.pcap", rounds) for rounds in (1, 1 + _ROUNDS)]
    commands: list[Callable[[Path], Command]] = [
        partial(peer, "dissecting_nfstream", python=inputs.nfstream),
        lambda path: [FLOWGLASS, "score", path, "--out", inputs.folder / "scored.parquet"],
        partial(scoring, inputs),
    ]
    turns = [[[run(*command(path)) for path in captures] for command in commands] for _ in range(REPEATS)]
    # Other work on the machine only ever adds time, and a difference of two times doubles that noise.
    theirs, *ours = (long - short for short, long in np.min(turns, axis=0))
    title = f"{_ROUNDS * (len(traffic.bounds) - 1):,} real packets, beside NFStream with dissection on, start-up aside"
    heading(title, "Work", "Time", "NFStream's", "Ratio", "CPU", "NFStream's", "Ratio")
    for work, (seconds, _, cpu) in zip(("`score`", "`score --model`"), ours, strict=True):
        row(work, *_beside(seconds, theirs[0]), *_beside(cpu, theirs[2]))


def _beside(ours: float, theirs: float) -> tuple[str, str, str]:
    return span(ours), span(theirs), f"{theirs / ours:.1f} times as fast"
