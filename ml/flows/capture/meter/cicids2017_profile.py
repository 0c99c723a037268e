"""The `cicids2017` profile: pieces as rows of that dataset, with the bugs of the program that made it."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ml.flows import table
from ml.flows.capture.meter.arrow_arrays import numbers
from ml.flows.capture.meter.standard_profile import shared_columns
from ml.flows.capture.meter.statistics import both_ways, summarize
from ml.flows.capture.records import CHECKPOINT, FLOW, SECOND
from ml.flows.dialects.cicids2017 import COLUMNS, FLAG_HELD
from ml.flows.records import join


def cicids2017_rows(pieces: np.ndarray) -> pa.Table:
    return pa.table(shared_columns(pieces) | native_columns(pieces))


def native_columns(pieces: np.ndarray) -> dict[str, pa.Array]:
    with np.errstate(divide="ignore", invalid="ignore"):
        values = dict(_whole_flow(pieces)) | dict(_each_direction(pieces))
    columns = {name: np.array(values[table.plain_name(name)], np.float64) for name in COLUMNS}
    return {name: numbers(column, np.float64, np.isfinite(column)) for name, column in columns.items()}


def _whole_flow(pieces: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    key, forward, backward = pieces["key"], pieces["src"], pieces["dst"]
    duration, lengths = pieces["last"] - pieces["first"], both_ways(pieces)
    first_length = pieces["first_length"].astype(np.float64)
    is_tcp = key["protocol"] == table.TCP
    yield "Destination Port", np.where(is_tcp | (key["protocol"] == table.UDP), key["dst_port"], 0)
    yield "Flow Duration", duration
    yield "Flow Bytes/s", lengths["total"] / (duration / SECOND)
    yield "Flow Packets/s", lengths["count"] / (duration / SECOND)
    yield "Average Packet Size", (lengths["total"] + first_length) / lengths["count"]
    yield "Down/Up Ratio", backward["length"]["count"] // forward["length"]["count"]
    for name, field in (("Flow IAT", "gap"), ("Active", "active"), ("Idle", "idle")):
        yield from _statistics(name, pieces[field])

    doubled = lengths.copy()  # The first packet counts twice.
    doubled["count"] += 1
    doubled["total"] += first_length
    doubled["squares"] += first_length**2
    length = summarize(doubled)
    yield "Min Packet Length", length.min
    yield "Max Packet Length", length.max
    yield "Packet Length Mean", length.mean
    yield "Packet Length Std", length.std
    yield "Packet Length Variance", length.std**2

    for name, held in FLAG_HELD.items():
        yield f"{name} Flag Count", pieces["first_flags"] & getattr(table, held) != 0
    for name, flag in (("PSH", table.PSH), ("URG", table.URG)):
        yield f"Fwd {name} Flags", pieces["first_flags"] & flag != 0
        yield f"Bwd {name} Flags", np.zeros(len(pieces))
    answered = is_tcp & (backward["length"]["count"] > 0)
    yield "Init_Win_bytes_forward", np.where(is_tcp, forward["first_window"], -1.0)
    yield "Init_Win_bytes_backward", np.where(answered, backward["last_window"], -1.0)
    yield "act_data_pkt_fwd", forward["data_packets"] - (first_length > 0)
    yield "min_seg_size_forward", forward["min_header"]


def _each_direction(pieces: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    seconds = (pieces["last"] - pieces["first"]) / SECOND
    for way, spelled, side in (("Fwd", "Fwd", pieces["src"]), ("Bwd", "Backward", pieces["dst"])):
        packets, size = side["length"]["count"], side["length"]["total"]
        yield from ((name, packets) for name in (f"Total {spelled} Packets", f"Subflow {way} Packets"))
        yield from ((name, size) for name in (f"Total Length of {way} Packets", f"Subflow {way} Bytes"))
        yield from _statistics(f"{way} Packet Length", side["length"])
        yield from _statistics(f"{way} IAT", side["gap"])
        yield f"{way} IAT Total", side["gap"]["total"]
        yield f"{way} Header Length", side["header_bytes"]
        yield f"{way} Packets/s", np.where(seconds > 0, packets / seconds, 0)
        yield f"Avg {way} Segment Size", size / np.maximum(packets, 1)
        for bulk in ("Bytes/Bulk", "Packets/Bulk", "Bulk Rate"):
            yield f"{way} Avg {bulk}", np.zeros(len(pieces))


def _statistics(name: str, all_sums: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    return ((f"{name} {statistic.title()}", values) for statistic, values in summarize(all_sums)._asdict().items())


class PieceCollector:
    """Keeps finished pieces until their flow ends."""

    def __init__(self) -> None:
        self._kept = np.zeros(0, FLOW)

    def column(self, flows: np.ndarray, new: np.ndarray) -> pa.Array:
        """For each row, the pieces that its flow had finished by then, followed by the one still open."""
        # `take` and `compress` copy whole records, where an index would copy them field by field.
        finished = join([self._kept, new.compress(new["row"] < 0)])
        finished = finished.take(np.argsort(finished["serial"], kind="stable"))
        starts, stops = (np.searchsorted(finished["serial"], flows["serial"], side) for side in ("left", "right"))
        # A checkpoint must not show the pieces that finished after it.
        counts = np.minimum(stops - starts, flows["pieces"])
        owners = np.repeat(np.arange(len(flows)), counts)
        chosen = np.arange(len(owners)) + np.repeat(starts - (np.cumsum(counts) - counts), counts)
        still_open = new.compress(new["row"] >= 0)
        owners = np.concatenate([owners, still_open["row"]])
        columns = native_columns(join([finished.take(chosen), still_open]).take(np.argsort(owners, kind="stable")))

        self._kept = finished.compress(~np.isin(finished["serial"], flows["serial"][flows["reason"] != CHECKPOINT]))
        offsets = np.append(0, np.cumsum(np.bincount(owners, minlength=len(flows)))).astype(np.int32)
        return pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(list(columns.values()), list(columns)))
