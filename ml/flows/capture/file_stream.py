"""Capture files as a stream of flows."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa

from ml.errors import InputError
from ml.events.table import no_events
from ml.flows.capture.decode.capture_file import CHUNK_BYTES, CaptureFile
from ml.flows.capture.meter.flow_meter import BATCH_ROWS, MAX_FLOWS, NO_FLOWS, FinishedFlows, Meter, Profile
from ml.flows.capture.records import BAD_LINK, CLOCK_JUMP, SECOND, SKIP_REASONS
from ml.flows.receipt import Receipt
from ml.flows.table import dialect_of, plain_name
from ml.runtime.threads import prefetch


class CaptureStream:
    """The flows of one capture, which may be rotated over several files.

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
            self._sizes = [path.stat().st_size for path in self.paths]
        except OSError as error:
            raise InputError(f"{Path(error.filename).name} cannot be read: {error.strerror}.") from error
        self._meter = Meter(profile, pieces=pieces, checkpoints=checkpoints, max_flows=max_flows)
        self._max_flows, self._chunk_bytes = max_flows, chunk_bytes
        self._bytes_read = 0
        self._span: list[int] = []
        self._unknown_links: set[int] = set()
        self._extractor, self._events = None, [no_events()]
        if events:
            from ml.flows.capture.payloads.extractor import EventExtractor

            self._extractor = EventExtractor()
            self.receipt.events = self._extractor.counts

    @property
    def fraction_read(self) -> float:
        return min(self._bytes_read / max(sum(self._sizes), 1), 1.0)

    def take_events(self) -> pa.Table:
        taken, self._events = self._events, [no_events()]
        return pa.concat_tables(taken)

    def __iter__(self) -> Iterator[pa.Table]:
        empty = None
        for finished, events in prefetch((finished, self._found_events()) for finished in self._finished()):
            batch = self._meter.rows(finished)
            self._events += [events] if events.num_rows else []
            self.receipt.spellings = {name: plain_name(name) for name in batch.column_names if dialect_of(name)}
            self.receipt.flows = self._meter.flows
            if batch.num_rows or events.num_rows:
                yield batch
            else:
                empty = batch
        self._close_receipt()
        if not self.receipt.flows and empty is not None:
            yield empty

    def _found_events(self) -> pa.Table:
        return self._extractor.take() if self._extractor else no_events()

    def _finished(self) -> Iterator[FinishedFlows]:
        decoder = self._meter.decoder
        for index, path in enumerate(self.paths):
            file = CaptureFile(path, self._chunk_bytes)
            for data, frames in file:
                self.receipt.format = self.receipt.format or file.format
                self._bytes_read = sum(self._sizes[:index]) + file.bytes_read
                unknown = decoder.skipped[BAD_LINK]
                packets = decoder.packets(data, frames)
                if decoder.skipped[BAD_LINK] - unknown == len(frames):
                    self._unknown_links.add(int(frames["link"][0]))
                times = [*self._span, int(frames["time_ns"].min()), int(frames["time_ns"].max())]
                self._span, self.receipt.packets = [min(times), max(times)], decoder.frames
                if extractor := self._extractor:
                    extractor.read(extractor.selector.select(data, frames, packets, decoder.frames - len(frames)))
                yield from self._meter.count(packets)
                if extractor and extractor.ready >= BATCH_ROWS:
                    yield NO_FLOWS
            self.receipt.format = self.receipt.format or file.format
            self.receipt.notes += file.notes
        self._bytes_read = sum(self._sizes)
        if self._extractor:
            self._extractor.finish()
        yield from self._meter.drain()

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
        if not receipt.flows:
            receipt.notes.append(self._why_no_flows())

    def _why_no_flows(self) -> str:
        if not self.receipt.packets:
            return "There are no flows, because the capture holds no packets."
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in self.receipt.skipped.most_common())
        if self._unknown_links:
            name = SKIP_REASONS[BAD_LINK]
            reasons = reasons.replace(name, f"{name} {', '.join(map(str, sorted(self._unknown_links)))}")
        return f"There are no flows, because all {self.receipt.packets:,} packets were skipped ({reasons})."
