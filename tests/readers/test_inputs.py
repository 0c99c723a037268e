"""Label groups, and what a model may be given."""

from typing import get_args

import pyarrow as pa
import pytest

from ml.errors import InputError
from ml.flows import labels
from ml.flows.dialects import DIALECTS, columns_of, describe
from ml.flows.model_inputs import input_columns, model_inputs, source_column
from ml.flows.readers.options import Group
from ml.flows.table import BENIGN
from tests.readers.sources import FLOWS, SOURCES, read

NAMES = {
    BENIGN: "BENIGN, Normal, normal., Benign_Final, BenignTraffic, flow=From-Normal-V42-Grill",
    labels.DOS: "DoS Hulk, DDOS attack-HOIC, DrDoS_NTP, Syn, UDPLag, WebDDoS, Mirai-udpplain, http-loris, http2-pause",
    labels.PROBE: "PortScan, Reconnaissance, Infiltration - Portscan, PartOfAHorizontalPortScan, Recon-OSScan",
    labels.BOT: "Bot, Botnet, Infilteration, C&C-HeartBeat, Okiru, Backdoors, flow=From-Botnet-V42-UDP-DNS",
    labels.GUESSING: "FTP-Patator, SSH-Bruteforce, DictionaryBruteForce",
    labels.WEB: "Web Attack \x96 Brute Force, Brute Force -Web, SQL Injection, XSS",
    labels.EXPLOIT: "Heartbleed, Exploits, Shellcode, Fuzzers",
    labels.OTHER: "Generic, Malicious, MITM-ArpSpoofing, Attack",
    None: "flow=Background-TCP-Attempt, flow=To-Botnet, No Label, DoS Hulk - Attempted, 0, 1, not benign",
}


@pytest.fixture
def flows(saved):
    return lambda source: read(saved(SOURCES[source].text()))[0]


@pytest.mark.parametrize("group", NAMES)
def test_class_names_fold_into_groups(group):
    names = NAMES[group].split(", ")
    assert {name: labels.group_of(name) for name in names} == dict.fromkeys(names, group)


def test_the_options_offer_every_group():
    assert get_args(Group) == (*labels.GROUPS, "unlabelled")


def test_no_defined_column_is_mistaken_for_a_label():
    columns = [column for dialect in DIALECTS for column in columns_of(dialect).values()]
    assert len(columns) > 500
    assert not [column.name for column in columns if labels.is_label_like(column.name) or not column.meaning]
    assert (describe("byte_rate").unit, describe("table:odd").unit) == ("bytes/s", "")


def test_core_inputs_are_the_same_from_every_source(flows):
    columns = input_columns(flows("zeek").schema, "core")
    expected = model_inputs(flows("zeek"), columns)
    assert expected["byte_rate"].to_pylist() == [(f.src_bytes + f.dst_bytes) / f.duration for f in FLOWS]
    for source in ("cicids2017", "python", "unsw-raw", "netflow", "nfdump", "suricata", "argus"):
        assert model_inputs(flows(source), columns) == expected, source
    for source in ("unsw", "cicids2017"):
        assert input_columns(flows(source).schema, "core") == columns, source
    with pytest.raises(InputError, match="Core features need"):
        input_columns(flows("ciciot2023").schema, "core")


def test_an_instant_flow_has_no_rate():
    batch = pa.table({"duration": [0.0], "src_packets": [1], "dst_packets": [0], "dst_bytes": [0]})
    assert model_inputs(batch, ["packet_rate", "dst_mean_length"]).to_pylist() == [
        {"packet_rate": None, "dst_mean_length": 0}
    ]


def test_seconds_and_microseconds_convert(flows):
    converted = model_inputs(flows("python"), ["cic-python-us:Flow Duration", "cic-python-us:Total Fwd Packets"])
    for name in converted.column_names:
        assert converted[name].to_pylist() == pytest.approx(flows("python-us")[name].to_pylist())


def test_2018_converts_to_2017_except_where_udp_headers_differ(flows, saved):
    columns = input_columns(flows("cicids2017").schema, "native")
    table, receipt = read(saved(SOURCES["cicids2018"].text()))
    converted = model_inputs(table, columns)
    assert converted["cicids2017:Flow Duration"] == flows("cicids2017")["cicids2017:Flow Duration"]
    assert converted["cicids2017:Fwd Header Length"].to_pylist() == [1 if f.protocol == 6 else None for f in FLOWS]
    assert source_column("cicids2017:Total Fwd Packets", receipt.spellings) == "Tot Fwd Pkts"


def test_raw_and_official_unsw_rows_give_the_same_inputs(flows):
    columns = input_columns(flows("unsw").schema, "native")
    assert model_inputs(flows("unsw-raw"), columns) == model_inputs(flows("unsw"), columns)


@pytest.mark.parametrize("source", ["python", "python-us", "corrected", "java", "zeek", "flowglass"])
def test_the_same_names_with_other_meanings_are_refused(source, flows):
    with pytest.raises(InputError, match=r"CICIDS2017 as published \(Destination Port.*--features core"):
        model_inputs(flows(source), input_columns(flows("cicids2017").schema, "native"))


def test_a_missing_column_is_named(flows):
    with pytest.raises(InputError, match=r"lack \(dst_port\)"):
        model_inputs(flows("unsw"), ["duration", "dst_port"])
