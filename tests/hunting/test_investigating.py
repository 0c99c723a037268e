"""From a flow to its events, its domain, its host and an incident."""

import pytest

from app.store.database import db
from app.store.tables import Dataset
from tests.behaviours.traffic import flows
from tests.hunting.conftest import ALS_MAC, DROPPER, HOST, JOS_MAC, OTHER, RESOLVER, STORE, add_events, lease, login
from tests.hunting.conftest import event as said
from tests.serving import signed_in
from tests.triage.stock import attack, stock


def holders(answer):
    kinds = ("macs", "names", "accounts")
    return [[each["value"] for kind in kinds for each in holder[kind]] for holder in answer["identity"]["holders"]]


def opened(client, query="q=cdn.evil.example", **body):
    return client.post(f"/api/v1/flows/incident?{query}", json={"title": "A dropper"} | body)


def test_a_flow_shows_the_answer_that_led_to_it_and_nothing_from_a_later_use_of_its_port(api, analyst):
    assert [(each["kind"], each["name"]) for each in api("/runs/1/flows/2/events")["items"]] == [
        ("dns", "cdn.evil.example"),
        ("http", "cdn.evil.example"),
    ]
    assert "application/x-dosexec" in analyst.get("/runs/1/flows/2/events").text


def test_a_domain_has_its_clients_addresses_and_downloads(api, analyst):
    traffic = api("/domains/EVIL.example")["traffic"]
    listed = {key: [fact["value"] for fact in traffic[key]] for key in ("clients", "names", "addresses", "downloads")}
    assert listed == {
        "clients": [HOST, OTHER],
        "names": ["cdn.evil.example", "evil.example"],
        "addresses": [DROPPER],
        "downloads": ["cdn.evil.example/a.png"],
    }
    assert "cdn.evil.example/a.png" in analyst.get("/domains/evil.example/traffic").text
    assert "No stored event" in analyst.get("/domains/jo.smith/traffic").text
    assert [analyst.get(f"/domains/{name}").status_code for name in ("evil.example", "<b>", HOST)] == [200, 404, 404]


def test_a_hosts_timeline_is_in_order_and_its_peers_are_ranked_by_bytes(api, analyst):
    entries = [each for each in api(f"/hosts/{HOST}/timeline")["items"] if not each["incident_id"]]
    assert [(each["type"], each["peer"]) for each in entries if each["type"] != "login"] == [
        ("lease", None),
        ("first contact", RESOLVER),
        ("download", "cdn.evil.example"),
        ("first contact", DROPPER),
        ("first contact", STORE),
        ("lease", None),
    ]
    logins = api(f"/hosts/{HOST}/timeline", only="login", order="latest")["items"]
    assert [each["detail"] for each in logins] == ["success", "failure", "success", "success"]
    assert "/a.png" in analyst.get(f"/hosts/timeline/{HOST}").text
    traffic = api(f"/hosts/{HOST}/traffic")["traffic"]
    assert (traffic["peers"][0]["address"], traffic["peers_by_bytes"][0]["address"]) == (RESOLVER, STORE)


def test_an_incident_from_a_search_has_its_events_and_blames_the_machine_of_that_time(api, analyst):
    (number,) = opened(analyst, note="Seen in a report").json["ids"]
    assert opened(analyst).json["ids"] == [number]
    incident = api(f"/incidents/{number}")
    assert (incident["state"], incident["flows"], incident["owner"]) == ("open", 2, "analyst")
    assert [each["kind"] for each in api(f"/incidents/{number}/events")["items"]] == ["dns", "http"]
    jo, al = [JOS_MAC, "jo-pc", "JO.SMITH@CORP.EXAMPLE"], [ALS_MAC, "al-pc", "CORP\\al"]
    assert holders(api(f"/incidents/{number}/identity")) == [jo]
    assert holders(api(f"/hosts/{HOST}/identity")) == [jo, al]
    fragment = analyst.get(f"/hosts/of-incident/{number}").text
    assert "jo-pc" in fragment and "al-pc" not in fragment
    assert "Seen in a report" in analyst.get(f"/incidents/{number}").text


def test_only_the_ticked_flows_are_opened_and_only_by_an_analyst(office, api, analyst):
    form = {"title": "An upload", "severity": "high", "flow": ["1_3"]}
    number = analyst.post("/flows/incident?port=443", data=form).location.rpartition("/")[2]
    assert [flow["row"] for flow in api(f"/incidents/{number}/flows")["items"]] == [3]
    assert opened(signed_in(office, "viewer")).status_code == 403
    for query, body in (("", {}), ("port=1", {}), ("", {"flows": [{"run_id": 1, "row": 99}]})):
        assert opened(analyst, query, **body).status_code == 400


def test_a_new_scoring_keeps_both_an_analysts_incident_and_a_detectors(app):
    with app.app_context():
        db.session.add(dataset := Dataset(name="office", folder="office"))
        db.session.commit()
        number = dataset.id
    client, scan = signed_in(app, "analyst"), attack("Scan", 30, OTHER)
    stock(app, scan, dataset=number)
    opened(client, f"address={OTHER}")
    stock(app, scan, dataset=number)
    assert sorted(each["family"] for each in client.get("/api/v1/incidents").json["items"]) == ["Scan", "hunt"]


def arp(at, mac):
    return lease(at, mac, operation="reply", kind="arp")


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([arp(0, JOS_MAC), arp(50, ALS_MAC), arp(70, JOS_MAC)], [[JOS_MAC, ALS_MAC]]),
        ([arp(0, JOS_MAC), arp(50, ALS_MAC)], [[ALS_MAC]]),
        ([login(0, "JO-PC$@CORP"), lease(900, JOS_MAC, "jo-pc")], [[JOS_MAC, "jo-pc"]]),
        ([login(0, "jo@CORP"), lease(900, ALS_MAC, "al-pc")], [["jo@CORP"]]),
        ([lease(900, ALS_MAC, "al-pc")], []),
        ([lease(0, JOS_MAC), lease(50, JOS_MAC, operation="release")], []),
        ([lease(0, JOS_MAC), login(900, "al@CORP")], [[JOS_MAC]]),
        ([said(0, "dns", operation="registration", name=name) for name in ("jo-pc", "workgroup")], [["jo-pc"]]),
    ],
    ids=["spoofed", "replaced", "renewed", "taken later", "leased later", "released", "later login", "registered"],
)
def test_who_had_an_address_during_an_incident(app, events, expected):
    add_events(app, stock(app, flows([100], HOST, DROPPER, 80)), events)
    add_events(app, stock(app, flows([1], OTHER, STORE, 22), name="another network"), [lease(99, "02:00:00:00:00:01")])
    client = signed_in(app, "analyst")
    (number,) = opened(client, "port=80").json["ids"]
    assert holders(client.get(f"/api/v1/incidents/{number}/identity").json) == expected
