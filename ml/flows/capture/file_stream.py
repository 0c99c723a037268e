"""Capture files as a stream of flows."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa

from ml.errors import InputError
from ml.events.table import no_events
from ml.flows.capture.decode.capture_file import CHUNK_BYTES
from ml.flows.capture.decode.link_layers import NFLOG_LINK, PFLOG_LINK
from ml.flows.capture.decode.merged_files import MergedFiles
from ml.flows.capture.meter.flow_meter import BATCH_ROWS, MAX_FLOWS, NO_FLOWS, FinishedFlows, Meter, Profile
from ml.flows.capture.records import BAD_LINK, CLOCK_JUMP, DUPLICATE, SECOND, SKIP_REASONS
from ml.flows.receipt import Receipt
from ml.flows.table import dialect_of, plain_name
from ml.runtime.threads import prefetch

FoundEvents = Callable[[], pa.Table]


class CaptureStream:
    """The flows of one capture, whose files are merged by time. Iterating raises InputError if it has none.

    `pieces` adds the rows that the `cicids2017` profile cuts each standard flow into. `checkpoints` adds snapshots of
    standard flows that are still open; the receipt does not count them. `events` parses payloads, for `take_events`.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        *,
        profile: Profile = "standard",
        pieces: bool = False,
        checkpoints: bool = False,
        events: bool = False,
        max_flows: int = MAX_FLOWS,
        chunk_bytes: int = CHUNK_BYTES,
    ) -> None:
        self.receipt = Receipt(dialect="flowglass" if profile == "standard" else profile, packets=0)
        self.paths = [Path(path) for path in paths]
        try:
            self._size = sum(path.stat().st_size for path in self.paths)
        except OSError as error:
            raise InputError(f"{Path(error.filename).name} cannot be read: {error.strerror}.") from error
        self._meter = Meter(profile, pieces=pieces, checkpoints=checkpoints, max_flows=max_flows)
        self._max_flows, self._input = max_flows, MergedFiles(self.paths, chunk_bytes)
        self._is_read = False
        self._offloaded = self._more_on_wire = 0
        self._span: list[int] = []
        self._unknown_links: set[int] = set()
        self._extractor, self._events = None, [no_events()]
        if events:
            from ml.flows.capture.payloads.extractor import EventExtractor

            self._extractor = EventExtractor()
            self.receipt.events = self._extractor.counts

    @property
    def fraction_read(self) -> float:
        return 1.0 if self._is_read else min(self._input.bytes_read / max(self._size, 1), 1.0)

    def take_events(self) -> pa.Table:
        taken, self._events = self._events, [no_events()]
        return pa.concat_tables(taken)

    def __iter__(self) -> Iterator[pa.Table]:
        """Three stages run side by side, and this is the last."""
        for finished, found in prefetch(self._finished()):
            batch, events = self._meter.rows(finished), found()
            self._events += [events] if events.num_rows else []
            self.receipt.spellings = {name: plain_name(name) for name in batch.column_names if dialect_of(name)}
            self.receipt.flows = self._meter.flows
            self.receipt.coverage = self._meter.directions.coverage
            if batch.num_rows or events.num_rows:
                yield batch
        self._close_receipt()
        if not self.receipt.flows:
            raise InputError(" ".join([self._why_no_flows(), *self.receipt.notes[:3]]))

    def _finished(self) -> Iterator[tuple[FinishedFlows, FoundEvents]]:
        """The second stage: flows that have ended, and events for the third stage to make rows of."""
        for packets, events in prefetch(self._packets()):
            yield from ((finished, no_events) for finished in self._meter.count(packets))
            offloaded = packets["wire_packets"][packets["wire_packets"] > 1]
            self._offloaded += len(offloaded)
            self._more_on_wire += int(offloaded.sum()) - len(offloaded)
            self.receipt.packets = self._meter.decoder.frames + self._more_on_wire
            if events:
                yield NO_FLOWS, events
        self.receipt.notes += [note for file in self._input.files for note in file.notes]
        self._is_read = True
        if self._extractor:
            self._extractor.finish()
            yield NO_FLOWS, self._extractor.set_aside()
        yield from ((finished, no_events) for finished in self._meter.drain())

    def _packets(self) -> Iterator[tuple[np.ndarray, FoundEvents | None]]:
        """The first stage: all that needs the file's bytes."""
        decoder, extractor = self._meter.decoder, self._extractor
        for data, frames in self._input:
            unknown = decoder.skipped[BAD_LINK]
            packets = decoder.packets(data, frames)
            if decoder.skipped[BAD_LINK] - unknown == len(frames):
                self._unknown_links.add(int(frames["link"][0]))
            if not self._span:
                self.receipt.format = self._input.format
                self._meter.directions.is_firewall_log = frames["link"][0] in (PFLOG_LINK, NFLOG_LINK)
            times = [*self._span, int(frames["time_ns"].min()), int(frames["time_ns"].max())]
            self._span = [min(times), max(times)]
            if extractor:
                extractor.read(extractor.selector.select(data, frames, packets, decoder.frames - len(frames)))
            yield packets, extractor.set_aside() if extractor and extractor.ready >= BATCH_ROWS else None

    def _close_receipt(self) -> None:
        receipt, state = self.receipt, self._meter.state
        receipt.skipped = self._meter.skipped
        if self._span:
            epoch = datetime.fromtimestamp(0, UTC)
            receipt.first_time, receipt.last_time = (
                (epoch + timedelta(microseconds=time_ns // 1000)).isoformat() for time_ns in self._span
            )
        if state["backward"]:
            receipt.notes.append(f"Times are out of order for {state['backward']:,} of the packets.")
        if state["jumps"]:
            receipt.notes.append(
                f"Time ran backward by more than {CLOCK_JUMP // SECOND} s at {state['jumps']:,} of the packets, "
                "and the flows open there were closed."
            )
        if state["evicted"]:
            receipt.notes.append(
                f"The table of {self._max_flows:,} open flows was full, "
                f"so the {state['evicted']:,} that had been silent longest were closed early."
            )
        if duplicates := receipt.skipped[SKIP_REASONS[DUPLICATE]]:
            receipt.notes.append(
                f"Duplicates were dropped, {duplicates:,} of the packets. "
                "A mirror port makes them when it copies a packet both as it enters and as it leaves."
            )
        if self._offloaded:
            receipt.notes.append(
                f"Offloaded segments, {self._offloaded:,} of the frames, were counted as the "
                f"{self._offloaded + self._more_on_wire:,} packets that they were on the wire."
            )
        if not receipt.coverage.both_directions:
            receipt.notes.append(
                "The capture shows only one direction of most connections, so a missing reply is no evidence. "
                "If the other direction is in another file, read both together."
            )

    def _why_no_flows(self) -> str:
        name = self.paths[0].name if len(self.paths) == 1 else "The capture"
        if not self.receipt.packets:
            return f"{name} holds no packets: check the interface and the filter, and capture again."
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in self.receipt.skipped.most_common())
        if self._unknown_links:
            unknown = SKIP_REASONS[BAD_LINK]
            reasons = reasons.replace(unknown, f"{unknown} {', '.join(map(str, sorted(self._unknown_links)))}")
        return f"{name} holds no flows, because all {self.receipt.packets:,} packets were skipped ({reasons})."
