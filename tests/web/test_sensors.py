"""Live sensors, between two network namespaces that have no route out."""

import io
import shutil

import pytest
from playwright.sync_api import expect
from scapy.layers.inet import IP, TCP
from scapy.layers.l2 import Ether
from scapy.utils import rdpcap

from app.sensors.rights import grant_command
from app.store.database import db
from app.store.models import add_model
from app.store.sensors import NO_RIGHTS
from app.store.tables import Incident, Run, Sensor
from ml.model_file import load_model, load_report
from tests.desk import Desk
from tests.serving import FLOWGLASS, admin_page, eventually, make_app, new_browser, running, serving, signed_in
from worker.sensor import without_own_traffic


def syns(pair, probes):
    link = Ether(src=pair.attacker.mac, dst=pair.victim.mac)
    return [
        bytes(link / IP(src=host, dst=pair.victim.address) / TCP(sport=own, dport=port)) for host, own, port in probes
    ]


def scan(pair, first=1):
    return syns(pair, [(pair.attacker.address, 40_000, port) for port in range(first, first + 300)])


def test_attacks_reach_the_page_and_go_on_through_a_new_model_and_a_restart(namespaces, tmp_path, desk, model):
    victim = namespaces.victim
    flood = syns(
        namespaces, [(f"198.18.{index // 250}.{index % 250 + 1}", 1024 + index, 8080) for index in range(1500)]
    )
    (tmp_path / "trees.flowglass").write_bytes(desk.client.get(f"/models/{model}/download").data)
    app = make_app(tmp_path / "data", "embedded")
    with app.app_context():
        file = tmp_path / "trees.flowglass"
        add_model("trees", file, load_model(file).manifest, load_report(file))
        db.session.commit()

    def counts():
        return [incident.flows for incident in own.rows(Incident) if incident.flows >= 300]

    with victim.entered(), new_browser() as browser:
        with serving(tmp_path / "data") as server, admin_page(browser, server) as page:
            own = Desk(app, signed_in(app, "admin"), tmp_path)
            page.goto("/sensors")
            page.get_by_label("Interface").select_option(victim.interface)
            page.get_by_label("BPF filter").fill("tcp or icmp")
            page.get_by_role("button", name="Start the sensor").click()
            expect(page.get_by_text("capturing", exact=True)).to_be_visible()
            page.get_by_role("region", name=victim.interface).get_by_role("link", name="Incidents").click()
            for frames, title in ((scan(namespaces), "300 ports tried"), (flood, "SYN flood")):
                namespaces.attacker.send(frames)
                expect(page.locator("#queue").get_by_text(title).first).to_be_visible()

            own.client.post("/sensors/1/model", data={"model": 1})
            namespaces.attacker.send(scan(namespaces, 301))
            eventually(lambda: counts() == [600, 1500] and len(own.rows(Run)) == 2)
            eventually(lambda: own.rows(Sensor)[0].health["packets"] >= 2 * 600 + 1500)

        assert [run.model_name for run in own.rows(Run)] == [None, "trees"]
        assert sum(run.flows for run in own.rows(Run)) == 2100
        pinned = rdpcap(io.BytesIO(own.client.get("/incidents/1/packets.pcapng").data))
        assert {packet[IP].src for packet in pinned} == {namespaces.attacker.address, victim.address}
        assert sorted(packet[TCP].dport for packet in pinned if packet[TCP].flags == "S") == list(range(1, 601))

        own.client.post("/sensors/1/model", data={"model": ""})
        with running(FLOWGLASS, "worker", "--data-dir", str(tmp_path / "data")):
            eventually(lambda: own.rows(Sensor)[0].health.get("packets") == 0)
            namespaces.attacker.send(scan(namespaces, 601))
            eventually(lambda: counts() == [900, 1500])
            own.client.post("/sensors/1/stop")
            eventually(lambda: own.rows(Sensor)[0].heartbeat is None)
    assert "Row 2399" in own.text("/incidents/1?page=18")


def test_a_worker_without_rights_says_how_to_grant_them_and_that_command_works(namespaces, tmp_path):
    if not shutil.which("setpriv"):
        pytest.skip("dropping a capability needs setpriv")
    data, interface = tmp_path / "data", namespaces.victim.interface
    with namespaces.victim.entered():
        app = make_app(data, "embedded")
        desk = Desk(app, signed_in(app, "admin"), tmp_path)
        assert "syntax" in desk.client.post("/sensors", data={"interface": interface, "filter": "tcp or"}).json["error"]
        desk.client.post("/sensors", data={"interface": interface})
        with running("setpriv", "--bounding-set=-net_raw", FLOWGLASS, "worker", f"--data-dir={data}"):
            eventually(lambda: desk.rows(Sensor)[0].error == NO_RIGHTS)
            command = grant_command(interface, data)
            assert command in desk.text("/sensors")
            with running(*command.split()[1:]):
                eventually(lambda: "It is capturing" in desk.text("/sensors"))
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
