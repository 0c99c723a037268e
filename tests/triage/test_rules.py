"""What decides who is in the queue: the daily budget, suppressions and hosts' criticality."""

import re
from datetime import timedelta

import numpy as np
import pytest
import sqlalchemy as sa

from app.store import files, reopening
from app.store.daily_budget import set_daily_budget
from app.store.database import db, now
from app.store.tables import Segment, Suppression
from app.suppressions.rules import SuppressionOptions, SuppressionPattern, preview, suppress
from app.triage.direction import technique_of
from tests.behaviours.traffic import hosts
from tests.triage.stock import DAY, Live, act, attack, listed, states, stock, stored

A, B, C = hosts("203.0.113", [1, 2, 3])


def budget(app, incidents):
    with app.app_context():
        set_daily_budget(incidents, "ada")


def hide(app, **pattern):
    with app.app_context():
        return suppress(SuppressionOptions(reason="Ours", **pattern), "ada")


def test_the_queue_admits_fifty_a_day_and_the_rest_are_counted_and_searchable(app, ada):
    sources = hosts("203.0.113", np.arange(60))
    stock(
        app,
        *(
            attack("Guess", 5 + n, source, f"10.0.0.{n}", at=day * DAY)
            for n, source in enumerate(sources)
            for day in (0, 1)
        ),
    )
    assert "100 incidents from" in ada.get("/triage").text
    assert sorted(listed(ada, state="held")) == sorted([*sources[:10]] * 2)
    assert listed(ada, state="any", address=sources[0]) == [sources[0]] * 2
    budget(app, None)
    assert listed(ada, state="held") == []


def test_high_severity_and_flows_without_hosts_are_never_held_back(app):
    budget(app, 1)
    stock(app, attack("Bot", 9, A, "192.0.2.1"), attack("Bot", 8, B, "192.0.2.2"), attack("Guess", 50, C))
    assert states(app) == {A: "open", B: "open", C: "held"}
    run = stock(app, *(attack(name, 6, A).drop_columns(["src_ip", "dst_ip"]) for name in ("Scan", "Guess", "Flood")))
    assert stored(app, run_id=run, state="held") == {}


def test_sensors_share_a_days_budget_and_a_stronger_incident_displaces_only_an_untouched_one(app, ada):
    budget(app, 1)
    one, other = Live(app), Live(app)
    one.feed(attack("Guess", 6, A))
    other.feed(attack("Guess", 5, B))
    assert states(app) == {A: "open", B: "held"}
    other.feed(attack("Guess", 5, B, at=10))
    assert states(app) == {A: "held", B: "open"}
    act(ada, "assign:ada", stored(app)[B])
    one.feed(attack("Guess", 20, A, at=20))
    assert states(app) == {A: "open", B: "open"}
    assert (stored(app)[A].flows, sum(stored(app)[A].spark), stored(app)[B].owner) == (26, 26, "ada")


@pytest.mark.parametrize(
    ("pattern", "hidden"),
    [
        ({"source": "203.0.113.0/24"}, {A, B}),
        ({"source": "203.0.113.0/24", "port": 22}, {A}),
        ({"target": "10.0.0.9", "family": "Scan"}, {B}),
        ({"source": "198.18.0.0/24"}, set()),
        ({"source": "198.18.0.0/23"}, {"198.18.0.0"}),
    ],
)
def test_a_suppression_hides_an_incident_only_if_all_its_flows_fit(app, pattern, hidden):
    crowd = hosts("198.18", [0, *range(120), *range(120), 256])
    stock(
        app,
        attack("Guess", 6, A, port=22),
        attack("Scan", 6, B, port=[22, 22, 22, 23, 24, 25]),
        attack("Flood", len(crowd), crowd, "10.0.0.7"),
    )
    with app.app_context():
        assert preview(SuppressionPattern(**pattern)).incidents == len(hidden)
    assert hide(app, **pattern).hits == len(hidden)
    assert {source for source, state in states(app).items() if state == "suppressed"} == hidden


def test_a_rule_hides_later_incidents_until_they_outgrow_it_or_it_expires(app):
    hide(app, source="203.0.113.0/24", port=22)
    live = Live(app)
    for source in (A, B):
        live.feed(attack("Scan", 3, source, port=22))
    live.feed(attack("Scan", 3, A, port=23, at=5))
    assert states(app) == {A: "open", B: "suppressed"}
    with app.app_context():
        assert db.session.get(Suppression, 1).hits == 2
        db.session.execute(sa.update(Suppression).values(expires=now() - timedelta(seconds=1)))
        db.session.commit()
    live.feed(attack("Scan", 3, C, port=22))
    assert states(app) == {A: "open", B: "suppressed", C: "open"}
    assert stored(app)[B].verdict is None


