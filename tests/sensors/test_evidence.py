"""Which packets belong to an incident, and how many are kept."""

import io
import shutil
import subprocess
from ipaddress import ip_address
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scapy.layers.inet import ICMP, IP, TCP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import ARP
from scapy.utils import RawPcapNgReader

from app.evidence import packets as evidence
from app.store.database import db
from app.store.tables import Incident
from app.store.tables.sensors import Pin
from ml.flows.capture.decode.capture_file import CaptureFile
from ml.flows.capture.decode.decoder import Decoder
from ml.flows.capture.live.packet_buffer import PacketBuffer
from ml.flows.capture.packet_matching import FlowSet
from ml.flows.capture.packet_selection import PacketSelection
from ml.flows.capture.records import FRAME
from ml.flows.packet_extraction import frames_of
from ml.flows.readers import read_flows
from tests.capture.traffic import CLIENT, ETHER, SERVER, START, connection, datagram, down, pcap, timed, up
from tests.sensors.site import push, started, stored

OTHER, CLIENT6, SERVER6 = "192.0.2.9", "2001:db8::1", "2001:db8:f::2"
MIXED = [
    up("S"),
    down("SA"),
    up("S", service=22),
    datagram(service=80),
    ETHER / IP(src=CLIENT, dst=SERVER) / ICMP(),
    ETHER / IP(src=OTHER, dst=SERVER) / TCP(sport=5000, dport=80),
    ETHER / IP(src=CLIENT, dst=OTHER) / TCP(sport=5000, dport=80),
    ETHER / IPv6(src=SERVER6, dst=CLIENT6) / TCP(sport=80, dport=5000),
    ETHER / ARP(psrc=CLIENT, pdst=SERVER, hwsrc=ETHER.src),
    up("A"),
]


def selection(sources, targets, ports=(), seconds=(0, 100)):
    sides = (tuple(map(ip_address, side)) for side in (sources, targets))
    return PacketSelection(*sides, ports, *(round((START + second) * 1e6) for second in seconds))


@pytest.mark.parametrize(
    ("chosen", "numbers"),
    [
        (selection([CLIENT], [SERVER], (80,), (1, 8)), [2, 4, 5, 9]),
        (selection([CLIENT, CLIENT6], [SERVER, SERVER6]), [1, 2, 3, 4, 5, 8, 9, 10]),
        (selection([], [SERVER], (22, 80)), [1, 2, 3, 4, 5, 6, 9, 10]),
    ],
)
@pytest.mark.skipif(not shutil.which("tshark"), reason="needs tshark")
def test_the_wireshark_filter_shows_the_hosts_ports_and_times(tmp_path, chosen, numbers):
    (path := tmp_path / "mixed.pcap").write_bytes(pcap(timed(MIXED, gap=1)))
    command = ["tshark", "-nr", path, "-Y", chosen.wireshark_filter(), "-Tfields", "-e", "frame.number"]
    assert list(map(int, subprocess.run(command, capture_output=True, check=True).stdout.split())) == numbers


def test_flows_get_their_own_packets_from_a_file_an_archive_and_a_buffer(tmp_path):
    """The last two connections have the same ports."""
    (path := tmp_path / "mixed.pcap").write_bytes(pcap(timed([*MIXED[2:9], *connection(), *connection()])))
    archive = shutil.make_archive(tmp_path / "packed", "zip", tmp_path, path.name)
    buffer, decoder = PacketBuffer(1 << 20), Decoder()
    for data, frames in CaptureFile(path):
        buffer.add(data, frames, decoder.packets(data, frames), 0)
    flows, size = pa.concat_tables(read_flows([path])).sort_by("time"), len(connection())
    numbers = [*([number] for number in range(1, 8)), range(8, 8 + size), range(8 + size, 8 + 2 * size)]
    for rows in [*([row] for row in range(9)), [0, 5, 6, 8]]:
        own = flows.take(rows)
        for frames in (frames_of([path], own), frames_of([Path(archive)], own), buffer.select(FlowSet(own))):
            assert [frame.number for frame in frames] == [number for row in rows for number in numbers[row]]


