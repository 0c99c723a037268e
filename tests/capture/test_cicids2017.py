import csv
import math

import pytest
from scapy.layers.inet import ICMP, IP, UDP
from scapy.layers.inet6 import IPv6

from ml.flows.capture import published
from ml.flows.capture.file_stream import CaptureStream
from ml.flows.capture.meter.open_flows import MAX_PIECES
from ml.flows.dialects.cicids2017 import COLUMNS
from tests.capture.traffic import CLIENT, ETHER, SERVER, connection, datagram, down, pick, timed, up


def named(rows, *names):
    return pick(rows, *(f"cicids2017:{name}" for name in names))


def test_all_published_rows_are_reproduced_on_every_column(reference):
    folder = reference / "captures" / "parity"
    (batch,) = CaptureStream([folder / "cicids2017-thu-sqli.pcap"], profile="cicids2017")
    ours = {(row["Source Port"], row["Flow Duration"]): row for row in published(batch).to_pylist()}
    with (folder / "cicids2017-thu-sqli.published.csv").open(encoding="utf-8") as file:
        rows = [{name: float(text) for name, text in row.items() if name != "Label"} for row in csv.DictReader(file)]
    assert (len(rows), len(ours)) == (16, 18)
    for row in rows:
        found = ours[row["Source Port"], row["Flow Duration"]]
        assert {name: found[name] for name in row} == pytest.approx(row, rel=1e-8)


def test_the_first_fin_cuts_a_flow_and_its_tail_is_another(meter):
    rows, _ = meter(timed(connection()), profile="cicids2017")
    assert pick(rows, "src_ip", "src_packets", "dst_packets") == [(CLIENT, 4, 2), (SERVER, 1, 1)]
    assert named(rows, "PSH Flag Count", "URG Flag Count", "ACK Flag Count") == [(1, 0, 0), (0, 1, 1)]


def test_padding_counts_as_payload_and_the_first_packet_counts_twice(meter):
    probe = [up("S", options=[("MSS", 1460)], window=1024), down("RA", window=0)]
    rows, _ = meter(timed(probe), profile="cicids2017")
    names = ("Total Length of Fwd Packets", "Total Length of Bwd Packets", "Average Packet Size", "act_data_pkt_fwd")
    assert named(rows, *names, "Packet Length Mean") == [(2, 6, 5, 0, pytest.approx(10 / 3))]


def test_a_successor_keeps_the_orientation_but_books_its_first_packet_forward(meter):
    packets = [(0, up("A")), (1, up("A")), (100, up("A")), (121, down("A", 50)), (122, down("A", 70))]
    rows, _ = meter(packets, profile="cicids2017")
    assert pick(rows, "src_ip", "src_bytes", "dst_bytes") == [(CLIENT, 18, 0), (CLIENT, 50, 70)]
    assert named(rows[:1], "Active Max", "Idle Max", "Init_Win_bytes_backward") == [(1e6, 99e6, -1)]


def test_lone_packets_and_ipv6_are_dropped_and_other_protocols_are_blank(meter):
    six, ping = ETHER / IPv6(src="::1", dst="::2") / UDP(), ETHER / IP(src=CLIENT, dst=SERVER) / ICMP() / b"abc"
    rows, receipt = meter(timed([up("S"), six, six, ping, ping, datagram(1), datagram(1)]), profile="cicids2017")
    assert sorted(receipt.skipped.values()) == [1, 2]
    assert pick(rows, "protocol", "src_bytes") == [(0, 0), (17, 36)]
    assert named(rows, "Destination Port", "Fwd Header Length") == [(0, 0), (9999, 40)]


def test_rates_over_no_time_are_null_until_published(save):
    (batch,) = CaptureStream([save(timed([up("A"), down("A")], gap=0))], profile="cicids2017")
    assert named(batch.to_pylist(), "Flow Bytes/s", "Fwd Packets/s") == [(None, 0)]
    table = published(batch)
    assert (table.num_columns, table.column_names[61]) == (84, "Fwd Header Length.1")
    assert table["Flow Bytes/s"].to_pylist() == [math.inf]


def test_pieces_are_the_rows_of_the_profile(meter):
    packets = timed([*connection(), up("S", port=9)])
    rows, _ = meter(packets, pieces=True)
    expected = [{name: row[name] for name in COLUMNS} for row in meter(packets, profile="cicids2017")[0]]
    assert [row["pieces"] for row in rows] == [expected, []]


def test_a_flow_keeps_a_bounded_number_of_pieces(meter):
    (row,), _ = meter(timed([bytes(up("FA"))] * 400), pieces=True)
    assert len(row["pieces"]) == MAX_PIECES - 1
