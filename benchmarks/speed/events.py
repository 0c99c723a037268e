"""`score` with events and every detector, on real traffic that is repeated to make it long enough to time."""

import struct
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.speed.commands import Command, scoring
from benchmarks.speed.inputs import REFERENCE, Inputs
from benchmarks.speed.timing import FLOWGLASS, REPEATS, heading, peer, row, run, span
from ml.flows.capture.decode.capture_file import CaptureFile
from ml.flows.capture.decode.link_layers import ETHERNET_LINK
from ml.flows.capture.records import SECOND

_ROUNDS = 60


def events(inputs: Inputs) -> None:
    if not inputs.real:
        print("Events are timed only with the reference data.")
        return
    heading("With events, start-up aside", "Work", "Flowglass's CPU", "Peer", "Peer's CPU", "Ratio")

    def compare(work: str, paths: list[Path], name: str, *commands: Callable[[Path], Command]) -> None:
        turns = [[run(*command(path)).cpu_seconds for command in commands for path in paths] for _ in range(REPEATS)]
        # Other work on the machine only ever adds time, and a difference of two times doubles that noise.
        our_short, our_long, their_short, their_long = map(min, *turns)
        ours, theirs = our_long - our_short, their_long - their_short
        ratio = f"{theirs / ours:.1f} times as fast" if ours < theirs else f"{ours / theirs:.1f} times as long"
        row(work, span(ours), name, span(theirs), ratio)

    def score(path: Path) -> Command:
        return [FLOWGLASS, "score", path, "--out", inputs.folder / "scored.parquet"]

    captures = [_capture(inputs.folder, rounds) for rounds in (1, 1 + _ROUNDS)]
    meter = partial(peer, "dissecting_nfstream", python=inputs.nfstream)
    compare("`score`, packets", captures, "NFStream, dissection on", score, meter)
    compare("`score --model`, packets", captures, "NFStream, dissection on", partial(scoring, inputs), meter)


def _capture(folder: Path, rounds: int) -> Path:
    """The benign captures' whole packets, with over an hour between rounds so that every flow ends."""
    packets = []
    for source in sorted(REFERENCE.glob("captures/benign/*")):
        last = None
        for data, frames in CaptureFile(source):
            for time_ns, start, captured, length, link in frames.tolist():
                if link == ETHERNET_LINK and captured == length:
                    gap, last = min(max(time_ns - (last or time_ns), 0) // 1000, 10 * SECOND), time_ns
                    packets.append((gap, data[start : start + length].tobytes()))
    now = 1_600_000_000 * SECOND
    with (path := folder / f"benign-{rounds}.pcap").open("wb") as file:
        file.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 262_144, ETHERNET_LINK))
        for _ in range(rounds):
            for gap, packet in packets:
                now += gap
                file.write(struct.pack("<4I", *divmod(now, SECOND), len(packet), len(packet)) + packet)
            now += 4000 * SECOND
    return path
