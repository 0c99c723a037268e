import gzip
import json
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ml.detection.intel import reading
from ml.detection.intel.cautions import caution
from ml.detection.intel.index import EntryIndex
from ml.detection.intel.indicators import recognise
from ml.detection.intel.reading import read_list
from ml.errors import InputError

JA3, SHA1 = "51c64c77e60f3980eea90869b68c58a8", "ab" * 20
BOTH = ["203.0.113.7", "evil.example"]


def indicator(pattern, **more):
    return {"type": "indicator", "id": f"indicator--{hash(pattern)}", "pattern": pattern, "pattern_type": "stix"} | more


MISP = {
    "info": "A campaign",
    "Attribute": [
        {"type": "ip-dst|port", "value": "203.0.113.7|443", "to_ids": True},
        {"type": "link", "value": "https://vendor.example/report", "to_ids": False},
        {"type": "domain", "value": "context.example", "to_ids": False},
        {"type": "md5", "value": JA3, "to_ids": True},
        {"type": "domain", "value": "deleted.example", "to_ids": True, "deleted": True},
    ],
    "Object": [{"name": "domain-ip", "Attribute": [{"type": "hostname", "value": "evil.example", "to_ids": True}]}],
    "Galaxy": [{"GalaxyCluster": [{"type": "tool", "value": "tool.example"}]}],
}
STIX = [
    indicator("[network-traffic:dst_ref.value = '203.0.113.7/32' AND network-traffic:src_ref.value = '10.0.0.1']"),
    indicator("[domain-name:value IN ('evil.example') OR domain-name:value != 'other.example']"),
    indicator("[domain-name:value = 'old.example']", valid_until="2001-01-01T00:00:00.000Z"),
    indicator("[domain-name:value = 'revoked.example']", revoked=True, modified="2024"),
    indicator("[domain-name:value = 'revoked.example']", modified="2023"),
    indicator(f"[file:hashes.'SHA-1' = '{SHA1}']"),
    {"type": "ipv4-addr", "id": "ipv4-addr--1", "value": "198.51.100.1"},
]
LISTS = {
    "plain": "# From https://vendor.example\r\n203.0.113.7 ; SBL1\r\n\r\nEVIL.example.  # see vendor.example\r\n",
    "defanged": "C2 servers:\n- 203[.]0[.]113[.]7:8080\n- hxxps[://]evil(dot)example/ (see vendor.example)\ndrop.exe\n",
    "one line": "203.0.113.7, evil.example\n",
    "hosts": "127.0.0.1 localhost\n::1 ip6-localhost\n0.0.0.0 0.0.0.0\n203.0.113.7\n0.0.0.0\tevil.example #x\n",
    "ad blocker": "[Adblock Plus]\n! Title\n||203.0.113.7^\n||evil.example^$all\n@@||good.example^\n",
    "csv": 'Reference;Type;Indicator\nvendor.example;IPv4;203.0.113.7\n"a;b";domain;evil.example\nx;filename;a.com\n',
    "abuse.ch": '# Feed\n# "id","ioc_value","link"\n"1", "203.0.113.7:80", "a.example"\n"2", "evil.example", ""',
    "no header": "2024-01-01,203.0.113.7,https://vendor.example/1\n2024-01-02,evil.example,Bad thing\n",
    "one column": "domain\n203.0.113.7\nevil.example\n",
    "zeek": "#fields\tindicator\tindicator_type\tmeta.source\n203.0.113.7\tIntel::ADDR\tvendor.example\n"
    f"evil.example\tIntel::DOMAIN\t-\n{SHA1}\tIntel::FILE_HASH\t-\n",
    "misp": json.dumps({"response": [{"Event": MISP}]}),
    "stix": json.dumps({"type": "bundle", "id": "bundle--1", "objects": STIX}, indent=1),
    "json lines": '{"cidr": "203.0.113.7/32"}\n{"domain": "evil.example"}\n',
}


def read(tmp_path, data):
    (tmp_path / "list").write_bytes(data if isinstance(data, bytes) else data.encode())
    return read_list(tmp_path / "list")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", LISTS)
def test_each_format_gives_its_indicators_and_nothing_else(tmp_path, name, encoding):
    assert read(tmp_path, LISTS[name].encode(encoding)).entries["value"].to_pylist() == BOTH


