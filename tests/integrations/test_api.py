import dataclasses
import json
import re
from collections import defaultdict
from importlib import import_module
from typing import get_args, get_type_hints

import pytest
from pydantic import BaseModel

from app.api.blueprint import SUBJECTS
from app.sensors import pushes
from tests.integrations.site import HOSTILE, Api, fill
from tests.serving import make_app, signed_in


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    """For the tests that change nothing."""
    fill(app := make_app(tmp_path_factory.mktemp("api") / "data"))
    app.testing = False
    return app, Api(app, "admin", "root")


def zeek(count):
    flow = {"id.orig_h": "10.0.0.1", "id.resp_h": "10.0.0.2", "id.resp_p": 80, "proto": "tcp", "conn_state": "SF"}
    flow |= {"duration": 1, "orig_bytes": 10, "resp_bytes": 20, "orig_pkts": 3, "resp_pkts": 3}
    return "".join(
        json.dumps({"ts": 1.7e9 + at, "uid": f"C{at}", "id.orig_p": 1024 + at} | flow) + "\n" for at in range(count)
    )


@pytest.mark.parametrize(
    ("path", "key", "total"),
    [
        ("/incidents?sort=flows&per_page=3", "id", 4),
        ("/incidents/{flood}/flows?per_page=50", "row", 80),
        ("/flows?port=22&per_page=7", "row", 30),
    ],
)
def test_following_next_gives_every_item_once(reader, path, key, total):
    seen, path = [], path.format(flood=reader[1].incidents()["Flood"]["id"])
    while path:
        page = reader[1]("GET", path)
        seen, path = seen + [item[key] for item in page["items"]], page["next"]
        assert page["total"] in (total, None)
    assert len(seen) == len(set(seen)) == total


@pytest.mark.parametrize(
    ("method", "path", "options", "status", "words"),
    [
        ("GET", "/nothing", {}, 404, "nothing at this address"),
        ("GET", "/incidents/99", {}, 404, "nothing at this address"),
        ("GET", f"/incidents/{10**30}", {}, 400, "Check id"),
        ("PUT", "/incidents", {}, 405, "not allowed"),
        ("GET", "/incidents?severty=high", {}, 400, "no parameter severty"),
        ("GET", "/incidents?port=1&port=2", {}, 400, "port once"),
        ("GET", "/incidents?since=2027", {}, 400, "ISO 8601"),
        ("PUT", "/behaviours", {"json": {"home_networks": [1]}}, 400, "as text"),
        ("PUT", "/sensors/edge/health", {"json": {"last_packet": 0}}, 400, "Check last packet"),
        (
            "POST",
            "/changes/matching",
            {"json": {"action": "reopen", "as_of": "0001-01-01T00:00:00+01:00"}},
            400,
            "as of",
        ),
        ("GET", "/incidents?per_page=501", {}, 400, "Check per page"),
        ("POST", "/datasets", {"data": {"name": "x"}}, 400, "Content-Type"),
        ("POST", "/datasets", {"data": "{", "mimetype": "application/json"}, 400, "JSON object"),
        ("POST", "/datasets", {"data": "[" * 100_000, "mimetype": "application/json"}, 400, "nested"),
        ("POST", "/datasets", {"json": {"name": "x" * (5 << 20)}}, 413, "more than Flowglass takes"),
        ("POST", "/datasets", {"json": {"name": "x", "nmae": "y"}}, 400, "Check nmae"),
        ("POST", "/users", {"json": {"name": "\ud800", "password": "s3cret" * 2}}, 400, "Check"),
        ("POST", "/users", {"json": {"name": "x", "password": "s3cret"}}, 400, "Check password"),
        ("POST", "/incidents/1/changes", {"json": {"action": "archive", "revision": False}}, 400, "Check revision"),
        ("POST", "/incidents/1/changes", {"json": {"action": "archive", "revision": 7}}, 409, "no longer as it was"),
    ],
)
def test_every_failure_has_one_shape(reader, method, path, options, status, words):
    answer = reader[1].answer(method, path, **options)
    assert (answer.status_code, list(answer.json)) == (status, ["error"])
    assert words in answer.json["error"] and "s3cret" not in answer.text


def test_a_fault_has_that_shape_too_and_gives_nothing_away(reader, monkeypatch):
    monkeypatch.setattr("app.api.hosts.profile_of", lambda _: {}["s3cret"])
    answer = reader[1].answer("GET", "/hosts/10.0.0.1/traffic")
    assert (answer.status_code, list(answer.json)) == (500, ["error"]) and "s3cret" not in answer.text


