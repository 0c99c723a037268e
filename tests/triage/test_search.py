from ipaddress import ip_address, ip_network

import numpy as np
import pytest
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st

from app.store import networks
from app.store.database import db
from app.store.tables import Incident
from ml.flows.packed_addresses import pack_all
from tests.behaviours.traffic import hosts
from tests.serving import make_app, signed_in
from tests.triage.stock import act, attack, community_id, listed, stock, stored

GUESSER, SCANNER, SIX, CROWD = "203.0.113.7", "10.0.5.1", "2001:db8::5", "198.18.0.0"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    app = make_app(tmp_path_factory.mktemp("search"))
    stock(
        app,
        attack("Guess", 30, GUESSER, port=22),
        attack("Scan", 60, SCANNER, "10.0.0.8", port=1000 + np.arange(60), at=7200),
        attack("Injection", 2, SIX, "2001:db8:1::80", at=14_400),
        attack("Flood", 300, [CROWD] * 2 + [*hosts("198.18", np.arange(1, 299))], "10.0.0.7", port=443, at=21_600),
    )
    client = signed_in(app, "admin", "ada")
    act(client, "assign:ada", stored(app)[GUESSER])
    for address, name in (("10.0.0.8", "Účetní server"), ("198.18.1.42", "printer")):
        client.post(f"/hosts/{address}", data={"name": name})
    with app.app_context():
        db.session.execute(sa.update(Incident).filter_by(top_source=SIX).values(family="Web attack"))
        db.session.commit()
    return app, client


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ({}, [SCANNER, CROWD, SIX, GUESSER]),
        ({"sort": "severity"}, [CROWD, SCANNER, GUESSER, SIX]),
        ({"sort": "last_seen", "order": "up"}, [GUESSER, SCANNER, SIX, CROWD]),
        ({"address": "10.0.0.0/29"}, [CROWD]),
        ({"address": "10.0.0.1/8", "side": "source"}, [SCANNER]),
        ({"address": "2001:DB8::/32"}, [SIX]),
        ({"address": "198.18.1.42"}, [CROWD]),
        ({"address": "198.18.1.43"}, []),
        ({"address": "198.18.1.42", "side": "target"}, []),
        ({"port": 1059}, [SCANNER]),
        ({"port": 2}, []),
        ({"community_id": community_id(91)}, [SIX]),
        ({"community_id": community_id(391).replace("+", " ")}, [CROWD]),
        ({"community_id": community_id(392)}, []),
        ({"family": "Guess"}, [GUESSER]),
        ({"owner": "ada"}, [GUESSER]),
        ({"owner": "-", "severity": "medium"}, [SCANNER, SIX]),
        ({"q": " 22 "}, [GUESSER]),
        ({"q": "203.0.113.0/24"}, [GUESSER]),
        ({"q": community_id(40)}, [SCANNER]),
        ({"q": "INJECT"}, [SIX]),
        ({"q": "%"}, []),
        ({"q": "web ATTACK"}, [SIX]),
        ({"q": "účetní"}, [SCANNER]),
        ({"q": "printer"}, [CROWD]),
        ({"q": "scan server"}, [SCANNER]),
        ({"q": "guess server"}, []),
        ({"q": "10.0.0.9:22"}, [GUESSER]),
        ({"q": "10.0.0.9:443"}, []),
        ({"q": "10.0.0.0/24:443"}, [CROWD]),
        ({"q": "[2001:db8:1::80]:80"}, [SIX]),
        ({"q": "[2001:db8:1::80]:81"}, []),
        ({"q": "2001:db8:1:0:0:0:0:80:80"}, [SIX]),
        ({"q": "2001:db8:1::80"}, [SIX]),
        ({"q": "[2001:db8::5]"}, [SIX]),
        ({"began_since": "2025-06-15T19:06:41", "state": "current"}, [CROWD]),
        ({"since": "2025-06-15T17:00", "until": "2025-06-15T18:00"}, [SCANNER]),
        ({"since": "2025-06-15T19:00", "until": "2025-06-15T20:00", "zone": "Europe/Prague"}, [SCANNER]),
        ({"state": "closed"}, []),
    ],
)
def test_the_queue_finds_an_incident_by_any_of_its_flows(site, query, found):
    assert listed(site[1], **query) == found


@pytest.mark.parametrize(
    ("query", "advice"),
    [
        ({"address": "10.0.0.300"}, "Check address"),
        ({"q": "70000"}, "Check port"),
        ({"q": "10.0.0.9:70000"}, "Check port"),
        ({"community_id": "1:short="}, "whole Community ID"),
        ({"since": "2025-01-01T00:00", "zone": "../etc"}, "a zone such as"),
        ({"since": "0001-01-01T00:00+05:00"}, "within the calendar"),
    ],
)
def test_a_wrong_filter_is_named_and_lists_nothing(site, query, advice):
    assert advice in site[1].get("/triage", query_string=query).text
    assert listed(site[1], **query) == []


def test_a_refused_search_keeps_its_filters_and_cannot_be_saved_or_exported(site):
    page = site[1].get("/triage?q=70000&family=Gone&since=2025-06-15T17:00").text
    assert all(kept in page for kept in ('value="70000"', 'value="Gone" selected', 'value="2025-06-15T17:00"'))
    assert not any(offer in page for offer in ("Name for this search", "format=csv"))


@pytest.mark.parametrize("query", [{}, {"sort": "title", "order": "up"}, {"sort": "last_seen"}, {"sort": "score"}])
@pytest.mark.parametrize(("way", "by"), [("next", 1), ("previous", -1)])
def test_stepping_between_incidents_follows_the_queues_order(site, query, way, by):
    app, client = site
    ids = [stored(app)[source].id for source in listed(client, **query)]
    for place, number in enumerate(ids):
        address = client.get(f"/incidents/{number}/{way}", query_string=query).location
        assert address.partition("?")[0] == f"/incidents/{ids[(place + by) % len(ids)]}"


def test_a_saved_view_is_its_makers_own_unless_shared(site):
    app, ada = site
    viewer = signed_in(app, "viewer")
    assert ada.post("/views?q=22", data={"name": "Shells"}).location == "/triage?port=22"
    ada.post("/views?family=Scan", data={"name": "Probes", "shared": "true"})
    page = viewer.get("/triage").text
    assert ("Shells" in page, "/triage?family=Scan" in page) == (False, True)
    assert viewer.post("/views/2/delete").status_code == 400
    ada.post("/views/2/delete")
    assert "Probes" not in viewer.get("/triage").text


@given(st.ip_addresses(), st.integers(0, 128), st.lists(st.integers(-300, 300), max_size=20))
def test_a_packed_address_lies_in_a_network_exactly_when_the_standard_library_says_so(base, prefix, steps):
    network = ip_network((base, prefix % (base.max_prefixlen + 1)), strict=False)
    edges = [int(edge) + step for step in steps for edge in (network[0], network[-1])]
    addresses = [type(base)(each) for each in edges if 0 <= each < 2**base.max_prefixlen]
    found = networks.inside(pack_all(map(str, addresses)), str(network))
    assert found.tolist() == [ip_address(each) in network for each in addresses]