def test_a_closed_live_incident_returns_once_it_is_worse_or_an_attack_that_has_doubled(app, ada, monkeypatch):
    live, ruled, worse = Live(app), *hosts("203.0.113", [4, 5])
    closings = {A: "verdict:true positive", B: "archive", C: "verdict:expected", ruled: "archive"}

    def grow(flows, at):
        for source in closings:
            live.feed(attack("Guess", flows, source, at=at))
        return {source for source, state in states(app).items() if state == "open"}

    grow(6, 0)
    live.feed(attack("Guess", 2, worse))
    for source, closing in (closings | {worse: "verdict:false positive"}).items():
        act(ada, closing, stored(app)[source])
    hide(app, source=ruled)
    assert grow(6, 10) == set()
    live.feed(attack("Guess", 4, worse, at=10))
    monkeypatch.setattr(reopening, "TIME_TO_CONTAIN", timedelta(0))
    assert grow(1, 20) == {A, B, worse}
    back = stored(app)[A]
    assert (back.verdict, back.history[0].change.action) == ("true positive", "reopened")
    act(ada, "archive", back)
    assert A not in grow(12, 30)
    assert A in grow(1, 50)


def test_what_a_rule_hides_frees_the_budget_and_can_be_given_back(app, ada):
    budget(app, 1)
    stock(app, attack("Guess", 9, A), attack("Guess", 6, B))
    rule = hide(app, source=A)
    assert states(app) == {A: "suppressed", B: "open"}
    ada.post(f"/suppressions/{rule.id}/undo")
    assert states(app) == {A: "open", B: "held"}


def test_a_rule_is_made_only_from_previewed_fields_and_never_hides_everything(app, ada):
    stock(app, attack("Guess", 9, A))
    assert "everything would be hidden" in ada.post("/suppressions/new", data={"make": "", "previewed": ""}).text
    assert (
        "Suppress again"
        in ada.post("/suppressions/new", data={"make": "", "previewed": "", "source": A, "reason": "x"}).text
    )
    assert states(app) == {A: "open"}


def test_criticality_moves_severity_at_once_and_for_later_incidents(app, ada):
    budget(app, 1)
    stock(app, attack("Guess", 9, A, "10.0.0.1"), attack("Guess", 6, B, "10.0.0.2"))
    ada.post("/hosts/10.0.0.2", data={"name": "payroll", "criticality": "critical"})
    ada.post("/hosts/10.0.0.1", data={"criticality": "minor"})
    stock(app, attack("Guess", 2, C, "10.0.0.2"))
    assert {source: each.severity for source, each in stored(app).items()} == {A: 0, B: 2, C: 1}
    assert listed(ada) == [B, C]
    assert "payroll" in ada.get("/triage").text
    ada.post("/hosts/10.0.0.2", data={"criticality": "normal"})
    assert stored(app)[B].severity == 1


def test_home_networks_give_direction_and_the_attack_hint(app, ada):
    def seen():
        with app.app_context():
            return re.search(r"(\w+) · stock", ada.get("/triage").text)[1], technique_of(stored(app)[A]).technique

    stock(app, attack("Scan", 9, A))
    assert seen() == ("inbound", "T1595")
    ada.post("/hosts", data={"networks": "203.0.113.0/24"})
    assert seen() == ("outbound", "T1046")


def test_a_hosts_page_gives_its_role_peers_and_services_from_all_its_flows(app, ada):
    from app.hosts.profile import profile_of

    server = "10.0.0.9"
    stock(
        app,
        attack("benign", 40, "10.0.0.1", port=443),
        attack("Guess", 9, A, port=22),
        attack("benign", 2, server, B, 53),
    )
    with app.app_context():
        profile = profile_of(server)
        assert profile_of(A).role == "client"
    assert (profile.role, profile.flows, profile.peer_count) == ("server", 51, 3)
    assert [(peer.address, peer.flows, peer.alerts) for peer in profile.peers] == [
        ("10.0.0.1", 40, 0),
        (A, 9, 9),
        (B, 2, 0),
    ]
    assert ([each.port for each in profile.offered], [each.port for each in profile.used]) == ([443, 22], [53])
    assert sum(profile.timeline["alert"].values()) == 9
    assert f"Guess from {A}" in ada.get(f"/hosts/{server}").text
    assert "No stored flow" in ada.get("/hosts/traffic/10.9.9.9").text
    with app.app_context():
        files.remove(*db.session.scalars(sa.select(Segment.file)))
        assert profile_of(server).flows == 0
