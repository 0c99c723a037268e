"""Cloud flow logs, firewall logs, Elastic's documents and syslog give the flows that were on the wire."""

import io
import json
import random
from dataclasses import replace
from datetime import timedelta

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.sensors.batches import as_parquet, read_batch
from app.sensors.log_follower import LogFollower
from ml.errors import InputError
from ml.flows.dialects import describe
from ml.flows.joining.live import LiveJoiner
from ml.flows.readers.formats import lines as text_form
from ml.flows.storage import write_table
from ml.flows.table import ACK, FIN, RST, SYN
from ml.pipeline.files import Scoring
from tests.readers.sources import EVERYTHING, SOURCES, as_csv, read, suricata
from tests.readers.traffic_logs import (
    AWS_CUSTOM,
    AWS_HEADER,
    LOGS,
    WHOLE,
    azure_record,
    azure_tuples,
    ecs,
    fortigate,
    nested,
    netflow_events,
    panos,
)

every_log = pytest.mark.parametrize("log", LOGS.values(), ids=LOGS)
LINE_LOGS = {name: log for name, log in LOGS.items() if not log.document}
PREFIXES = (
    "Mar  2 10:00:00 fw1 flows[42]: ",
    "<189>",
    "<14>Mar 12 10:00:00 10.0.0.1 ",
    "2024-03-19T13:05:00.123456+01:00 fw1 flows: ",
    '331 <134>1 2024-03-19T13:05:00Z fw1 flows 42 - [origin ip="10.0.0.1" note="a \\] b"] \ufeff',
)
OTHER_MESSAGES = (
    "Failed password for invalid user admin from 192.0.2.1 port 50 ssh2 after 3 tries",
    'an "unclosed quote, with, five, more, commas, here',
)


def flows_in(table):
    return sorted(zip(*(table[name].to_pylist() for name in EVERYTHING), strict=True))


EXPECTED = sorted(tuple(getattr(flow, name) for name in EVERYTHING) for flow in WHOLE)


@every_log
def test_each_conversation_is_one_flow_in_true_units(log, saved, tmp_path):
    table, receipt = read(saved(log.text()))
    assert flows_in(table) == EXPECTED
    assert (receipt.dialect, receipt.flows, receipt.skipped) == (log.dialect, len(WHOLE), {})
    assert table.schema.types == [describe(name).type for name in table.column_names]
    assert (receipt.coverage.sizes, receipt.coverage.sampling) == ("exact" if log.dialect == "zeek" else "estimated", 1)
    write_table([table], tmp_path / "flows.parquet")
    assert read(tmp_path / "flows.parquet")[0].select(table.column_names) == table


@every_log
def test_blocks_may_end_anywhere_in_a_windows_file(log, saved, monkeypatch):
    monkeypatch.setattr(text_form, "FIRST_BLOCK", 1500)
    monkeypatch.setattr(text_form, "BLOCK", 1777)
    assert flows_in(read(saved(log.text().replace("\n", "\r\n").encode("utf-16")))[0]) == EXPECTED


@pytest.mark.parametrize("name", [*(name for name in LINE_LOGS if name != "azure lines"), "zeek-json", "nfdump"])
def test_any_line_format_is_read_behind_syslog_among_other_lines(name, saved):
    text = (LOGS | SOURCES)[name].text(WHOLE)
    messages = [*OTHER_MESSAGES, *text.replace("\t", "#011").splitlines(), *OTHER_MESSAGES]
    for prefix in random.Random(name).sample(PREFIXES, 3):
        table, receipt = read(saved("".join(f"{prefix}{message}\n" for message in messages)))
        assert flows_in(table) == EXPECTED, prefix
        assert receipt.skipped["other log line"] == 4, prefix


def test_flows_are_found_behind_any_amount_of_other_lines(saved, monkeypatch):
    monkeypatch.setattr(text_form, "FIRST_BLOCK", 1000)
    monkeypatch.setattr(text_form, "BLOCK", 4000)
    lines = [OTHER_MESSAGES[0]] * 200 + LOGS["fortigate"].lines()
    table, receipt = read(saved("".join(f"{PREFIXES[0]}{line}\n" for line in lines)))
    assert (flows_in(table), receipt.skipped) == (EXPECTED, {"other log line": 200})
    table, receipt = read(saved('{"event_type":"dns","flow_id":1}\n' * 200 + LOGS["suricata netflow"].text()))
    assert (flows_in(table), receipt.skipped) == (EXPECTED, {"dns event": 200})


