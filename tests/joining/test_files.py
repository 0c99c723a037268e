"""The records of one conversation become one flow."""

import io
import random

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ml
from ml.flows.coverage import Coverage
from ml.flows.joining import files
from ml.flows.storage import write_table
from ml.flows.table import ACK, FIN, PSH, RST, SYN
from tests.joining.records import (
    ARGUS,
    CLIENT,
    EVENTS,
    NFDUMP,
    SERVER,
    START,
    families,
    firewall,
    office,
    one_way,
    rows,
    scan,
    scored,
    session,
    status_records,
    zeek,
)
from tests.readers.sources import read

COUNTS = ("duration", "src_packets", "dst_packets", "src_bytes", "dst_bytes")
WHOLE = SYN | ACK | PSH | FIN


@pytest.fixture
def nfdump(saved):
    return lambda *records: saved(NFDUMP + "".join(records))


@pytest.mark.parametrize("timeout", [5, 60, 900])
def test_a_session_is_one_flow_at_any_active_timeout_and_in_any_order(nfdump, timeout):
    records, parts = session(timeout=timeout), 1800 // timeout
    random.Random(timeout).shuffle(records)
    table, receipt = read(*(paths := (nfdump(*records[::2]), nfdump(*records[1::2]))))
    assert rows(table, "src_ip", "dst_port", "src_flags", "dst_flags") == [(CLIENT, 22, WHOLE, WHOLE)]
    assert rows(table, *COUNTS) == [(1799, 10 * parts, 10 * parts, 300 * parts, 900 * parts)]
    assert rows(table, "nfdump:td", "nfdump:ibyt", "nfdump:obyt") == [(1799, 700 * parts, 1300 * parts)]
    assert (receipt.flows, receipt.as_json()["joined"]) == (1, len(records) - 1)
    assert families(*paths) == []


def test_a_scan_is_found_once_its_refusals_are_joined_to_it(nfdump):
    assert families(nfdump(*scan(range(100, 120)))) == ["port scan"]


def test_ports_that_are_used_again_begin_another_flow(nfdump):
    lookup = [one_way(second, (CLIENT, 123), (SERVER, 123), "", 1, 48, protocol="UDP") for second in (0, 30, 200)]
    table, _ = read(nfdump(*session(minutes=2), *session(minutes=1, second=121), *lookup))
    assert rows(table, "dst_port", "src_packets", "dst_packets") == [
        (22, 20, 20),
        (22, 10, 10),
        (123, 2, 0),
        (123, 1, 0),
    ]


A, B = "10.0.0.1", "10.0.0.2"
UDP = {"protocol": "UDP", "payload": 60}


@pytest.mark.parametrize(
    "records",
    [
        [one_way(0, (B, 50_000), (A, 53), "AR"), one_way(0, (A, 53), (B, 50_000), "S")],
        [one_way(0.02, (B, 50_000), (A, 443), "SAPF", 9, 900), one_way(0, (A, 443), (B, 50_000), "SAPF", 9, 900)],
        [one_way(0.02, (B, 5060), (A, 53), **UDP), one_way(0, (A, 53), (B, 5060), **UDP)],
        [one_way(0, (A, 53), (B, 5060), protocol="UDP")],
        [one_way(0, (B, 443), (A, 50_000), "AP", 90, 900), one_way(0.1, (A, 50_000), (B, 443), "A", 40)],
        [one_way(0, (B, 80), (A, 50_000), "SA", 3, seconds=7), one_way(3, (A, 50_000), (B, 80), "SAP", 9, 900)],
        [one_way(0, (B, 0), (A, "0.0"), protocol="ICMP"), one_way(0, (A, 0), (B, "8.0"), protocol="ICMP")],
    ],
    ids=["SYN", "first to open", "first to ask", "empty probe", "mid-stream", "missed SYN", "ping"],
)
def test_the_client_is_told_by_evidence_before_ports(nfdump, records):
    assert rows(read(nfdump(*records))[0], "src_ip", "dst_ip") == [(A, B)]


def test_a_firewalls_create_and_teardown_events_are_one_answered_connection(nfdump):
    visits = [
        firewall(at / 30, (f"198.51.100.{at % 250}", 2000 + at), (SERVER, 443), 400, 900 + at) for at in range(300)
    ]
    table, receipt = read(path := nfdump(*(record for visit in visits for record in visit)))
    assert rows(table, *COUNTS) == [(None, None, None, 400, 900 + at) for at in range(300)]
    assert (receipt.joined, receipt.coverage.packets, receipt.coverage.durations) == (300, False, False)
    assert families(path) == []


def test_a_scan_guessing_and_a_beacon_are_found_in_a_firewalls_events(nfdump):
    events = [firewall(port / 20, ("10.0.0.66", 40_000 + port), (SERVER, port), 0, 0) for port in range(1, 61)]
    events += [firewall(4 * at, ("203.0.113.7", 41_000 + at), (SERVER, 22), 1200, 1700) for at in range(30)]
    events += [firewall(60 * at, (CLIENT, 42_000 + at), ("45.1.2.3", 443), 300, 400) for at in range(40)]
    path = nfdump(*(record for pair in events for record in pair))
    assert families(path) == ["beaconing", "password guessing", "port scan"]


def test_sampled_traffic_is_no_flood_and_no_all_clear(nfdump):
    lone_syns = [one_way(20 * at, (f"198.51.100.{at}", 40_000), (SERVER, 443), "S", 1000) for at in range(30)]
    scoring = scored(nfdump(*lone_syns))
    assert scoring.incidents == []
    assert "1,000" in scoring.blind_spots["port scan"]


