import io
import re

import pytest
from scapy.layers.inet import IP, TCP
from scapy.layers.l2 import Ether
from scapy.utils import rdpcap, wrpcap

from app.store.incidents import member_rows
from app.store.tables import Incident, Run

START = 1_700_000_000
VICTIM = "10.0.0.9"
SCANS = {"10.0.0.1": 120, "10.0.0.2": 60, "10.0.0.3": 30}


@pytest.fixture(scope="module")
def run(desk):
    """A capture of three scans an hour apart, which is scored as soon as it is uploaded."""
    packets = []
    for hour, (scanner, ports) in enumerate(SCANS.items()):
        for port in range(1, ports + 1):
            link = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
            packets.append(link / IP(src=scanner, dst=VICTIM) / TCP(sport=40_000, dport=port))
            packets[-1].time = START + hour * 3600 + port / 100
    wrpcap(str(desk.folder / "scans.pcap"), packets)
    dataset = desk.upload(desk.folder / "scans.pcap")
    assert desk.last_job("score", dataset).state == "done"
    return desk.run("/models/score", dataset=dataset).result["run"]


def test_every_flow_of_an_incident_can_be_reached_page_by_page(desk, run):
    (incident,) = desk.rows(Incident, run_id=run, top_source="10.0.0.1")
    pages = [desk.text(f"/incidents/{incident.id}?page={number}") for number in (1, 2, 3)]
    listed = [int(row) for page in pages for row in re.findall(r">Row (\d+)<", page)]
    assert listed == member_rows(incident).tolist()
    assert len(listed) == incident.flows == 120


def test_a_captured_flow_shows_and_downloads_its_own_packets(desk, run):
    row = re.search(r">Row (\d+)<", desk.text(f"/runs/{run}/flows?address=10.0.0.2&port=22"))[1]
    assert "tcp.dstport == 22" in desk.text(f"/runs/{run}/flows/{row}")
    assert "10.0.0.2:40000 &gt; 10.0.0.9:ssh S" in desk.text(f"/runs/{run}/flows/{row}/packets")
    (packet,) = rdpcap(io.BytesIO(desk.client.get(f"/runs/{run}/flows/{row}/packets.pcapng").data))
    assert (packet[IP].src, packet[TCP].dport) == ("10.0.0.2", 22)
    assert desk.client.get(f"/runs/{run}/flows/210").status_code == 404


def test_an_admin_can_raise_a_behaviours_threshold(desk, run):
    dataset = desk.rows(Run, id=run)[0].dataset_id
    assert desk.client.post("/behaviours", data={"port_scan.ports": "1"}).status_code == 400
    desk.client.post("/behaviours", data={"port_scan.ports": "100"})
    try:
        assert desk.run("/models/score", dataset=dataset).result["incidents"] == 1
    finally:
        desk.client.post("/behaviours", data={"reset": ""})
