import io

from scapy.layers.inet import fragment

from ml.flows.packet_extraction import flow_packets, wireshark_filter, write_flow_packets
from tests.capture.traffic import CLIENT, START, connection, datagram, pcap, timed

PACKETS = timed([*connection(), *fragment(datagram(2500), 1000)[::-1], *connection(), datagram(port=7)])


def test_each_download_meters_to_its_own_flow(meter, save):
    paths = [save(pcap(PACKETS[:9])), save(pcap(PACKETS[9:]))]
    rows, _ = meter(PACKETS)
    assert len(rows) == 4
    for row in rows:
        out = io.BytesIO()
        assert write_flow_packets(paths, row, out) == row["src_packets"] + row["dst_packets"]
        assert meter(out.getvalue())[0] == [row]


def test_packets_are_decoded_up_to_the_limit(meter, save):
    second = [row for row in meter(PACKETS)[0] if row["protocol"] == 6][1]
    packets = flow_packets([save(PACKETS)], second, 4)
    assert [(packet.number, packet.length) for packet in packets] == [(12, 54), (13, 54), (14, 54), (15, 154)]
    assert packets[0].time == second["time"]
    assert f"{CLIENT}:40000 > " in packets[0].summary
    assert [layer.name for layer in packets[0].layers] == ["Ethernet", "IP", "TCP"]
    assert packets[0].layers[2].fields["flags"] == "S"


def test_the_filter_names_hosts_ports_and_times(meter):
    text = wireshark_filter(meter(PACKETS)[0][0])
    for term in (f"ip.src == {CLIENT}", "tcp.dstport == 80", f">= {START}.000000", f"< {START}.070001"):
        assert term in text