def test_compressed_lists_are_read_up_to_a_limit(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", LISTS["csv"])
    assert read_list(tmp_path / "a.zip").entries["value"].to_pylist() == BOTH
    assert read(tmp_path, gzip.compress(LISTS["csv"].encode())).entries["value"].to_pylist() == BOTH
    monkeypatch.setattr(reading, "MOST_BYTES", 1000)
    with pytest.raises(InputError, match="larger than"):
        read(tmp_path, gzip.compress(b"a.example\n" * 1000))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2001:DB8:0::1", ("address", "2001:db8::1")),
        ("[2001:db8::1]:443", ("address", "2001:db8::1")),
        ("203.000.113.007", ("address", "203.0.113.7")),
        ("203.0.113.9/255.255.255.0", ("network", "203.0.113.0/24")),
        ("203.0.113.9-203.0.113.20", ("network", "203.0.113.9-203.0.113.20")),
        ("*.Bücher.example", ("domain", "xn--bcher-kva.example")),
        ("hxxp://u@Evil[.]example:81/A%20b?id=7&x=1#top", ("URL", "evil.example/A b?id&x")),
        ("203.0.113.7/gate.php", ("URL", "203.0.113.7/gate.php")),
        (JA3.upper(), ("JA3/JA4", JA3)),
        (":".join(["AB"] * 20), ("certificate", SHA1)),
        *((text, None) for text in ("com", "1.2.3.256", "1.2", "a@evil.example", "9.9.9.9-1.1.1.1", "12:30:01")),
    ],
)
def test_an_indicator_gets_the_spelling_that_traffic_has(text, expected):
    assert recognise(text) == expected


@pytest.mark.parametrize("data", ["", "<html>a.example</html>", '{"objects": [', "Not found", "{}", b"\0\1a.example"])
def test_what_is_no_list_is_refused(tmp_path, data):
    with pytest.raises(InputError, match="cannot be read as a threat list"):
        read(tmp_path, data)


def test_entries_that_would_match_ordinary_traffic_are_told_from_their_tenants():
    ordinary = ["google.com", "www.microsoft.com", "github.io", "co.uk", "duckdns.org", "8.8.8.8", "104.16.1.1"]
    ordinary += ["10.0.0.0/8", "0.0.0.0/0", "127.0.0.1", "2606:4700::1", "https://drive.google.com/uc?id=1"]
    specific = ["x7k.github.io", "x7k.duckdns.org", "x7k.s3.amazonaws.com", "https://github.com/x7k/a.exe", *BOTH]
    assert [text for text in ordinary + specific if caution(*recognise(text))] == ordinary


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.sampled_from(list(LISTS.values())),
    st.integers(0, 400),
    st.integers(0, 9),
    st.text('\0\\"[]{},:/.-#\n0é', max_size=6),
)
def test_a_damaged_list_is_read_or_refused(tmp_path_factory, text, at, cut, inserted):
    at %= len(text)
    with suppress(InputError):
        entries = read(tmp_path_factory.getbasetemp(), text[:at] + inserted + text[at + cut :]).entries
        assert len(EntryIndex(entries)) == len(entries)


@pytest.mark.parametrize(
    ("written", "day", "warning"),
    [
        *((text, "2099-11-25", None) for text in ("25/11/2099", "11/25/2099", "25.11.2099", "25 Nov 2099", "73014")),
        *((text, "2099-03-04", None) for text in ("2099/03/04", "2099-03-04 10:00:00 UTC", "4076265600000")),
        ("03/04/2099", "2099-04-03", "later date"),
        ("never", "None", None),
        *((text, "None", "could not be read") for text in ("soon", "30", "March")),
    ],
)
def test_an_expiry_is_read_as_spreadsheets_write_it_and_a_doubt_is_told(tmp_path, written, day, warning):
    (path := tmp_path / "list.csv").write_text(f"ip,expires\n45.9.148.10,{written}\n")
    contents = read_list(path)
    assert str(contents.entries["expires"][0].as_py())[:10] == day
    assert warning in contents.sentences()[1] if warning else len(contents.sentences()) == 1


@pytest.mark.parametrize(
    ("above", "below"), [("Our feed\nMade on Monday\n\n", ""), ("What,,Use\n", ""), ("```csv\n", "```")]
)
def test_a_table_keeps_its_columns_below_a_title(tmp_path, above, below):
    rows = 'value,comment,to_ids\nevil.example,"two\nlines",1\nvictim.example,ours,0\n'
    (path := tmp_path / "list.csv").write_text(above + rows + below)
    assert read_list(path).entries.select(["value", "note"]).to_pylist() == [
        {"value": "evil.example", "note": "two lines"}
    ]
