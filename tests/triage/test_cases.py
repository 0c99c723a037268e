import csv
import html
import io
import re
from dataclasses import replace
from datetime import timedelta

import sqlalchemy as sa

from app.store.cases import add_stored_incidents, delete_empty_cases
from app.store.database import db
from app.store.tables import Case, Dataset, Incident
from tests.hunting.conftest import HOSTILE, JOS_MAC, add_events, event, lease, login
from tests.triage.stock import Live, act, assessed, stock_found, stored
from tests.triage.test_dashboard import drawn

A, B, C = "10.0.0.5", "10.0.0.6", "10.0.0.7"
API = "/api/v1"


def step(source, target="198.51.100.7", hours=0, severity="medium", family="beaconing", technique="T1071", **fields):
    found = assessed(source, severity, key=f"{source} {target} {family} {hours}", family=family, **fields)
    time = found.first_seen + timedelta(hours=hours)
    return replace(found, targets=[target], technique=technique, first_seen=time, last_seen=time)


def movement(source, target, hours=1, severity="high"):
    return step(source, target, hours, severity, "lateral movement", "T1569.002", domains=("dc.corp.example",))


def outbreak():
    return step(A), movement(A, B), step(B, hours=2), step(C), step(A, hours=3, severity="lead")


def cases(client, **query):
    return client.get(f"{API}/cases", query_string=query).json["items"]


def hosts(client, **query):
    return [case["hosts"] for case in cases(client, **query)]


def change(client, case, path="changes", **body):
    return client.post(f"{API}/cases/{case['id']}/{path}", json={"revision": case["revision"], **body})


def test_a_case_follows_lateral_movement_and_tells_its_steps_in_order(app, ada):
    stock_found(app, *outbreak())
    assert hosts(ada) == [[A, B], [C]]
    case = ada.get(f"{API}/cases/{cases(ada)[0]['id']}").json
    assert [(each["kind"], each["host"]) for each in case["steps"]] == [
        *(("incident", A), ("incident", A), ("incident", B), ("lead", A))
    ]
    assert case["opening"].startswith(f"It begins on {A} at ")
    assert f"It reaches {B} at " in case["opening"]
    page = ada.get(f"/cases/{case['id']}").text
    assert all(f'href="/incidents/{each["incident_id"]}"' in page for each in case["steps"])
    assert f'href="/cases/{case["id"]}"' in ada.get(f"/incidents/{case['steps'][0]['incident_id']}").text
    assert f" cn1Label=Case cn1={case['id']} " in ada.get(f"/export?case={case['id']}&format=cef").text
    rows = csv.DictReader(io.StringIO(ada.get(f"/export?case={case['id']}").text))
    assert [row["case"] for row in rows] == [str(case["id"])] * 3
    at_risk = [
        each["children"] for each in drawn(ada, "") if each.get("className", "").startswith("address fw-semibold")
    ]
    assert at_risk == [A, B, C]


def test_the_graph_draws_each_server_of_a_host_that_calls_a_few(app, ada):
    servers = ["198.51.100.7", "203.0.113.9"]
    stock_found(app, replace(step(A, domains=()), targets=servers, target_count=2, target_flows=[2, 1]))
    graph = re.search(r"Hosts and domains.*?</svg>", ada.get(f"/cases/{cases(ada)[0]['id']}").text, re.S)[0]
    assert all(server in graph for server in servers)


def test_the_story_names_the_machine_its_user_and_the_download_before_its_beacon(app, ada):
    program = {"name": "cdn.evil.example", "operation": "GET", "file_type": "application/x-dosexec"}
    fetched = [event(at, "http", resource=path, **program) for at, path in ((3420, HOSTILE), (3700, "/later"))]
    add_events(app, stock_found(app, step(A, hours=1)), [lease(0, JOS_MAC, "jo-pc"), login(10, "jo@CORP"), *fetched])
    case = ada.get(f"{API}/cases/1").json
    assert case["machines"] == [{"address": A, "names": ["jo-pc"], "users": ["jo@CORP"]}]
    download, _ = case["steps"]
    assert download["sentence"] == f"{A} downloaded {HOSTILE} from cdn.evil.example."
    story, report = (ada.get(f"/cases/1/{part}").text for part in ("story", "report"))
    assert all("&lt;img" in page and "<img" not in page for page in (story, report))
    evidence = ada.get(html.unescape(re.search(r'href="(/events[^"]+)"', story)[1])).text
    assert "&lt;img" in evidence and "/later" not in evidence


def test_hosts_that_call_one_server_are_all_named_but_their_cases_stay_apart(app, ada):
    shared = replace(step(A), sources=[A, B], source_count=2, source_flows=[2, 1])
    stock_found(app, shared, step(B, "203.0.113.9", hours=1))
    assert hosts(ada) == [[A, B], [B]]


def test_live_cases_join_when_a_lead_becomes_movement_and_end_after_a_quiet_week(app, ada):
    live = Live(app)
    live.report(step(A), step(B), movement(A, B, severity="lead"))
    first, second = cases(ada)
    live.report(movement(A, B))
    assert hosts(ada) == [[A, B]]
    assert ada.get(f"/cases/{second['id']}").location == f"/cases/{first['id']}"
    live.report(step(B, hours=24 * 6), step(A, hours=24 * 9))
    assert [(case["hosts"], case["incidents"]) for case in cases(ada)] == [([A, B], 4), ([A], 1)]


