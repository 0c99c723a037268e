"""The public samples, against counts made with nothing but the standard library."""

import csv
import gzip
import json
import re
import zipfile
from collections import Counter

import pytest

from tests.readers.sources import read

# Each sample's dialect, and the place of its label.
TABLES = {
    "cicids2017/train.csv.gz": ("cicids2017", -1),
    "cicids2017/test.csv.gz": ("cicids2017", -1),
    "cicids2017/corrected-with-hosts.csv.gz": ("cic-corrected", -2),
    "unsw-nb15/train.csv": ("unsw-nb15", -2),
    "unsw-nb15/test.zip": ("unsw-nb15", -2),
    "unsw-nb15/ordered-1.csv": ("unsw-nb15", -2),
    "unsw-nb15/ordered-2.csv": ("unsw-nb15", -2),
    "tables/cicddos2019.csv": ("cicids2017", -1),
    "tables/cicids2017-85-columns-sqli.csv": ("cicids2017", -1),
    "tables/cicids2017-85-columns.csv": ("cicids2017", -1),
    "tables/cicids2017-thursday-head.csv": ("cicids2017", -1),
    "tables/cicids2017-tuesday-head.csv": ("cicids2017", -1),
    "tables/ciciot2023-format-only.csv": ("ciciot2023", -1),
    "tables/cse-cic-ids2018.csv": ("cicids2018", -1),
    "tables/nf-cse-cic-ids2018-v2.csv": ("netflow", -1),
    "tables/python-cicflowmeter.csv": ("cic-python-us", None),
    "tables/unsw-nb15-raw-headerless.csv": ("unsw-nb15", -2),
    "captures/parity/cicids2017-thu-sqli.published.csv": ("cicids2017", -1),
    "captures/parity/slowloris.pcap_Flow.csv": ("cic-java", -1),
    "logs/argus-comma.binetflow": ("argus", None),
    "logs/argus-scans.binetflow": ("argus", None),
    "logs/nfdump.csv": ("nfdump", None),
}


def lines_of(path):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            data = archive.read(archive.namelist()[0])
    else:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return [line for line in data.decode("utf-8-sig").split("\n") if line.strip()]


@pytest.mark.parametrize("name", TABLES)
def test_every_row_of_a_table_is_in_a_flow(name, reference):
    dialect, label = TABLES[name]
    rows = list(csv.reader(lines_of(reference / name)))
    rows = [row for row in rows["headerless" not in name :] if len(row) == len(rows[0])]
    _, receipt = read(reference / name)
    assert (receipt.dialect, receipt.flows + receipt.joined, receipt.skipped) == (dialect, len(rows), {})
    names = [re.sub(r"[^ -~]", "-", row[label].strip()) or "Normal" for row in rows] if label else []
    assert receipt.classes == Counter(name.replace("Backdoors", "Backdoor") for name in names)
    assert None not in (group for name, group in receipt.groups.items() if name != "No Label")


@pytest.mark.parametrize(
    "name", ["horizontal-scan.conn.log", "json-mixed.conn.log", "tsv-mixed.conn.log", "iot23-34-1.conn.log.labeled"]
)
def test_a_zeek_log_gives_one_flow_for_each_line(name, reference):
    path = reference / "logs" / f"zeek-{name}"
    lines = [line.split() for line in lines_of(path) if not line.strip().startswith("#")]
    _, receipt = read(path)
    assert (receipt.dialect, receipt.flows, receipt.skipped) == ("zeek", len(lines), {})
    assert receipt.classes == Counter(line[-2 if line[-1] == "-" else -1] for line in lines if "labeled" in name)


def test_every_eve_event_is_a_flow_or_is_counted(reference):
    path = reference / "logs" / "suricata-eve.json"
    events = Counter(json.loads(line)["event_type"] for line in lines_of(path))
    _, receipt = read(path)
    assert receipt.flows == events.pop("flow")
    assert receipt.skipped == {f"{event} event": count for event, count in events.items()}


def test_published_times_match_the_packets_that_they_came_from(reference):
    rows, _ = read(reference / "tables" / "cicids2017-85-columns-sqli.csv")
    packets, _ = read(reference / "captures" / "parity" / "cicids2017-thu-sqli.pcap")
    assert min(packets["time"].to_pylist()).replace(second=0, microsecond=0) == rows["time"][0].as_py()
