"""Capture to Parquet against NFStream, and peak memory at ten times the size.

Run from the repository's root: python -m benchmarks.meter --peer-python PYTHON_WITH_NFSTREAM
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.meter_traffic import MIXES, write_capture

_FLOWGLASS = """
from ml.flows.capture.file_stream import CaptureStream
from ml.flows.storage import write_table
def run(path):
    return write_table(CaptureStream([path]), path.with_suffix(".parquet"))
"""
# The peer only counts its flows: writing them would slow it further.
_NFSTREAM = """
from nfstream import NFStreamer
def run(path):
    return sum(1 for _ in NFStreamer(source=str(path), statistical_analysis=True, n_dissections=0))
"""
_TIMING = """
import json, pathlib, re, sys, time
run(pathlib.Path(sys.argv[1]))
began = time.perf_counter()
flows = run(pathlib.Path(sys.argv[2]))
seconds = time.perf_counter() - began
peak = int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]) / 1024
print(json.dumps({"flows": flows, "seconds": seconds, "peak_mb": peak}))
"""


def measure(python: str, program: str, capture: Path) -> dict[str, float]:
    """One run in a fresh process. `seconds` leaves out imports and a warm-up on a few packets; `whole` does not."""
    warm_up = capture.with_name("warm-up.pcap")
    with capture.open("rb") as file:
        warm_up.write_bytes(file.read(100_000))
    began = time.perf_counter()
    printed = subprocess.check_output([python, "-c", program + _TIMING, warm_up, capture], text=True)
    return json.loads(printed.splitlines()[-1]) | {"whole": time.perf_counter() - began}


def compare(capture: Path, packets: int, repeats: int, peer_python: str | None) -> None:
    contenders = {"Flowglass": (sys.executable, _FLOWGLASS)}
    if peer_python:
        contenders["NFStream"] = (peer_python, _NFSTREAM)
    rounds = [{name: measure(*how, capture) for name, how in contenders.items()} for _ in range(repeats)]
    medians = {
        name: {figure: statistics.median(runs[name][figure] for runs in rounds) for figure in rounds[0][name]}
        for name in contenders
    }
    for name, run in medians.items():
        print(
            f"  {name:9} {packets / run['seconds']:>10,.0f} packets/s, {run['flows']:,.0f} flows, "
            f"{run['seconds']:.2f} s ({run['whole']:.2f} s with start-up)"
        )
    if peer_python:
        work, whole = (medians["NFStream"][figure] / medians["Flowglass"][figure] for figure in ("seconds", "whole"))
        print(f"  ratio {work:.1f} ({whole:.1f} with start-up)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", help="an interpreter that has NFStream; without it, no comparison is made")
    parser.add_argument("--packets", type=int, default=2_000_000, help="a multiple of 100,000")
    parser.add_argument("--mix", choices=MIXES, nargs="+", default=["site"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-memory", action="store_true", help="leave out the run at ten times the size")
    options = parser.parse_args()
    if options.packets <= 0 or options.packets % 100_000:
        parser.error("--packets must be a multiple of 100,000")
    with tempfile.TemporaryDirectory() as folder:
        capture = Path(folder, "traffic.pcap")
        for mix in options.mix:
            write_capture(capture, mix, options.packets)
            print(f"{MIXES[mix]}: {options.packets:,} packets, {capture.stat().st_size / 1e6:,.0f} MB")
            compare(capture, options.packets, options.repeats, options.peer_python)
            for packets in () if options.no_memory else (options.packets, 10 * options.packets):
                write_capture(capture, mix, packets, snap_length=54)
                peak = measure(sys.executable, _FLOWGLASS, capture)["peak_mb"]
                print(f"  peak memory on the headers of {packets:,} packets: {peak:,.0f} MB")


if __name__ == "__main__":
    main()
