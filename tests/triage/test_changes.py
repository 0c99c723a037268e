import html
import re

import pytest

from tests.behaviours.traffic import hosts
from tests.triage.stock import act, attack, listed, states, stock, stored

A, B, C = hosts("203.0.113", [1, 2, 3])


@pytest.fixture(autouse=True)
def three(app):
    stock(app, *(attack("Guess", count, source, port=22) for source, count in ((A, 9), (B, 8), (C, 7))))


def shown_at(client):
    return re.search(r'data-as-of="([^"]+)"', client.get("/triage").text)[1]


def lines(incident):
    return [(event.change.user, event.change.action) for event in reversed(incident.history)]


def test_each_action_leaves_its_state_and_a_line_of_history(app, ada, bob):
    steps = [
        ("assign:bob", ("open", None, "bob")),
        ("escalate:ada", ("escalated", None, "ada")),
        ("verdict:undecided", ("escalated", "undecided", "ada")),
        ("verdict:true positive", ("closed", "true positive", "ada")),
        ("reopen", ("open", None, "ada")),
        ("assign", ("open", None, None)),
        ("archive", ("closed", None, None)),
    ]
    for count, (do, expected) in enumerate(steps, 1):
        assert act(ada, do, stored(app)[A]).status_code == 200
        incident = stored(app)[A]
        assert ((incident.state, incident.verdict, incident.owner), len(incident.history)) == (expected, count)


@pytest.mark.parametrize(
    ("verdict", "kept"),
    [("false positive", None), ("expected", None), ("duplicate", None), ("true positive", "true positive")],
)
def test_escalating_withdraws_a_verdict_that_dismissed_the_incident(app, ada, verdict, kept):
    act(ada, f"verdict:{verdict}", stored(app)[A])
    undo = act(ada, "escalate", stored(app)[A]).json["undo"]
    assert (stored(app)[A].state, stored(app)[A].verdict) == ("escalated", kept)
    ada.post(undo)
    assert (stored(app)[A].state, stored(app)[A].verdict) == ("closed", verdict)


@pytest.mark.parametrize("do", ["verdict:maybe", "verdict", "assign:nobody here", "note", "delete"])
def test_an_action_that_makes_no_sense_changes_nothing(app, ada, do):
    assert act(ada, do, stored(app)[A]).status_code == 400
    assert stored(app)[A].history == []


def test_a_colleagues_change_refuses_the_whole_action_and_says_what_they_did(app, ada, bob):
    seen = stored(app)
    act(bob, "verdict:expected", seen[B])
    refusal = act(ada, "verdict:false positive", seen[A], seen[B]).json["error"]
    assert "bob changed" in refusal
    assert "recorded a verdict: expected" in refusal
    assert [each.verdict for each in map(stored(app).get, (A, B))] == [None, "expected"]


def test_a_refused_verdict_keeps_its_note_on_the_incidents_page(app, ada, bob):
    seen = stored(app)[A]
    act(bob, "note", seen, note="<b>Wait for me</b>")
    late = ada.post(f"/incidents/{seen.id}", data={"revision": 0, "do": "verdict:duplicate", "note": "My own words"})
    assert late.status_code == 409
    assert "My own words" in late.text
    assert html.escape("<b>Wait for me</b>") in late.text


def test_acting_on_all_that_match_spares_what_arrived_or_changed_since_the_count(app, ada, bob):
    as_of = shown_at(ada)
    act(bob, "assign:bob", stored(app)[B])
    stock(app, attack("Guess", 6, "203.0.113.4", port=22))
    answer = ada.post("/triage?address=203.0.113.0/24", data={"do": "archive", "as_of": as_of}).json
    assert answer["message"] == "Archived (2 incidents)."
    assert listed(ada) == [B, "203.0.113.4"]


def test_undo_restores_each_incident_but_one_that_was_changed_again(app, ada, bob):
    act(ada, "escalate:bob", stored(app)[A])
    undo = ada.post("/triage", data={"do": "verdict:false positive", "as_of": shown_at(ada)}).json["undo"]
    act(bob, "verdict:true positive", stored(app)[C])
    assert bob.post(undo).status_code == 400
    assert "1 that someone has changed since" in ada.post(undo).json["message"]
    assert states(app) == {A: "escalated", B: "open", C: "closed"}
    assert [(each.verdict, each.owner) for each in map(stored(app).get, (A, C))] == [
        (None, "bob"),
        ("true positive", None),
    ]
    assert lines(stored(app)[B]) == [
        ("ada", "recorded a verdict"),
        ("ada", "undid “recorded a verdict: false positive”"),
    ]
    assert "undone already" in ada.post(undo).json["error"]
