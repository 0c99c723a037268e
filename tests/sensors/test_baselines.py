"""A sensor learns its own site. Jobs run in the test's process, and the real recorder scores and stores the pushes."""

import threading
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pytest
import sqlalchemy as sa
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether
from scapy.utils import wrpcap

from app.jobs.actions import cancel_job
from app.models import actions as models
from app.models.deleting import active_after, delete
from app.models.promotion import add_promotion, roll_back
from app.operations.retention import apply_retention
from app.operations.settings import Retention
from app.sensors.baselines import cleanup, sampling
from app.sensors.baselines.cleanup import delete_unused_baselines
from app.sensors.baselines.sampling import IN_DOUBT, OrdinaryFlows, doubtful_leads
from app.sensors.baselines.schedule import advance_learning
from app.sensors.baselines.status import status_of
from app.sensors.baselines.timeline import Timeline
from app.sensors.configuration import SensorConfig, configure_sensor, remove_sensor
from app.store import site
from app.store.database import db, now
from app.store.incidents import member_rows
from app.store.runs import flows_at
from app.store.tables import AuditEntry, Incident, IncidentHost, Job, Run, Segment, StoredModel
from app.store.tables.models import Derivation
from app.store.tables.sensors import BaselineLearning
from ml.errors import InputError
from ml.flows.readers import read_flows
from tests.adaptation.office import done, judge
from tests.models.conftest import short_summaries  # noqa: F401
from tests.sensors.site import START, probes, push, score, sensor_named, started, stored, zeek
from tests.serving import make_app, signed_in
from worker.attempt import fail

WEEK, PORTS = 168, range(3001, 3401)


def talk(hour, client="10.0.0.1", server="10.0.9.1", port=443, sent=1000, received=1000):
    ends = (client, 1024 + int(hour * 1e5) % 60_000, server, port, "tcp", 0.5, sent, received, "SF", "ShADadFf")
    return zeek(f"{START + hour * 3600:.3f}", *ends, 8, sent + 400, 8, received + 400)


class Office:
    """A few desktops that use the same few servers. Its clock is in hours."""

    def __init__(self):
        self.hour, self._random, self._recording = 0, np.random.default_rng(0), None

    def works(self, hours, count=900, more=()):
        random = self._random
        times = np.linspace(self.hour, self.hour + hours, count) + random.uniform(-0.005, 0.005, count)
        numbers = zip(times, *random.integers(1, 5, (2, count)), *random.integers(500, 5000, (2, count)), strict=True)
        lines = [talk(at, f"10.0.0.{a}", f"10.0.9.{b}", 443, sent, received) for at, a, b, sent, received in numbers]
        push(sorted([*lines, *more]))
        self.hour += hours
        self._recording = score(self._recording or started())

    def strange(self, count):
        """Flows of the next half hour, which no behaviour recognises."""
        times, sizes = self.hour + self._random.uniform(0, 0.5, count), self._random.integers(9, 900, count)
        return [talk(at, server="10.0.5.5", port=7000, sent=size) for at, size in zip(times, sizes, strict=True)]

    def scan(self):
        return [f"{float(line.split()[0]) + self.hour * 3600:.3f}\t{line.split(None, 1)[1]}" for line in probes(PORTS)]


@pytest.fixture
def office(store):
    for table in (Job, StoredModel, AuditEntry):
        db.session.execute(sa.delete(table))
    db.session.commit()
    return Office()


@pytest.fixture(scope="module")
def admin(shared_app):
    return signed_in(shared_app, "admin", "baseline-admin")


def status():
    return status_of(sensor_named())


def waiting():
    advance_learning()
    return [job for job in stored(Job) if job.state == "queued"]


def settled():
    """The status once no job is due."""
    while jobs := waiting():
        done(*jobs)
    return status()


def configure(**orders):
    configure_sensor(sensor_named(), SensorConfig(**orders), "ada")


def audited():
    return [(entry.user, entry.action) for entry in stored(AuditEntry) if "baseline" in entry.action]