def test_the_document_and_its_page_describe_every_route(reader):
    app, api = reader
    document, page = api("GET", "/openapi.json"), signed_in(app, "viewer").get("/api/docs").text
    operations = [operation for path in document["paths"].values() for operation in path.values()]
    served = [rule.endpoint for rule in app.url_map.iter_rules() if rule.endpoint.startswith("api.")]
    assert sorted(f"api.{each['operationId']}" for each in operations) == sorted(served)
    assert all(each["summary"] and f'id="{each["operationId"]}"' in page for each in operations)
    assert set(re.findall(r'href="#(shape-[^"]+)"', page)) <= set(re.findall(r'id="([^"]+)"', page))
    assert not re.search(r'(src|href)="(https?:)?//', page)


def test_no_two_models_share_a_name_in_the_document():
    named = defaultdict(set)

    def visit(kind):
        is_model = isinstance(kind, type) and issubclass(kind, BaseModel)
        inner = get_args(kind)
        if is_model or (isinstance(kind, type) and dataclasses.is_dataclass(kind)):
            named[kind.__name__].add(kind)
            inner = (
                [each.annotation for each in kind.model_fields.values()] if is_model else get_type_hints(kind).values()
            )
        for each in inner:
            visit(each)

    for subject in SUBJECTS:
        for route in import_module(f"app.api.{subject}").routes.all:
            visit(route.answer)
            visit(get_type_hints(route.view).get("body"))
    assert len(named) > 100 and [name for name, kinds in named.items() if len(kinds) > 1] == []


def test_a_change_is_recorded_under_its_owners_name_conflicts_and_can_be_undone(app, api, filled):
    guess = api.incidents()["Guess"]
    change = api.change("Guess", verdict="false positive", note=HOSTILE)
    late = Api(app, "analyst", "bob").answer(
        "POST", "/changes", json={"action": "escalate", "incidents": [{"id": guess["id"], "revision": 0}]}
    )
    assert late.status_code == 409 and "root changed" in late.json["error"]
    assert "Guess" not in api.incidents()
    api("POST", f"/changes/{change['id']}/undo")
    history = api("GET", f"/incidents/{guess['id']}/changes")["items"]
    assert "Guess" in api.incidents() and [(each["user"], each["note"]) for each in history] == [
        ("root", ""),
        ("root", HOSTILE),
    ]


def test_a_change_to_all_that_match_spares_what_moved_after_the_list(api, filled):
    as_of = api("GET", "/incidents?address=10.0.0.0/24")["as_of"]
    api.change("Guess", action="escalate")
    assert api("POST", "/changes/matching?address=10.0.0.0/24", {"action": "archive", "as_of": as_of})["incidents"] == 2
    assert set(api.incidents()) == {"Guess", "Scan"}
    assert api("GET", "/dashboard")["summary"]["states"] == {"closed": 2, "escalated": 1, "open": 1}


def test_suppressions_hosts_views_and_settings_act_as_on_the_pages(app, api, filled):
    assert api("GET", "/suppressions/preview?port=22")["incidents"] == 1
    rule = api("POST", "/suppressions", {"port": 22, "reason": "Our scanner"})
    assert rule["hits"] == 1 and set(api.incidents(state="suppressed")) == {"Guess"}
    assert api("POST", f"/suppressions/{rule['id']}/end", {"give_back": True})["returned"] == 1
    before = api.incidents()["Scan"]["severity"]
    api("PUT", "/hosts/2001:DB8:0::4", {"name": "mail", "criticality": "critical"})
    assert api.incidents()["Scan"]["severity"] != before and api("GET", "/hosts/2001:db8::4")["name"] == "mail"
    view = Api(app, "viewer", "bob")("POST", "/views?port=22", {"name": "SSH", "shared": True})
    assert view["query"] == "port=22"
    assert Api(app, "analyst", "root").answer("DELETE", f"/views/{view['id']}").status_code == 403
    settings = api("GET", "/behaviours")
    settings["port_scan"]["ports"] = 77
    assert api("PUT", "/behaviours", settings) == api("GET", "/behaviours") == settings
    assert api("GET", "/audit?text=tuned")["items"][0]["user"] == "root"


def test_a_repeated_push_adds_nothing_and_a_full_backlog_says_when_to_return(app, api, monkeypatch):
    sensor = Api(app, "sensor", "root")
    first, again = (sensor("POST", "/sensors/edge/flows", data=zeek(5)) for _ in range(2))
    assert [(each["flows"], each["repeated"]) for each in (first, again)] == [(5, False), (0, True)]
    sensor("PUT", "/sensors/edge/health", {"spooled": 3, "from_a_later_release": 1})
    shown = api("GET", "/sensors/edge")
    assert (shown["backlog"]["flows"], shown["figures"]["spooled"]) == (5, 3)
    monkeypatch.setattr(pushes, "MOST_BACKLOG", 1)
    refused = sensor.answer("POST", "/sensors/edge/flows", data=zeek(6))
    assert (refused.status_code, refused.headers["Retry-After"], list(refused.json)) == (503, "30", ["error"])
