"""Feeds spoiled files to the readers and the decoder. Any outcome but flows or an InputError is a fault.

A long run: `NUMBA_BOUNDSCHECK=1 .venv/bin/python -m tests.security.fuzzing SECONDS FOLDER [TARGET]...`. It keeps in
FOLDER one input for each kind of fault, and the input being read, in case that ends the process.
"""

import faulthandler
import secrets
import sys
import time
import traceback
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from app.sensors.batches import read_batch
from ml.errors import InputError
from ml.flows.capture.decode.decoder import decode
from ml.flows.capture.file_stream import CaptureStream
from ml.flows.capture.records import FRAME, PACKET, SKIP_REASONS
from ml.flows.readers import ReadOptions, read_flows
from ml.flows.readers.mapping_preview import NeedsMapping, preview
from tests.capture.traffic import pcap
from tests.conftest import REFERENCE
from tests.security import hostile_packets, hostile_tables

meter_options = st.fixed_dictionaries(
    {
        "profile": st.sampled_from(["standard", "standard", "cicids2017"]),
        "checkpoints": st.booleans(),
        "max_flows": st.sampled_from([1, 3, 1000]),
        "chunk_bytes": st.sampled_from([97, 1 << 20]),
    }
).map(lambda options: options | {"pieces": options["profile"] == "standard"})


def outcome(read):
    try:
        read()
    except InputError as error:
        assert str(error).isprintable(), ascii(error)
        return "refused"
    return "read"


def read_table(path, stated):
    try:
        stream = read_flows([path], ReadOptions(**stated))
    except NeedsMapping:
        mapping = preview([path], ReadOptions(**stated)).mapping
        stream = read_flows([path], ReadOptions(**stated, mapping=mapping))
    assert len(_rows_of(stream)) == stream.receipt.flows
    assert all(map(str.isprintable, stream.receipt.notes)), ascii(stream.receipt.notes)


def read_capture(path, options):
    stream = CaptureStream([path], **options)
    ended = [row for row in _rows_of(stream) if row.get("end_reason") != "checkpoint"]
    if options["profile"] == "standard":
        counted = sum(row["src_packets"] + row["dst_packets"] for row in ended)
        assert counted + stream.receipt.skipped.total() == stream.receipt.packets


def try_table(form, draw, path):
    path.write_bytes(draw(hostile_tables.FORMS[form]))
    return outcome(partial(read_table, path, draw(st.just({}) | hostile_tables.stated_options)))


def try_push(draw, path):
    path.write_bytes(draw(st.one_of(*hostile_tables.FORMS.values())))
    return outcome(lambda: read_batch(path)[0].validate(full=True))


def try_capture(draw, path):
    path.write_bytes(draw(hostile_packets.captures()))
    return outcome(partial(read_capture, path, draw(meter_options)))


def try_frames(draw, path):
    link, frames = draw(hostile_packets.frames())
    path.write_bytes(pcap(frames, link))
    place, packets, skipped = np.zeros(1, FRAME), np.zeros(2, PACKET), np.zeros(len(SKIP_REASONS), np.int64)
    for _, frame in frames:
        # Alone in its buffer, so that the bounds check catches a read of one byte past the frame.
        place["captured"], place["length"], place["link"] = len(frame), len(frame), link
        decode(np.frombuffer(bytearray(frame), np.uint8), place, 0, packets, skipped)
    return outcome(partial(read_capture, path, draw(meter_options)))


TARGETS = {
    "frames": try_frames,
    "captures": try_capture,
    **{form: partial(try_table, form) for form in hostile_tables.FORMS},
    "pushes": try_push,
}
COMPILED = ("frames", "captures")


def fuzz(attempt, examples, number):
    """Call `attempt` with that many of Hypothesis's `draw` functions."""
    quick = {"phases": [Phase.generate], "suppress_health_check": list(HealthCheck)}

    @seed(number)
    @settings(max_examples=examples, **quick)
    @given(st.data())
    def run(data):
        attempt(data.draw)

    run()


def _rows_of(stream):
    table = pa.concat_tables(stream)
    table.validate(full=True)
    return table.to_pylist()


def _add_reference_seeds():
    for path in sorted([*REFERENCE.glob("tables/*"), *REFERENCE.glob("logs/*")]):
        hostile_tables.EXTRA_SEEDS.append(b"".join(path.read_bytes().splitlines(keepends=True)[:30]))
    hostile_packets.EXTRA_SEEDS += [path.read_bytes()[:8000] for path in sorted(REFERENCE.glob("captures/formats/*"))]


def _long_run(seconds, folder, targets):
    counts, faults, path = {target: Counter() for target in targets}, Counter(), folder / "current"

    def attempt(target, draw):
        faulthandler.dump_traceback_later(300, exit=True)
        try:
            counts[target][TARGETS[target](draw, path)] += 1
        except Exception as error:
            counts[target]["faults"] += 1
            ours = [frame for frame in traceback.extract_tb(error.__traceback__) if "-packages" not in frame.filename]
            last = next(frame for frame in reversed(ours) if Path(frame.filename).is_file())
            kind = f"{type(error).__name__}-{Path(last.filename).stem}-{last.lineno}"
            if not faults[kind]:
                (folder / kind).write_bytes(path.read_bytes())
                print(f"{target}: {kind}: {str(error)[:200]!r}", flush=True)
            faults[kind] += 1

    for target in targets:
        end = time.process_time() + seconds / len(targets)
        while time.process_time() < end:
            fuzz(partial(attempt, target), 100, secrets.randbits(64))
        print(target, dict(counts[target]), flush=True)
    print(f"{sum(count.total() for count in counts.values()):,} inputs, {faults.total()} faults of {len(faults)} kinds")
    return bool(faults)


if __name__ == "__main__":
    faulthandler.enable()
    _add_reference_seeds()
    Path(sys.argv[2]).mkdir(parents=True, exist_ok=True)
    sys.exit(_long_run(float(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:] or list(TARGETS)))
