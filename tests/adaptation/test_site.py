from contextvars import Context
from datetime import timedelta

import numpy as np
import pytest
import sqlalchemy as sa

from app.adaptation import actions as adapting
from app.adaptation import budget, candidates, labelling, verdicts
from app.adaptation.drift import drift_of, findings_of, start_drift, watch_drift
from app.adaptation.presumed_benign import PresumedBenignFlows
from app.adaptation.traffic import TrafficSource
from app.jobs import queue
from app.models import actions, promotion
from app.store import files, site
from app.store.database import db, now
from app.store.datasets import delete_dataset
from app.store.incidents import member_rows
from app.store.models import held_out, loaded
from app.store.tables import AuditEntry, Incident, Job, Run, Segment, Sensor
from app.store.tables.models import Labelling
from ml.adaptation.options import LearnOptions, ProposeOptions, RecalibrateOptions
from ml.errors import InputError
from tests.adaptation.office import USER, add_dataset, done, incident_from, judge, lab_model, made, record
from tests.adaptation.site import flagged, flows
from tests.serving import make_app, signed_in

BACKUP, THEFT = "10.0.1.1", "10.0.1.3"


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    app = make_app(tmp_path_factory.mktemp("office") / "data")
    with app.app_context():
        return app, lab_model().id


@pytest.fixture
def model(office):
    """The lab's model, active in an installation with no traffic."""
    app, model_id = office
    with app.app_context():
        db.session.execute(sa.delete(Run).where(Run.kind.in_(("sensor", "scoring"))))
        db.session.execute(sa.delete(Sensor))
        site.set_preference("active model", model_id)
        db.session.commit()
        yield site.active_model()


def new_sensor(model, name="edge"):
    db.session.add(sensor := Sensor(name=name, model=model))
    db.session.commit()
    return sensor


def classes(comparison, title):
    return {row.name: row for holdout in comparison.holdouts if title in holdout.title for row in holdout.classes}


def test_only_ticked_true_and_false_positives_are_labels_and_a_flood_is_capped(model):
    run = record(new_sensor(model), flows(1, web=2500, backup=1000, theft=30))
    backup, theft = incident_from(run, BACKUP), incident_from(run, THEFT)
    others = db.session.scalars(sa.select(Incident).where(Incident.id.not_in([backup.id, theft.id]))).all()
    for incident, verdict in zip(others[:3], ("expected", "duplicate", "undecided"), strict=True):
        judge(incident, verdict)
    others[3].state = "suppressed"
    with pytest.raises(InputError, match="no verdict to learn from"):
        candidates.start_candidate(None, USER)

    judge(backup, "false positive")
    judge(theft, "true positive")
    judged = verdicts.judged_flows(verdicts.ticked(model), None, loaded(model).inputs_of)
    assert {each["label"][0].as_py(): len(each) for each in judged.taught} == {"benign": 200, "data theft": 24}
    verdicts.choose_verdicts([], [backup.id], USER)
    assert verdicts.ticked(model) == [theft]


def test_the_holdout_stays_frozen_across_retraining(model):
    run = record(new_sensor(model), flows(1, web=500, backup=100))
    judge(incident_from(run, BACKUP), "false positive")
    first = made(candidates.start_candidate(None, USER))
    second = made(candidates.start_candidate(first, USER))
    tested = [PresumedBenignFlows.of(held_out(each)).flows(10_000) for each in (model, first, second)]
    assert tested[0]["time"] == tested[1]["time"] == tested[2]["time"]
    assert not loaded(second).was_trained_on(loaded(second).values(tested[0])).any()
    frozen = classes(candidates.comparison_of(second), "Frozen")
    assert sum(row.flows for row in frozen.values()) == tested[0].num_rows
    assert set(frozen["benign"].flagged) == {"active", "candidate", "trees"}


