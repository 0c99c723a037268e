import json
import time
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner

from app.cli.files import score
from ml.detection.intel.detector import MOST_HOSTS, ThreatMatcher, detectors_for
from ml.detection.intel.reading import read_list
from ml.flows.table import RST
from ml.notebook.scoring import score as score_in_notebook
from ml.pipeline.live import LiveScoring
from tests.behaviours.traffic import (
    DATAGRAM,
    REFUSED,
    UNANSWERED,
    events,
    flows,
    hosts,
    scored_as_file,
    scored_live,
    together,
)

HOST, OTHER, RELAY, BAD, FINE = "10.0.0.5", "10.0.0.6", "10.0.0.53", "203.0.113.7", "198.51.100.9"
JA4 = "t13d1516h2_8daaf6152771_02713d6af862"


@pytest.fixture
def listing(tmp_path):
    def write(*lines, name="feed.txt"):
        (tmp_path / name).write_text("\n".join(lines))
        return tmp_path / name

    return write


@pytest.fixture(params=[scored_as_file, scored_live])
def matched(request, listing):
    def run(lines, *parts):
        """Each part is flows, or flows with their events."""
        pairs = [part if isinstance(part, tuple) else (part, None) for part in parts]
        said = [each for _, each in pairs if each is not None]
        table, extra = together(*(each for each, _ in pairs)), detectors_for([listing(*lines)])[0]
        result = request.param(table, pa.concat_tables(said) if said else None, extra)
        return [[each for each in found if each.family == "threat list"] for found in (result.incidents, result.leads)]

    return run


def saying(kind, at, client, server, port=443, **fields):
    table = flows([at], client, server, port, **(DATAGRAM if kind == "dns" else {}))
    return table, events(table, kind, **fields)


def lookup(at, client, server, name, *answers):
    return saying("dns", at, client, server, 53, name=name, answers=[list(answers)])


def summary(incidents):
    return sorted((each.sources[0], each.indicators[0], each.flows) for each in incidents)


def test_each_host_and_entry_has_one_incident_over_days(matched):
    incidents, _ = matched(
        ["203[.]0[.]113[.]7", "192.0.2.64/26", "2001:DB8:BAD::/48"],
        flows([0, 9, 200_000], HOST, BAD, 443),
        flows([5], OTHER, BAD, 443, **UNANSWERED),
        flows([1, 2, 3, 4], HOST, ["192.0.2.63", "192.0.2.64", "192.0.2.127", "192.0.2.128"], 80),
        flows([6, 7], "fd00::5", ["2001:db8:bad:1::1", "2001:db8:bae::1"], 80),
    )
    assert summary(incidents) == [
        *((HOST, "192.0.2.64/26", 2), (HOST, "203[.]0[.]113[.]7", 3)),
        *((OTHER, "203[.]0[.]113[.]7", 1), ("fd00::5", "2001:DB8:BAD::/48", 1)),
    ]
    assert [each.severity for each in incidents] == ["high", "high", "high", "medium"]


def test_a_listed_scanner_and_the_answers_to_it_are_no_incident(matched):
    incidents, leads = matched(
        [BAD],
        flows([0, 1], BAD, [HOST, OTHER], 23, **REFUSED),
        flows([2], BAD, HOST, 80),
        flows([3], HOST, BAD, 40_000, **UNANSWERED | {"src_port": 22, "src_flags": RST}),
    )
    assert not incidents and [(each.sources, each.targets, each.indicators) for each in leads] == [
        ([BAD], [HOST], [BAD])
    ]


def test_a_domain_matches_its_subdomains_and_the_flows_that_they_led_to(matched):
    incidents, _ = matched(
        ["evil.example"],
        lookup(0, HOST, RELAY, "a.b.evil.example", FINE),
        flows([100], HOST, FINE, 4444),
        flows([200], OTHER, FINE, 4444),
        lookup(1, OTHER, RELAY, "notevil.example"),
        lookup(2, OTHER, RELAY, "evil.example.org"),
        lookup(3, "10.0.0.7", RELAY, "alias.example", "cdn.evil.example"),
    )
    assert summary(incidents) == [(HOST, "evil.example", 2), ("10.0.0.7", "evil.example", 1)]
    assert incidents[0].targets == [FINE, RELAY] and "a.b.evil.example" in incidents[0].domains