def test_named_events_are_joined_by_their_connection_however_far_apart(saved):
    events = [(0, 0, 0, "CREATE", 7), (5, 0, 0, "CREATE", 8), (1800, 100, 200, "UPDATE", 7), (9000, 1, 2, "DELETE", 7)]
    lines = [
        f"{START + second},0,6,{CLIENT},80,{SERVER},50000,0,{sent},0,{received},{event},{number}\n"
        for second, sent, received, event, number in events
    ]
    table, _ = read(saved(EVENTS + "".join(lines)))
    assert rows(table, "src_port", "duration", "src_bytes", "dst_bytes") == [(80, 9000, 101, 202), (80, 0, None, None)]


def test_sampling_is_noticed_and_stays_with_the_stored_flows(nfdump, tmp_path):
    records = [one_way(at, (CLIENT, 40_000 + at), (SERVER, 443), "A", 512, 512 * at) for at in range(50)]
    table, receipt = read(nfdump(*records))
    assert any("sampled 1 in 512" in note for note in receipt.notes)
    write_table([table], stored := tmp_path / "flows.parquet")
    assert read(stored)[1].coverage == receipt.coverage == Coverage.from_json(receipt.as_json()["coverage"])
    assert (receipt.coverage.sampling, receipt.coverage.starts) == (512, False)
    assert read(nfdump(*office()))[1].coverage.sampling == 1


def test_argus_status_records_are_one_session(saved):
    table, receipt = read(path := saved(ARGUS + "".join(status_records())))
    assert rows(table, *COUNTS, "argus:SrcBytes", "src_flags") == [(299, 600, 300, 18_000, 60_000, 50_400, WHOLE)]
    assert (receipt.joined, families(path)) == (59, [])


def test_argus_state_words_tell_a_refusal_from_a_connection(saved):
    ends = [("REQ", 2, 0, 156, 0), ("RST", 1, 1, 78, 60), ("RST", 2, 1, 118, 58), ("RST", 5, 4, 900, 900)]
    lines = [f"{START},0,tcp,{CLIENT},{at},->,{SERVER},80,{','.join(map(str, end))}\n" for at, end in enumerate(ends)]
    assert rows(read(saved(ARGUS + "".join(lines)))[0], "src_flags", "dst_flags") == [
        (SYN, 0),
        (SYN, ACK | RST),
        (SYN | RST, SYN | ACK),
        (SYN | ACK | PSH | RST, SYN | ACK | PSH),
    ]


@pytest.mark.parametrize("log", ["open_conn", "conn_long", "unnamed"])
def test_zeek_snapshots_give_way_to_the_latest_or_the_final_record(saved, log):
    snapshots = saved(zeek(log, *((port, hours) for hours in (1, 2, 3) for port in (50_001, 50_002))))
    table, receipt = read(saved(zeek("conn", (50_001, 4), (50_003, 1))), snapshots)
    assert rows(table, "src_port", "duration", "src_bytes", "zeek:orig_bytes", "zeek:conn_state") == [
        (50_001, 14_400, 3200, 3200, "SF"),
        (50_003, 3600, 800, 800, "SF"),
        (50_002, 10_800, 2400, 2400, "S1"),
    ]
    assert receipt.joined == 5


def test_labelled_rows_and_flowglass_tables_are_not_joined(saved, nfdump, tmp_path):
    labelled = ARGUS.replace("\n", ",Label\n") + "".join(status_records()).replace("\n", ",flow=From-Normal\n")
    table, receipt = read(saved(labelled))
    assert (receipt.flows, receipt.joined) == (60, 0)
    write_table([table.drop_columns(["label", "group"])], stored := tmp_path / "flows.parquet")
    assert read(stored)[1].flows == 60
    assert read(stored, saved(ARGUS + "".join(status_records())))[1].flows == 61
    labelled = NFDUMP.replace("\n", ",label\n") + "".join(session(minutes=1)).replace("\n", ",benign\n")
    assert rows(read(saved(labelled))[0], "src_ip", "src_bytes", "dst_bytes") == [(CLIENT, 300, 0), (CLIENT, 0, 900)]


def test_an_input_too_large_for_memory_gives_the_same_flows(nfdump, monkeypatch):
    table, receipt = read(path := nfdump(*office()))
    monkeypatch.setattr(files, "BLOCK", 100)
    assert read(path) == (table, receipt)
    assert receipt.flows == 260


def test_a_dataframes_joined_flow_has_the_index_label_of_its_first_row():
    frame = pd.read_csv(io.StringIO(NFDUMP + "".join(session(minutes=2) + scan([80, 81])))).rename(index="r{}".format)
    assert list(ml.read(frame).index) == list(ml.score(frame).flows.index) == ["r0", "r4", "r6"]


ENDS = st.tuples(st.sampled_from([A, B]), st.sampled_from([22, 50_000]))
RECORDS = st.builds(
    one_way,
    st.integers(0, 900),
    ENDS,
    ENDS,
    st.sampled_from(["", "S", "SA", "AP", "AF", "R"]),
    st.integers(1, 3),
    seconds=st.sampled_from([0, 70]),
    protocol=st.sampled_from(["TCP", "UDP", "ICMP", "GRE"]),
)


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.lists(RECORDS, min_size=1, max_size=30))
def test_every_record_and_packet_is_accounted_for(tmp_path_factory, records):
    (path := tmp_path_factory.mktemp("records") / "flows").write_text(NFDUMP + "".join(records))
    table, receipt = read(path)
    assert receipt.flows + receipt.joined == len(records)
    packets = pa.compute.sum(pa.compute.add(table["src_packets"], table["dst_packets"])).as_py()
    assert packets == sum(int(record.split(",")[8]) for record in records)
