"""Events from every kind of sensor are scored, stored once, remembered across a restart, and cleared in the end."""

import json
from base64 import b64encode
from collections import Counter
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sqlalchemy as sa

from app.operations.backup import back_up
from app.operations.metrics import sensor_bytes
from app.operations.restore import restore
from app.operations.retention import apply_retention
from app.operations.settings import Retention
from app.sensors.batch_events import METADATA_KEY
from app.sensors.batches import as_parquet, no_flows
from app.sensors.compaction import compact_segments
from app.sensors.followed_logs import FollowedLogs
from app.sensors.health import backlog_of
from app.settings import Settings
from app.store import files
from app.store.database import db, now, store_app
from app.store.runs import flows_at
from app.store.tables import EventFile, Incident, Run, Segment
from app.store.tables.sensors import Push
from ml.errors import InputError
from ml.flows.table import native
from tests.behaviours.simulated import command_and_control as c2
from tests.behaviours.simulated import dns
from tests.sensors.site import (
    eve,
    events,
    failed_logins,
    push,
    score,
    sensor_named,
    started,
    stored,
    visits,
    zeek_folder,
)
from tests.sensors.test_following import Link, following, quickly  # noqa: F401
from tests.serving import eventually

pytestmark = pytest.mark.usefixtures("store")
HOST = "10.0.0.5"


def kinds():
    return Counter(events()["kind"].to_pylist())


def pushed(column):
    return sum(getattr(each, column) for each in stored(Push))


def push_part(traffic, first, last, *, flows=True):
    """Those flows, and the events up to the next."""
    table, said = traffic
    times = [*table["time"].to_pylist(), now() + timedelta(days=10_000)]
    own = said.filter(np.array([times[first] <= time < times[last] for time in said["time"].to_pylist()]))
    # A pushed flow table is recognised by the columns that a meter adds.
    table = table.append_column(native("flowglass", "made_up"), pa.repeat(1.0, len(table)))
    return push(as_parquet(table[first:last] if flows else pa.table({}), events=own))


def tunnel(zone="far-end.example", seed=1):
    rng = np.random.default_rng(seed)
    names = [f"{dns.text(rng, dns.HEX, 40)}.{zone}" for _ in range(90)]
    return dns.lookups(rng, HOST, 900, names, operation="TXT", status="NOERROR")


def test_a_zeek_folder_is_followed_exactly_once_even_with_a_new_spool(store, tmp_path):
    folder = tmp_path / "current"
    for spool, numbers in (("first", range(30)), ("first", range(30, 45)), ("second", range(45, 60))):
        zeek_folder(folder, failed_logins(numbers))
        with following(folder, tmp_path / spool, Link(store)):
            eventually(lambda: min(pushed("flows"), pushed("events")) > numbers[-1], 30)  # noqa: B023
    score(started())
    (run,), (incident,) = stored(Run), stored(Incident)
    assert kinds() == {"ftp": 60} and flows_at(run, range(run.flows))["service"].to_pylist() == ["ftp"] * 60
    assert (incident.family, incident.flows) == ("password guessing", 60)
    assert "ARP spoofing" in sensor_named().visibility["blind_spots"]


def test_a_backlog_of_zeek_logs_is_read_side_by_side_and_can_be_left_at_any_point(tmp_path, monkeypatch):
    monkeypatch.setattr("app.sensors.log_follower.CHUNK_BYTES", 3000)
    logs, notes, read = failed_logins(range(100), pause=100), {}, {"conn.log": [], "ftp.log": []}
    zeek_folder(tmp_path, logs)
    while chunks := next((followed := FollowedLogs(tmp_path, notes.get)).news(), None):
        for name, chunk in chunks.items():
            read.get(name, []).extend(line.decode() + "\n" for line in chunk.lines)
            notes |= chunk.notes
        followed.close()
        assert len(read["conn.log"]) == len(read["ftp.log"])
    assert read == {"conn.log": logs["conn"], "ftp.log": logs["ftp"]}


def test_suricatas_question_counts_once_when_its_answer_comes_in_a_later_slice(store, tmp_path):
    def line(kind):
        record = json.loads(eve(1, "dns")) | {"dns": {"type": kind, "id": 7, "rrname": "a.example", "rrtype": "A"}}
        return json.dumps({name: value for name, value in record.items() if name != "flow"}) + "\n"

    with following(log := tmp_path / "eve.json", tmp_path / "spool", Link(store)), log.open("w", buffering=1) as file:
        for number, text in enumerate((line("query"), line("answer"), eve(1)), 1):
            file.write(text)
            eventually(lambda: len(stored(Push)) == number, 30)  # noqa: B023
    score(started())
    asked = [row for row in events().to_pylist() if row["kind"] == "dns"]
    assert {(row["status"], row["late"]) for row in asked} == {(None, None), ("NOERROR", True)} and len(asked) == 2
    assert sensor_named().health["unreadable"] == 0


