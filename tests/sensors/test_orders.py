"""Two admins at once on the Sensors and Behaviours pages, and the same through the API."""

import html
import re

import pytest

from app.sensors.configuration import SensorConfig, configure_sensor
from app.store import site
from app.store.database import db
from app.store.incidents import member_rows
from app.store.runs import flows_at
from app.store.tables import AuditEntry, Incident, Sensor
from tests.sensors.site import probes, push, score, sensor_named, started, stored, totals
from tests.serving import signed_in

pytestmark = pytest.mark.usefixtures("store")
HOME = ["23.0.0.0/8"]
LO = "lo@north"


@pytest.fixture(scope="module")
def signed(shared_app):
    return signed_in(shared_app, "admin", "olga")


@pytest.fixture
def call(shared_app, signed, monkeypatch):
    """Makes a request in a context of its own, as a server does."""
    monkeypatch.setenv("FLOWGLASS_MACHINE", "north")

    def request(method, path, **content):
        db.session.rollback()
        with shared_app.app_context():
            return signed.open(path, method=method, **content)

    return request


def shown(page):
    return {"shown": html.unescape(re.search(r'name="shown" value="(.*?)"', page.text)[1])}


def tuning():
    settings = site.behaviour_settings()
    return [str(network) for network in settings.home_networks], settings.port_scan.ports, settings.syn_flood.attempts


def test_a_stale_behaviours_page_changes_only_what_its_user_changed(call):
    stale = shown(call("GET", "/behaviours"))
    call("PUT", "/api/v1/behaviours", json={"home_networks": HOME, "syn_flood": {"attempts": 500}})
    assert call("POST", "/behaviours", data=stale | {"port_scan.ports": "30"}).status_code == 302
    assert tuning() == (HOME, 30, 500)
    assert stored(AuditEntry)[-1].subject == "Port scan: Ports from 15 to 30"

    refused = call("POST", "/behaviours", data=stale | {"syn_flood.attempts": "200"})
    assert refused.status_code == 409 and "SYN flood: Attempts to 500" in refused.text and 'value="200"' in refused.text
    assert tuning() == (HOME, 30, 500)


def test_a_reset_keeps_the_home_networks_and_what_a_colleague_has_changed_since(call):
    call("PUT", "/api/v1/behaviours", json={"home_networks": ["24.0.0.0/8"], "port_scan": {"ports": 30}})
    stale = shown(call("GET", "/behaviours"))
    call("PUT", "/api/v1/behaviours", json={"home_networks": HOME, "syn_flood": {"attempts": 500}})
    call("POST", "/behaviours", data=stale | {"reset": ""})
    assert tuning() == (HOME, 15, 500)
    assert stored(AuditEntry)[-1].subject == "Port scan: Ports from 30 to 15"
    assert call("DELETE", "/api/v1/behaviours").json["home_networks"] == HOME
    assert tuning() == (HOME, 15, 100)


def test_the_api_changes_only_the_behaviours_settings_that_it_is_sent(call):
    call("PUT", "/api/v1/behaviours", json={"home_networks": HOME, "port_scan": {"ports": 30}})
    for _ in range(2):
        answer = call("PUT", "/api/v1/behaviours", json={"port_scan": {"enabled": False}})
    assert answer.json["port_scan"]["enabled"] is False and tuning() == (HOME, 30, 100)
    assert [entry.subject.startswith("Port scan: Enabled") for entry in stored(AuditEntry)[-2:]] == [False, True]


def test_editing_a_sensor_keeps_the_options_that_were_not_changed(call, add_trees):
    model = add_trees("kept").id

    def options():
        return sensor_named(LO).filter, sensor_named(LO).model_id

    call("POST", "/sensors", data={"interface": "lo", "filter": "tcp"})
    page = call("GET", "/sensors")
    assert 'name="filter" value="tcp"' in page.text and '<option value="lo"' not in page.text
    form = shown(page) | {"sensor": sensor_named(LO).id, "filter": "tcp"}
    call("PATCH", f"/api/v1/sensors/{LO}", json={"filter": "udp"})
    call("POST", "/sensors", data=form | {"model": model})
    assert options() == ("udp", model)
    assert [entry.subject for entry in stored(AuditEntry)[-2:]] == [
        f"{LO}: from tcp to udp",
        f"{LO}: from none to kept",
    ]

    refused = call("POST", "/sensors", data=form | {"filter": "icmp"})
    assert refused.status_code == 409 and "the filter to udp" in refused.text and 'value="icmp"' in refused.text
    assert "already has a sensor" in call("POST", "/sensors", data={"interface": "lo"}).text
    call("POST", "/api/v1/sensors", json={"interface": "lo"})
    assert options() == ("udp", model)
    call("POST", "/sensors", data=form | shown(refused) | {"filter": "icmp"})
    assert options() == ("icmp", model)


def test_a_removed_sensor_leaves_its_incidents_and_flows_and_returns_if_it_pushes(call, add_trees):
    push(probes(range(1, 201)))
    recording = score(started())
    configure_sensor(sensor_named(), SensorConfig(model=add_trees("second run").id), "ada")
    push(probes(range(201, 301)))
    score(recording)
    push(probes(range(301, 401)))
    sensor_id = sensor_named().id

    assert call("DELETE", "/api/v1/sensors/edge").status_code == 204
    assert call("DELETE", "/api/v1/sensors/edge").status_code == 404
    assert call("GET", "/api/v1/sensors").json["items"] == [] and "No sensors yet" in call("GET", "/sensors").text
    assert "has been removed" in call("POST", f"/sensors/{sensor_id}/start").text
    score(recording)
    (incident,) = stored(Incident)
    assert flows_at(incident.run, member_rows(incident)).num_rows == 400
    assert call("GET", f"/incidents/{incident.id}").status_code == 200

    push(probes(range(401, 501)))
    score(started())
    assert totals() == (500, [("port scan", 500)])
    assert [sensor["name"] for sensor in call("GET", "/api/v1/sensors").json["items"]] == ["edge"]


def test_a_removed_sensors_interface_can_be_watched_afresh(call):
    call("POST", "/sensors", data={"interface": "lo", "filter": "tcp"})
    call("POST", f"/sensors/{sensor_named(LO).id}/remove")
    assert not sensor_named(LO).wanted and stored(AuditEntry)[-1].action == "removed a sensor"
    call("POST", "/sensors", data={"interface": "lo"})
    assert [(sensor.wanted, sensor.removed, sensor.filter) for sensor in stored(Sensor)] == [(True, False, "")]
