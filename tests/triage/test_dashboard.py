import json
import re
from datetime import UTC, datetime, timedelta, timezone
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from app.charts.activity import bar_edges, timeline
from app.dashboard.summary import Scope, summarise
from app.store.database import db
from app.store.tables import Change, Incident
from app.triage.changes import undo
from tests.behaviours.traffic import flows, hosts
from tests.triage.stock import DAY, act, attack, stock, stored

A, B, C, D = hosts("203.0.113", [1, 2, 3, 4])


def test_the_summary_counts_the_queue_the_verdicts_and_the_shift_within_one_range(app, ada):
    stock(app, *(attack("Guess", 9, each) for each in (A, B, C)), attack("Bot", 5, D, "192.0.2.1", at=100 * DAY))
    act(ada, "verdict:false positive", stored(app)[A], note="Backups")
    act(ada, "escalate:ada", stored(app)[B])
    with app.app_context():
        whole = summarise(Scope().search(), timezone(timedelta(hours=2)))
        late = summarise(Scope(since="2025-07-01T00:00").search())
    assert (whole.states, whole.flows, whole.unowned) == ({"closed": 1, "escalated": 1, "open": 2}, 23, 2)
    assert whole.ages == {"high": {"under 1 h": 1}, "medium": {"under 1 h": 2}, "low": {}}
    assert [(each.name, each.queued, each.false_positives) for each in whole.families] == [
        ("Guess", 2, 1),
        ("Bot", 1, 0),
    ]
    assert whole.targets == {"10.0.0.9": 2, "192.0.2.1": 1}
    ((start, incidents),) = whole.trend["medium"].items()
    assert (datetime.fromtimestamp(start, UTC).hour, incidents) == (22, 3)
    assert whole.handover.raised == {"high": 1, "medium": 3, "low": 0}
    assert (whole.handover.work, len(whole.handover.notes)) == (
        {"ada": {"false positive": 1, "escalated to ada": 1}},
        1,
    )
    assert (late.states, late.sources) == ({"open": 1}, {D: 1})


def drawn(client, query):
    """Every object in what the dashboard draws."""
    asked = {
        "output": "content.children",
        "outputs": {"id": "content", "property": "children"},
        "inputs": [{"id": "address", "property": "pathname", "value": "/"}],
        "state": [{"id": "address", "property": "search", "value": query}],
    }
    found = []
    json.loads(
        client.post("/dash/_dash-update-component", json=asked).text,
        object_hook=lambda each: found.append(each) or each,
    )
    return found


@pytest.mark.parametrize("query", ["", "?since=2025-06-15T15:10:00&until=2025-06-15T15:21:00"])
def test_every_figure_is_the_count_of_the_list_that_it_opens(app, ada, query):
    """One attack lasts through many bars, a sweep reaches more hosts than it lists, and one scoring was replaced."""
    replaced = stock(app, attack("Guess", 9, A, at=600))
    with app.app_context():
        db.session.execute(db.update(Incident).filter_by(run_id=replaced).values(state="superseded"))
        db.session.commit()
    sweep = flows(500 + np.arange(150), D, hosts("10.0.0", range(150, 0, -1)), 80, label="Scan")
    guesses = [attack("Guess", 9, source, at=at) for source, at in ((A, 600), (C, 870))]
    stock(app, attack("Guess", 900, B), *guesses, sweep)
    act(ada, "note", stored(app)[C], note="Asked its owner")
    figures = []
    for each in drawn(ada, query):
        if each.get("type") == "bar":
            figures += zip(each["y"], each["customdata"], strict=True)
        elif each.get("href", "").startswith("/triage"):
            figures += [(int(n), each["href"]) for n in re.findall(r"'children': '(\d+)\b(?! of)", str(each))]
    for count, link in figures:
        assert ada.get(f"/api/v1/incidents?{urlsplit(link).query}").json["total"] == count, link
    for kind in ("began_since", "side=target", "arrived_since"):
        assert any(kind in link for _, link in figures)


def test_the_handover_keeps_to_its_source_and_leaves_out_what_was_undone(app, ada, bob):
    first = stock(app, *(attack("Guess", 9, each) for each in (A, B, C)))
    stock(app, attack("Guess", 9, D))
    act(ada, "verdict:false positive", stored(app)[A], stored(app)[B], note="Backups")
    act(ada, "verdict:true positive", stored(app)[C], note="A slip")
    act(bob, "assign:bob", stored(app)[B])
    act(bob, "verdict:expected", stored(app)[D], note="Elsewhere")
    with app.app_context():
        for change in db.session.scalars(db.select(Change).filter_by(user="ada")).all():
            undo(change, "ada")
        handover = summarise(Scope(run=first).search()).handover
        assert [db.session.get(Change, each).note for each in handover.notes] == ["Backups"]
    assert handover.work == {"ada": {"false positive": 1}, "bob": {"assigned to bob": 1}}


@pytest.mark.parametrize(
    ("last", "starts"),
    [
        ("2027-01-04", ["2018-01-01 00", "2019-01-01 00"]),
        ("2021-01-01", ["2018-10-01 00", "2018-11-01 00"]),
        ("2019-06-01", ["2018-10-22 00", "2018-10-29 00"]),
        ("2018-12-24", ["2018-10-28 00", "2018-10-29 00"]),
    ],
)
def test_bars_follow_the_calendar_also_on_the_day_that_the_clocks_change(last, starts):
    prague = ZoneInfo("Europe/Prague")
    span = (int(datetime.fromisoformat(day).replace(tzinfo=prague).timestamp()) for day in ("2018-10-28T12:00", last))
    _, edges = bar_edges(*span, prague)
    assert [f"{datetime.fromtimestamp(edge, prague):%Y-%m-%d %H}" for edge in edges[:2]] == starts


def test_a_years_bar_is_drawn_within_that_year():
    step, edges = bar_edges(*(int(datetime(year, 12, 28, tzinfo=UTC).timestamp()) for year in (2018, 2026)), UTC)
    (bars,) = timeline({"scan": {edges[0]: 1}}, step, 200).data
    assert (bars.x[0].year, (bars.x[0] + timedelta(milliseconds=bars.offset + bars.width[0])).year) == (2018, 2018)