def test_it_learns_after_a_day_checks_on_later_traffic_switches_and_repeats_weekly(office, admin):
    office.works(20)
    first = settled()
    assert first.state == "collecting" and timedelta(hours=4) < first.due - now() < timedelta(hours=4.5)
    office.works(4.5, 600, office.scan())
    (job,) = waiting()
    assert status().state == "training"
    done(job)
    office.works(2, 400)
    checking = settled()
    assert (checking.state, checking.in_use) == ("checking", None)
    assert 1400 < checking.candidate.flows <= 1500 and 400 <= checking.candidate.check.flows < 500
    assert "So far it has flagged" in admin.get("/sensors").text

    office.works(4.5, 600)
    used = settled().in_use
    assert status().state == "in use" and used.model_id == sensor_named().model_id == checking.candidate.model_id
    assert used.flows + used.check.flows == 2500
    assert len(stored(Job)) == 2 and site.active_model() is None
    assert audited() == [("Flowglass", "switched a sensor to its new baseline")]
    assert admin.get("/api/v1/sensors/edge").json["baseline"]["in_use"]["model_id"] == used.model_id
    assert used.name not in admin.get("/models").text and admin.get("/api/v1/models").json["items"] == []

    office.works(WEEK - 8, 900, office.strange(3))
    assert not waiting() and [(run.model_id, run.flows) for run in stored(Run)] == [(None, 2900), (used.model_id, 903)]
    office.works(9, 1200)
    assert settled().previous.model_id == used.model_id


def test_it_scores_metered_flows_and_not_the_pieces_that_a_sensor_cuts_for_other_models(office, tmp_path):
    office.works(32, 2000)
    settled()
    link = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
    wrpcap(str(path := tmp_path / "one.pcap"), [link / IP(src="10.0.0.1", dst="10.0.5.5") / UDP(sport=999, dport=7000)])
    push(pa.concat_tables(read_flows([path], pieces=True)))
    recording = score(started())
    assert recording.warning is None and flows_at(stored(Run)[-1], [0])["alert"].to_pylist() == [True]


def test_a_backlog_is_learnt_and_checked_at_once_and_wrong_clocks_make_no_day(office):
    office.works(1, 600, map(talk, (-901, -900, 900, 901)))
    assert settled().state == "collecting"
    office.works(31, 2000)
    assert settled().state == "in use"


def test_a_candidate_that_breaks_its_budget_is_rejected_and_a_day_later_the_change_is_learnt(office):
    office.works(25)
    settled()
    office.works(7, 600, office.strange(100))
    rejected = settled()
    assert (rejected.state, sensor_named().model) == ("rejected", None) and "its budget is 3%" in rejected.sentence
    delete_unused_baselines()
    assert stored(StoredModel) == []
    office.works(23)
    assert not waiting()
    office.works(7, 600, office.strange(3))
    assert settled().state == "in use"


def test_too_little_traffic_is_a_state_and_no_failure(office):
    office.works(30, 200)
    assert (settled().state, stored(Job)) == ("too little traffic", [])
    office.works(1, 50, office.scan())
    assert "outside incidents" in settled().sentence and status().state == "too little traffic"
    assert [job.state for job in stored(Job)] == ["done"]


def test_a_check_is_given_up_only_for_lack_of_flows(office):
    office.works(25)
    settled()
    office.works(2 * WEEK, 100)
    assert "too few later flows" in settled().sentence and not waiting()
    office.works(25)
    done(*waiting())
    office.works(2 * WEEK, 2000)
    advance_learning()
    assert settled().state == "in use"


def test_after_a_long_silence_it_collects_a_whole_day_again(office):
    office.works(1)
    office.hour += 2 * WEEK
    office.works(2)
    collecting = settled()
    assert collecting.state == "collecting" and collecting.due - now() > timedelta(hours=21)


