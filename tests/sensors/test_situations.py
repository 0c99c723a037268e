"""What an analyst sees in a browser: a capture that is handed over, and a queue that goes quiet."""

from datetime import timedelta

import pytest
from playwright.sync_api import expect
from scapy.layers.dns import DNS, DNSQR
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether
from scapy.utils import rdpcap

from app.sensors.pushes import accept_figures
from app.sensors.stats import SensorStats
from app.store.database import db, now
from app.store.tables import Job, Run, Sensor
from app.store.tables.models import Drift
from app.store.tables.sensors import Push
from tests.accessibility import serious_faults
from tests.capture.traffic import CLIENT, ETHER, SERVER, pcap, timed, up
from tests.sensors.site import hello, stored
from tests.serving import admin_page, make_app, new_browser, serving

HOSTILE = "<img src=x onerror=alert(1)>"

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    data = tmp_path_factory.mktemp("situations") / "data"
    app = make_app(data)
    with serving(data) as server, new_browser() as browser, admin_page(browser, server) as page, app.app_context():
        yield page


def test_situation_6_incident_response_hands_over_a_pcap(site, add_trees, tmp_path):
    page, probe = site, bytes(up("S"))
    scan = [probe[:36] + port.to_bytes(2) + probe[38:] for port in range(1, 301)]
    named = [
        ETHER / IP(src=CLIENT, dst=SERVER) / UDP(sport=5000, dport=53) / DNS(qd=[DNSQR(qname="asked.example")]),
        up("PA", port=5001, service=443) / hello(HOSTILE.encode()),
        up("PA", port=5002) / b"GET /admin HTTP/1.1\r\nHost: web.example\r\n\r\n",
    ]
    others = [
        ETHER / IP(src="192.0.2.9", dst=SERVER) / UDP(),
        Ether(src=ETHER.src, dst=ETHER.dst, type=0x88CC) / bytes(50),
    ]
    (tmp_path / "handed over.pcap").write_bytes(pcap(timed(scan[:150] + named + others + scan[150:])))

    page.goto("/datasets")
    page.route("**/files?*", lambda held: None)
    page.set_input_files("input[type=file]", tmp_path / "handed over.pcap")
    expect(page.locator(".upload .progress")).to_be_visible()
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator(".upload .progress")).to_be_hidden()
    page.unroute_all(behavior="ignoreErrors")
    assert stored(Job) == []

    page.set_input_files("input[type=file]", tmp_path / "handed over.pcap")
    expect(page.locator("#incidents")).to_contain_text("300 ports tried")
    expect(page.locator("#cases")).to_contain_text("It begins on")
    expect(page.get_by_role("link", name="Triage the incidents")).to_be_visible()
    for fact in ("304", "from 305 packets", "Skipped: not IP or ARP", "2023-11-14 22:13:20 to 2023-11-14 22:13:23"):
        expect(page.locator("main")).to_contain_text(fact)
    dataset = page.url

    page.goto("/incidents/1")
    evidence = page.locator("#evidence")
    expect(page.locator("#events .said")).to_have_text(["asked.example"])
    expect(page.locator("#flows td.when").first).to_contain_text("2023-11-14 22:13:2")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    evidence.get_by_role("button", name="Copy", exact=True).click()
    assert f"ip.src == {CLIENT} && ip.dst == {SERVER}" in page.evaluate("navigator.clipboard.readText()")
    with page.expect_download() as download:
        evidence.get_by_role("link", name="Download 301 packets").click()
    assert {packet[IP].src for packet in rdpcap(str(download.value.path()))} == {CLIENT}
    assert serious_faults(page) == []

    page.goto(f"/events?q={CLIENT}&sort=earliest")
    expect(page.locator(".said")).to_have_text(["asked.example", HOSTILE, "web.example/admin"])
    assert page.locator("main img").count() == 0

    page.goto("/flows")
    page.get_by_label("Address or network").fill("192.0.2.8/29")
    page.get_by_role("button", name="Search").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    assert serious_faults(page) == []

    fitting, other = add_trees("for packets"), add_trees("for a log")
    other.manifest = other.manifest | {"features": [other.manifest["features"][0] | {"column": "zeek:conn_state"}]}
    db.session.commit()
    page.goto(dataset)
    page.get_by_role("link", name="Score", exact=True).click()
    expect(page.get_by_role("radio", name=fitting.name)).to_be_enabled()
    expect(page.get_by_role("radio", name=other.name)).to_have_count(0)
    expect(page.locator("details", has_text="1 model cannot read these flows")).to_contain_text(other.name)


def test_situation_9_a_dead_sensor_packet_loss_a_stuck_worker_and_drift_are_told_apart(site):
    page, busy = site, {"packets": 90_000, "rate": 900, "last_packet": now()}
    accept_figures("sound", SensorStats(**busy), "ada")
    accept_figures("lossy", SensorStats(**busy, kernel_drops=10_000, loss=0.1), "ada")
    accept_figures("quiet", SensorStats(packets=0, quiet=1200), "ada")
    for name in ("dead", "stuck", "drifting"):
        accept_figures(name, SensorStats(**busy), "ada")
    sensors, soon = {sensor.name: sensor for sensor in stored(Sensor)}, now() + timedelta(hours=1)
    for sensor in sensors.values():
        sensor.heard = sensor.heartbeat = soon
    sensors["dead"].heard = now() - timedelta(minutes=30)
    waiting = Push(sensor_id=sensors["stuck"].id, digest="", flows=4000, file="pushes/waiting")
    waiting.created = now() - timedelta(minutes=10)
    db.session.add_all([waiting, run := Run(kind="sensor", name="run", sensor_id=sensors["drifting"].id, flows=9)])
    db.session.flush()
    db.session.add(Drift(run_id=run.id, flows=9, checked=soon, summary="Flows last far longer.", drifted=True))
    db.session.commit()

    page.goto("/sensors")
    for name, words in {
        "sound": ["its flows are scored as they arrive", "Last packet"],
        "dead": ["dead or cut off", "30 min"],
        "lossy": ["losing packets: 10.00%", "10,000 kernel drops"],
        "quiet": ["alive, but has seen no packet for 20 min"],
        "stuck": ["alive, but the worker is stuck", "4,000 flows", "Scoring lag10 min"],
        "drifting": ["traffic has drifted. Flows last far longer."],
    }.items():
        for each in words:
            expect(page.get_by_role("region", name=name, exact=True)).to_contain_text(each)
    assert serious_faults(page) == []
    page.get_by_role("link", name="See what moved").click()
    expect(page.locator("main")).to_contain_text("Flows last far longer.")
    page.goto("/triage")
    expect(page.locator("main")).to_contain_text("dead or cut off")
