"""A sensor that pushes: it spools the flows and events of an interface or a log, and a thread sends them on."""

import logging
import re
import socket
import sqlite3
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import chain
from pathlib import Path

import pyarrow as pa

from app.sensors.batches import SensorBatch, as_parquet, read_batch
from app.sensors.followed_logs import FollowedLogs
from app.sensors.log_follower import Chunk
from app.sensors.positions import PositionTracker
from app.sensors.push_client import HttpPushClient, PushClient, ServerUnavailable
from app.sensors.spool import Spool, SpooledBatch
from app.sensors.stats import RECENT_SECONDS, SensorStats
from ml.errors import InputError, NotFlows
from ml.events.table import no_events
from ml.flows.readers.log_events.stream import LogMemory
from ml.flows.readers.options import ReadOptions

BATCH_SECONDS = 1.0
BATCH_ROWS = 16_384
REPORT_SECONDS = 5.0
LONGEST_WAIT = 10.0
LAST_SECONDS = 5.0
"""How long a sensor that is stopping goes on sending. The rest waits in its spool for the next start."""
MOST_TRIES = 400
"""How often the parts of one chunk of a log are read, to save the good lines from among the bad."""
_SUMMARY = re.compile(rb"Summary|flows,bytes,|\d+(,\d+){5}\s*$|No matching flows")

log = logging.getLogger(__name__)


