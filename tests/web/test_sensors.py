"""Live sensors, between two network namespaces that have no route out."""

import shutil

import pytest
from playwright.sync_api import expect
from scapy.layers.inet import IP, TCP
from scapy.layers.l2 import Ether

from app.sensors.rights import grant_command
from app.store.sensors import NO_RIGHTS
from app.store.tables import Incident, Sensor
from tests.desk import Desk
from tests.serving import FLOWGLASS, admin_page, eventually, make_app, new_browser, running, serving, signed_in
from worker.sensor import without_own_traffic


def syns(pair, probes):
    link = Ether(src=pair.attacker.mac, dst=pair.victim.mac)
    return [
        bytes(link / IP(src=host, dst=pair.victim.address) / TCP(sport=own, dport=port)) for host, own, port in probes
    ]


def scan(pair):
    return syns(pair, [(pair.attacker.address, 40_000, port) for port in range(1, 301)])


def test_a_scan_and_a_flood_reach_the_page_within_ten_seconds_and_a_restart_resumes(namespaces, tmp_path):
    victim = namespaces.victim
    flood = syns(
        namespaces, [(f"198.18.{index // 250}.{index % 250 + 1}", 1024 + index, 8080) for index in range(1500)]
    )
    with victim.entered(), new_browser() as browser:
        with serving(tmp_path / "data") as server, admin_page(browser, server) as page:
            page.get_by_role("link", name="Sensors", exact=True).click()
            page.get_by_label("Interface").select_option(victim.interface)
            page.get_by_label("BPF filter").fill("tcp or icmp")
            page.get_by_role("button", name="Start the sensor").click()
            expect(page.get_by_text("capturing")).to_be_visible()
            page.get_by_role("link", name="Incidents").click()
            for frames, title in ((scan(namespaces), "300 ports tried"), (flood, "SYN flood")):
                namespaces.attacker.send(frames)
                expect(page.locator("#queue").get_by_text(title).first).to_be_visible(timeout=10_000)

        app = make_app(tmp_path / "data")
        desk = Desk(app, signed_in(app, "admin"), tmp_path)
        assert sorted(incident.flows for incident in desk.rows(Incident)) == [300, 1500]
        with serving(tmp_path / "data"):
            eventually(lambda: desk.rows(Sensor)[0].health.get("packets") == 0)
            namespaces.attacker.send(scan(namespaces))
            eventually(lambda: len(desk.rows(Incident)) == 3)
            desk.client.post("/sensors/1/stop")
            eventually(lambda: desk.rows(Sensor)[0].heartbeat is None)
    assert "Row 1800" in desk.text(f"/incidents/{desk.rows(Incident)[-1].id}?page=1")


def test_a_worker_without_rights_says_how_to_grant_them_and_that_command_works(namespaces, tmp_path):
    if not shutil.which("setpriv"):
        pytest.skip("dropping a capability needs setpriv")
    data, interface = tmp_path / "data", namespaces.victim.interface
    with namespaces.victim.entered():
        app = make_app(data)
        desk = Desk(app, signed_in(app, "admin"), tmp_path)
        assert "syntax" in desk.client.post("/sensors", data={"interface": interface, "filter": "tcp or"}).json["error"]
        desk.client.post("/sensors", data={"interface": interface})
        with running("setpriv", "--bounding-set=-net_raw", FLOWGLASS, "worker", f"--data-dir={data}"):
            eventually(lambda: desk.rows(Sensor)[0].error == NO_RIGHTS)
            command = grant_command(interface, data)
            assert command in desk.text("/sensors")
            with running(*command.split()[1:]):
                eventually(lambda: "capturing" in desk.text("/sensors"))
                namespaces.attacker.send(scan(namespaces))
                assert eventually(lambda: desk.rows(Incident))[0].family == "port scan"


def test_only_the_pages_own_connections_are_left_out(namespaces):
    from ml.flows.capture.live import LiveCapture

    attacker, victim = namespaces.attacker, namespaces.victim
    expression = without_own_traffic("tcp", (victim.address, 8050))
    with victim.entered(), LiveCapture(victim.interface, expression) as capture:
        attacker.send(syns(namespaces, [(attacker.address, 40_000, 8050), (attacker.address, 8050, 22)]))
        flows = capture.finish()
    assert flows.select(["src_port", "dst_port"]).to_pylist() == [{"src_port": 8050, "dst_port": 22}]