def test_a_model_whose_dataset_is_gone_is_corrected_and_a_wrong_verdict_shows_as_a_regression(model):
    orphan = lab_model()
    delete_dataset(held_out(orphan).dataset)
    run = record(new_sensor(orphan), flows(1, web=2000, backup=100, theft=100))
    judge(incident_from(run, BACKUP), "false positive")
    candidate = made(candidates.start_candidate(orphan, USER))
    comparison = candidates.comparison_of(candidate)
    assert classes(comparison, "from the verdicts")["benign"].flagged == {"active": 1, "candidate": 0}
    assert classes(comparison, "Frozen")["data theft"].flagged["candidate"] > 0.95
    assert "data theft" not in comparison.regressions

    judge(incident_from(run, THEFT), "false positive")
    again = made(candidates.start_candidate(candidate, USER))
    assert "data theft" in candidates.comparison_of(again).regressions
    assert len(again.manifest["adapted"]) == 1


def test_a_baseline_learns_a_sensors_last_hours_and_then_its_verdicts(model):
    sensor = new_sensor(model)
    old = record(sensor, flows(1, video=400))
    db.session.execute(sa.update(Segment).filter_by(run_id=old.id).values(created=now() - timedelta(hours=7)))
    judge(incident_from(record(sensor, flows(2, web=1500, theft=200)), THEFT), "true positive")
    baseline = made(
        adapting.start_baseline(TrafficSource(source=f"sensor-{sensor.id}", hours=6), RecalibrateOptions(), USER)
    )
    assert sum(baseline.manifest["split"].values()) == 1500
    assert flagged(loaded(baseline), flows(3, video=100, theft=100)) > 0.95
    assert flagged(loaded(baseline), flows(3, web=1000)) < 0.04

    sensor.model = baseline
    judge(incident_from(record(sensor, flows(4, web=1500, backup=100)), BACKUP), "false positive")
    candidate = loaded(made(candidates.start_candidate(baseline, USER)))
    assert flagged(candidate, flows(5, backup=100)) < 0.1
    assert candidate.score(flows(5, theft=100))["family"].to_pylist().count("data theft") > 90
    with pytest.raises(InputError, match="No ordinary flow is stored"):
        TrafficSource(source=f"sensor-{new_sensor(None, 'idle').id}").flows(None, 100)


def test_a_sample_of_stored_flows_skips_gaps_and_suspects_and_is_bounded(model):
    run = record(new_sensor(model), flows(1, web=300), flows(2, web=300), flows(3, web=300, theft=100))
    judge(theft := incident_from(run, THEFT), "true positive")
    db.session.execute(sa.delete(Segment).filter_by(run_id=run.id, first_row=300))
    ordinary, expected = PresumedBenignFlows.of(run), np.setdiff1d(np.r_[0:300, 600:1000], member_rows(theft))
    assert ordinary.flows(1000)["row"].to_pylist() == expected.tolist()
    rows = ordinary.flows(40, blocks=4)["row"].to_numpy()
    assert len(set(rows) & set(expected)) == 40
    assert (rows[0], rows[-1]) == (expected[0], expected[-1])


def test_the_flows_of_a_duplicate_are_ordinary_only_if_its_original_was_a_false_positive(model):
    first, again = (record(new_sensor(model, name), flows(1, web=300, theft=100)) for name in ("one", "two"))
    original, duplicate = incident_from(first, THEFT), incident_from(again, THEFT)
    judge(duplicate, "duplicate")
    duplicate.original = original
    db.session.commit()
    for verdict, count in (("true positive", 300), ("false positive", 400)):
        judge(original, verdict)
        assert PresumedBenignFlows.of(again).count == count


def test_promotion_moves_only_the_outgoing_models_sensors_and_rolls_back_in_order(model):
    using, other = new_sensor(model), new_sensor(None, "bare")
    first = made(budget.start_budget_change(model, 0.005, USER))
    second = made(budget.start_budget_change(first, 0.002, USER))
    assert (site.active_model(), using.model, other.model) == (second, second, None)
    assert second.manifest["thresholds"]["trees"] > model.manifest["thresholds"]["trees"]
    later, earlier = promotion.promotions()[:2]
    with pytest.raises(InputError, match="roll back what replaced it first"):
        promotion.roll_back(earlier, USER)
    promotion.roll_back(later, USER)
    promotion.roll_back(earlier, USER)
    assert (site.active_model(), using.model) == (model, model)
    with pytest.raises(InputError, match="rolled this back already"):
        promotion.roll_back(earlier, USER)
    entry = db.session.scalars(sa.select(AuditEntry).order_by(AuditEntry.id.desc())).first()
    assert (entry.user, entry.action) == (USER, "rolled back a model")
    assert entry.subject.endswith("as the active model and on the sensor edge")


