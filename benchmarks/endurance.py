"""A sensor's week at 2,000 flows a second, simulated: its memory and its pages, beside those of its first hour.

The first hour is whole. Every flow and event of it is scored and stored by the sensor's own code, on a simulated clock.
The rest of the week is thinned to 15 seconds at the full rate about every two hours, with all those hours' attacks.
The store is then brought to a week's flows and events with hard links to the first minute's files, each listed in SQL
under a minute before the first hour. No packets are read, and no model scores.

Run from the repository's root: python -m benchmarks.endurance
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
import requests
import sqlalchemy as sa
from bs4 import BeautifulSoup

from app.accounts.users import add_user
from app.cases.queue import case_of
from app.operations.retention import apply_retention
from app.operations.settings import Retention
from app.sensors.compaction import compact_segments
from app.sensors.interface_capture import POLL_SECONDS
from app.settings import Settings
from app.store import files
from app.store.daily_budget import set_daily_budget
from app.store.database import db, migrate, store_app
from app.store.incidents import _pack
from app.store.tables import EventFile, Incident, Run, Segment, Sensor
from benchmarks.endurance_traffic import CONTROL_NAME, INFECTED, BusySite
from benchmarks.speed.timing import heading, row, span
from ml.flows.readers.limits import MIB
from ml.pipeline.live import warm_up
from tests.serving import PASSWORD, serving
from worker.sensors.recording import QUIET_SECONDS, SensorRecorder

MINUTE, HOUR, DAY, WEEK = 60, 3_600, 86_400, 7 * 86_400
BETWEEN_BATCHES = 2 * HOUR
SCANS_AN_HOUR = 6
PAGES = {
    "The dashboard's figures": "/api/v1/dashboard",
    "The queue": "/triage",
    "Cases": "/cases",
    "Sensors": "/sensors",
    "Hosts": "/hosts",
    "A scan's incident": "/incidents/{scan}",
    "The beacon's incident": "/incidents/{beacon}",
    "The beacon's case": "/cases/{case}",
    "A flow": "/runs/{run}/flows/{row}",
    "A host": f"/hosts/{INFECTED}",
    "A domain": f"/domains/{CONTROL_NAME}",
    "The latest flows": "/flows",
    "The latest events": "/events",
    "A search for a common name": "/flows?q=shop-7.com",
    "A search for an absent name": "/events?q=absent.example",
    "Long connections": "/flows?view=long-connections",
}


class SimulatedSensor:
    def __init__(self, rate: int) -> None:
        """Its run begins at a late row, which leaves room for the linked flows before it."""
        self.site, self._began, self._earlier = BusySite(rate), time.time() - WEEK, rate * (WEEK - HOUR) * 101 // 100
        db.session.add(sensor := Sensor(name="simulated"))
        db.session.flush()
        self.run = Run(kind="sensor", name="simulated", sensor_id=sensor.id)
        self.run.flows = self.run.cleared_flows = self._earlier
        db.session.add(self.run)
        db.session.commit()
        self._recorder = SensorRecorder(sensor, Sensor.id == sensor.id)

    def first_hour(self) -> int:
        """Returns the peak memory. A minute's flows make one file, as compaction would leave them."""
        peak = 0
        for second in range(0, HOUR, QUIET_SECONDS):
            self._feed(second, scans=int(second % (HOUR // SCANS_AN_HOUR) == 0), calls=int(second % MINUTE == 0))
            if (second + QUIET_SECONDS) % MINUTE == 0:
                self._recorder.store()
            peak = max(peak, _memory())
        return peak

    def thinned_week(self) -> Iterator[int]:
        """Yields each day's peak memory. The pauses vary, or every host would seem to keep to a timer."""
        random = np.random.default_rng(0)
        for day in range(0, WEEK, DAY):
            peak = 0
            for second in range(day + HOUR + MINUTE, day + DAY, BETWEEN_BATCHES):
                self._feed(second + random.integers(HOUR // 2), SCANS_AN_HOUR * BETWEEN_BATCHES // HOUR, calls=1)
                self._recorder.store()
                peak = max(peak, _memory())
            yield peak

    def share_of_a_core(self, second: int) -> float:
        """Over 15 seconds in the small batches that a capture gives, which cost more than the large ones."""
        used = sum(self._feed(second + at, seconds=POLL_SECONDS) for at in np.arange(0, QUIET_SECONDS, POLL_SECONDS))
        began = time.process_time()
        self._recorder.store()
        return (used + time.process_time() - began) / QUIET_SECONDS

    def _feed(self, second: float, scans: int = 0, calls: int = 0, seconds: float = QUIET_SECONDS) -> float:
        """Returns the CPU time of scoring."""
        batch, began = self.site.batch(self._began + second, seconds, scans, calls), time.process_time()
        with patch("worker.sensors.recording.now", lambda: datetime.fromtimestamp(self._began + second + seconds, UTC)):
            self._recorder.add(*batch)
        return time.process_time() - began

    def fill_store(self) -> None:
        """The beacon gets a flow in each linked file, as if it had called all week."""
        segment = db.session.scalars(sa.select(Segment).order_by(Segment.first_row)).first()
        said = db.session.scalars(sa.select(EventFile).order_by(EventFile.id)).first()
        assert segment and said
        minutes = range(1, (WEEK - HOUR) // MINUTE + 1)
        rows = [self._earlier - back * segment.flows for back in minutes]
        segments = (_linked(segment, back) | {"first_row": rows[back - 1], "flows": segment.flows} for back in minutes)
        db.session.execute(sa.insert(Segment), list(segments))
        db.session.execute(sa.insert(EventFile), [_linked(said, back) | {"events": said.events} for back in minutes])
        self.run.cleared_flows = rows[-1]
        beacon = _incident("beaconing")
        beacon.members, beacon.flows = _pack(np.sort(rows)) + beacon.members, beacon.flows + len(rows)
        db.session.commit()


def _linked(stored: Segment | EventFile, minutes: int) -> dict[str, object]:
    name = files.new_name(stored.file.partition("/")[0], ".parquet")
    files.path_of(name).hardlink_to(files.path_of(stored.file))
    times = {end: getattr(stored, end) - timedelta(minutes=minutes) for end in ("first_time", "last_time")}
    return {"run_id": stored.run_id, "file": name, "size": stored.size, "created": times["last_time"], **times}


def _memory() -> int:
    return psutil.Process().memory_info().rss


def _incident(family: str) -> Incident:
    """The first of the infected host's, or else the latest."""
    query = sa.select(Incident).where(Incident.family.contains(family), ~Incident.lead).limit(1)
    own = db.session.scalar(query.filter_by(top_source=INFECTED).order_by(Incident.id))
    return own or db.session.scalars(query.order_by(Incident.id.desc())).one()


def contents() -> str:
    flows, count = db.session.execute(sa.select(sa.func.sum(Segment.flows), sa.func.count())).one()
    incidents = db.session.scalar(sa.select(sa.func.count(Incident.id)))
    return f"{flows:,} flows in {count:,} files, {incidents:,} incidents and leads"


@contextmanager
def _analyst(folder: Path) -> Iterator[tuple[str, requests.Session, psutil.Process]]:
    with serving(folder, "--no-worker") as server, requests.Session() as session:
        session.get(f"{server.url}/sign-in")
        form = {"name": "ada", "password": PASSWORD, "csrf_token": session.cookies["_csrf_token"]}
        session.post(f"{server.url}/sign-in", form)
        yield server.url, session, psutil.Process(server.process.pid).children(recursive=True)[-1]


def page_seconds(folder: Path, visits: int) -> dict[str, float]:
    """The web process's CPU time for each page with all the panels that it loads, as the median of some visits."""
    beacon, run = _incident("beaconing"), db.session.scalars(sa.select(Run)).one()
    numbers = {"beacon": beacon.id, "case": case_of(beacon), "scan": _incident("scan").id}
    numbers |= {"run": run.id, "row": run.flows - 1}
    db.session.commit()
    with _analyst(folder) as (url, session, web):

        def load(address: str) -> None:
            (answer := session.get(url + address, allow_redirects=False)).raise_for_status()
            assert not answer.is_redirect, address
            for panel in BeautifulSoup(answer.text, "html.parser").select("[data-load]"):
                load(str(panel["data-load"]))

        def visit(address: str) -> float:
            began = _cpu_seconds(web)
            load(address.format(**numbers))
            return _cpu_seconds(web) - began

        return {name: statistics.median(visit(address) for _ in range(visits)) for name, address in PAGES.items()}


def _cpu_seconds(process: psutil.Process) -> float:
    """psutil counts in hundredths, which is too coarse for a quick page. This is Linux's clock of a process."""
    return time.clock_gettime(~process.pid << 3 | 2)


def upkeep_seconds() -> float:
    """One turn of compaction, and of retention with a limit that it has just passed."""
    size = sum(db.session.scalar(sa.select(sa.func.sum(table.size))) for table in (Segment, EventFile))
    began = time.process_time()
    compact_segments()
    apply_retention(Retention(keep_flow_bytes=size - 1))
    return time.process_time() - began


def simulate(folder: Path, rate: int, visits: int) -> None:
    migrate()
    add_user("ada", PASSWORD, "admin")
    set_daily_budget(None, "ada")
    warm_up()
    sensor = SimulatedSensor(rate)
    first_peak = sensor.first_hour()
    print(f"The first hour: {contents()}. The sensor uses {sensor.share_of_a_core(HOUR):.0%} of a core.", flush=True)
    first_pages = page_seconds(folder, visits)
    peaks = list(sensor.thinned_week())
    print(f"Scored in the week: {contents()}, {sensor.site.visitors:,} new hosts, {sensor.site.new_names:,} new names.")
    print(f"The sensor uses {sensor.share_of_a_core(WEEK - MINUTE):.0%} of a core.")
    heading("Peak memory, MiB", "First hour", *(f"Day {day + 1}" for day in range(len(peaks))))
    row(*(f"{peak / MIB:,.0f}" for peak in (first_peak, *peaks)))
    sensor.fill_store()
    print(f"\nThe week's store: {contents()}.")
    heading("The server's CPU time", "Page", "After an hour", "After a week", "Ratio")
    for name, seconds in page_seconds(folder, visits).items():
        row(name, span(first_pages[name]), span(seconds), f"{seconds / first_pages[name]:.1f}")
    print(f"\nA turn of compaction and retention on the week's store: {span(upkeep_seconds())} of CPU.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rate", type=int, default=2_000, help="Flows a second.")
    parser.add_argument("--visits", type=int, default=3, help="To each page.")
    parser.add_argument("--folder", type=Path, help="A new folder that keeps the site, for `flowglass serve`.")
    options = parser.parse_args()
    with (
        nullcontext(options.folder) if options.folder else tempfile.TemporaryDirectory() as folder,
        store_app(Settings(data_dir=Path(folder).resolve())).app_context(),
    ):
        simulate(Path(folder).resolve(), options.rate, options.visits)


if __name__ == "__main__":
    main()
