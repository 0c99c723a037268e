"""Searching the flows of all sensors and datasets."""

import csv
import html
import io
import re

import numpy as np
import pyarrow.compute as pc
import pytest

from app.search import results as searching
from app.search.flows import FlowSearch
from app.search.results import find
from app.store import files
from app.store.database import db
from app.store.incidents import member_rows
from app.store.runs import find_rows, flows_at
from app.store.tables import Incident, Run, Segment, User
from tests.behaviours.traffic import flows
from tests.sensors.site import VICTIM, eve, probes, push, score, sensor_named, started, stored, visits
from tests.serving import make_app, signed_in
from tests.triage.stock import stock

COMMUNITY_ID = "1:LQU9qZlK+B5F3KDmev6m5PMibrg="


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    app = make_app(tmp_path_factory.mktemp("search") / "data")
    with app.app_context():
        push(probes(range(1, 101)))
        recording = score(started())
        for lines in (probes(range(101, 201)), visits(range(300)), visits(range(300, 310), "2001:db8:1::80", 8443)):
            push(lines)
            score(recording)
        push(eve(7).replace("{", f'{{"community_id": "{COMMUNITY_ID}", ', 1).encode(), "core")
        score(started("core"), "core")
    return app, signed_in(app, "viewer")


def ports(text):
    return [int(row["src_port"]) for row in csv.DictReader(io.StringIO(text))]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("", 511),
        (f"address={VICTIM}", 200),
        ("address=10.1.1.0/24", 44),
        ("address=2001:DB8:0::12c", 1),
        ("address=2001:db8:1::/48", 10),
        ("port=1030", 1),
        ("port=53", 2),
        ("port=53&protocol=udp", 1),
        (f"community_id={COMMUNITY_ID}", 1),
        ("family=Port+Scan", 200),
        ("alert=0", 311),
        ("source=sensor-2", 1),
        ("source=run-1&alert=0", 310),
        ("since=2023-11-14T22:15:00Z&until=2023-11-14T22:15:10Z", 10),
        ("since=2023-11-14T23:15:00&until=2023-11-14T23:15:10&zone=Europe/Prague", 10),
        ("address=203.0.113.1", 0),
    ],
)
def test_each_filter_finds_its_flows_on_the_page_and_in_the_download(site, query, expected):
    _, client = site
    assert len(ports(client.get(f"/flows.csv?{query}").text)) == expected
    assert client.get(f"/flows?{query}").text.count(">Row ") == min(expected, 50)


def test_pages_lead_through_every_match_once(site):
    _, client = site
    seen, address = [], "/flows?alert=0"
    while address:
        page = client.get(address).text
        seen += re.findall(r"/runs/\d+/flows/\d+", page)
        address = (found := re.search(r'rel="next" href="([^"]+)"', page)) and html.unescape(found[1])
    assert len(seen) == len(set(seen)) == 311


def test_a_search_that_runs_out_of_time_goes_on_where_it_stopped(site):
    app, _ = site
    with app.app_context():
        steps = [find(FlowSearch(port=53), seconds=0)]
        while steps[-1].next:
            steps.append(find(FlowSearch(port=53, after=steps[-1].next), seconds=0))
    assert len(steps) > 4 and sum(step.rows.num_rows for step in steps) == 2


@pytest.mark.parametrize(("limit", "seconds"), [(7, 60), (100, 0), (1000, 60)])
def test_flows_come_latest_first_across_files_and_sources_that_overlap(site, limit, seconds):
    with site[0].app_context():
        pages = [find(FlowSearch(), limit, seconds)]
        while pages[-1].next:
            pages.append(find(FlowSearch(after=pages[-1].next), limit, seconds))
    order = [(flow["time"], flow["run_id"], flow["row"]) for page in pages for flow in page.rows.to_pylist()]
    assert len(order) == 511 and order == sorted(set(order), reverse=True)


def test_a_large_file_in_no_order_is_read_latest_first(app):
    seconds = np.random.default_rng(0).permutation(20_000)
    stock(app, flows(seconds, "10.0.0.1", "10.0.0.2", 443, label="benign", src_port=1024 + seconds, src_bytes=seconds))
    with app.app_context():
        first = find(FlowSearch())
        ports = [page.rows["src_port"].to_pylist() for page in (first, find(FlowSearch(after=first.next)))]
    assert ports[0] + ports[1] == list(range(21_023, 20_923, -1))


def test_a_flow_that_nothing_scored_is_not_called_benign(site):
    _, client = site
    (flow,) = client.get("/api/v1/flows?source=sensor-2").json["items"]
    address = f"/runs/{flow['run_id']}/flows/{flow['row']}"
    (line,) = csv.DictReader(io.StringIO(client.get("/flows.csv?source=sensor-2").text))
    for each in (flow, client.get(f"/api/v1{address}").json, line):
        assert (each["family"] or None, each["score"]) in ((None, None), (None, ""))
    for page in ("/flows?alert=0", address, f"{address}/report"):
        text = client.get(page).text
        assert "no alert" in text.lower() and not re.search(r">benign<|>0\.00|score of", text)
    assert client.get("/api/v1/flows?alert=1").json["items"][0]["score"] >= 0.5


def test_times_without_a_zone_are_the_users_own(site):
    app, _ = site
    client = signed_in(app, "viewer", "tokyo")
    with app.app_context():
        db.session.execute(db.update(User).filter_by(name="tokyo").values(time_zone="Asia/Tokyo"))
        db.session.commit()
    download = client.get("/flows.csv?since=2023-11-15T07:15:00&until=2023-11-15T07:15:01").text
    assert ports(download) == [1124] and "2023-11-15 07:15:00.000000+0900" in download


@pytest.mark.parametrize("query", ["address=<b>", "port=70000", "community_id=1:x", "since=soon", "after=9"])
def test_a_bad_filter_is_explained_beside_the_form(site, query):
    answer = site[1].get(f"/flows?{query}")
    assert answer.status_code == 400
    assert 'role="alert"' in answer.text and 'name="address"' in answer.text and "<b>" not in answer.text


def test_a_download_past_its_limit_is_refused_rather_than_cut_short(site, monkeypatch):
    monkeypatch.setattr(searching, "MOST_DOWNLOADED", 200)
    assert "narrow the search" in site[1].get("/flows.csv").text
    assert len(ports(site[1].get("/flows.csv?alert=1").text)) == 200


def test_flows_that_retention_has_deleted_are_left_out(store):
    push(probes(range(1, 101)))
    recording = score(started())
    for first in (101, 201, 301):
        push(probes(range(first, first + 100)))
        score(recording)
    for segment in stored(Segment)[::2]:
        db.session.delete(segment)
        db.session.commit()
        files.remove(segment.file)
    (run,), (incident,) = stored(Run), stored(Incident)
    assert flows_at(run, [350, 250, 5, 150, 350])["dst_port"].to_pylist() == [351, 151, 351]
    assert len(flows_at(run, member_rows(incident))) == len(find_rows(run, ["alert"], pc.field("alert"))) == 200
    assert find(FlowSearch(source=f"sensor-{sensor_named().id}"), 1000).rows.num_rows == 200
    client = signed_in(store, "viewer")
    assert "Retention has cleared 200" in client.get(f"/incidents/{incident.id}?page=1").text
    assert client.get(f"/runs/{run.id}/flows/250").status_code == 404