def test_it_stands_aside_for_a_chosen_model_even_one_chosen_at_the_last_moment(office, add_trees):
    model = add_trees("chosen")
    office.works(32, 2000)
    assert (settled().state, stored(Job), sensor_named().model) == ("standing aside", [], model)
    configure(model=None)
    done(*waiting())
    (check,) = waiting()
    configure(model=model.id)
    done(check)
    assert (settled().state, sensor_named().model, site.active_model()) == ("standing aside", model, model)


def test_an_automatic_baseline_never_becomes_the_active_model(office, add_trees):
    office.works(32, 2000)
    baseline = db.session.get(StoredModel, settled().in_use.model_id)
    with pytest.raises(InputError, match="managed by the sensor"):
        models.activate(baseline, "ada")
    with pytest.raises(InputError, match="roll it back"):
        delete(baseline, "ada")
    adapted = add_trees("adapted")
    db.session.add(Derivation(model_id=adapted.id, parent_id=baseline.id, step="budget", user="ada"))
    promotion = add_promotion(adapted, "ada")
    db.session.commit()
    assert settled().state == "standing aside" and active_after(adapted) is None
    roll_back(promotion, "ada")
    assert settled().state == "in use" and site.active_model() == adapted


def test_rolling_back_and_turning_off(office, admin, monkeypatch):
    used = []
    for hours in (32, WEEK + 1):
        office.works(hours - 8)
        office.works(8, 900)
        used.append(settled().in_use.model_id)
    address = f"/sensors/{sensor_named().id}/baseline"
    assert [admin.post(f"{address}/roll-back?model={used[1]}").status_code for _ in range(2)] == [302, 409]
    office.works(48)
    assert (settled().state, status().in_use.model_id, status().previous) == ("rolled back", used[0], None)
    assert admin.patch("/api/v1/sensors/edge", json={"model": used[1]}).status_code == 400

    monkeypatch.setattr(cleanup, "GRACE", timedelta())
    off = admin.patch("/api/v1/sensors/edge", json={"baseline_learning": False}).json
    assert (off["baseline"]["state"], off["model_id"]) == ("off", None)
    assert admin.post("/api/v1/sensors/edge/baseline/roll-back", json={}).status_code == 400
    office.works(WEEK)
    assert not waiting()
    # Only the first has scored flows, and it stays as long as they do.
    delete_unused_baselines()
    assert [model.id for model in stored(StoredModel)] == used[:1]
    admin.post(f"{address}/on")
    assert len(waiting()) == 1
    apply_retention(Retention(keep_flow_bytes=1))
    delete_unused_baselines()
    assert stored(StoredModel) == []
    assert [action.split(" a ")[0] for _, action in audited()[2:]] == ["rolled back", "turned off", "turned on"]


def test_a_setting_turns_it_off_everywhere(office, monkeypatch):
    monkeypatch.setenv("FLOWGLASS_BASELINE_LEARNING", "false")
    office.works(32)
    assert (settled().state, stored(Job)) == ("off", [])


def test_a_failed_job_is_tried_again_ever_later_without_new_traffic(office):
    office.works(25)
    for hours in (1, 2):
        fail(Job.id == waiting()[0].id, "The disk is full.")
        assert not waiting() and status().state == "failed" and "The disk is full." in status().sentence
        assert status().due - now() > timedelta(hours=hours - 0.1)
        stored(BaselineLearning)[0].ended -= timedelta(hours=hours)
    cancel_job(waiting()[0], "ada")
    assert not waiting() and "cancelled" in status().sentence


@pytest.mark.parametrize("change", ["turn off", "remove"])
def test_a_job_that_is_no_longer_wanted_stores_nothing(office, change):
    office.works(25)
    (job,) = waiting()
    configure(baseline_learning=False) if change == "turn off" else remove_sensor(sensor_named(), "ada")
    done(job)
    assert stored(StoredModel) == []


def test_deleting_the_candidate_ends_its_check(office):
    office.works(32, 2000)
    done(*waiting())
    waiting()
    delete(stored(StoredModel)[0], "ada")
    assert not waiting() and "candidate was deleted" in status().sentence and stored(Job)[-1].state == "cancelled"


