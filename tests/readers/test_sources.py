"""What is particular to each source."""

import gzip
import json
import subprocess
import sys

import pytest

from ml.errors import InputError, NeedsMapping
from ml.flows.labels import BOT, OTHER, WEB
from ml.flows.table import ACK, BENIGN, FIN, PSH, RST, SYN
from tests.readers.sources import FLOWS, SOURCES, as_csv, read

TCP_FLOW = FLOWS[1]


def written(source, *changes):
    """A file with one TCP flow for each set of changed cells."""
    records = [SOURCES[source].record(TCP_FLOW) | change for change in changes]
    if SOURCES[source].form == "json":
        return "".join(json.dumps(record) + "\n" for record in records)
    return as_csv([list(records[0]), *(record.values() for record in records)])


def values(table, *names):
    return list(zip(*(table[name].to_pylist() for name in names), strict=True))


def test_published_cicids2017_quirks(saved):
    labels = ["Web Attack \x96 XSS", "Web Attack – XSS", "Web Attack ï¿½ XSS", " web attack \ufffd xss "]
    changes = [{"Label": label, "Flow Bytes/s": "Infinity", "Flow IAT Std": "NaN"} for label in labels]
    header, rows = written("cicids2017", *changes).split("\n", 1)
    text = header.replace(",", ", ") + ", Fwd Header Length\n" + rows.replace("\n", ",99\n") + ("," * 84 + "\n") * 3
    table, receipt = read(saved(text))
    assert (receipt.classes, receipt.groups) == ({"Web Attack - XSS": 4}, {"Web Attack - XSS": WEB})
    assert receipt.skipped == {"empty row": 3}
    columns = ("cicids2017:Flow Bytes/s", "cicids2017:Flow IAT Std", "cicids2017:Fwd Header Length")
    assert set(values(table, *columns)) == {(None, None, 1)}


@pytest.mark.parametrize("rows_before", [1, 5000])
def test_a_windows_dash_is_repaired_however_far_down_it_comes(rows_before, saved):
    header, plain, dashed = written("cicids2017", {}, {"Label": "Web Attack – XSS"}).splitlines(keepends=True)
    assert read(saved((header + plain * rows_before + dashed).encode("cp1252")))[1].classes["Web Attack - XSS"] == 1


def test_rescaled_cicflowmeter_values_are_refused_unless_the_version_is_stated(saved):
    path = saved(written("cicids2017", {"Flow Duration": TCP_FLOW.duration * 1000}))
    with pytest.raises(InputError, match=r"rescaled.*--dialect"):
        read(path)
    assert read(path, dialect="cicids2017")[1].flows == 1


def test_a_tool_that_borrows_some_names_is_not_taken_for_cicflowmeter(saved):
    borrowed = [f"{way}_iat.{what}" for way in ("fwd", "bwd", "flow") for what in ("min", "max", "std")]
    header = ["flow_duration", *borrowed, *(f"own_{place}" for place in range(20))]
    with pytest.raises(NeedsMapping):
        read(saved(as_csv([header, [0.5] * len(header)])))


def test_a_java_build_with_its_flags_in_order_is_not_taken_for_2018(saved):
    assert read(saved(written("cicids2018", {"SYN Flag Count": 1, "Fwd PSH Flags": 0})))[1].dialect == "cic-java"


def test_attempted_rows_are_unlabelled_until_the_user_says(saved):
    path = saved(
        written(
            "corrected",
            {"Label": "Botnet"},
            {"Label": "Botnet - Attempted"},
            {"Label": "Botnet", "Attempted Category": 1},
        )
    )
    assert values(read(path)[0], "label", "group") == [("Botnet", BOT), *[("Botnet - Attempted", None)] * 2]
    assert read(path, groups={"botnet - attempted": BENIGN, "Botnet": "unlabelled"})[0]["group"].to_pylist() == [
        None,
        BENIGN,
        BENIGN,
    ]


