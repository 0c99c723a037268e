"""A sensor's loop on an interface, between two network namespaces: what it pins, and how it stops and fails."""

import io
import threading
from contextlib import contextmanager

import pytest
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.l2 import ARP, Dot1Q, Ether
from scapy.utils import RawPcapNgReader

from app.evidence.packets import pinned_frames
from app.operations import health
from app.sensors.configuration import InterfaceConfig, SensorConfig, configure_sensor, watch_interface
from app.sensors.health import backlog_of, diagnose
from app.sensors.interface_capture import InterfaceCapture
from app.sensors.registrations import claim_sensor, release_sensor
from app.store.events import event_files
from app.store.runs import flows_at
from app.store.tables import Incident, Run, Sensor
from ml.flows.capture.live import load_shedding
from ml.flows.capture.live.load_shedding import Work
from tests.events.messages import question
from tests.sensors.site import events, scan, sensor_named, stored, syns, totals, web_request
from tests.serving import eventually, make_app, signed_in
from worker.sensors.process import SensorProcess

NAME = "fg1"


@pytest.fixture(scope="module")
def shared_app(tmp_path_factory):
    """No database server can be reached from a namespace."""
    return make_app(tmp_path_factory.mktemp("capturing") / "data", "embedded")


@pytest.fixture
def pair(store, namespaces):
    with namespaces.victim.entered():
        watch_interface(InterfaceConfig(interface=NAME), "ada")
        yield namespaces


@contextmanager
def watching(app):
    """Runs what a sensor's process does, and stops it as a worker would."""
    sensor_id, attempt, stopping = sensor_named(NAME).id, claim_sensor(Sensor.name == NAME), threading.Event()

    def run():
        with app.app_context():
            SensorProcess(sensor_id, attempt, stopping).run(stay=False)
            release_sensor(sensor_id, attempt)

    (thread := threading.Thread(target=run)).start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()


def state():
    return diagnose(sensor_named(NAME)).state


def test_pinned_packets_are_exactly_those_of_the_incidents_flows_open_or_ended(store, pair, monkeypatch):
    monkeypatch.setattr("app.sensors.packet_pinning._MOST_CREDIT", 1e-9)  # So the incidents take turns.
    link, victim = Ether(src=pair.attacker.mac, dst="02:00:00:00:00:99"), pair.victim.address
    asked = [ARP(hwsrc=pair.attacker.mac, psrc=pair.attacker.address, pdst=f"10.99.0.{host}") for host in range(3, 203)]
    sweep = [bytes(link / Dot1Q(vlan=7) / each) for each in asked]
    flood = syns(pair, [(f"198.18.0.{host}", 1024 + host, 80) for host in range(1, 251)])
    up = link / IP(src="10.99.0.77", dst=victim) / TCP(sport=5000, dport=80)
    down = link / IP(src=victim, dst="10.99.0.77") / TCP(sport=80, dport=5000)
    client = []
    for way, flags, size in [(up, "S", 0), (down, "SA", 0), (up, "A", 0), (up, "PA", 100), (down, "PA", 300)]:
        way[TCP].flags = flags
        client.append(bytes(way / bytes(size)))

    def pinned():
        return {each.family: [frame.data for frame in pinned_frames(each)] for each in stored(Incident)}

    with watching(store):
        eventually(lambda: state() == "capturing")
        pair.attacker.send([*sweep, *flood[:100], *client, *flood[100:]])
        eventually(lambda: sum(map(len, pinned().values())) >= 450, 30)
        assert totals()[0] == 0 and pinned() == {"host sweep": sweep, "SYN flood": flood}
    assert totals()[0] == 451
    analyst = signed_in(store, "analyst", "pia")
    for incident in stored(Incident):
        download = io.BytesIO(analyst.get(f"/incidents/{incident.id}/packets.pcapng").data)
        assert [data for data, _ in RawPcapNgReader(download)] == (flood if "flood" in incident.family else sweep)