def test_only_independent_leads_open_a_case_and_a_lead_that_is_taken_has_one(app, ada):
    live = Live(app)
    live.report(*(step(host, hours=at, severity="lead") for host in (A, B) for at in range(3)))
    live.report(step(A, severity="lead", family="exfiltration"))
    assert cases(ada) == []
    live.report(step(A, severity="lead", family="mining"))
    (case,) = cases(ada)
    assert (case["hosts"], case["state"], case["waiting"]) == ([A], "open", 3)
    change(ada, case, verdict="expected")
    act(ada, "assign:ada", stored(app)[B])
    assert hosts(ada) == [[B]]
    ada.post(f"/changes/{stored(app)[B].history[0].change_id}/undo")
    assert hosts(ada, state="any") == [[A]]


def test_one_verdict_spares_earlier_ones_is_refused_when_stale_and_can_be_undone(app, ada, bob):
    stock_found(app, *outbreak())
    shown = cases(ada)[0]
    act(bob, "verdict:false positive", stored(app)[B])
    form = {"do": "verdict:true positive", "note": "Reimaged", "revision": shown["revision"]}
    refused = ada.post(f"/cases/{shown['id']}", data=form)
    assert (refused.status_code, "Reimaged" in refused.text, "bob recorded" in refused.text) == (409, True, True)
    done = change(ada, cases(ada)[0], verdict="true positive", note="Reimaged").json
    assert (done["incidents"], hosts(ada), len(stored(app, state="lead"))) == (2, [[C]], 1)
    assert stored(app)[B].verdict == "false positive"
    assert "Reimaged" in ada.get(f"/cases/{shown['id']}/report").text
    ada.post(f"/cases/changes/{done['id']}/undo")
    assert [(case["waiting"], case["verdicts"]) for case in cases(ada)] == [(2, ["false positive"]), (1, [])]


def test_a_split_holds_while_incidents_grow_and_a_merge_reverses_it(app, ada):
    live = Live(app)
    live.report(step(A), movement(A, B), step(B, hours=2))
    (whole,) = cases(ada)
    assert change(ada, whole, "split", incidents=[999]).status_code == 400
    new = change(ada, whole, "split", incidents=[stored(app)[B].id]).json
    assert change(ada, whole, "split", incidents=[stored(app)[B].id]).status_code == 409
    live.report(movement(A, B), step(B, hours=5))
    first, second = cases(ada)
    assert (first["incidents"], second["id"], second["incidents"]) == (2, new["id"], 2)
    assert change(ada, first, "merge", other=first["id"]).status_code == 400
    assert change(ada, second, "merge", other=first["id"]).json["incidents"] == 4
    assert ada.get(f"{API}/cases/{first['id']}").json["id"] == second["id"]


def test_scoring_again_and_clearing_leave_no_stale_case(app, ada):
    with app.app_context():
        db.session.add(dataset := Dataset(name="week", folder="datasets/week"))
        db.session.commit()
    stock_found(app, *outbreak(), dataset=dataset.id)
    joined, worked = cases(ada)
    change(ada, worked, action="assign", owner="ada")
    stock_found(app, step(A), step(B, hours=2), step(C), step(C, hours=4), dataset=dataset.id)
    assert sorted(hosts(ada, state="any")) == [[A], [B], [C]]
    assert [(case["id"], case["incidents"]) for case in cases(ada, owner="ada")] == [(worked["id"], 2)]
    assert ada.get(f"/cases/{joined['id']}").status_code == 404
    with app.app_context():
        db.session.execute(sa.delete(Incident).where(Incident.top_source != C))
        delete_empty_cases()
        assert db.session.scalars(sa.select(Case.id)).all() == [worked["id"]]


def test_incidents_that_were_stored_without_cases_get_them(app, ada):
    stock_found(app, *outbreak())
    with app.app_context():
        db.session.execute(sa.delete(Case))
        db.session.commit()
        assert hosts(ada) == []
        add_stored_incidents()
    assert hosts(ada) == [[A, B], [C]]


def test_stix_lists_what_the_attacker_controls_and_no_victim_resolver_or_lead(app, ada):
    stock_found(
        app,
        step(A, domains=("it's.evil.example",)),
        movement(A, B),
        step(A, "203.0.113.1", family="password guessing", technique="T1110.001"),
        step(A, "8.8.8.8", family="DNS tunnel", technique="T1071.004", domains=("aaaa.tunnel.example",)),
        step(A, "203.0.113.2", severity="lead"),
    )
    address = f"{API}/cases/{cases(ada)[0]['id']}/stix"
    *objects, grouping = ada.get(address).json["objects"]
    assert {each["pattern"] for each in objects if each["type"] == "indicator"} == {
        "[ipv4-addr:value = '198.51.100.7']",
        r"[domain-name:value = 'it\'s.evil.example']",
        "[domain-name:value = 'tunnel.example']",
    }
    assert grouping["object_refs"] == [each["id"] for each in ada.get(address).json["objects"][:-1]]