@pytest.mark.parametrize("entry", ["evil.example", BAD])
def test_the_client_is_blamed_and_not_its_resolver_or_proxy(matched, entry):
    proxy = "10.0.0.80"
    incidents, _ = matched(
        [entry],
        lookup(0, HOST, RELAY, "evil.example", BAD),
        lookup(0.001, RELAY, FINE, "evil.example", BAD),
        saying("http", 50, OTHER, proxy, 3128, name="evil.example", detail="proxied"),
        saying("http", 50, "10.0.0.7", proxy, 3128, name="fine.example", detail="proxied"),
        lookup(50.001, proxy, RELAY, "evil.example", BAD),
        saying("tls", 50.002, proxy, BAD, name="evil.example"),
        flows([1000], HOST, FINE, 80),
    )
    assert summary(incidents) == [(HOST, entry, 1), (OTHER, entry, 1)]


def test_urls_and_fingerprints_match_only_themselves(matched):
    lines = ["hxxp://site[.]example/a/gate.php", "http://site.example/kit/", JA4, "AB" * 20]
    pages = ["/a/gate.php?id=", "/kit/x/y.exe", "/a/gate.php5", "/"]
    incidents, leads = matched(
        lines,
        *(saying("http", at, HOST, FINE, name="site.example", resource=page) for at, page in enumerate(pages)),
        saying("tls", 10, HOST, FINE, ja4=JA4),
        saying("tls", 11, HOST, FINE, certificate_sha1="ab" * 20),
        saying("tls", 12, FINE, HOST, ja4=JA4),
        saying("tls", 13, OTHER, FINE, name="site.example"),
    )
    assert summary(incidents) == sorted((HOST, line, 1) for line in lines)
    assert [each.sources for each in leads] == [[OTHER]]


def test_no_entry_can_flood_the_queue(matched):
    everyone, at = hosts("10.0.1", range(60)), np.arange(60)
    to_google = flows(at, everyone, FINE, 443)
    incidents, leads = matched(
        ["google.com", "8.8.8.8", "10.0.0.0/8", BAD],
        (to_google, events(to_google, "tls", name="www.google.com")),
        *(flows(at, everyone, server, 443) for server in ("8.8.8.8", RELAY, BAD)),
    )
    assert sorted(each.source_count for each in incidents) == [1] * MOST_HOSTS + [60 - MOST_HOSTS]
    assert sorted((each.indicators, each.source_count) for each in leads) == [(["8.8.8.8"], 60), (["google.com"], 60)]


def test_a_live_incident_outlasts_a_change_of_lists_and_stops_growing_when_its_entry_expires(listing, monkeypatch):
    matcher, live = ThreatMatcher([read_list(listing(BAD)).entries]), LiveScoring()
    live.extra = [matcher.detector]
    [first] = live.feed(flows([0], HOST, BAD, 443), datetime.now(UTC))[1]
    matcher.use([read_list(listing("ip,expires", "192.0.2.1,", f"{BAD},2200-01-01")).entries])
    [second] = live.feed(flows([60], HOST, BAD, 443), datetime.now(UTC))[1]
    assert (second.key, second.flows) == (first.key, 2)
    monkeypatch.setattr(time, "time", lambda: 8e9)
    assert not live.feed(flows([120], HOST, BAD, 443), datetime.now(UTC))[1]


def test_the_command_and_the_notebook_take_several_lists(listing, tmp_path):
    lists = [listing(BAD, "google.com"), listing("203.0.113[.]7", name="second.txt")]
    connection = {"id.orig_h": HOST, "id.orig_p": 50_000, "id.resp_p": 443, "proto": "tcp", "conn_state": "SF"}
    records = (connection | {"ts": 1.7e9 + at, "uid": f"C{at}", "id.resp_h": to} for at, to in enumerate((BAD, FINE)))
    table = listing(*map(json.dumps, records), name="conn.log")
    arguments = [table, "--out", tmp_path / "out.csv", "--incidents", tmp_path / "found"]
    result = CliRunner().invoke(score, [*map(str, arguments), *(f"--threat-list={each}" for each in lists)])
    assert "google.com is a popular site" in result.output
    assert json.loads((tmp_path / "found").read_text())["indicators"] == [BAD, "203.0.113[.]7"]
    scored = score_in_notebook(table, threat_lists=lists)
    assert scored.incidents["indicators"].tolist() == [[BAD, "203.0.113[.]7"]]
    assert scored.flows["family"].tolist() == ["threat list", "benign"]
