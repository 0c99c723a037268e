"""One search over flows and events: its terms, orders, groups and ready views."""

import csv
import io
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.search.events import EventSearch
from app.search.groups import grouped
from app.search.results import find
from tests.behaviours.traffic import flows
from tests.hunting.conftest import DROPPER, HOST, HOSTILE, JA3, JOS_MAC, OTHER, STORE, add_events, event
from tests.serving import signed_in
from tests.triage.stock import community_id, stock


@pytest.mark.parametrize(
    ("text", "rows", "events"),
    [
        (DROPPER, {2, 4}, 4),
        ("203.0.113.0/24", {3}, 1),
        ("198.51.*", {2, 4}, 3),
        ("Evil.Example.", {1, 2, 4}, 3),
        ("hxxp://cdn.evil[.]example/a.png", {1, 2}, 2),
        ("*evil.ex*", {1, 2, 3, 4}, 4),
        ("*.evil.example", {1, 2}, 2),
        ("reused-port.example", set(), 1),
        ("jo.smith", {0}, 2),
        ("corp\\AL", set(), 1),
        ("al-pc", set(), 1),
        (JA3.upper(), {3}, 1),
        (":".join(["AB"] * 20), {3}, 1),
        (JOS_MAC.replace(":", "-"), set(), 1),
        (community_id(3), {3}, 1),
        ("evil(.example", set(), 0),
    ],
)
def test_a_term_finds_its_events_and_the_flows_that_they_were_said_in(api, analyst, text, rows, events):
    assert {flow["row"] for flow in api("/flows", q=text)["items"]} == rows
    assert len(api("/events", q=text)["items"]) == events
    assert analyst.get("/flows", query_string={"q": text}).text.count(">Row ") == len(rows)
    assert analyst.get("/events", query_string={"q": text}).text.count("All fields") == events


@given(st.text(max_size=30) | st.text("*\\.[]()$^:/@1a ", max_size=12))
def test_any_text_is_searched_or_refused(analyst, text):
    assert analyst.get("/api/v1/events", query_string={"q": text}).status_code in (200, 400)


@pytest.mark.parametrize(
    ("query", "rows"),
    [
        ({"sort": "earliest"}, [0, 1, 2, 3, 4, 5]),
        ({"sort": "bytes"}, [5, 3, 2, 4, 1, 0]),
        ({"view": "long-connections"}, [4, 3, 5, 2, 1, 0]),
        ({"view": "large-uploads"}, [3, 4, 2]),
        ({"direction": "internal"}, [5, 1, 0]),
        ({"column": "dst_port", "value": "80"}, [4, 2]),
    ],
)
def test_pages_of_flows_keep_their_order(api, query, rows):
    pages = [api("/flows", per_page=2, **query)]
    while pages[-1]["next"]:
        pages.append(api(pages[-1]["next"]))
    assert [flow["row"] for page in pages for flow in page["items"]] == rows


@pytest.mark.parametrize(("sort", "way"), [("latest", -1), ("earliest", 1), ("bytes", -1)])
def test_events_keep_their_order_across_row_groups_and_files_that_overlap(app, sort, way):
    seconds = np.random.default_rng(0).permutation(20_000).tolist()
    events = [event(at, "dns", name=f"{at % 7}.example", request_bytes=at) for at in seconds]
    add_events(app, stock(app, flows([0], HOST, OTHER, 80)), events[:17_000], events[17_000:])
    with app.app_context():
        pages = [find(EventSearch(q="3.example", sort=sort), 1000)]
        while pages[-1].next:
            pages.append(find(EventSearch(q="3.example", sort=sort, after=pages[-1].next), 1000))
        hurried = [find(EventSearch(q="3.example", sort=sort), 1000, seconds=0)]
        while sort != "bytes" and hurried[-1].next:
            hurried.append(find(EventSearch(q="3.example", sort=sort, after=hurried[-1].next), 1000, seconds=0))
        assert sort == "bytes" or sum(len(page.rows) for page in hurried) == 2857
        assert grouped(EventSearch(), "name").rows["count"].to_pylist() == [2858, *[2857] * 6]
        assert grouped(EventSearch(), "name", seconds=0).reached
    assert [size for page in pages for size in page.rows["request_bytes"].to_pylist()] == [*range(3, 20_000, 7)][::way]


def test_a_page_reads_the_latest_rows_until_asked_to_look_further_and_the_api_reads_all(app, monkeypatch):
    monkeypatch.setattr("app.web.row_limit.PAGE_ROWS", 2)
    monkeypatch.setattr("app.search.latest_first._LISTED_FIRST", 2)
    files = ([event(at, "dns", name=f"n{at}.example", src_ip=HOST)] for at in range(5))
    add_events(app, stock(app, flows([0], HOST, OTHER, 80)), *files)
    client = signed_in(app, "viewer")

    def names(address):
        return sorted(set(re.findall(r"n(\d)\.example", client.get(address).text)))

    assert names("/events?group=name") == ["3", "4"]
    assert "Look further back" in client.get("/events?group=name").text
    for more in ("?group=name&further=1", "?group=name&since=2000-01-01", ".csv?group=name", "", "?sort=earliest"):
        assert names(f"/events{more}") == [*"01234"], more
    assert names("/api/v1/events/groups?group=name") == [*"01234"]
    assert f"/hosts/identity/{HOST}?further=1" in client.get(f"/hosts/{HOST}?further=1").text


def test_groups_count_the_matches_and_ready_views_rank_outside_destinations(api):
    def values(path, *fields, **query):
        return [tuple(each[name] for name in ("value", *fields)) for each in api(path, **query)["items"]]

    assert values("/events/groups", "count", group="domain", kind="http") == [
        ("evil.example", 2),
        ("reused-port.example", 1),
    ]
    assert values("/flows/groups", "sent", group="dst_port", sort="sent")[:2] == [
        ("445", 50_000_000),
        ("443", 9_000_000),
    ]
    assert values("/flows/groups", "clients", view="rare-destinations") == [(STORE, 1), (DROPPER, 2)]
    assert values("/flows/groups", view="new-destinations") == [(STORE,), (DROPPER,)]


@pytest.mark.parametrize(("what", "total"), [("flows", 6), ("events", 12)])
def test_every_column_can_be_grouped_by_and_each_group_leads_to_its_rows(api, what, total):
    from app.search.pages import SEARCHES

    for column in SEARCHES[what].groupable():
        groups = api(f"/{what}/groups", group=column)["items"]
        assert sum(group["count"] for group in groups) == total
        chosen = api(f"/{what}", column=column, value=groups[-1]["value"] or "")["items"]
        assert len(chosen) == groups[-1]["count"], column


@pytest.mark.parametrize(
    "query", ["events?sort=duration", "events?group=secret", "flows?column=secret", "flows?value=1", "events?kind=x"]
)
def test_a_search_that_makes_no_sense_is_refused(analyst, query):
    assert analyst.get(f"/{query}").status_code == 400


def test_a_hostile_name_stays_text_on_pages_and_in_downloads(analyst):
    for page in ("/events", "/events?group=name", f"/events/preview?q={OTHER}"):
        text = analyst.get(page).text
        assert "&lt;img src=x" in text and "<img src=x" not in text and "/domains/=" not in text
    for download, column in (("/events.csv", "name"), ("/events.csv?group=name", "value")):
        assert f"'{HOSTILE}" in [row[column] for row in csv.DictReader(io.StringIO(analyst.get(download).text))]
