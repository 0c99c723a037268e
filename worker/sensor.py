"""One sensor's process: it captures while its row in SQL says that it should."""

import logging
import signal
import sys
import threading
import time
from ipaddress import ip_address

import sqlalchemy as sa
from flask import Flask

from app.lifeline import end_with_parent
from app.settings import Settings
from app.store import site
from app.store.database import changed, db, now, store_app
from app.store.models import loaded
from app.store.sensors import release_sensor
from app.store.tables import Sensor
from ml.flows.capture.live import LiveCapture, list_interfaces
from ml.flows.table import needs_pieces
from ml.live import LiveScoring, warm_up
from worker.attempt import Superseded, sentence_for
from worker.recording import Recording

POLL_SECONDS = 0.5
RETRY_SECONDS = 5.0


class Watcher:
    def __init__(self, sensor_id: int, attempt: int, stopping: threading.Event) -> None:
        self._own = (Sensor.id == sensor_id) & (Sensor.attempt == attempt)
        self._stopping = stopping

    def run(self, *, stay: bool) -> None:
        """Capture while wanted, trying again after a failure. With `stay`, wait to be started again once stopped."""
        warm_up()
        while not self._stopping.is_set():
            sensor = self._sensor()
            if not sensor.wanted:
                if not stay:
                    return
                self._stopping.wait(POLL_SECONDS)
                continue
            try:
                self._capture(sensor)
            except Superseded:
                raise
            except Exception as error:
                db.session.rollback()
                self._report(error=sentence_for(error), health={})
                self._stopping.wait(RETRY_SECONDS)

    def beat(self, app: Flask) -> None:
        """Runs in its own thread, since compiling or loading a model can outlast a heartbeat."""
        while not self._stopping.wait(1):
            with app.app_context():
                changed(sa.update(Sensor).where(self._own).values(heartbeat=now()))
                db.session.commit()

    def _capture(self, sensor: Sensor) -> None:
        """Capture until the sensor is stopped or its filter or model changes."""
        begun = (True, *self._orders()[1:])
        expression = without_own_traffic(sensor.filter, site.preference("listening"))
        scorer = loaded(sensor.model).scorer() if sensor.model else None
        recording = Recording(sensor, self._claim_transaction)
        scoring = LiveScoring(model=scorer, first_row=recording.run.flows)
        pieces = scorer is not None and needs_pieces(scorer.dialect)
        with LiveCapture(sensor.interface, expression, pieces=pieces) as capture:
            packets, counted = 0, time.monotonic()
            while not self._stopping.is_set() and self._orders() == begun:
                batch = capture.poll(POLL_SECONDS)
                polled = time.monotonic()
                scoring.behaviours = site.behaviour_settings()
                recording.add(*scoring.feed(batch, now()))
                counters = capture.counters()
                health = {
                    "packets": counters.packets,
                    "rate": (counters.packets - packets) / (time.monotonic() - counted),
                    "kernel_drops": counters.kernel_drops,
                    "queue_drops": counters.queue_drops,
                    "open_flows": counters.open_flows,
                    "closed_early": counters.closed_early,
                    "last_packet": counters.last_packet_time and counters.last_packet_time.isoformat(),
                    "warning": scorer and scorer.warning,
                    "lag": max(time.monotonic() - polled, counters.waited_s),
                }
                packets, counted = counters.packets, time.monotonic()
                self._report(health=health, error=None)
            recording.add(*scoring.feed(capture.finish(), now()), last=True)

    def _sensor(self) -> Sensor:
        db.session.expire_all()
        sensor = db.session.scalar(sa.select(Sensor).where(self._own))
        if sensor is None:
            raise Superseded
        return sensor

    def _orders(self) -> tuple[object, ...]:
        sensor = self._sensor()
        return sensor.wanted, sensor.filter, sensor.model_id, site.preference("listening")

    def _claim_transaction(self) -> None:
        if not changed(sa.update(Sensor).where(self._own).values(heartbeat=now())):
            raise Superseded

    def _report(self, **values: object) -> None:
        changed(sa.update(Sensor).where(self._own).values(**values))
        db.session.commit()


def without_own_traffic(expression: str, listening: tuple[str, int] | None) -> str:
    """Narrow a filter to leave out Flowglass's own pages, and no other traffic that happens to use their port."""
    if listening is None:
        return expression
    host, port = listening
    everywhere = ip_address(host).is_unspecified
    hosts = sorted({each for found in list_interfaces() for each in found.addresses}) if everywhere else [host]
    own = " or ".join(f"({way} host {host} and tcp {way} port {port})" for host in hosts for way in ("src", "dst"))
    # First, because "vlan" in the user's filter shifts the offsets of all that follows it.
    return " and ".join(part for part in (own and f"not ({own})", expression and f"({expression})") if part)


def main(sensor_id: int, attempt: int, *, stay: bool) -> None:
    end_with_parent()
    logging.basicConfig(format="%(asctime)s sensor: %(message)s")
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    app, watcher = store_app(Settings()), Watcher(sensor_id, attempt, stopping)
    heart = threading.Thread(target=watcher.beat, args=(app,))
    heart.start()
    with app.app_context():
        try:
            watcher.run(stay=stay)
        except Superseded:
            db.session.rollback()
            sys.exit("Another process has taken over this sensor.")
        finally:
            stopping.set()
            heart.join()
            release_sensor(sensor_id, attempt)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), stay="stay" in sys.argv)
