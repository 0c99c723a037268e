"""Suppressions that are made twice, overlap, or meet a colleague's work."""

import html
import re

import pytest

from tests.behaviours.traffic import hosts
from tests.triage.stock import act, attack, states, stock, stored

A, B = hosts("203.0.113", [1, 2])
RULES = "/api/v1/suppressions"


@pytest.fixture(autouse=True)
def two(app):
    stock(app, attack("Guess", 9, A), attack("Guess", 8, B))


def filled(page, **fields):
    """The form of a preview, as pressing Suppress sends it."""
    hidden = re.findall(r'name="(previewed|as_of)" value="([^"]*)"', page.text)
    return {name: html.unescape(value) for name, value in hidden} | {"make": "", **fields}


def test_the_same_suppression_again_renews_it_and_another_reason_is_refused(app, ada, bob):
    first = ada.post(RULES, json={"source": A, "reason": "Ours", "days": 1}).json
    again = bob.post(RULES, json={"source": f"{A}/32", "reason": "Ours", "days": 9}).json
    assert (again["id"], again["owner"], again["hits"]) == (first["id"], "ada", 1)
    assert again["expires"] > first["expires"]
    preview = bob.post("/suppressions/new", data={"source": A})
    refused = bob.post("/suppressions/new", data=filled(preview, source=A, reason="My own words"))
    assert refused.status_code == 409
    assert all(words in refused.text for words in ("already hides", "My own words"))
    assert ada.get(RULES).json["total"] == 1
    ada.post(f"/suppressions/{first['id']}/end")
    assert ada.post(RULES, json={"source": A, "reason": "Ours"}).json["id"] != first["id"]


def test_giving_back_says_what_another_rule_still_hides(app, ada):
    act(ada, "assign:ada", stored(app)[A])
    wide, narrow = (ada.post(RULES, json={"source": each, "reason": "Ours"}).json for each in ("203.0.113.0/24", A))
    page = ada.post(f"/suppressions/{wide['id']}/undo", follow_redirects=True).text
    assert "It gave back 1 incident. Another rule still hides 1 incident." in page
    assert (states(app), page.count(">Give back</button>")) == ({A: "suppressed", B: "open"}, 1)
    for returned in (1, 0):
        ended = ada.post(f"{RULES}/{narrow['id']}/end", json={"give_back": True}).json
        assert ended == {"returned": returned, "held": 0, "still_hidden": 0}


def test_a_suppression_is_refused_once_if_a_colleague_changed_a_match_after_its_preview(app, ada, bob):
    seen, fields = stored(app)[A], {"source": A, "reason": "Ours"}
    preview = ada.post("/suppressions/new", data=fields)
    as_of = ada.get(f"{RULES}/preview?source={A}").json["as_of"]
    act(bob, "assign:bob", seen)
    assert "bob changed" in ada.get(f"/suppressions/new?incident={seen.id}&revision={seen.revision}").text
    assert ada.post(RULES, json=fields | {"as_of": as_of}).status_code == 409
    refused = ada.post("/suppressions/new", data=filled(preview, **fields))
    assert (refused.status_code, "assigned to bob" in refused.text, states(app)[A]) == (409, True, "open")
    ada.post("/suppressions/new", data=filled(refused, **fields))
    assert states(app)[A] == "suppressed"


def test_an_action_or_an_undo_is_refused_if_a_colleague_suppressed_the_incident_since(app, ada, bob):
    undo, seen = act(ada, "assign:ada", stored(app)[A]).json["undo"], stored(app)[A]
    bob.post(RULES, json={"source": A, "reason": "Ours"})
    assert re.search(r"bob changed.*\(suppressed\)", act(ada, "escalate", seen).json["error"])
    assert ada.post(undo).status_code == 409
    assert states(app)[A] == "suppressed"
