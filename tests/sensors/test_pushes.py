"""Pushed flows, from acceptance to incidents, through restarts, outages and changes of model."""

import gzip
from datetime import timedelta

import pyarrow as pa
import pyarrow.compute as pc
import pytest
import sqlalchemy as sa
from werkzeug.exceptions import RequestEntityTooLarge, ServiceUnavailable

from app.sensors import batches, compaction, pushes
from app.sensors.configuration import SensorConfig, configure_sensor
from app.sensors.health import diagnose
from app.store import files
from app.store.database import db, now
from app.store.incidents import member_rows
from app.store.runs import flow_or_404, flows_at
from app.store.tables import AuditEntry, Incident, Run, Segment, Sensor
from ml.errors import InputError
from ml.flows.readers import read_flows
from ml.flows.table import PIECES
from tests.capture.traffic import connection, pcap, timed, up
from tests.sensors.site import (
    START,
    TALK,
    ZEEK_HEADER,
    eve,
    probes,
    push,
    score,
    sensor_named,
    started,
    stored,
    totals,
    visits,
    zeek,
)
from worker.attempt import Superseded

pytestmark = pytest.mark.usefixtures("store")


def ports_of(incident):
    return flows_at(incident.run, member_rows(incident), ["dst_port"])["dst_port"].to_pylist()


def metered(tmp_path, packets):
    (tmp_path / "metered.pcap").write_bytes(pcap(packets))
    return pa.concat_tables(read_flows([tmp_path / "metered.pcap"], pieces=True))


def test_an_incident_grows_across_pushes_and_a_repeat_adds_nothing():
    assert push(probes(range(1, 201)) + visits(range(30))).flows == 230
    recording = score(started())
    again = push(probes(range(1, 201)) + visits(range(30)))
    assert (again.repeated, again.flows) == (True, 0)
    push(gzip.compress((ZEEK_HEADER + "".join(probes(range(201, 301)))).encode()))
    score(recording)
    assert totals() == (330, [("port scan", 300)])
    assert files.listed("pushes") == {}


def test_a_push_that_was_scored_but_not_stored_counts_once_after_a_restart():
    push(probes(range(1, 201)))
    killed = score(started(), store=False)
    score(started())
    with pytest.raises(Superseded):
        killed.store()
    assert totals() == (200, [("port scan", 200)])


@pytest.mark.parametrize(("before", "fed_again"), [(200, 1000), (200, 120), (200, 3), (5, 1000)])
def test_an_attack_stays_one_incident_across_a_restart(monkeypatch, before, fed_again):
    monkeypatch.setattr("worker.sensors.replay.LATEST_FLOWS", fed_again)
    push(visits(range(20)) + probes(range(1, before + 1)))
    score(started())
    for ports in (range(before + 1, 401), range(401, 601)):
        push(probes(ports))
        score(started())
    assert totals() == (620, [("port scan", 600)])
    (incident,) = stored(Incident)
    assert ports_of(incident) == list(range(1, 601))
    assert sum(span.flows for span in incident.activity) == 600
    assert round((incident.last_seen - incident.first_seen).total_seconds()) == 60
    assert "600 ports" in incident.title + incident.evidence or fed_again < 400