def test_the_base_rate_comes_from_verdicts_and_a_model_file_alone_still_gives_recall(model):
    run = record(new_sensor(model), flows(1, web=1900, theft=100))
    for incident in db.session.scalars(sa.select(Incident).filter_by(run_id=run.id)).all():
        judge(incident, "true positive" if incident.top_source == THEFT else "false positive")
    assert budget.preview(model, budget.BudgetOptions()).model.base_rate == 0.05

    db.session.execute(sa.delete(Incident))
    content = files.path_of(model.file).read_bytes()
    copy = made(actions.start_import("copy.flowglass", lambda path: path.write_bytes(content), USER))
    outlook = budget.preview(copy, budget.BudgetOptions(false_alarms=0.05, base_rate=0.01)).model
    assert outlook.chosen.recall > outlook.now.recall > 0.5
    assert outlook.chosen.precision < outlook.now.precision
    assert outlook.families == []


def test_drift_names_what_moved_and_since_when_but_not_one_burst(model):
    calm, changed = flows(1, web=6000, days=3, ago=1), flows(2, video=2000)
    runs = [
        record(new_sensor(model, "calm"), calm),
        record(new_sensor(model, "burst"), calm, flows(2, video=150)),
        record(new_sensor(model, "changed"), calm, changed),
        record(new_sensor(None, "bare"), calm, changed),
    ]
    assert drift_of(runs[0]) is None
    watch_drift()
    db.session.expire_all()
    assert [drift_of(run).drifted for run in runs] == [False, False, True, True]
    for run in runs[2:]:
        assert abs(drift_of(run).since - changed["time"][0].as_py()) < timedelta(hours=8)
        received = next(shift for shift in findings_of(run).features if shift.name == "dst_bytes")
        assert received.moved
        assert received.now > 100 * received.usual
    assert "its own earlier traffic" in drift_of(runs[3]).summary
    checked = drift_of(runs[0]).checked
    watch_drift()
    assert drift_of(runs[0]).checked == checked

    few = record(new_sensor(model, "new"), flows(web=20))
    done(start_drift(few, USER))
    assert drift_of(few).summary == "Measuring drift needs 200 ordinary flows, and there are 20."


def test_proposed_flows_are_labelled_on_the_page_and_teach_a_new_model(office, model):
    table = flows(1, web=1500, shell=60)
    traffic = TrafficSource(source=f"dataset-{add_dataset('the site', table).id}")
    record_id = done(adapting.start_labelling(model, traffic, ProposeOptions(count=40), USER))["labelling"]
    sample = db.session.get_one(Labelling, record_id)
    proposed = labelling.proposed_flows(sample, 1)
    assert {flow["label"] for flow in proposed} == {None}
    with pytest.raises(InputError, match="flows labelled benign"):
        done(early := labelling.start_label_training(sample, LearnOptions(), USER))
    queue.cancel(Job.id == early.id)

    form = {}
    for flow in proposed:
        is_attack = table["label"][flow["row"]].as_py() != "benign"
        form |= {f"label-{flow['position']}": "attack" if is_attack else "benign", f"class-{flow['position']}": "<b>"}

    def in_the_page():
        client = signed_in(office[0], "analyst")
        assert client.post(f"/learning/labels/{record_id}", data=form).status_code == 302
        assert 'value="&lt;b&gt; attack"' in client.get(f"/learning/labels/{record_id}").text

    # Requests would otherwise share this test's application context.
    Context().run(in_the_page)
    db.session.expire_all()
    done(labelling.start_next_round(sample, ProposeOptions(count=20), USER))
    assert {proposal.round for proposal in sample.proposals} == {1, 2}
    taught = loaded(made(labelling.start_label_training(sample, LearnOptions(features="model"), USER)))
    assert taught.columns == loaded(model).columns
    assert set(taught.score(flows(2, shell=50))["family"].to_pylist()) == {"<b> attack"}
