"""Inferred home networks, what a source cannot show, and the owners of outside addresses."""

import pytest

from app.store import files, site
from app.store.database import db
from app.store.tables import Dataset
from tests.integrations.site import Api
from tests.triage.stock import assessed, stock_found, stored

HOST, OTHER, NETWORK = "203.0.113.5", "203.0.113.6", "203.0.113.0/24"


@pytest.fixture
def api(app):
    return Api(app, "admin", "root")


@pytest.fixture
def inferred(app):
    with app.app_context():
        db.session.add(dataset := Dataset(name="week", folder="week"))
        db.session.commit()
        number = dataset.id
    stock_found(app, assessed(HOST), dataset=number, visibility={"inferred_home": {NETWORK: "Zeek calls it local"}})
    stock_found(app, assessed(OTHER))


def directions(app, api):
    return [api("GET", f"/incidents/{stored(app)[host].id}")["direction"] for host in (HOST, OTHER)]


def infers(app):
    with app.app_context():
        return "home_networks" not in site.behaviour_settings().model_fields_set


def test_an_inferred_network_counts_for_its_own_source_until_it_is_confirmed(app, ada, bob, api, inferred):
    assert directions(app, api) == ["outbound", "external"]
    assert "since Zeek calls it local" in bob.get("/hosts").text
    assert bob.post("/hosts/home-networks/confirm", data={"networks": NETWORK}).status_code == 403
    for _ in range(2):
        assert ada.post("/hosts/home-networks/confirm", data={"networks": NETWORK}).status_code == 302
    assert directions(app, api) == ["outbound", "outbound"]
    assert api("GET", "/home-networks")["networks"][-2:] == ["fc00::/7", NETWORK]
    assert api("GET", "/home-networks/inferred")["items"] == [] and not infers(app)


def test_only_a_choice_of_home_networks_ends_inference(app, ada, api, inferred):
    settings = api("GET", "/behaviours")
    listed = "\n".join(reversed(settings["home_networks"]))
    api("PUT", "/behaviours", settings | {"port_scan": {"ports": 30}})
    assert ada.post("/behaviours", data={"home_networks": listed, "port_scan.ports": "40"}).status_code == 302
    api("DELETE", "/behaviours")
    assert infers(app)
    ada.post("/hosts/home-networks/confirm", data={"networks": NETWORK, "reject": ""})
    api("PUT", "/behaviours", {"port_scan": {"ports": 30}})
    assert not infers(app) and directions(app, api) == ["external", "external"]
    assert ada.post("/hosts/home-networks/confirm", data={"networks": NETWORK}).status_code == 409


def encoded(value):
    """A short value in the MaxMind DB format."""
    if isinstance(value, dict):
        return bytes([7 << 5 | len(value)]) + b"".join(encoded(key) + encoded(each) for key, each in value.items())
    if isinstance(value, int):
        return bytes([6 << 5 | 4]) + value.to_bytes(4)
    if isinstance(value, list):
        return bytes([0, 4])
    return (bytes([2 << 5 | len(value)]) if len(value) < 29 else bytes([2 << 5 | 29, len(value) - 29])) + value.encode()


def database(kind, record):
    """A tree of one node, which gives every IPv4 address the same record."""
    about = {"node_count": 1, "record_size": 24, "ip_version": 4, "database_type": kind, "build_epoch": 1_700_000_000}
    about |= {"binary_format_major_version": 2, "binary_format_minor_version": 0, "languages": [], "description": {}}
    return (17).to_bytes(3) * 2 + bytes(16) + encoded(record) + b"\xab\xcd\xefMaxMind.com" + encoded(about)


def test_uploaded_databases_name_the_owner_and_country_of_outside_addresses(app, ada, api):
    def upload(content):
        return ada.put("/hosts/address-databases", data=content, mimetype="application/octet-stream")

    stock_found(app, assessed("10.0.0.1"))
    owners = database("ASN", {"autonomous_system_number": 64500, "autonomous_system_organization": "<b>Hosting"})
    for content in (owners, owners, database("Country", {"country": {"iso_code": "CZ"}})):
        assert upload(content).status_code == 200
    assert {upload(content).status_code for content in (b"", b"text", owners[:-9])} == {400}
    assert api("GET", f"/hosts/{HOST}/ownership") == {"owner": "<b>Hosting", "asn": "64500", "country": "CZ"}
    assert {api("GET", f"/hosts/{host}/ownership")["owner"] for host in ("10.0.0.1", "2001:db8::1")} == {None}
    assert ada.get("/triage").text.count("CZ · &lt;b&gt;Hosting") == 1
    api("DELETE", "/address-databases/ASN")
    assert api("GET", f"/hosts/{HOST}/ownership") == {"owner": None, "asn": None, "country": "CZ"}
    with app.app_context():
        assert len(files.listed("addresses")) == 1