@pytest.mark.parametrize("server", ["203.0.113.1", "198.51.100.1"], ids=["of a beacon", "of another flow"])
def test_a_record_a_day_ahead_in_each_push_hides_no_beacon_even_across_a_restart(monkeypatch, server):
    def call(second, host, server):
        return zeek(START + second, f"10.0.0.{host}", 30_000 + second // 60, server, 443, *TALK)

    monkeypatch.setattr("ml.detection.rules.tracker._EVICT_EVERY", 64)
    recording = None
    for first in range(0, 3600, 300):
        seconds = range(first, first + 300, 60)
        beacons = [call(second, host, f"203.0.113.{host}") for second in seconds for host in (1, 2, 3)]
        push([*beacons, *visits(range(first, first + 300, 10)), call(first + 86_400, 1, server)])
        recording = score(started() if first in (0, 2400) else recording)
    # The wrongly dated calls are the first host's, and may join its incident.
    assert sorted((each.family, each.top_source, min(each.flows, 60)) for each in stored(Incident)) == [
        ("beaconing", f"10.0.0.{host}", 60) for host in (1, 2, 3)
    ]


def test_another_attacker_after_a_restart_is_another_incident():
    push(probes(range(1, 201)))
    score(started())
    push(probes(range(201, 351), attacker="10.0.0.67"))
    score(started())
    assert totals() == (350, [("port scan", 200), ("port scan", 150)])


def test_flows_that_were_counted_while_open_do_not_count_again_after_a_restart(tmp_path):
    ended = metered(tmp_path, timed([up("S", service=port) for port in range(1, 201)]))
    at = ended.column_names.index("end_reason")
    push(ended.set_column(at, "end_reason", pa.repeat("checkpoint", 200)))
    score(started())
    assert totals() == (0, [("port scan", 200)])
    push(ended)
    score(started())
    assert totals() == (200, [("port scan", 200)])
    assert len(member_rows(stored(Incident)[0])) == 200


@pytest.mark.parametrize("went_through", [False, True])
def test_a_commit_that_is_cut_off_is_neither_lost_nor_repeated(went_through):
    push(probes(range(1, 201)))
    recording, before = score(started(), store=False), set(files.listed("flows"))

    def cut_off(_):
        raise sa.exc.OperationalError("COMMIT", None, ConnectionResetError())

    sa.event.listen(db.session(), "after_commit" if went_through else "before_commit", cut_off, once=True)
    with pytest.raises(sa.exc.OperationalError):
        recording.store()
    db.session.remove()
    push(probes(range(201, 301)))
    score(recording)
    assert totals() == (300, [("port scan", 300)])
    assert ports_of(stored(Incident)[0]) == list(range(1, 301))
    assert set(files.listed("flows")) - before == {segment.file for segment in stored(Segment)}


def test_a_change_of_model_keeps_the_live_incident_and_each_flow_keeps_its_model(add_trees, tmp_path):
    first, second = add_trees("first"), add_trees("second")
    scan = metered(tmp_path, timed([up("S", service=port) for port in range(1, 401)]))
    push(scan.slice(0, 200))
    configure_sensor(sensor_named(), SensorConfig(model=first.id), "ada")
    recording = score(started())
    configure_sensor(sensor_named(), SensorConfig(model=second.id), "ada")
    push(scan.slice(200))
    score(recording)

    assert [(run.model_name, run.flows) for run in stored(Run)] == [("first", 200), ("second", 200)]
    (incident,) = stored(Incident)
    assert (incident.run.model_name, ports_of(incident)) == ("first", list(range(1, 401)))
    run, flow = flow_or_404(incident.run_id, 250)
    assert (run.model_name, flow["row"][0].as_py(), flow["dst_port"][0].as_py()) == ("second", 50, 251)


def test_a_model_scores_a_remote_sensor_by_its_pieces_and_stands_aside_for_a_log(add_trees, tmp_path):
    flows = metered(tmp_path, timed(connection()))
    push(flows)
    configure_sensor(sensor_named(), SensorConfig(model=add_trees("pieces").id), "ada")
    recording = score(started())
    scored = flows_at(stored(Run)[0], [0])
    assert scored[PIECES].to_pylist() == flows[PIECES].to_pylist()
    assert pc.sum(scored["score"]).as_py() > 0

    push(probes(range(1, 201)))
    assert "behaviours work alone" in score(recording).warning
    assert totals()[1][-1] == ("port scan", 200)


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("../edge", probes([1]), "name has up to 64"),
        ("edge", b"", "is empty"),
        ("edge", bytes(range(256)) * 9, "neither text"),
        ("edge", b"PAR1 cut off", "damaged Parquet"),
        ("edge", b"alert,score,family,pathway,src_ip\nfalse,0,benign,,10.0.0.1\n", "lack time"),
        ("edge", probes(range(1, 52)), "may hold 50"),
        ("edge", gzip.compress(eve(1, "dns").encode() * 500), "may unpack to"),
        ("edge", (eve(1) + "holds no flows\n" * 5).encode(), "unreadable records"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_push_is_refused_and_leaves_nothing(monkeypatch, name, content, reason):
    monkeypatch.setattr(batches, "MOST_FLOWS", 50)
    monkeypatch.setattr(batches, "MOST_UNPACKED", 100_000)
    before = files.listed("pushes")
    with pytest.raises(InputError, match=reason):
        push(content, name)
    assert (stored(Sensor), files.listed("pushes")) == ([], before)


def test_a_slice_of_a_log_with_no_flows_is_accepted_and_says_what_it_held():
    accepted = push((eve(1, "dns") + eve(2, "dns")).encode())
    assert (accepted.flows, accepted.skipped) == (0, {"dns event": 2})
    assert diagnose(sensor_named()).state == "receiving"


def test_pushes_are_held_off_past_their_limits(monkeypatch):
    monkeypatch.setattr(pushes, "MOST_BACKLOG", 10)
    monkeypatch.setattr(pushes, "MOST_SENSORS", 1)
    push(visits(range(11)))
    for name in ("edge", "another"):
        with pytest.raises(ServiceUnavailable):
            push(visits([11]), name)
        db.session.rollback()
    score(started())
    assert push(visits([11])).flows == 1
    monkeypatch.setattr(pushes, "MOST_BYTES", 100)
    with pytest.raises(RequestEntityTooLarge):
        push(visits(range(2)))


def test_a_sensor_that_was_given_up_is_expected_again_on_record_and_within_the_limit(monkeypatch):
    monkeypatch.setattr(pushes, "MOST_SENSORS", 1)
    for name in ("edge", "another"):
        push(visits([1]), name)
        configure_sensor(sensor_named(name), SensorConfig(wanted=False), "ada")
    assert "revoke its token" in diagnose(sensor_named()).sentence
    push(visits([2]))
    assert sensor_named().wanted and "expected again" in stored(AuditEntry)[-1].action
    with pytest.raises(ServiceUnavailable):
        push(visits([2]), "another")


def test_a_past_hours_small_files_are_joined_and_every_row_keeps_its_number(monkeypatch):
    monkeypatch.setattr(compaction, "READERS_SECONDS", 0)
    push(eve(1).encode())
    recording = score(started())
    for first in range(1, 501, 100):
        push(probes(range(first, first + 100)))
        score(recording)
    segments = stored(Segment)
    for segment in segments[:-1]:
        segment.created = now().replace(minute=30) - timedelta(hours=1)
    db.session.delete(segments[3])
    db.session.commit()
    before = flows_at(stored(Run)[0], range(501))

    compaction.compact_segments()
    assert [(each.first_row, each.flows) for each in stored(Segment)] == [(0, 201), (301, 100), (401, 100)]
    assert flows_at(stored(Run)[0], range(501)).to_pylist() == before.to_pylist()
    assert not files.listed(segments[1].file)
