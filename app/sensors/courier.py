"""A sensor that pushes: it spools the flows of an interface or a log, and a thread sends them on in order."""

import logging
import re
import socket
import sqlite3
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from app.sensors.batches import read_batch
from app.sensors.delivery import Away, Remote, Server
from app.sensors.figures import RECENT_SECONDS, Figures
from app.sensors.logs import Log
from app.sensors.spool import Spool, Spooled
from ml.errors import InputError, NotFlows
from ml.flows.readers.options import ReadOptions

BATCH_SECONDS = 1.0
BATCH_ROWS = 16_384
REPORT_SECONDS = 5.0
LONGEST_WAIT = 10.0
LAST_SECONDS = 5.0
"""How long a sensor that is stopping goes on sending. The rest waits in its spool for the next start."""
MOST_TRIES = 400
"""How often the parts of one chunk of a log are read, to save the good lines from among the bad."""
_OTHER_EVENT = re.compile(rb'"event_type"\s*:\s*"(?!flow")')
_SUMMARY = re.compile(rb"Summary|flows,bytes,|\d+(,\d+){5}\s*$|No matching flows")

log = logging.getLogger(__name__)


class Courier:
    def __init__(self, name: str, spool: Spool, server: Server, stopping: threading.Event) -> None:
        self._name, self._spool, self._server, self._stopping = name, spool, server, stopping
        self._figures = Figures()
        self._lost = self._unreadable = 0
        self._lost_at = -float("inf")
        self._held_since: float | None = None
        self._filled = threading.Event()
        self._deadline = float("inf")

    def capture(self, interface: str, expression: str) -> None:
        """Packets cannot wait, so a full spool gives up its oldest flows."""
        from app.sensors.wire import Wire, leaving_out

        if isinstance(self._server, Remote):
            expression = leaving_out(expression, _addresses(self._server.host), self._server.port)
        with Wire(interface, expression) as wire, self._sending(wire.figures()):
            waiting, spooled = [], time.monotonic()
            while not self._stopping.is_set():
                waiting.append(wire.take())
                if time.monotonic() - spooled > BATCH_SECONDS or sum(map(len, waiting)) > BATCH_ROWS:
                    self._spool_now(pa.concat_tables(waiting))
                    waiting, spooled = [], time.monotonic()
                self._figures = wire.figures()
            self._spool_now(pa.concat_tables([*waiting, wire.finish()]))

    def follow(self, path: Path, options: ReadOptions) -> None:
        """A log can wait, so nothing is given up."""
        grown = time.monotonic()
        with closing(Log(path, self._spool.note)) as followed, self._sending(Figures(source=str(path)[-500:])):
            while not self._stopping.is_set():
                began = time.monotonic()
                for chunk in followed.news():
                    flows, grown = self._read(path, chunk.header, chunk.lines, options), time.monotonic()
                    self._figures.quiet = 0
                    if not self._spool_patiently(flows, chunk.notes | {"readable": True} if flows else chunk.notes):
                        return
                self._figures.quiet = time.monotonic() - grown
                # Looking through a large archive for nothing must not take a core.
                self._stopping.wait(max(BATCH_SECONDS, min(20 * (time.monotonic() - began), 30) * (grown < began)))

    def _read(self, path: Path, header: bytes, lines: list[bytes], options: ReadOptions) -> pa.Table:
        """The readers refuse a file with many bad records, so such a chunk is halved until the bad ones are alone."""
        records = [line for line in lines if _is_record(line)]
        tables, parts, refusal = [], [records] if records else [], None
        with tempfile.TemporaryDirectory() as folder:
            for _ in range(MOST_TRIES):
                if not parts:
                    break
                part, file = parts.pop(), Path(folder, path.name)
                file.write_bytes(header + b"\n".join(part) + b"\n")
                try:
                    flows, skipped = read_batch(file, options)
                except InputError as error:
                    refusal = refusal or error
                    parts += [part[len(part) // 2 :], part[: len(part) // 2]] if len(part) > 1 else []
                    self._unreadable += len(part) == 1
                else:
                    tables += [flows] if flows.num_rows else []
                    self._unreadable += sum(skipped.values())
        self._unreadable += sum(map(len, parts))
        if isinstance(refusal, NotFlows) and not tables and not self._spool.note("readable"):
            raise refusal
        if refusal:
            log.warning("Some lines could not be read. %s", refusal)
        return pa.concat_tables(tables, promote_options="permissive") if tables else pa.table({})

    def _spool_patiently(self, flows: pa.Table, notes: dict[str, Any]) -> bool:
        """False if the sensor was stopped first."""
        body = as_parquet(flows) if flows else b""
        while not self._stopping.is_set():
            with suppress(sqlite3.OperationalError):  # The disk is full.
                if self._spool.has_room(body):
                    self._spool.put(flows.num_rows, body, notes)
                    self._filled.set()
                    return True
            self._stopping.wait(BATCH_SECONDS)
        return False

    def _spool_now(self, flows: pa.Table) -> None:
        for at in range(0, flows.num_rows, BATCH_ROWS):
            part = flows.slice(at, BATCH_ROWS)
            body = as_parquet(part)
            try:
                while not self._spool.has_room(body) and (oldest := self._spool.oldest()):
                    self._give_up(oldest)
                self._spool.put(part.num_rows, body)
            except sqlite3.OperationalError:  # The disk is full.
                self._lost, self._lost_at = self._lost + part.num_rows, time.monotonic()
            self._filled.set()

    def _give_up(self, batch: Spooled) -> None:
        if self._spool.drop(batch):
            self._lost, self._lost_at = self._lost + batch.flows, time.monotonic()

    @contextmanager
    def _sending(self, figures: Figures) -> Iterator[None]:
        """A wrong name or token is an error at the start. Later it may be mended on the server, so nothing ends."""
        self._figures = figures
        with suppress(Away):
            self._report()
        if isinstance(self._server, Remote) and self._server.refused_token:
            raise InputError(f"The server refused the token. {self._server.refused_token}")
        sender = threading.Thread(target=self._send, daemon=True)
        sender.start()
        try:
            yield
        finally:
            self._deadline = time.monotonic() + LAST_SECONDS
            self._filled.set()
            sender.join(LAST_SECONDS)

    def _send(self) -> None:
        wait, reported = 0.0, time.monotonic()
        while True:
            self._filled.clear()
            ending = self._deadline < float("inf")
            try:
                if time.monotonic() - reported > REPORT_SECONDS:
                    self._report()
                    reported = time.monotonic()
                if batch := self._spool.oldest():
                    self._deliver(batch)
                    wait = 0.0
                elif ending:
                    return
                else:
                    self._filled.wait(REPORT_SECONDS / 2)
            except Exception as error:
                if not wait:
                    log.warning(
                        "The server is away, so flows wait in the spool. %s",
                        error,
                        exc_info=not isinstance(error, Away),
                    )
                if ending:
                    return
                wait = min(2 * wait or 0.5, LONGEST_WAIT)
                self._stopping.wait(wait)

    def _deliver(self, batch: Spooled) -> None:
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
        # An outage that keeps the figures out as well does not count.
        since, self._held_since = self._held_since, None
        held = time.monotonic() - since if since else 0
        self._server.report(self._name, self._figures.model_copy(update=own | {"losing": losing, "held": held}))
        self._held_since = since


def _is_record(line: bytes) -> bool:
    """Suricata's other events stay on this machine."""
    return bool(line.strip()) and not (line.startswith(b"#") or _OTHER_EVENT.search(line) or _SUMMARY.match(line))


def as_parquet(flows: pa.Table) -> bytes:
    out = pa.BufferOutputStream()
    pq.write_table(flows, out, compression="zstd", write_statistics=False, store_schema=False)
    return out.getvalue().to_pybytes()


def _addresses(host: str) -> set[str]:
    try:
        return {str(found[4][0]).partition("%")[0] for found in socket.getaddrinfo(host, None)}
    except OSError:
        return set()
