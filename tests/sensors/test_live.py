"""A sensor on an interface, between two network namespaces that have no route out."""

import io

import pytest
from playwright.sync_api import expect
from scapy.layers.inet import TCP
from scapy.utils import rdpcap

from app.store.tables import Incident, Run, Sensor
from tests.desk import Desk
from tests.sensors.site import scan, syns
from tests.serving import FLOWGLASS, admin_page, eventually, make_app, new_browser, running, serving, signed_in


@pytest.mark.long
def test_attacks_reach_the_page_and_go_on_through_a_new_model_and_a_restart(namespaces, tmp_path, add_trees):
    victim = namespaces.victim
    flood = syns(
        namespaces, [(f"198.18.{index // 250}.{index % 250 + 1}", 1024 + index, 8080) for index in range(1500)]
    )
    app = make_app(tmp_path / "data", "embedded")
    with app.app_context():
        add_trees("trees")

    def counts():
        return [incident.flows for incident in sorted(own.rows(Incident), key=lambda each: each.id)]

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

            own.client.post("/sensors", data={"sensor": 1, "model": 1, "filter": "tcp or icmp"})
            namespaces.attacker.send(scan(namespaces, 301))
            eventually(lambda: counts() == [600, 1500] and len(own.rows(Run)) == 2)

        assert [run.model_name for run in own.rows(Run)] == [None, "trees"]
        assert sum(run.flows for run in own.rows(Run)) == 2100
        pinned = rdpcap(io.BytesIO(own.client.get("/incidents/1/packets.pcapng").data))
        assert [packet[TCP].dport for packet in pinned] == list(range(1, 601))

        own.client.post("/sensors", data={"sensor": 1, "filter": "tcp or icmp"})
        with running(FLOWGLASS, "worker", "--data-dir", str(tmp_path / "data")):
            eventually(lambda: own.rows(Sensor)[0].health.get("packets") == 0)
            namespaces.attacker.send(scan(namespaces, 601))
            eventually(lambda: counts() == [900, 1500])
            own.client.post("/sensors/1/stop")
            eventually(lambda: own.rows(Sensor)[0].heartbeat is None)
    assert "Row 2399" in own.text("/incidents/1?page=18")
