"""Leads, incidents without flows, and incidents that share flows."""

from datetime import timedelta

import pytest
import sqlalchemy as sa

from app.adaptation.verdicts import judged_flows
from app.operations.retention import apply_retention
from app.store import site
from app.store.daily_budget import set_daily_budget
from app.store.database import changed, db, now
from app.store.tables import Dataset, Incident
from app.store.tables.destinations import Delivery
from tests.integrations.site import Api
from tests.triage.stock import Live, act, assessed, listed, states, stock_found, stored

A, B, C = "10.0.0.1", "10.0.0.2", "10.0.0.3"


@pytest.fixture
def api(app):
    return Api(app, "admin", "root")


@pytest.fixture
def dataset(app):
    with app.app_context():
        db.session.add(made := Dataset(name="week", folder="week"))
        db.session.commit()
        return made.id


def deliveries(app):
    with app.app_context():
        return db.session.execute(sa.select(Incident.top_source, Delivery.activity).join(Delivery)).all()


def age(app, **columns):
    with app.app_context():
        changed(sa.update(Incident).values({name: now() - span for name, span in columns.items()}))
        db.session.commit()


def test_a_lead_is_shown_only_where_it_is_asked_for(app, ada, api):
    api.destination("file", "alerts", least_severity="low")
    with app.app_context():
        set_daily_budget(1, "ada")
    stock_found(app, assessed(A, "lead"), assessed(B, "low"))
    assert listed(ada) == listed(ada, state="any") == [B]
    assert listed(ada, state="lead", q="evil.example") == [A]
    assert deliveries(app) == [(B, "create")]
    assert api("GET", "/incidents?state=any")["total"] == 1
    assert A not in api.answer("GET", "/incidents/export?state=any").text
    assert A in api.answer("GET", f"/incidents/export?state=any&id={stored(app)[A].id}").text
    assert act(ada, "assign:ada", stored(app)[A]).status_code == 200
    assert sorted(listed(ada)) == [A, B]


def test_a_lead_that_becomes_an_incident_enters_the_queue_and_stays(app, ada, api):
    api.destination("file", "alerts")
    live = Live(app)
    live.report(assessed(A, "lead"), assessed(B, "lead"))
    first = stored(app)
    act(ada, "verdict:false positive", first[B])
    live.report(assessed(A), assessed(B))
    assert sorted(deliveries(app)) == [(A, "create"), (B, "create")]
    live.report(assessed(A, "lead"))
    assert {(each.id, each.state, each.verdict) for each in stored(app).values()} == {
        (each.id, "open", None) for each in first.values()
    }


def test_a_confirmed_incident_without_flows_has_not_doubled(app, ada):
    (live := Live(app)).report(assessed(A))
    act(ada, "verdict:true positive", stored(app)[A])
    age(app, changed=timedelta(hours=1))
    live.report(assessed(A))
    assert states(app) == {A: "closed"}


def test_retention_clears_a_sensors_old_leads(app):
    Live(app).report(assessed(A, "lead"))
    age(app, created=timedelta(days=900), last_seen=timedelta(days=900))
    with app.app_context():
        site.set_preference("retention began", (now() - timedelta(days=999)).isoformat())
        apply_retention()
    assert states(app) == {}


@pytest.mark.parametrize("severity", ["lead", "high"])
def test_every_view_of_an_incident_works_without_flows(app, ada, api, severity):
    stock_found(app, assessed(A, severity, parts={"<b>rare</b>": 0.4}, next_step="Isolate it."))
    number = stored(app)[A].id
    for path in ("", "/report", "/packets", "/shap"):
        assert ada.get(f"/incidents/{number}{path}").status_code == 200
    for path in ("", "/report"):
        page = ada.get(f"/incidents/{number}{path}").text
        assert all(text in page for text in ("&lt;b&gt;rare", "+0.40", "Isolate it.", "c2.evil.example"))
    assert api("GET", f"/incidents/{number}")["parts"] == {"<b>rare</b>": 0.4}
    assert (
        api("GET", f"/incidents/{number}/flows")["total"] == api("GET", f"/incidents/{number}/evidence")["total"] == 0
    )
    assert "No packets" in api.answer("GET", f"/incidents/{number}/packets").json["error"]


def test_verdicts_on_incidents_without_flows_survive_scoring_again(app, ada, dataset):
    found = [assessed(A), assessed(B, "lead"), assessed(C, "lead")]
    stock_found(app, *found, dataset=dataset)
    first = stored(app)
    act(ada, "verdict:false positive", first[A], first[B])
    other = assessed(A, domains=["other.example"], key="other")
    run = stock_found(app, other, *found, dataset=dataset)
    with app.app_context():
        rows = db.session.execute(sa.select(Incident.key, Incident.state, Incident.run_id)).all()
    assert sorted(rows) == [(A, "closed", run), (B, "closed", run), (C, "lead", run), ("other", "open", run)]
    assert stored(app, key=A)[A].id == first[A].id


def test_incidents_that_share_flows_keep_their_own_verdicts(app, ada, dataset):
    found = [assessed(source, family=family, rows=range(10)) for source, family in ((A, "beaconing"), (B, "theft"))]
    stock_found(app, *found, dataset=dataset)
    first = stored(app)
    act(ada, "verdict:false positive", first[A])
    act(ada, "verdict:true positive", first[B])
    again = stored(app, run_id=stock_found(app, *found, assessed(C, family="mining", rows=range(10)), dataset=dataset))
    assert [(again[host].id, again[host].verdict) for host in (A, B)] == [
        (first[A].id, "false positive"),
        (first[B].id, "true positive"),
    ]
    assert again[C].state == "open"


def test_a_flow_of_a_confirmed_attack_is_never_taught_as_benign(app, ada):
    stock_found(app, assessed(A, rows=range(20)), assessed(A, family="theft", key="theft", rows=range(10)))
    act(ada, "verdict:false positive", stored(app, key=A)[A])
    act(ada, "verdict:true positive", stored(app, key="theft")[A])
    with app.app_context():
        refuted = db.session.scalars(sa.select(Incident).filter_by(key=A)).all()
        judged = judged_flows(refuted, None, lambda flows: flows.select(["src_bytes"]))
    assert sum(map(len, judged.taught + judged.held)) == 10