def test_a_sensor_whose_retention_keeps_under_a_day_learns_from_what_is_left(office):
    office.works(20)
    settled()
    office.works(5)
    apply_retention(Retention(keep_flow_bytes=stored(Segment)[-1].size))
    assert settled().candidate.flows == 900


def test_leads_are_learnt_once_they_are_old_and_a_confirmed_one_is_unlearnt(office):
    office.works(32, 2000)
    first = settled().in_use
    office.works(10, 100)
    office.works(20, 200, office.strange(3))
    (lead,) = [each for each in stored(Incident) if each.top_target == "10.0.5.5"]
    assert lead.state == "lead" and lead.flows == 3

    def learns(leads_since):
        timeline = Timeline(sensor_named().id)
        flows = OrdinaryFlows(timeline, 0, timeline.end, IN_DOUBT | doubtful_leads(leads_since)).sample(
            ["time"], 10_000
        )
        return bool(np.isin(member_rows(lead) + 2000, flows["row"]).any())

    assert learns(lead.last_seen) and not learns(lead.first_seen - timedelta(hours=1))
    same_hosts = {"top_source": lead.top_source, "hosts": [IncidentHost(side="target", address="10.0.5.5", flows=1)]}
    copied = {column.key: getattr(lead, column.key) for column in Incident.__table__.c if column.key != "id"}
    db.session.add(raised := Incident(**copied | same_hosts | {"key": "", "lead": False, "members": b""}))
    assert not learns(lead.last_seen)
    db.session.delete(raised)
    for verdict, learnt in {"undecided": False, "expected": True, "false positive": True}.items():
        judge(lead, verdict)
        assert learns(lead.last_seen) == learnt
    office.works(WEEK - 40)
    office.works(12, 900)
    second = settled().in_use
    judge(lead, "true positive")
    assert not learns(lead.last_seen)
    third = settled().in_use
    assert first.model_id < second.model_id < third.model_id and third.flows == second.flows - 3


def test_a_sample_is_bounded_spread_past_a_flood_and_keeps_quiet_clients(office, monkeypatch):
    monkeypatch.setattr(sampling, "BLOCK_ROWS", 50)
    monkeypatch.setattr(sampling, "BLOCKS", 10)
    office.works(0.1, 50)
    office.works(10, 950, office.scan())
    timeline = Timeline(sensor_named().id)
    rows = OrdinaryFlows(timeline, 0, timeline.end, IN_DOUBT).sample(["src_ip"], 300)
    assert len(rows) == 300 and "10.0.0.66" not in rows["src_ip"].to_pylist()
    assert rows["row"][0].as_py() < 50 and rows["row"][-1].as_py() > 1350

    monkeypatch.setattr(sampling, "BLOCKS", 100)
    office.works(1, 50, [talk(11, "10.0.0.99")])
    timeline = Timeline(sensor_named().id)
    rows = OrdinaryFlows(timeline, 0, timeline.end, IN_DOUBT).sample(["src_ip"], 30, 0.2)
    assert len(rows) == 30 and "10.0.0.99" in rows["src_ip"].to_pylist()


@pytest.mark.parametrize("setup", ["embedded", "folder"])
def test_two_sweeps_ask_for_one_job_and_two_admins_roll_back_once(tmp_path, setup):
    app = make_app(tmp_path / "data", setup)
    admins = [signed_in(app, "admin", name) for name in ("ada", "bob")]

    def together(*calls):
        results, ready = [], threading.Barrier(len(calls))

        def call(work):
            with app.app_context():
                ready.wait()
                results.append(work())

        threads = [threading.Thread(target=call, args=(each,)) for each in calls]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        assert len(results) == len(calls)
        return results

    with app.app_context():
        Office().works(32, 2000)
        together(advance_learning, advance_learning)
        assert len(stored(Job)) == 1
        address, body = "/api/v1/sensors/edge/baseline/roll-back", {"model": settled().in_use.model_id}
        db.session.commit()
        codes = together(*(lambda each=each: each.post(address, json=body).status_code for each in admins))
        assert sorted(codes) == [200, 409] and status().state == "rolled back"