class Forwarder:
    def __init__(self, name: str, spool: Spool, server: PushClient, stopping: threading.Event) -> None:
        self._name, self._spool, self._server, self._stopping = name, spool, server, stopping
        self._figures, self._reported_fault = SensorStats(), ""
        self._lost = self._unreadable = 0
        self._lost_at = -float("inf")
        self._held_since: float | None = None
        self._tracker: PositionTracker | None = None
        self._memory = LogMemory()
        self._filled = threading.Event()
        self._deadline = float("inf")

    def capture(self, interface: str, expression: str) -> None:
        """Capture cannot be paused, so a full spool drops its oldest flows."""
        from app.sensors.interface_capture import InterfaceCapture, leaving_out

        if isinstance(self._server, HttpPushClient):
            expression = leaving_out(expression, _addresses(self._server.host), self._server.port)
        with InterfaceCapture(interface, expression) as wire, self._sending(wire.figures()):
            waiting, spooled = [], time.monotonic()
            try:
                while not self._stopping.is_set():
                    waiting.append(wire.take())
                    if time.monotonic() - spooled > BATCH_SECONDS or sum(map(len, waiting)) > BATCH_ROWS:
                        self._spool_now(pa.concat_tables(waiting), wire.take_events())
                        waiting, spooled = [], time.monotonic()
                    self._figures = wire.figures()
            finally:
                for flows in chain(waiting, wire.drain()):
                    self._spool_now(flows, wire.take_events())
                self._spool_now(pa.table({}), wire.take_events())

    def follow(self, path: Path, options: ReadOptions) -> None:
        """Reading a log can be paused, so nothing is dropped."""
        self._tracker = tracker = PositionTracker(path, self._spool)
        with closing(FollowedLogs(path, self._spool.note)) as followed:
            figures = SensorStats(source=str(path)[-500:], fault=followed.fault(), quiet=followed.quiet())
        with self._sending(figures):
            while not self._stopping.is_set():
                tracker.moved.clear()
                with closing(FollowedLogs(path, self._spool.note)) as followed:
                    while not (self._stopping.is_set() or tracker.moved.is_set()):
                        began, grown = time.monotonic(), False
                        try:
                            grown = self._spool_news(followed, tracker, options)
                            figures.fault = followed.fault()
                        except OSError as error:
                            figures.fault = f"The log cannot be read. {error}"[:1000]
                        figures.quiet = followed.quiet()
                        # Pause, so that scanning a large archive with no new lines does not use a whole core.
                        self._stopping.wait(max(BATCH_SECONDS, min(20 * (time.monotonic() - began), 30) * (not grown)))

    def _spool_news(self, followed: FollowedLogs, tracker: PositionTracker, options: ReadOptions) -> bool:
        """Returns whether there were any. It waits for room in the spool."""
        grown = False
        for chunks in followed.news():
            read = [part for name, chunk in chunks.items() for part in self._read(name, chunk, options)]
            tables = [part.flows for part in read if part.flows] or [pa.table({})]
            flows = pa.concat_tables(tables, promote_options="permissive")
            events = pa.concat_tables([no_events(), *(part.events for part in read)])
            notes = {name: value for chunk in chunks.values() for name, value in chunk.notes.items()}
            file, grown = list(chunks.values())[-1].file, True
            self._figures.fault, self._figures.quiet = followed.fault(), followed.quiet()
            while True:
                with suppress(sqlite3.OperationalError):  # The disk is full.
                    if tracker.spool(flows, events, file, notes):
                        break
                if tracker.moved.is_set() or self._stopping.wait(BATCH_SECONDS):
                    return True
            self._filled.set()
            if self._stopping.is_set():
                break
        return grown

    def _read(self, name: str, chunk: Chunk, options: ReadOptions) -> list[SensorBatch]:
        """The readers refuse a file with many bad records, so such a chunk is halved until the bad ones are alone."""
        records = [line for line in chunk.lines if _is_record(line)]
        read, parts, refusal = [], [records] if records else [], None
        with tempfile.TemporaryDirectory() as folder:
            for _ in range(MOST_TRIES):
                if not parts:
                    break
                part, file = parts.pop(), Path(folder, name)
                file.write_bytes(chunk.header + b"\n".join(part) + b"\n")
                try:
                    batch = read_batch(file, options, self._memory)
                except InputError as error:
                    refusal = refusal or error
                    parts += [part[len(part) // 2 :], part[: len(part) // 2]] if len(part) > 1 else []
                    self._unreadable += len(part) == 1
                else:
                    read += [batch] if batch.flows or batch.events else []
                    # Suricata's records that are no flows are skipped as, say, "dns event", and are quite readable.
                    self._unreadable += sum(lines for why, lines in batch.skipped.items() if not why.endswith(" event"))
        self._unreadable += sum(map(len, parts))
        if isinstance(refusal, NotFlows) and not read and not self._spool.note("readable"):
            raise refusal
        if refusal:
            log.warning("Some lines could not be read. %s", refusal)
        return read

    def _spool_now(self, flows: pa.Table, events: pa.Table) -> None:
        # The flows begin with the last part of the events, since detectors expect a flow's events no later than it.
        lead = max(len(events) - 1, 0) // BATCH_ROWS * BATCH_ROWS
        for at in range(0, max(lead + len(flows), len(events)), BATCH_ROWS):
            part = flows.slice(at - lead, BATCH_ROWS) if at >= lead else pa.table({})
            body = as_parquet(part, events=events.slice(at, BATCH_ROWS))
            try:
                while not self._spool.has_room(body) and (oldest := self._spool.oldest()):
                    self._give_up(oldest)
                self._spool.put(part.num_rows, body)
            except sqlite3.OperationalError:  # The disk is full.
                self._lost, self._lost_at = self._lost + part.num_rows, time.monotonic()
            self._filled.set()

    def _give_up(self, batch: SpooledBatch) -> None:
        if self._spool.drop(batch):
            self._lost, self._lost_at = self._lost + batch.flows, time.monotonic()

    @contextmanager
    def _sending(self, figures: SensorStats) -> Iterator[None]:
        """A wrong name or token is an error at the start. Later it may be mended on the server, so nothing ends."""
        self._figures = figures
        with suppress(ServerUnavailable):
            self._report()
        if isinstance(self._server, HttpPushClient) and self._server.refused_token:
            raise InputError(f"The server refused the token. {self._server.refused_token}")
        sender = threading.Thread(target=self._send, daemon=True)
        sender.start()
        try:
            yield
        except InputError as error:
            self._figures = self._figures.model_copy(update={"fault": str(error)[:1000]})
            raise
        finally:
            self._deadline = time.monotonic() + LAST_SECONDS
            self._filled.set()
            sender.join(LAST_SECONDS)

    def _send(self) -> None:
        wait, reported, aligned = 0.0, time.monotonic(), False
        while True:
            self._filled.clear()
            ending = self._deadline < float("inf")
            try:
                if time.monotonic() - reported > REPORT_SECONDS or self._figures.fault != self._reported_fault:
                    self._report()
                    reported = time.monotonic()
                if self._tracker and not aligned:
                    self._tracker.align(self._server.position(self._name))
                    aligned = True
                if batch := self._spool.oldest():
                    self._deliver(batch)
                    wait = 0.0
                elif ending:
                    return
                else:
                    self._filled.wait(BATCH_SECONDS)
            except Exception as error:
                # A server that comes back may have been restored from a backup.
                aligned = False
                if not wait:
                    log.warning(
                        "The server is away, so flows wait in the spool. %s",
                        error,
                        exc_info=not isinstance(error, ServerUnavailable),
                    )
                if ending:
                    return
                wait = min(2 * wait or 0.5, LONGEST_WAIT)
                self._stopping.wait(wait)

    def _deliver(self, batch: SpooledBatch) -> None:
        self._held_since = self._held_since or time.monotonic()
        try:
            self._server.push(self._name, batch.body)
        except InputError as error:
            # If the server refuses the sensor itself and not this batch, this raises, and the batch stays.
            self._report()
            log.error("The server refused %d flows, which are lost. %s", batch.flows, error)
            self._give_up(batch)
        else:
            self._spool.drop(batch)
        self._held_since = None

    def _report(self) -> None:
        own = {"spooled": self._spool.flows, "lost": self._lost, "unreadable": self._unreadable}
        losing = time.monotonic() - self._lost_at < RECENT_SECONDS
        # Time during which the server could not take statistics either is not counted.
        since, self._held_since = self._held_since, None
        held = time.monotonic() - since if since else 0
        figures = self._figures.model_copy(update=own | {"losing": losing, "held": held})
        self._server.report(self._name, figures)
        self._held_since, self._reported_fault = since, figures.fault


def _is_record(line: bytes) -> bool:
    return bool(line.strip()) and not (line.startswith(b"#") or _SUMMARY.match(line))


def _addresses(host: str) -> set[str]:
    try:
        return {str(found[4][0]).partition("%")[0] for found in socket.getaddrinfo(host, None)}
    except OSError:
        return set()