def test_a_floods_download_has_all_its_packets_and_none_of_a_real_clients(desk, tmp_path):
    syn = bytes(up("S"))
    flood = [syn[:26] + bytes([198, 18, *divmod(number, 256)]) + syn[30:] for number in range(6000)]
    (path := tmp_path / "flood.pcap").write_bytes(pcap(timed([*flood[:3000], *connection(), *flood[3000:]], gap=0.001)))
    run = desk.last_job("score", desk.upload(path)).result["run"]
    (incident,) = desk.rows(Incident, run_id=run, family="SYN flood")
    assert "Download 6,000 packets" in desk.text(f"/incidents/{incident.id}/packets")
    told = desk.client.get(f"/api/v1/incidents/{incident.id}/evidence").json
    assert (told["packets"], told["total"], told["full"]) == (6000, 6000, False)
    download = desk.client.get(f"/incidents/{incident.id}/packets.pcapng").data
    assert [data for data, _ in RawPcapNgReader(io.BytesIO(download))] == flood


@given(st.lists(st.lists(st.integers(0, 900), min_size=1, max_size=6), min_size=1, max_size=30))
def test_the_buffer_holds_the_latest_packets_whole_and_in_order(blocks):
    buffer, decoder, sent, bare = PacketBuffer(16_000), Decoder(keeps_duplicates=True), [], bytes(up("A"))
    for sizes in blocks:
        block = [bare + bytes([(len(sent) + at) % 256]) * size for at, size in enumerate(sizes)]
        frames = np.zeros(len(block), FRAME)
        frames["captured"] = frames["length"] = list(map(len, block))
        frames["start"], frames["link"] = np.cumsum(frames["captured"]) - frames["captured"], 1
        frames["time_ns"] = START * 10**9
        data = np.frombuffer(bytearray(b"".join(block)), np.uint8)
        buffer.add(data, frames, decoder.packets(data, frames), len(sent))
        sent += block
    ends = {"src_ip": CLIENT, "src_port": 40_000, "dst_ip": SERVER, "dst_port": 80, "protocol": 6}
    flow = ends | {"time": START * 10**6, "duration": 0.0}
    kept = [frame.data for frame in buffer.select(FlowSet(pa.Table.from_pylist([flow])))]
    assert len(kept) >= len(blocks[-1]) and kept == sent[-len(kept) :]


def test_pinned_packets_are_bounded_for_one_incident_and_for_all(store, tmp_path, monkeypatch):
    monkeypatch.setattr(evidence, "MOST_PACKETS", 250)
    monkeypatch.setenv("FLOWGLASS_PINNED_BYTES", "50000")
    push(b'{"event_type": "stats", "flow_id": 1}\n')
    buffer, decoder = PacketBuffer(1 << 20), Decoder()
    recording, probe = started(buffer=buffer), bytes(up("S"))

    def scan(host, ports):
        frames = [probe[:29] + bytes([host]) + probe[30:36] + port.to_bytes(2) + probe[38:] for port in ports]
        (path := tmp_path / "scan.pcap").write_bytes(pcap(timed(frames, start=100 * host + ports[0] / 100)))
        for data, found in CaptureFile(path):
            buffer.add(data, found, decoder.packets(data, found), decoder.frames - len(found))
        recording.add(pa.concat_tables(read_flows([path])))
        recording.store()
        return [len(evidence.packets_of(incident)) for incident in stored(Incident)]

    assert scan(1, range(1, 201)) == [200]
    assert scan(1, range(201, 401)) == [250]
    assert len(set(evidence.packets_of(stored(Incident)[0]))) == 250
    stored(Incident)[0].verdict = "true positive"
    db.session.commit()
    assert scan(2, range(1, 201)) == [250, 200]
    assert scan(3, range(1, 201)) == [250, 0, 200]
    assert sum(pin.size for pin in stored(Pin)) <= 50_000