@pytest.mark.parametrize("name", [*LINE_LOGS, "syslog"])
def test_a_line_format_is_followed_and_pushed_in_slices(name, saved, monkeypatch):
    monkeypatch.setattr("app.sensors.log_follower.CHUNK_BYTES", 1500)
    noisy = [*[OTHER_MESSAGES[0]] * 40, *LOGS["panos"].lines()]
    path = saved(LOGS[name].text() if name in LOGS else "".join(f"{PREFIXES[0]}{line}\n" for line in noisy))
    joiner, given, followed = LiveJoiner(), [], LogFollower(path, {}.get)
    for chunk in followed.news():
        if chunk.lines and (batch := read_batch(saved(chunk.header + b"\n".join(chunk.lines) + b"\n"))[0]).num_rows:
            given += joiner.feed(read_batch(saved(as_parquet(batch)))[0], 0)
    followed.close()
    flows = pa.concat_tables(given + joiner.tick(10**6), promote_options="default")
    if "end_reason" in flows.column_names:
        flows = flows.filter([reason != "checkpoint" for reason in flows["end_reason"].to_pylist()])
    assert flows_in(flows) == EXPECTED


def attacks():
    """A scan of refused and filtered ports, password guessing, and a beacon."""
    base, chance = WHOLE[1], random.Random(2)

    def flow(second, number, **own):
        return replace(base, time=base.time + timedelta(seconds=second), src_port=40_000 + number, **own)

    probe = {"src_ip": "10.1.0.66", "duration": 0.0, "src_packets": 1, "src_bytes": 0, "dst_bytes": 0}
    login = {"src_ip": "10.1.0.67", "dst_port": 22, "duration": 3.0, "src_packets": 14, "dst_packets": 14}
    call = {"src_ip": "10.1.0.68", "dst_ip": "45.77.10.20", "duration": 0.0, "src_packets": 5, "dst_packets": 4}
    return [
        *(flow(at // 20, at, dst_port=1 + at, dst_packets=at % 2, **probe) for at in range(80)),
        *(flow(4 * at, 100 + at, src_bytes=1500 + chance.randrange(30), dst_bytes=2100, **login) for at in range(40)),
        *(flow(60 * at, 200 + at, src_bytes=300, dst_bytes=400, **call) for at in range(40)),
    ]


@pytest.mark.parametrize(
    "name", ["aws", "aws custom", "azure nsg", "gcp", "fortigate", "panos", "kibana", "suricata netflow"]
)
def test_the_same_attacks_are_the_same_incidents(name, saved):
    scoring = Scoring([saved(LOGS[name].text(attacks()))], slim=True)
    list(scoring)
    assert sorted(incident.family for incident in scoring.incidents) == ["beaconing", "password guessing", "port scan"]


def test_aws_parquet_and_intervals_without_records(saved):
    gaps = "".join(
        f"2 012345678901 eni-0a1b - - - - - - - 1710853500 1710853560 - {s}\n" for s in ("NODATA", "SKIPDATA")
    )
    text, data = f"{AWS_HEADER.replace('-', '_')}\n{gaps}{LOGS['aws without a header'].text()}", io.BytesIO()
    options = {
        "parse_options": pyarrow.csv.ParseOptions(delimiter=" "),
        "convert_options": pyarrow.csv.ConvertOptions(null_values=["-"]),
    }
    pq.write_table(pyarrow.csv.read_csv(io.BytesIO(text.encode()), **options), data)
    exported = "".join(f"2024-03-19T13:05:00.000Z {line}\n" for line in text.splitlines()[1:])
    for content in (text, data.getvalue(), exported):
        table, receipt = read(saved(content))
        assert (flows_in(table), list(receipt.skipped.values())) == (EXPECTED, [1, 1])
        assert "SKIPDATA" in receipt.notes[0]


@pytest.mark.parametrize(
    ("logged", "packets", "size", "flags"),
    [(2, 3, 180, SYN), (2, 9, 2000, SYN | ACK), (6, 2, 84, SYN | RST), (3, 3, 164, SYN | ACK | FIN), (0, 1, 52, ACK)],
)
def test_aws_leaves_out_the_acks_that_were_sent(logged, packets, size, flags, saved):
    row = f"1710853500 1710853501 {logged} - - 10.0.0.1 10.0.0.2 443 50000 6 {size} {packets} use1-az2"
    assert read(saved(f"{AWS_CUSTOM}\n{row}\n"))[0]["src_flags"].to_pylist() == [flags]


def test_azure_adds_up_continuations_and_takes_no_counts_for_no_answer(saved):
    ends = "10.0.0.1,10.0.0.2,{},443,T,O"
    long, just_begun, denied = (ends.format(port) for port in (50001, 50002, 50003))
    tuples = [f"1710853500,{long},A,B,,,,", f"1710853800,{long},A,C,2,208,1,64", f"1710853900,{long},A,E,1,64,1,54"]
    tuples += [f"1710853901,{just_begun},A,B,,,,", f"1710853902,{denied},D,B,,,,"]
    table, _ = read(saved(json.dumps({"records": [azure_record(tuples)]})))
    assert [flow[6:] for flow in flows_in(table)] == [(400, 3, 2, 110, 10), (0, *[None] * 4), (0, 1, 0, 0, 0)]

    first_version = [f"1710853500,{long},A", f"1710853502,{denied},D"]
    table, receipt = read(saved(json.dumps({"records": [azure_record(first_version)]})))
    assert (table["dst_bytes"].to_pylist(), receipt.coverage.sizes) == ([None, 0], "none")


def test_an_azure_document_may_be_one_line_of_any_length(saved):
    flows = [replace(WHOLE[1], src_port=1024 + number) for number in range(20_000)]
    text = json.dumps({"records": [azure_record([each for flow in flows for each in azure_tuples(flow)])]})
    assert len(text) > 2**21 and read(saved(text))[1].flows == len(flows)


def test_gcp_is_taken_as_sampled_when_replies_are_missing(saved):
    _, receipt = read(saved("\n".join(LOGS["gcp"].lines()[::4])))
    assert receipt.coverage.sampling == 2 and "samples" in receipt.notes[0]


def test_a_firewalls_other_logs_are_counted(saved):
    line = fortigate(WHOLE[0])[-1]
    others = [line.replace('"traffic"', '"utm"'), line.replace("0000000013", "0000000011")]
    assert read(saved("\n".join([*others, line])))[1].skipped == {
        "not a traffic log": 1,
        "notice of a failed connection": 1,
    }
    line = panos(WHOLE[0])[-1]
    others = ["1,2024/03/19 13:05:00,0123456789,SYSTEM,general,0,2024/03/19 13:05:00,,general,,0,0,general,high,Login"]
    assert read(saved("\n".join([*others, line, line[:150]])))[1].skipped == {
        "not a traffic log": 1,
        "cut-off or ragged row": 1,
    }


def test_the_options_of_unanswered_syns_are_not_payload(saved):
    unanswered = replace(WHOLE[1], src_packets=4, src_bytes=4 * 24, dst_packets=0, dst_bytes=0)
    assert read(saved(panos(unanswered)[-1]))[0]["src_bytes"].to_pylist() == [0]


def test_elastic_alerts_are_not_flows_and_kibanas_sizes_are_read(saved):
    flow = ecs(WHOLE[1]) | {"event.kind": "event", "source.bytes": "1.5KB", "source.packets": "-"}
    table, receipt = read(saved(as_csv([flow, flow.values(), (flow | {"event.kind": "alert"}).values()])))
    assert (table["ecs:source.bytes"].to_pylist(), receipt.skipped) == ([1536], {"not a flow": 1})


def test_kibanas_spellings_are_read_under_zeeks_own_names(saved):
    text = 'ts,id.orig_h,id.orig_p,conn_state,orig_pkts\n"Mar 2, 2026 @ 10:00:05.000",10.0.0.1,"56,168",S0,-\n'
    (flow,) = read(saved(text))[0].to_pylist()
    assert (f"{flow['time']:%F %T}", flow["src_port"], flow["src_packets"]) == ("2026-03-02 10:00:05", 56168, None)


def test_one_file_may_have_fields_both_nested_and_dotted(saved):
    documents = (nested(ecs(flow)) if flow.attack else ecs(flow) for flow in WHOLE)
    assert flows_in(read(saved("\n".join(map(json.dumps, documents))))[0]) == EXPECTED


def test_suricatas_netflow_events_give_way_to_its_flow_events(saved):
    lines = [line for flow in WHOLE for line in (*netflow_events(flow), json.dumps(suricata(flow)))]
    table, receipt = read(saved("\n".join(lines)))
    assert (flows_in(table), receipt.skipped) == (EXPECTED, {"netflow event": 2 * len(WHOLE)})
    of_aws_firewall = "".join(f'{{"firewall_name":"a","event":{line}}}\n' for line in LOGS["suricata netflow"].lines())
    assert flows_in(read(saved(of_aws_firewall))[0]) == EXPECTED


def test_sizes_are_estimated_where_a_mapped_table_counts_no_packets(saved):
    columns = {"out": {"role": "src_bytes", "unit": "frame bytes"}, "in": {"role": "dst_bytes", "unit": "frame bytes"}}
    table, receipt = read(saved("out,in\n74,60\n444,0\n570,1514000\n"), mapping={"columns": columns})
    assert table.to_pydict() == {"src_bytes": [0, 0, 300], "dst_bytes": [0, 0, 1_459_784]}
    assert (receipt.coverage.sizes, receipt.coverage.packets) == ("estimated", False)


@settings(max_examples=60)
@given(
    log=st.sampled_from(list(LOGS.values())),
    prefix=st.sampled_from(["", "", PREFIXES[0]]),
    place=st.floats(0, 1),
    lost=st.sampled_from([0, 1, 9, 10**6]),
    junk=st.binary(max_size=4) | st.sampled_from([b'"', b"\n", b",", b"=", b" ", b"1e999", b"{", b"]", b"9" * 30]),
)
def test_damage_anywhere_gives_flows_or_a_message(tmp_path_factory, log, prefix, place, lost, junk):
    data = "".join(prefix + line for line in log.text(WHOLE[:3]).splitlines(keepends=True)).encode()
    at, path = int(place * len(data)), tmp_path_factory.getbasetemp() / "damaged-log"
    path.write_bytes(data[:at] + junk + data[at + lost :])
    try:
        table, receipt = read(path)
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert 0 < len(table) == receipt.flows <= 5
