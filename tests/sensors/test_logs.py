"""Following a log: every line once, however it is rotated and whenever the follower restarts."""

import gzip
import shutil
import subprocess
import tempfile
import threading
from datetime import date
from itertools import count
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.sensors.forwarder import Forwarder
from app.sensors.log_follower import LogFollower
from app.sensors.positions import LogPosition
from app.sensors.push_client import ServerUnavailable
from app.sensors.spool import Spool
from ml.errors import InputError
from ml.events.table import no_events
from ml.flows.readers import ReadOptions
from tests.capture.traffic import connection, pcap, timed
from tests.sensors.site import ZEEK_HEADER, eve, visits
from tests.serving import eventually


class Follower:
    def __init__(self, path):
        self.path, self.notes, self.lines = path, {}, []
        self.log = LogFollower(path, self.notes.get)

    def read(self):
        for chunk in self.log.news():
            assert not chunk.lines or chunk.header.decode() in (ZEEK_HEADER, "")
            self.lines += [line.decode() + "\n" for line in chunk.lines]
            self.notes |= chunk.notes

    def restart(self):
        self.log.close()
        self.log = LogFollower(self.path, self.notes.get)


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def rotate(path, how, turn):
    if how == "rename":
        path.rename(path.with_name(f"conn.2027-01-02-03-04-{turn:02}.log"))
    elif how == "copy and truncate":
        shutil.copy(path, path.with_name(f"conn.log.{turn}"))
        path.write_text("")
    else:
        folder = path.parents[1] / str(date.today()) if how == "archive" else path.parent
        folder.mkdir(exist_ok=True)
        name = f"conn.00:00:{turn:02}-01:00:00.log.gz" if how == "archive" else f"conn.log-{turn}.gz"
        (folder / name).write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    append(path, ZEEK_HEADER)


STEPS = ("write", "write", "read while writing", "read", "restart", "rename", "copy and truncate", "gzip", "archive")


@given(st.lists(st.sampled_from(STEPS), min_size=5, max_size=30))
def test_every_line_is_read_once_through_rotations_and_restarts(steps):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "current", "conn.log")).parent.mkdir()
        append(path, ZEEK_HEADER)
        follower, written, turns = Follower(path), [], count(1)
        follower.read()
        for step in steps:
            if "writ" in step:
                written += visits([len(written)])
                append(path, written[-1][:20])
                if "read" in step:
                    follower.read()
                append(path, written[-1][20:])
            elif step in ("read", "restart"):
                getattr(follower, step)()
            else:
                rotate(path, step, next(turns))
        follower.read()
        follower.log.close()
        assert sorted(follower.lines) == written


def test_a_log_that_is_moved_away_is_read_to_its_end_while_its_writer_still_has_it(tmp_path):
    path, lines = tmp_path / "eve.json", [eve(number) for number in range(4)]
    with path.open("w", buffering=1) as writer:
        writer.write(lines[0])
        (follower := Follower(path)).read()
        path.unlink()
        append(path, lines[2])
        follower.read()
        writer.write(lines[1])
    append(path, lines[3])
    follower.read()
    assert sorted(follower.lines) == lines


def test_earlier_rotations_and_other_logs_are_left_alone(tmp_path):
    (tmp_path / "conn.log.1").write_text(ZEEK_HEADER + visits([1])[0])
    (follower := Follower(tmp_path / "conn.log")).read()
    for number, name in enumerate(("conn.log", "conn_long.log", "conn-summary.log", "dns.log"), 2):
        (tmp_path / name).write_text(ZEEK_HEADER + visits([number])[0])
    follower.read()
    assert follower.lines == visits([2])


class Inbox:
    """A server that keeps what it is sent."""

    def __init__(self):
        self.ports, self.figures, self.away = [], None, False

    def push(self, name, body):
        if self.away:
            raise ServerUnavailable
        self.ports += pq.read_table(pa.py_buffer(body))["src_port"].to_pylist()

    def report(self, name, figures):
        self.figures = figures

    def position(self, name):
        return LogPosition()


def follow(path, spool, inbox, until):
    stopping = threading.Event()
    forwarder = Forwarder("edge", spool, inbox, stopping)
    watch = threading.Thread(target=lambda: (eventually(lambda: stopping.is_set() or until(), 60), stopping.set()))
    watch.start()
    try:
        forwarder.follow(path, ReadOptions())
    finally:
        stopping.set()
        watch.join()
    return forwarder


def test_good_lines_are_saved_from_among_bad_ones(tmp_path):
    lines = [
        eve(0),
        '{"cut off\n' * 5,
        eve(1, "dns"),
        eve(2),
        "\0\0\0\n",
        eve(3).replace("10.1.0.1", "nowhere"),
        eve(4),
    ]
    (tmp_path / "eve.json").write_text("".join(lines))
    inbox = Inbox()
    follow(tmp_path / "eve.json", Spool(tmp_path / "spool", 1 << 20), inbox, lambda: inbox.ports)
    assert inbox.ports == [1024, 1026, 1028]


def test_a_log_of_something_else_is_refused(tmp_path):
    (tmp_path / "dns.log").write_text("#fields\tts\tquery\trcode\n1700000000.1\texample.org\t0\n")
    with pytest.raises(InputError, match="no known format"):
        follow(tmp_path / "dns.log", Spool(tmp_path / "spool", 1 << 20), Inbox(), lambda: False)


def test_a_folder_of_nfcapd_files_is_followed(tmp_path):
    if not shutil.which("nfpcapd"):
        pytest.skip("making nfcapd files needs nfdump")
    (tmp_path / "in.pcap").write_bytes(pcap(timed(connection())))
    (folder := tmp_path / "flows").mkdir()
    inbox, spool = Inbox(), Spool(tmp_path / "spool", 1 << 20)
    follow(folder, spool, inbox, lambda: spool.note("caught up"))
    subprocess.run(["nfpcapd", "-r", tmp_path / "in.pcap", "-w", folder], check=True, capture_output=True)
    follow(folder, spool, inbox, lambda: inbox.ports)
    assert sorted(inbox.ports) == [80, 40_000]


def test_a_full_spool_makes_a_log_wait_and_an_interface_give_up_its_oldest_flows(tmp_path, monkeypatch):
    monkeypatch.setattr("app.sensors.log_follower.CHUNK_BYTES", 1000)
    (tmp_path / "conn.log").write_text(ZEEK_HEADER + "".join(visits(range(40))))
    inbox, spool = Inbox(), Spool(tmp_path / "spool", 20_000)
    inbox.away = True
    forwarder = follow(tmp_path / "conn.log", spool, inbox, lambda: not spool.has_room(bytes(5000)))
    assert 0 < spool.flows < 40
    inbox.away = False
    follow(tmp_path / "conn.log", spool, inbox, lambda: len(inbox.ports) >= 40)
    assert inbox.ports == list(range(1024, 1064))

    for port in range(50):
        forwarder._spool_now(pa.table({"src_port": [port]}), no_events())
    forwarder._report()
    assert inbox.figures.losing and inbox.figures.lost + inbox.figures.spooled == 50
    assert pq.read_table(pa.py_buffer(spool.oldest().body))["src_port"].to_pylist() == [inbox.figures.lost]
    assert (tmp_path / "spool").stat().st_size < 50_000
