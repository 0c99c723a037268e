"""Scoring a dataset again after triage."""

import pytest

from app.store.database import db
from app.store.tables import Dataset
from tests.behaviours.traffic import hosts
from tests.triage.stock import act, attack, community_id, listed, stock, stored

A, B, C = hosts("203.0.113", [1, 2, 3])


@pytest.fixture
def scoring(app):
    """Scores one dataset, and returns the run's incidents. Other labels stand for another model's opinion."""
    with app.app_context():
        db.session.add(dataset := Dataset(name="week", folder="week"))
        db.session.commit()
    return lambda *tables: stored(app, run_id=stock(app, *tables, dataset=dataset.id))


def guesses(*labels, source=A):
    return attack("Guess", len(labels), source, port=22).drop_columns("label").append_column("label", [list(labels)])


def standing(incident):
    return incident.id, incident.state, incident.verdict, incident.owner


def test_triaged_incidents_go_on_in_the_new_run_and_the_rest_are_replaced(app, ada, bob, scoring):
    traffic = [attack("Guess", 9, source, at=at) for source, at in ((A, 0), (B, 20), (C, 40))]
    first = scoring(*traffic)
    undo = act(ada, "verdict:true positive", first[A], note="Three logins").json["undo"]
    act(bob, "escalate:bob", first[B])
    scoring(*traffic)
    third = scoring(*traffic)
    assert standing(third[A]) == (first[A].id, "closed", "true positive", None)
    assert standing(third[B]) == (first[B].id, "escalated", None, "bob")
    assert [event.change.note for event in third[A].history] == ["Three logins"]
    assert (listed(ada), sorted(listed(ada, state="current"))) == ([B, C], [A, B, C])
    assert listed(ada, state="current", community_id=community_id(8)) == [A]
    assert "superseded by a new scoring" in act(ada, "verdict:expected", first[C]).json["error"]
    assert ada.post(undo).status_code == 200


@pytest.mark.parametrize(
    ("verdict", "before", "after", "outcome"),
    [
        ("false positive", {"Guess": 16, "benign": 4}, {"Guess": 20}, "continued"),
        ("true positive", {"Guess": 20}, {"Guess": 15, "benign": 5}, "continued"),
        ("true positive", {"Guess": 5, "benign": 15}, {"Guess": 20}, "continued"),
        ("false positive", {"Guess": 5, "benign": 15}, {"Guess": 20}, "new"),
        ("false positive", {"Guess": 10, "benign": 10}, {"benign": 10, "Guess": 10}, "new"),
        ("true positive", {"Guess": 20}, {"Injection": 20}, "duplicate"),
        ("false positive", {"Guess": 20}, {"Guess": 3, "benign": 17}, "duplicate"),
    ],
)
def test_what_another_model_finds_is_new_only_if_nobody_has_judged_it(
    app, ada, scoring, verdict, before, after, outcome
):
    def scored(counts):
        return scoring(guesses(*(label for label, flows in counts.items() for _ in range(flows))))[A]

    first = scored(before)
    act(ada, f"verdict:{verdict}", first)
    second, judged = scored(after), stored(app, id=first.id)[A]
    assert (judged.state, judged.verdict) == ("closed", verdict)
    assert listed(ada) == [A] * (outcome == "new")
    if outcome == "continued":
        assert (second.id, second.flows) == (first.id, after["Guess"])
        assert second.history[0].change.action == "scored it again, which changed its flows"
    else:
        assert (judged.flows, judged.family) == (first.flows, "Guess")
    if outcome == "duplicate":
        assert (second.verdict, second.original_id) == ("duplicate", first.id)
        assert "triaged after an earlier scoring" in ada.get(f"/incidents/{second.id}").text
        assert scored(before).id == first.id
        assert listed(ada, state="current") == [A]


@pytest.mark.parametrize(
    ("most", "rest", "verdict"),
    [("true positive", "false positive", "true positive"), ("false positive", "true positive", "duplicate")],
)
def test_an_incident_takes_in_a_smaller_one_unless_that_would_dismiss_an_attack(ada, app, scoring, most, rest, verdict):
    scoring(guesses(*["Guess"] * 17, *["Injection"] * 3))
    for family, given in (("Guess", most), ("Injection", rest)):
        act(ada, f"verdict:{given}", stored(app, family=family)[A])
    assert scoring(guesses(*["Guess"] * 20))[A].verdict == verdict
    assert (stored(app, family="Injection")[A].verdict, listed(ada)) == (rest, [])


def test_flows_are_recognised_when_reading_the_files_again_moved_their_rows(app, ada, scoring, monkeypatch):
    monkeypatch.setattr("tests.triage.stock.community_id", lambda _: None)
    first = scoring(attack("Guess", 9, A, at=100))
    act(ada, "verdict:expected", first[A])
    second = scoring(attack("Guess", 9, B), attack("Guess", 9, A, at=100))
    assert standing(second[A]) == (first[A].id, "closed", "expected", None)
    assert listed(ada) == [B]


def test_another_dataset_with_the_same_flows_is_triaged_by_itself(app, ada, scoring):
    act(ada, "verdict:expected", scoring(attack("Guess", 9, A))[A])
    stock(app, attack("Guess", 9, A))
    assert listed(ada) == [A]
