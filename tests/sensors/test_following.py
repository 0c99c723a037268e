"""A log follower and a real store: restored backups, lost spools, and what the page and the destinations are told."""

import os
import shutil
import threading
import time
from contextlib import closing, contextmanager

import pytest

from app.operations.backup import back_up
from app.operations.restore import restore
from app.sensors.forwarder import Forwarder
from app.sensors.health import diagnose
from app.sensors.push_client import LocalPushClient, ServerUnavailable
from app.sensors.spool import Spool
from app.settings import Settings
from app.store.database import migrate, store_app
from app.store.runs import flows_at
from app.store.tables import Run
from app.store.tables.sensors import Push
from ml.flows.readers import ReadOptions
from tests.sensors.site import ZEEK_HEADER, score, sensor_named, started, stored, visits
from tests.serving import eventually


class Link(LocalPushClient):
    """The way to a server, which can be cut or led to another."""

    away = False

    def _call(self, *arguments):
        if self.away:
            raise ServerUnavailable
        return super()._call(*arguments)


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    monkeypatch.setattr("app.sensors.forwarder.BATCH_SECONDS", 0.02)
    monkeypatch.setattr("app.sensors.forwarder.REPORT_SECONDS", 0.1)


@contextmanager
def following(log, spool_path, link):
    stopping = threading.Event()
    with closing(Spool(spool_path, 1 << 20)) as spool:
        thread = threading.Thread(target=Forwarder("edge", spool, link, stopping).follow, args=(log, ReadOptions()))
        thread.start()
        try:
            yield spool
        finally:
            stopping.set()
            thread.join()


def write(log, first, last):
    header = "" if log.exists() else ZEEK_HEADER
    with log.open("a") as file:
        file.write(header + "".join(visits(range(first, last))))


def has_pushed(app, flows):
    with app.app_context():
        return sum(push.flows for push in stored(Push)) >= flows


def numbers(app):
    """Of all the flows that were pushed, once they are scored."""
    with app.app_context():
        score(started())
        (run,) = stored(Run)
        return sorted(port - 1024 for port in flows_at(run, range(run.flows))["src_port"].to_pylist())


@pytest.fixture
def restored(tmp_path):
    """A site restored from a backup of 210 flows, whose follower had gone on to 500 in a rotated log."""
    first, second = (store_app(Settings(data_dir=tmp_path / name)) for name in ("first", "second"))
    with first.app_context():
        migrate()
    write(log := tmp_path / "conn.log", 0, 210)
    with following(log, tmp_path / "spools" / "spool", Link(first)):
        eventually(lambda: has_pushed(first, 210))
        with first.app_context():
            back_up(tmp_path / "backup.zip")
        write(log, 210, 300)
        log.rename(tmp_path / "conn.log.1")
        write(log, 300, 500)
        eventually(lambda: has_pushed(first, 500))
    with second.app_context():
        restore(tmp_path / "backup.zip")
    return second


@pytest.mark.parametrize(("spool_is_lost", "server_is_late"), [(True, False), (True, True), (False, True)])
def test_a_follower_goes_on_from_where_a_restored_backup_ends(restored, tmp_path, spool_is_lost, server_is_late):
    if spool_is_lost:
        shutil.rmtree(tmp_path / "spools")
    write(tmp_path / "conn.log", 500, 910)
    (link := Link(restored)).away = server_is_late
    with following(tmp_path / "conn.log", tmp_path / "spools" / "spool", link) as spool:
        eventually(lambda: spool.flows or not server_is_late)
        link.away = False
        eventually(lambda: has_pushed(restored, 910) and not spool.flows, 20)
    assert numbers(restored) == list(range(910))


def test_spooled_flows_whose_log_is_gone_are_sent_to_a_restored_server(restored, tmp_path):
    write(log := tmp_path / "conn.log", 500, 600)
    (link := Link(restored)).away = True
    with following(log, tmp_path / "spools" / "spool", link) as spool:
        eventually(lambda: spool.flows == 100)
        log.unlink()
        link.away = False
        eventually(lambda: not spool.flows, 20)
    assert numbers(restored) == [*range(210), *range(500, 600)]


def test_a_missing_log_is_a_fault_from_the_start_until_it_appears(store, tmp_path, monkeypatch):
    monkeypatch.setattr("app.sensors.log_follower.ROTATION_SECONDS", 0.1)
    with following(log := tmp_path / "conn.log", tmp_path / "spool", Link(store)):
        found = diagnose(eventually(sensor_named))
        assert found.state == "failed" and f"{log} does not exist" in found.sentence
        write(log, 0, 1)
        eventually(lambda: diagnose(sensor_named()).state == "receiving", 10)
        log.unlink()
        eventually(lambda: diagnose(sensor_named()).state == "failed", 10)


def test_a_restart_does_not_hide_that_a_log_has_stopped_growing(store, tmp_path):
    (log := tmp_path / "conn.log").write_text(ZEEK_HEADER)
    os.utime(log, (time.time() - 1800,) * 2)
    with following(log, tmp_path / "spool", Link(store)):
        assert "no new line for 30 min" in diagnose(eventually(sensor_named)).sentence
