"""One sensor's process: it scores an interface's packets, or pushed flows, while its row in SQL says that it should."""

import logging
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from ipaddress import ip_address
from itertools import chain
from secrets import token_hex

import pyarrow.compute as pc
import sqlalchemy as sa
from flask import Flask

from app.processes.children import end_with_parent
from app.processes.logs import start_logging
from app.sensors.batches import no_flows
from app.sensors.health import backlog_of
from app.sensors.interface_capture import POLL_SECONDS, InterfaceCapture, leaving_out
from app.sensors.pushes import forget_old_pushes, spool_batch, waiting_pushes
from app.sensors.registrations import release_sensor
from app.sensors.settings import SensorSettings
from app.settings import Settings
from app.store import site
from app.store.database import changed, db, now, store_app
from app.store.tables import Sensor
from ml.errors import InputError
from ml.flows.capture.live.interfaces import can_capture, list_interfaces
from ml.flows.capture.live.load_shedding import Work
from ml.flows.capture.live.packet_buffer import PacketBuffer
from ml.pipeline.live import warm_up
from worker.attempt import Superseded, error_message
from worker.sensors.recording import SensorRecorder

RETRY_SECONDS = 5.0
LAST_TRIES = 15
LAST_SECONDS = 3.0
"""How long a capture that has ended goes on scoring, while its packets can be pinned. The rest is scored later."""
IDLE_SECONDS = 3600
"""How long the process of a pushing sensor waits for another push before it exits."""
DATABASE_AWAY = (sa.exc.OperationalError, sa.exc.InterfaceError)

log = logging.getLogger(__name__)