def test_a_pushed_log_gives_events_once_although_scoring_is_cut_off():
    log = "".join(failed_logins(range(5))["ftp"]).encode()
    assert (push(log).events, push(log).events, backlog_of(sensor_named()).events) == (5, 0, 5)
    score(started(), store=False)
    score(started())
    assert kinds() == {"ftp": 5} and backlog_of(sensor_named()).is_empty


def with_raw_events(table):
    pq.write_table(table, out := pa.BufferOutputStream(), store_schema=False)
    return as_parquet(no_flows(), {METADATA_KEY: b64encode(out.getvalue()).decode()})


def test_pushed_events_are_bounded_like_parsed_ones():
    times = pa.array([10**15, 2**62, None, 10**15], pa.timestamp("us", "UTC"))
    given = {"time": times, "kind": ["dns", "dns", "dns", "newer"], "name": ["x" * 9000] * 4, "newer": [1] * 4}
    push(with_raw_events(pa.table(given | {"answers": [["y" * 9000] * 99] * 4, "src_ip": ["nowhere"] * 4})))
    score(started())
    (row,) = events().to_pylist()
    assert (len(row["name"]), len(row["answers"]), len(row["answers"][0])) == (512, 32, 512)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (lambda: as_parquet(no_flows(), {METADATA_KEY: "AAAA"}), "damaged"),
        (lambda: with_raw_events(pa.table({"time": ["noon"]})), "damaged"),
        (lambda: with_raw_events(pa.table({"name": pa.DictionaryArray.from_arrays([0] * 9000, ["x" * 10**5])})), "MiB"),
    ],
)
def test_unusable_events_are_refused(body, reason):
    with pytest.raises(InputError, match=reason):
        push(body())
    assert not stored(Push)


@pytest.mark.parametrize("flows", [True, False])
@pytest.mark.parametrize("replayed", [1000, 2])
def test_an_assessed_incident_carries_on_as_one_across_restarts(monkeypatch, flows, replayed):
    monkeypatch.setattr("worker.sensors.replay.LATEST_EVENTS", replayed)
    traffic, ends = tunnel(), []
    for first in (0, 30, 60):
        push_part(traffic, first, first + 30, flows=flows)
        score(started())
        (incident,) = stored(Incident)
        ends.append(incident.last_seen)
    assert (incident.family, incident.flows, incident.top_source) == ("DNS tunnel", 90 * flows, HOST)
    assert ends == sorted(set(ends)) and "far-end.example" in incident.domains

    push_part(tunnel("another.example", 2), 0, 90, flows=flows)
    score(started())
    assert [each.last_seen for each in stored(Incident)][:-1] == ends[-1:]


def test_a_slow_beacon_is_found_although_the_sensor_restarts_twice_a_day():
    calls = c2.calls(np.random.default_rng(1), [HOST], 3 * 86_400, 3600, 0.02)
    traffic = c2.over_tls(calls, "cdn.made-up.example")
    for first in range(0, 72, 12):
        push_part(traffic, first, first + 12)
        score(started())
    (incident,) = stored(Incident)
    assert (incident.lead, incident.flows, incident.domains[0]) == (False, 72, "cdn.made-up.example")


def test_events_are_compacted_backed_up_and_cleared_with_the_flows(monkeypatch, tmp_path):
    monkeypatch.setattr("app.sensors.compaction.READERS_SECONDS", 0)
    before, traffic = set(files.listed("events")), tunnel()
    push(visits(range(1)))
    recording = started()
    for first in (60, 0, 30):
        push_part(traffic, first, first + 30)
        score(recording)
    whole = events()
    for table in (EventFile, Segment):
        db.session.execute(sa.update(table).values(created=now() - timedelta(hours=2)))
    db.session.commit()
    compact_segments()
    (joined,) = stored(EventFile)
    assert pq.read_table(files.path_of(joined.file))["name"] == whole["name"] and joined.events == len(whole)
    assert set(files.listed("events")) - before == {joined.file}
    assert sensor_bytes()[sensor_named().id] == joined.size + sum(each.size for each in stored(Segment))

    back_up(tmp_path / "backup.zip")
    with store_app(Settings(data_dir=tmp_path / "restored")).app_context():
        restore(tmp_path / "backup.zip")
        assert events() == whole

    for verdict, left in (("true positive", len(whole)), (None, 0)):
        db.session.execute(sa.update(Incident).values(verdict=verdict))
        db.session.commit()
        apply_retention(Retention(keep_flow_bytes=1))
        assert len(events()) == left
    assert set(files.listed("events")) == before