@pytest.mark.parametrize("wanted", [True, False], ids=["as it captures again", "though it has been stopped"])
def test_a_sensor_that_is_stopped_while_behind_spools_its_backlog_and_scores_it_later(store, pair, monkeypatch, wanted):
    with monkeypatch.context() as behind:
        behind.setattr(InterfaceCapture, "take", lambda wire: wire._meter.take())
        behind.setattr("worker.sensors.process.LAST_SECONDS", 0)
        with watching(store):
            eventually(lambda: state() == "capturing")
            pair.attacker.send(scan(pair))
    assert totals() == (0, []) and backlog_of(sensor_named(NAME)).flows == 300

    configure_sensor(sensor_named(NAME), SensorConfig(wanted=wanted), "ada")
    with watching(store):
        eventually(lambda: totals()[0], 30)
    assert totals() == (300, [("port scan", 300)]) and backlog_of(sensor_named(NAME)).flows == 0


@pytest.mark.parametrize("waits", [False, True], ids=["spooled at the end", "as it runs"])
def test_an_interfaces_events_are_stored_once_and_name_their_flows(store, pair, waits):
    with watching(store):
        eventually(lambda: state() == "capturing")
        pair.attacker.send(web_request(pair))
        if waits:
            eventually(events, 30)
    (run,) = stored(Run)
    assert events()["name"].to_pylist() == flows_at(run, range(run.flows))["name"].to_pylist() == ["web.example"]
    assert sensor_named(NAME).visibility["blind_spots"] == {}


def test_an_overloaded_sensor_keeps_its_packets_says_what_it_gave_up_and_recovers(store, pair, add_trees, monkeypatch):
    link = Ether(src=pair.attacker.mac, dst="02:00:00:00:00:99")
    asking = link / IP(src="10.99.0.78", dst="10.99.0.79") / UDP(sport=5000) / question(b"a.test")
    monkeypatch.setattr("worker.sensors.recording.QUIET_SECONDS", 0)
    configure_sensor(sensor_named(NAME), SensorConfig(model=add_trees("spared").id), "ada")
    with watching(store):
        eventually(lambda: state() == "capturing")
        with monkeypatch.context() as overloaded:
            overloaded.setattr(load_shedding, "_SHED_AT", dict.fromkeys(Work, 0))
            pair.attacker.send([*web_request(pair), *scan(pair)])
            eventually(lambda: totals()[1] and len(sensor_named(NAME).health["shed"]) == 3, 30)
        shed = {each["work"]: each["skipped"] for each in sensor_named(NAME).health["shed"]}
        assert (list(shed), shed["kept packets"], shed["events"]) == (["kept packets", "events", "model"], 301, 1)
        assert state() == "overloaded" and not event_files()
        assert "keeping evidence, reading events and scoring with the model." in diagnose(sensor_named(NAME)).sentence
        assert "it gave up reading events for" in signed_in(store, "analyst", "oli").get("/sensors").text
        monkeypatch.setattr(load_shedding, "CALM_SECONDS", 0)
        eventually(lambda: pair.attacker.send([asking]) or event_files(), 60)
    assert ("port scan", 300) in totals()[1]


def test_the_flows_of_an_interface_that_is_removed_are_kept(store, pair):
    with watching(store):
        eventually(lambda: state() == "capturing")
        pair.attacker.send(scan(pair))
        pair.victim.run("ip", "link", "delete", "fg1")
        eventually(lambda: sensor_named(NAME).error, 30)
    assert totals() == (300, [("port scan", 300)])


def test_an_interface_that_is_down_is_reported_at_once_and_is_over_only_when_packets_come(store, pair, monkeypatch):
    def notices():
        for _ in range(2):
            health.report_health()
        return [title for title in sent if NAME in title]

    sent, silent = [], f"The sensor {NAME} is silent"
    monkeypatch.setattr(health, "notify", lambda key, title, *_, **__: sent.append(title))
    monkeypatch.setattr(health, "stale_before", health.now)
    with watching(store):
        eventually(lambda: state() == "capturing")
        pair.victim.run("ip", "link", "set", "fg1", "down")
        eventually(lambda: "fg1 is down" in diagnose(sensor_named(NAME)).sentence, 5)
        assert notices() == [silent]
    claim_sensor(Sensor.name == NAME)
    assert state() == "starting" and notices() == [silent]

    pair.victim.run("ip", "link", "set", "fg1", "up")
    with watching(store):
        eventually(lambda: state() == "capturing")
        assert notices() == [silent]
        pair.attacker.send(scan(pair)[:1])
        eventually(lambda: sensor_named(NAME).health["packets"], 10)
        assert notices() == [silent, f"Over: {silent}"]
