"""Inferred home networks, what a source cannot show, and the owners of outside addresses."""

import json

import pytest
from alembic.migration import MigrationContext
from alembic.operations import Operations
from alembic.script import ScriptDirectory

from app.settings import RESOURCES
from app.store import files, site
from app.store.database import changing_schema, db
from app.store.tables import Dataset, Sensor
from tests.desk import Desk
from tests.integrations.site import Api
from tests.operations.by_hand import work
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


@pytest.mark.parametrize(("added", "still_inferred"), [([], True), ([NETWORK], False)])
def test_an_upgrade_forgets_home_networks_that_are_only_the_defaults(app, api, added, still_inferred):
    stored_before = {"home_networks": api("GET", "/home-networks")["networks"] + added, "port_scan": {"ports": 30}}
    scripts = ScriptDirectory(str(RESOURCES / "migrations")).walk_revisions()
    (script,) = (each for each in scripts if each.path.endswith("_incident_names.py"))
    with app.app_context():
        site.set_preference("behaviours", stored_before)
        db.session.commit()
        with changing_schema() as connection, Operations.context(MigrationContext.configure(connection)):
            script.module._forget_default_home_networks()
    assert (infers(app), api("GET", "/behaviours")["port_scan"]["ports"]) == (still_inferred, 30)


def test_a_scored_log_says_what_it_cannot_show_and_what_it_took_for_home(app, ada, api, tmp_path):
    ends = ("id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p")
    names = ("ts", *ends, "proto", "duration", "orig_bytes", "resp_bytes", "conn_state")
    flows = ([1.7e9 + at, HOST, 40_000 + at, f"198.51.{at}.7", 443, "tcp", 1.0, 300, 900, "SF"] for at in range(30))
    (log := tmp_path / "conn.log").write_text(
        "".join(json.dumps(dict(zip(names, each, strict=True))) + "\n" for each in flows)
    )
    desk = Desk(app, ada, tmp_path)
    dataset = desk.send(log)
    work(app, "read")
    work(app, "score")
    found = api("GET", f"/datasets/{dataset}")
    assert found["visibility"]["inferred_home"] == {f"{HOST}/32": "it takes part in nearly every flow"}
    assert "no protocol events" in found["visibility"]["blind_spots"]["DNS tunnel"]
    with app.app_context():
        db.session.add(Sensor(name="edge", visibility=found["visibility"]))
        db.session.commit()
    assert api("GET", "/sensors/edge")["visibility"] == found["visibility"]
    for page in (f"/datasets/{dataset}", f"/jobs/{found['jobs']['score']['id']}", "/sensors"):
        assert "cannot work on this source" in desk.text(page) and "DNS tunnel" in desk.text(page)
    assert "Confirm as home" in desk.text("/sensors")
    assert api("POST", "/home-networks/confirm", {"networks": [f"{HOST}/32"]})["networks"][-1] == HOST
    assert "Confirm as home" not in desk.text(f"/datasets/{dataset}")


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
