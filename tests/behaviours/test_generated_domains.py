"""The network that scores names, its command, and the detector that uses it."""

import csv
import subprocess
import sys
from random import Random

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from app.cli import main
from ml.detection.generated_names import generators
from ml.detection.generated_names.features import NameStatistics, by_length
from ml.detection.generated_names.labels import ChosenLabel, chosen_label
from ml.detection.generated_names.scoring import SHIPPED, STATISTICS, character_attention, evaluation, name_scores
from tests.behaviours.simulated import dns
from tests.behaviours.test_tunnels import DRIVERS, HOST, simulated

ODD = "xkqjzvwpthrbn.com"


@pytest.mark.parametrize(
    ("name", "chosen"),
    [
        (" WWW.Example.CO.UK. ", ("example", "co.uk")),
        ("a.xn--bcher-kva.de", ("bucher", "de")),
        ("bücher.de", ("bucher", "de")),
        ("qzx.ddns.net", ("qzx", "ddns.net")),
        ("d1x7kq.cloudfront.net", ("cloudfront", "net")),
        *((junk, None) for junk in ("", "пример.рф", "10.1.2.3", "4.3.2.1.in-addr.arpa", "a b.com", "a..com", "co.uk")),
    ],
)
def test_only_the_label_that_an_owner_chose_is_judged(name, chosen):
    assert chosen_label(name) == chosen


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.text() | st.from_regex(r"(xn--)?[a-z0-9_.-]{1,70}\.com", fullmatch=True), max_size=4))
def test_any_text_gets_a_score(names):
    assert [0 <= score <= 1 for score in name_scores(names)] == [True] * len(names)


def test_the_shipped_network_finds_fresh_names_of_the_generators_and_passes_common_sites():
    words = NameStatistics.load(SHIPPED / STATISTICS).words.astype(str).tolist()
    fresh = [name.domain for name in generators.generated(Random(1), words, ["com"], 1000)]
    threshold = evaluation()["thresholds"]["0.01"]
    assert (name_scores(fresh) > threshold).mean() > 0.7
    assert name_scores([f"{site}.com" for site in dns.SITES]).max() < threshold
    assert sum(file.stat().st_size for file in SHIPPED.iterdir()) < 5e6


def test_a_counted_name_looks_in_training_as_if_it_had_not_been_counted():
    names = [ChosenLabel(label, "com") for label in ("gardenshop", "shopgarden", "bananagarden")]
    with_it, without = (NameStatistics.counted(own, ["garden", "shop"], ["com"]) for own in (names, names[:2]))
    assert list(by_length(names)) == [[0, 1], [2]]
    for left_out, unseen in zip(with_it.inputs(names[2:], counted=True), without.inputs(names[2:]), strict=True):
        np.testing.assert_allclose(left_out, unseen)


def test_attention_is_shared_among_the_labels_characters():
    characters, shares = zip(*character_attention(f"www.{ODD}"), strict=True)
    assert "".join(characters) == ODD.removesuffix(".com")
    assert sum(shares) == pytest.approx(1) and len(set(shares)) > 1


def test_scoring_needs_no_tensorflow_and_detectors_load_no_network_until_a_name_needs_it():
    code = (
        "import sys, ml.detection.registry; from ml.detection.generated_names.scoring import name_scores;"
        "assert 'onnxruntime' not in sys.modules; name_scores(['a.com']); assert 'tensorflow' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_command_keeps_the_order_and_spelling_of_its_input(tmp_path, encoding):
    names = ["wikipedia.org", ODD, f"WWW.{ODD.upper()}.", "not a name", "пример.рф", ODD]
    (tmp_path / "names.txt").write_text("\r\n\r\n".join(names), encoding)
    result = CliRunner().invoke(main, ["domains", str(tmp_path / "names.txt"), "--out", str(tmp_path / "scores.csv")])
    assert result.exit_code == 0, result.output
    rows = list(csv.DictReader((tmp_path / "scores.csv").read_text().splitlines()))
    assert [row["name"] for row in rows] == names
    assert [round(float(row["score"])) for row in rows] == [0, 1, 1, 0, 0, 1]


@DRIVERS
@pytest.mark.parametrize("style", dns.GENERATORS)
def test_several_odd_names_that_fail_are_one_incident(run, style):
    table, said = simulated(dns.GENERATORS[style])
    (incident,) = run(table, said).incidents
    assert (incident.family, incident.sources, incident.targets) == ("generated domains", [HOST], [dns.RESOLVER])
    assert incident.severity in ("medium", "high") and incident.flows >= 5
    assert len(set(incident.domains) & set(said["name"].to_pylist())) >= 5


@DRIVERS
def test_a_busy_host_needs_a_longer_run_of_odd_names(run):
    rng = np.random.default_rng(0)
    browsing = dns.lookups(rng, HOST, 3600, ["news.example"] * 400, answer="203.0.113.5")
    for count, incidents in ((8, 0), (14, 1)):
        odd = dns.lookups(rng, HOST, 3600, [f"{dns.text(rng, dns.LETTERS, 16)}.com" for _ in range(count)])
        found = run(*dns.both(browsing, odd)).incidents
        assert [each.family for each in found].count("generated domains") == incidents


@DRIVERS
def test_one_odd_name_is_a_lead(run):
    result = run(*dns.lookups(np.random.default_rng(0), HOST, 60, [ODD] * 9))
    assert (result.incidents, [lead.domains for lead in result.leads]) == ([], [[ODD]])


@DRIVERS
def test_the_host_behind_a_resolver_is_named_with_the_domain_that_resolved(run):
    controller = dns.lookups(np.random.default_rng(1), HOST, 0, [ODD], answer="203.0.113.9", at=[130])
    (incident,) = run(*dns.both(dns.forwarded(simulated(dns.GENERATORS["letters"])), controller)).incidents
    assert (incident.sources, incident.domains[0]) == ([HOST], ODD)
    assert f"while {ODD} resolved" in incident.evidence
