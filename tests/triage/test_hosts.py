"""Naming, rating and finding hosts."""

import html
import re

import pytest
import sqlalchemy as sa

from app.store.database import db
from app.store.tables import AuditEntry
from tests.serving import make_app, signed_in
from tests.triage.stock import attack, stock

HOST = "/hosts/10.0.0.9"
HARDWARE = "02:00:00:00:00:07"


def opened(client, address):
    """A function that saves the form of a page as it was drawn now."""
    shown = html.unescape(re.search(r'name="shown" value="([^"]*)"', client.get(address).text)[1])
    return lambda **form: client.post(address, data={"shown": shown, **form})


def audited(app, action):
    with app.app_context():
        return db.session.scalars(sa.select(AuditEntry.subject).filter_by(action=action).order_by(AuditEntry.id)).all()


def test_a_hosts_older_form_keeps_a_colleagues_rating_and_cannot_replace_their_name(app, ada, bob):
    first, second, third = opened(ada, HOST), opened(bob, HOST), opened(ada, HOST)
    first(name="", criticality="critical")
    second(name="payroll", criticality="normal")
    refusal = third(name="mail", criticality="normal")
    assert refusal.status_code == 409 and "changed Name to payroll" in refusal.text
    assert ada.get(f"/api/v1{HOST}").json == {"address": "10.0.0.9", "name": "payroll", "criticality": "critical"}
    assert audited(app, "changed a host") == [
        "10.0.0.9: Criticality from normal to critical",
        "10.0.0.9: Name from none to payroll",
    ]


def test_the_api_changes_only_what_is_sent_and_a_host_with_nothing_said_is_not_listed(ada):
    ada.put(f"/api/v1{HOST}", json={"name": "payroll", "criticality": "critical"})
    assert ada.put(f"/api/v1{HOST}", json={"name": ""}).json["criticality"] == "critical"
    assert ada.put(f"/api/v1{HOST}", json={"criticality": "normal"}).status_code == 200
    assert ada.get("/api/v1/hosts").json["items"] == []


def test_an_older_form_does_not_replace_newer_home_networks(app, ada):
    ada.put("/api/v1/home-networks", json={"networks": ["10.0.0.0/8"]})
    save = opened(ada, "/hosts")
    ada.put("/api/v1/home-networks", json={"networks": ["192.0.2.0/24"]})
    assert save(networks="10.0.0.0/8").status_code == 302
    assert save(networks="10.0.0.0/8\n172.16.0.0/12").status_code == 409
    assert ada.put("/api/v1/home-networks", json={}).json == {"networks": ["192.0.2.0/24"]}
    assert audited(app, "set the home networks")[1:] == ["Home networks from 10.0.0.0/8 to 192.0.2.0/24"]


@pytest.fixture(scope="module")
def analyst(tmp_path_factory):
    app = make_app(tmp_path_factory.mktemp("hosts") / "data")
    quiet = [attack("benign", 2, source) for source in ("10.0.0.10", HARDWARE)]
    stock(app, attack("Guess", 9, "203.0.113.1"), *quiet, attack("benign", 2, "2001:db8::1", "2001:db8::2"))
    client = signed_in(app, "analyst")
    for address, name in (("10.0.0.9", "mail one"), ("10.0.0.200", "Mail two")):
        client.post(f"/hosts/{address}", data={"name": name})
    return client


@pytest.mark.parametrize(
    ("sought", "hosts"),
    [
        ("10.0.0.0/24", ["10.0.0.9", "10.0.0.10", "10.0.0.200"]),
        ("203.0.113.0/24", ["203.0.113.1"]),
        ("2001:db8::/32", ["2001:db8::1", "2001:db8::2"]),
        ("2001:DB8:0::1", ["2001:db8::1"]),
        ("MAIL", ["10.0.0.9", "10.0.0.200"]),
        ("two", ["10.0.0.200"]),
        (HARDWARE, [HARDWARE]),
        *((sought, []) for sought in ("192.0.2.0/24", "192.0.2.1", "10.0.0.999", "10.0.0.0/33", "nobody", "%")),
    ],
)
def test_a_search_finds_the_known_hosts_or_none(analyst, sought, hosts):
    assert [
        each["address"] for each in analyst.get("/api/v1/hosts", query_string={"find": sought}).json["items"]
    ] == hosts
    page = analyst.get("/hosts", query_string={"find": sought}, follow_redirects=True).text
    assert re.findall(r'data-copy="([^"]+)"', page) == hosts
    assert ("No host was found" in page) == (not hosts)


@pytest.mark.parametrize("address", ["nobody", "10.0.0.999", "10.0.0.0/24"])
def test_what_is_no_host_has_no_page_and_cannot_be_named(analyst, address):
    assert analyst.get(f"/hosts/{address}").status_code == 404
    assert analyst.post(f"/hosts/{address}", data={"name": "x"}).status_code == 404
    assert analyst.put(f"/api/v1/hosts/{address}", json={"name": "x"}).status_code == 404