class SensorProcess:
    def __init__(self, sensor_id: int, attempt: int, stopping: threading.Event) -> None:
        self._own = (Sensor.id == sensor_id) & (Sensor.attempt == attempt)
        self._stopping = stopping
        self._complained = -float("inf")

    def run(self, *, stay: bool) -> None:
        """Work while wanted, trying again after a failure. With `stay`, wait to be started again once stopped."""
        warm_up()
        while not self._stopping.is_set():
            with self._riding_out():
                sensor = self._sensor()
                if sensor.interface is None:
                    with self._reporting_failure():
                        return self._score_pushes(sensor)
                    continue
                if capturing := sensor.wanted and can_capture():
                    with self._reporting_failure():
                        self._capture(sensor, sensor.interface)
                        continue
                with self._reporting_failure():
                    self._score_backlog(self._sensor())
                    if not capturing and (not stay or sensor.removed):
                        return None
                db.session.rollback()
                self._stopping.wait(POLL_SECONDS)
        return None

    def beat(self, app: Flask) -> None:
        """Runs in its own thread, since compiling or loading a model can outlast a heartbeat."""
        while not self._stopping.wait(1):
            with app.app_context(), self._riding_out():
                self._report(heartbeat=now())

    def _capture(self, sensor: Sensor, interface: str) -> None:
        """Capture until the sensor is stopped or its filter changes."""
        begun = orders = (True, sensor.filter, site.preference("listening"))
        buffer = PacketBuffer(size) if (size := SensorSettings().packet_buffer_bytes) >= 1 << 20 else None
        with InterfaceCapture(interface, without_own_traffic(*begun[1:]), buffer) as wire:
            recording = SensorRecorder(sensor, self._own, buffer)
            sensor_id, behind = sensor.id, not backlog_of(sensor).is_empty
            try:
                while not self._stopping.is_set() and orders == begun:
                    # Meanwhile packets wait in the capture's queue, which counts those that it drops.
                    if not (behind or recording.is_full):
                        flows = wire.take()
                        skips_model = recording.has_model and wire.shedder.skips(Work.MODEL, len(flows))
                        recording.add(flows, wire.take_events(), skips_model=skips_model)
                    with self._riding_out():
                        recording.store_if_due(pins=not wire.shedder.is_shed(Work.KEPT_PACKETS))
                        behind = behind and self._score_waiting(sensor_id, recording)
                        sensor = self._sensor()
                        orders = (sensor.wanted, sensor.filter, site.preference("listening"))
                        recording.obey(sensor)
                        figures = wire.figures().model_dump(mode="json")
                        self._report(health=figures, heard=now(), warning=recording.warning, error=None)
            except InputError:  # The interface has gone.
                self._finish(sensor_id, wire, recording)
                raise
            self._finish(sensor_id, wire, recording)

    def _finish(self, sensor_id: int, wire: InterfaceCapture, recording: SensorRecorder) -> None:
        """Spool all that has not been scored, which is quick however far behind scoring is. Then score some of it."""
        # Every flow ends here, so its snapshots are of no more use.
        ended = (flows.filter(pc.field("end_reason") != "checkpoint") for flows in wire.drain())
        batches = ((flows, wire.take_events()) for flows in chain(ended, [no_flows()]))
        spooling = (partial(spool_batch, sensor_id, *batch, token_hex(16)) for batch in batches if any(batch))
        if not (all(map(self._insist, spooling)) and self._insist(recording.store)):
            log.error("The last flows could not be stored.")
            return
        deadline = time.monotonic() + LAST_SECONDS
        with self._riding_out():
            while time.monotonic() < deadline and self._score_waiting(sensor_id, recording):
                recording.store()

    def _insist(self, step: Callable[[], None]) -> bool:
        """Whether it succeeded within a few tries."""
        for _ in range(LAST_TRIES):
            with self._riding_out():
                step()
                return True
        return False

    def _score_backlog(self, sensor: Sensor) -> None:
        """Score what an earlier capture has spooled, unless the sensor is started or stopped meanwhile."""
        if not self._stopping.is_set() and not backlog_of(sensor).is_empty:
            recording, wanted = SensorRecorder(sensor, self._own), sensor.wanted
            while not self._stopping.is_set() and self._sensor().wanted == wanted:
                if not self._score_waiting(sensor.id, recording):
                    break
                recording.store()

    def _score_waiting(self, sensor_id: int, recording: SensorRecorder) -> bool:
        """Score the oldest pushed or spooled flows for about a second, and return whether there were any."""
        began, found = time.monotonic(), False
        for flows, events, file in waiting_pushes(sensor_id, recording.pushes):
            recording.add(flows, events, file)
            found = True
            if recording.is_full or time.monotonic() - began > 1:
                break
        return found

    def _score_pushes(self, sensor: Sensor) -> None:
        """What is not stored when this ends is still in its push, for the next process to score."""
        recording, busy, tidied = SensorRecorder(sensor, self._own), time.monotonic(), -float("inf")
        while not self._stopping.is_set() and (time.monotonic() - busy < IDLE_SECONDS or recording.is_joining):
            with self._riding_out():
                recording.store_if_due()
                sensor = self._sensor()
                if sensor.interface:  # It was removed, and an interface's sensor has taken its name.
                    return
                recording.obey(sensor)
                if (sensor.warning, sensor.error) != (recording.warning, None) and recording.has_stored:
                    self._report(warning=recording.warning, error=None)
                if self._score_waiting(sensor.id, recording):
                    busy = time.monotonic()
                if time.monotonic() - tidied > IDLE_SECONDS:
                    forget_old_pushes(sensor.id)
                    tidied = time.monotonic()
                db.session.commit()
                self._stopping.wait(POLL_SECONDS if time.monotonic() - busy > POLL_SECONDS else 0)

    @contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        """Show an error on the sensor's page, and pause before the caller tries again."""
        try:
            yield
        except (Superseded, *DATABASE_AWAY):
            raise
        except Exception as error:
            db.session.rollback()
            self._report(error=error_message(error))
            self._stopping.wait(RETRY_SECONDS)

    @contextmanager
    def _riding_out(self) -> Iterator[None]:
        """Let the caller carry on, with all that it holds, when the database is away or the disk is full."""
        try:
            yield
        except (OSError, *DATABASE_AWAY) as error:
            db.session.rollback()
            if time.monotonic() - self._complained > 60:
                self._complained = time.monotonic()
                log.warning(
                    "Nothing can be stored for now, and it will be tried again: %s", getattr(error, "orig", error)
                )
            time.sleep(POLL_SECONDS)

    def _sensor(self) -> Sensor:
        db.session.expire_all()
        sensor = db.session.scalar(sa.select(Sensor).where(self._own))
        if sensor is None:
            raise Superseded
        return sensor

    def _report(self, **values: object) -> None:
        changed(sa.update(Sensor).where(self._own).values(**values))
        db.session.commit()


def without_own_traffic(expression: str, listening: tuple[str, int] | None) -> str:
    """Narrow a filter to leave out Flowglass's own pages."""
    if listening is None:
        return expression
    host, port = listening
    everywhere = ip_address(host).is_unspecified
    hosts = {each for found in list_interfaces() for each in found.addresses} if everywhere else [host]
    return leaving_out(expression, hosts, port)


def main(sensor_id: int, attempt: int, *, stay: bool) -> None:
    end_with_parent()
    start_logging("sensor")
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    app, watcher = store_app(Settings()), SensorProcess(sensor_id, attempt, stopping)
    heart = threading.Thread(target=watcher.beat, args=(app,))
    heart.start()
    with app.app_context():
        try:
            watcher.run(stay=stay)
        except Superseded:
            sys.exit("Another process has taken over this sensor.")
        finally:
            stopping.set()
            heart.join()
            db.session.rollback()
            release_sensor(sensor_id, attempt)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), stay="stay" in sys.argv)