def test_the_corrected_counts_show_a_refused_connection(saved):
    refused = {f"{name} Flag Count": 0 for name in ("FIN", "PSH")} | {"Fwd PSH Flags": 0, "Bwd PSH Flags": 0}
    refused |= {"SYN Flag Count": 2, "ACK Flag Count": 2, "Total Backward Packets": 2, "Bwd RST Flags": 2}
    refused |= {"Flow Packets/s": (TCP_FLOW.src_packets + 2) / TCP_FLOW.duration}
    assert values(read(saved(written("corrected", refused)))[0], "src_flags", "dst_flags") == [(SYN, RST | ACK)]


def test_files_with_different_columns_share_one_schema(saved):
    short = as_csv(row[4:] for row in SOURCES["cicids2018"].rows())
    table, receipt = read(saved(short), saved(SOURCES["cicids2018"].text()))
    assert table["src_ip"].to_pylist() == [None] * 12 + [flow.src_ip for flow in FLOWS]
    assert any("differ in their columns" in note for note in receipt.notes)


def test_dialects_are_never_mixed(saved):
    with pytest.raises(InputError, match=r"CSE-CIC-IDS2018.*Python cicflowmeter"):
        read(saved(SOURCES["cicids2018"].text()), saved(SOURCES["python"].text()))


def test_raw_unsw_quirks(saved):
    changes = [
        {"sport": "0x000c", "dsport": "0x20205321", "attack_cat": " Backdoors ", "ct_ftp_cmd": " "},
        {"sport": "-", "dsport": "80", "attack_cat": "Backdoor", "ct_ftp_cmd": 2},
        {"sport": 1, "dsport": 2, "attack_cat": "", "Label": 0},
        {"sport": 1, "dsport": 2, "attack_cat": "Something new"},
    ]
    table, _ = read(saved(written("unsw-raw", *changes)))
    assert values(table, "src_port", "dst_port", "label", "group", "unsw-nb15:ct_ftp_cmd") == [
        (12, None, "Backdoor", BOT, 0),
        (None, 80, "Backdoor", BOT, 2),
        (1, 2, "Normal", BENIGN, 1),
        (1, 2, "Something new", OTHER, 1),
    ]


def test_netflow_durations_that_wrapped_are_repaired(saved):
    rows = [SOURCES["netflow"].record(TCP_FLOW) | {"FLOW_DURATION_MILLISECONDS": ms} for ms in (4294827, 250)]
    kept = [name for name in rows[0] if "ADDR" not in name and "START" not in name]
    table, _ = read(saved(as_csv([kept, *([row[name] for name in kept] for row in rows)])))
    assert table["duration"].to_pylist() == [0.14, 0.25]
    assert "src_ip" not in table.column_names


def test_nfdump_replies_are_joined_and_summaries_left_out(saved):
    one_way = {"opkt": 0, "obyt": 0, "ipkt": 1, "ibyt": 60, "ts": "2024-03-19 13:05:00"}
    asks, answers = (one_way | {"sa": f"10.0.0.{src}", "da": f"10.0.0.{dst}"} for src, dst in ((1, 2), (2, 1)))
    first = written("nfdump", asks | {"sp": 50000, "dp": 22, "flg": "......S."})
    second = written(
        "nfdump",
        answers | {"sp": 22, "dp": 50000, "flg": "...A.R.."},
        asks | {"sp": 53, "dp": 8080, "flg": "......S."},
        asks | {"sp": 0, "dp": "3.13", "pr": "ICMP"},
    )
    summary = "Summary\nflows,bytes,packets,avg_bps,avg_pps,avg_bpp\n4,240,4,1,1,60\n"
    table, receipt = read(saved(first + summary + second + summary))
    assert values(
        table, "src_port", "dst_port", "src_packets", "dst_packets", "src_flags", "dst_flags", "src_bytes"
    ) == [(50000, 22, 1, 1, SYN, RST | ACK, 0), (53, 8080, 1, 0, SYN, 0, 0), (3, 13, 1, 0, None, None, 32)]
    assert (receipt.joined, receipt.skipped) == (1, {"repeated header": 1})


def test_nfdump_with_its_newer_names(saved):
    text = "firstSeen,duration,proto,srcAddr,srcPort,dstAddr,dstPort,packets,bytes,flows\n"
    table, _ = read(saved(text + "2025-06-27 19:30:01.250,0.5,17,10.0.0.1,50000,10.0.0.2,53,2,156,1\n"))
    assert values(table, "src_ip", "dst_port", "duration", "src_packets", "src_bytes") == [
        ("10.0.0.1", 53, 0.5, 2, 100)
    ]


def test_zeek_flags_and_impossible_sizes(saved):
    lone = {"duration": None, "orig_bytes": None, "orig_pkts": 1, "orig_ip_bytes": 60, "history": "S"}
    reset = {"orig_bytes": 3_000_000_000, "orig_pkts": 1, "orig_ip_bytes": 60, "history": None, "conn_state": "REJ"}
    table, _ = read(saved(written("zeek-json", lone, reset, {})))
    assert values(table, "src_flags", "dst_flags", "src_bytes") == [
        (SYN, 0, 0),
        (SYN, RST, 0),
        (SYN | ACK | PSH | FIN, SYN | ACK | PSH | FIN, TCP_FLOW.src_bytes),
    ]
    assert table["duration"][0].as_py() == 0


def test_a_folder_of_rotated_zeek_logs_is_read_in_order(saved, tmp_path):
    saved(gzip.compress(SOURCES["zeek"].text(FLOWS[:6]).encode()), "logs/conn.9.log.gz")
    later = saved(SOURCES["zeek-json"].text(FLOWS[6:]) + '{"ts":1.5,"query":"example.org"}\n', "logs/conn.10.log")
    other = saved("#fields\tts\tuid\tquery\n1.5\tC1\texample.org\n", "logs/dns.log")
    table, receipt = read(tmp_path / "logs")
    assert table["time"].to_pylist() == [flow.time for flow in FLOWS]
    assert receipt.skipped == {"not a connection": 1}
    assert "dns.log" in receipt.notes[-1]
    assert read(other, later)[1].flows == 6


def test_joined_zeek_logs_are_one_log(saved):
    table, receipt = read(saved(SOURCES["zeek"].text(FLOWS[:6]) + SOURCES["zeek"].text(FLOWS[6:])))
    assert (table, receipt.skipped) == (read(saved(SOURCES["zeek"].text()))[0], {})


def test_suricata_flows_are_found_below_many_other_events(saved):
    alert = json.dumps({"event_type": "dns", "flow_id": 1, "dns": {"rrname": "x" * 900}}) + "\n"
    table, receipt = read(saved(alert * 400 + SOURCES["suricata"].text()))
    assert table == read(saved(SOURCES["suricata"].text()))[0]
    assert receipt.skipped == {"dns event": 400}


def test_argus_management_records_icmp_and_background(saved):
    changes = [
        {"Proto": "man", "SrcAddr": "0", "State": "STA"},
        {"Proto": "icmp", "Sport": "0x0403", "Dport": "0x97af", "State": "URF", "Label": "flow=Background"},
        {"Sport": 5, "State": "S_RA", "Label": "flow=From-Botnet-V42-TCP-Attempt-SPAM"},
    ]
    table, receipt = read(saved(written("argus", *changes)))
    assert receipt.skipped == {"management record": 1}
    assert values(table, "src_port", "dst_port", "dst_flags", "group") == [(3, 4, None, None), (5, 443, RST | ACK, BOT)]


def test_h23q_adds_up_joined_lengths(saved):
    changes = [{"quic.packet_length": "1e+2+30", "ip.ttl": "64+1"}, {"quic.packet_length": "", "ip.ttl": "0x10"}]
    table, _ = read(saved(written("h23q", *changes)))
    assert values(table, "h23q:quic.packet_length", "h23q:ip.ttl") == [(130, 64), (None, 16)]


def test_the_options_load_without_arrow():
    code = "import sys, ml.flows.readers.options; sys.exit('pyarrow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
