import json
import subprocess
import sys
import tracemalloc
from random import Random

import numpy as np
import pyarrow as pa
import pytest

from ml.correlation import counters
from ml.demo.capture_builder import CaptureBuilder
from ml.detection.behaviours import port_scan
from ml.detection.rules import tracker
from ml.detection.traffic_batch import Traffic
from ml.errors import InputError
from ml.flows import external_sort, host_context
from ml.flows.addresses import AddressCodec
from ml.flows.host_context import CONTEXT
from ml.flows.labels import DOS, GUESSING, PROBE
from ml.flows.records import to_records
from ml.flows.storage import write_table
from ml.pipeline.files import Scoring
from tests.behaviours.attacks import ATTACKER, ATTACKS, VICTIM
from tests.behaviours.ordinary import busy_site
from tests.behaviours.traffic import REFUSED, UNANSWERED, Oracle, Stream, changed, flows, hosts, score, together

MODEL = Oracle({"Scan": PROBE, "Flood": DOS, "Patator": GUESSING})
HOSTLESS = ["time", "src_ip", "dst_ip"]


def scan(at=0, **given):
    return flows(at + np.arange(200) * 0.1, ATTACKER, VICTIM, np.arange(200) + 1, **REFUSED | given)


def summary(incidents):
    return sorted((incident.family, incident.flows) for incident in incidents)


@pytest.fixture
def small_runs(monkeypatch):
    monkeypatch.setattr(external_sort, "RUN", 1024)


def test_verdicts_do_not_depend_on_order_or_batch_size(monkeypatch):
    rng = np.random.default_rng(0)
    table = together(busy_site(seconds=1800, volume=1000), *(next(iter(one.values()))(rng) for one in ATTACKS.values()))
    table = changed(table, time=table["time"].cast("int64").to_numpy() + np.arange(len(table)))
    expected, incidents = score(table, slim=False)
    assert len(incidents) >= 5
    monkeypatch.setattr(external_sort, "RUN", 1024)
    shuffle = rng.permutation(len(table))
    scored, again = score(table.take(shuffle), size=777, slim=False)
    assert scored.drop_columns("score").equals(expected.take(shuffle).drop_columns("score"))
    assert summary(again) == summary(incidents)
    for incident in again:
        assert len(incident.rows) == incident.flows == sum(flows for _, flows in incident.activity)
        assert (np.diff(incident.rows) > 0).all()
        assert len(incident.activity) <= 48


def test_what_is_dropped_under_load_does_not_depend_on_batch_size(small_runs, monkeypatch):
    monkeypatch.setattr(tracker, "CAPACITY", 1500)
    monkeypatch.setattr(tracker, "_EVICT_EVERY", 1024)
    rng, sweeps = np.random.default_rng(3), np.repeat(np.arange(900), 20)
    at = rng.uniform(0, 900, 900)[sweeps] + rng.uniform(0, 200, len(sweeps))
    targets = hosts("10.3.0", np.arange(len(sweeps)) % 20)
    labels = np.where(rng.random(len(sweeps)) < 0.2, "Scan", "benign")
    table = together(flows(at, hosts("81", sweeps), targets, 445, label=labels, **UNANSWERED))
    first, *others = ([one.as_json() for one in score(table, size, model=MODEL)[1]] for size in (50_000, 777, 5000))
    assert 0 < sum(incident["family"] == "host sweep" for incident in first) < 900
    assert others == [first, first]


@pytest.mark.parametrize("most", [100_000, 25])
def test_context_matches_a_plain_count(small_runs, monkeypatch, most):
    monkeypatch.setattr(host_context, "MAX_FLOWS", most)
    rng, size = np.random.default_rng(1), 2500
    src, dst, port, failed = (rng.integers(0, top, size) for top in (6, 5, 4, 2))
    start, duration = rng.integers(0, 900, size), rng.choice([0, 2, 300], size)
    table = flows(start, hosts("10.0.0", src), hosts("10.0.1", dst), port, duration=duration, src_packets=1)
    table = changed(table, dst_packets=1 - failed, dst_bytes=3000 * (1 - failed), dst_flags=27 * (1 - failed))
    scored = score(table, size=400, slim=False)[0].select(list(CONTEXT)).to_pylist()
    end = start + duration
    rank = np.argsort(np.argsort(end, kind="stable"))
    for row in range(0, size, 7):
        past = (rank <= rank[row]) & (rank > rank[row] - most) & (end > end[row] - 60)
        client, service = past & (src == src[row]), past & (dst == dst[row]) & (port == port[row])
        assert list(scored[row].values()) == [
            *(client.sum(), failed[client].sum(), len(set(dst[client]))),
            *(service.sum(), failed[service].sum(), len(set(src[service]))),
            *((client & service).sum(), len(set(port[client & (dst == dst[row])]))),
        ]


def test_a_pause_opens_a_new_incident():
    assert summary(score(together(scan(), scan(300), scan(18_000)))[1]) == [("port scan", 200), ("port scan", 400)]


@pytest.mark.parametrize(("label", "family"), [("Scan", "Scan"), ("unknown", "port scan"), ("benign", "port scan")])
def test_the_models_class_wins_unless_it_is_unknown(label, family):
    scored, (incident,) = score(scan(label=label), model=MODEL)
    assert set(scored["family"].to_pylist()) == {incident.family} == {family}
    assert set(scored["pathway"].to_pylist()) == {"behaviour" if label == "benign" else "trees+behaviour"}
    assert "ports" in incident.evidence


def test_the_behaviour_wins_where_the_model_is_out_of_its_depth():
    class Lost(Oracle):
        warning = "Lost."

    strays = flows(np.arange(30) * 9.0, hosts("77", np.arange(30)), hosts("78", np.arange(30)), 443, label="Flood")
    _, incidents = score(together(scan(label="Flood"), strays), model=Lost(MODEL.groups))
    assert sorted(summary(incidents)) == [("port scan", 200), ("unknown", 30)]
    assert "out of its depth" in incidents[-1].title + incidents[0].title


@pytest.mark.parametrize("label", ["benign", "unknown", "Scan"])
@pytest.mark.parametrize("shape", [UNANSWERED, {}], ids=["behaviour fires", "model alone"])
def test_forged_sources_make_one_incident_whatever_the_model_calls_them(label, shape):
    table = flows(np.arange(5000) / 500, hosts("77", np.arange(5000)), VICTIM, 80, label=label, **shape)
    incidents = score(table, size=1000, model=MODEL)[1]
    expected = [(5000, 5000, 100)] if shape or label != "benign" else []
    assert [(one.flows, one.source_count, len(one.sources)) for one in incidents] == expected


def test_classes_fold_by_their_group_and_strays_join_what_surrounds_them():
    at, pair = np.arange(300) * 3.0, np.arange(300) % 2
    varied = {"dst_bytes": np.arange(300) % 17 * 900}
    table = together(
        flows(at, ATTACKER, hosts("10.0.1", np.arange(300) % 9), 80, label="Scan", **varied),
        flows(at, hosts("81.1.1", np.arange(300) % 3 // 2), VICTIM, 80, label="Flood", **varied),
        flows(at, ATTACKER, VICTIM, 21 + pair, label="Patator", **varied),
        flows([50, 60], "81.1.1.0", VICTIM, 80, label="unknown"),
        flows([70], "81.9.9.9", VICTIM, 80, label="unknown"),
    )
    incidents = score(table, model=MODEL)[1]
    assert summary(incidents) == [("Flood", 302), ("Patator", 150), ("Patator", 150), ("Scan", 300), ("unknown", 1)]
    assert (incidents[0].severity, incidents[0].evidence) == ("high", "")
    assert (incidents[0].sources, incidents[0].source_flows) == (["81.1.1.0", "81.1.1.1"], [202, 100])
    line = json.loads(json.dumps(incidents[0].as_json()))
    assert line["targets"] == [VICTIM]
    assert len(line["alerts"]) == 20
    assert "rows" not in line


def test_flows_without_hosts_fold_by_family_and_shared_port():
    table = together(scan(label="Scan"), flows(np.arange(400), ATTACKER, VICTIM, [21, 22] * 200, label="Patator"))
    incidents = score(table.drop_columns(HOSTLESS), model=MODEL)[1]
    assert sorted(incident.title for incident in incidents) == ["Patator on port 21", "Patator on port 22", "Scan"]
    assert {(one.first_seen, one.source_count, len(one.activity)) for one in incidents} == {(None, 0, 0)}


@pytest.mark.parametrize("table", [scan().drop_columns(HOSTLESS), changed(scan(), time=None)], ids=["absent", "null"])
def test_without_hosts_or_times_a_model_is_needed(table):
    with pytest.raises(InputError, match="A model is needed"):
        score(table)


def test_odd_values_are_scored_in_place():
    odd = flows([1, 2, 3, 4, 5], [None, "", "aa:bb:cc:00:11:22", "999.1.1.1", "é"], "::1", [-5, 70_000, None, 0, 1])
    odd = changed(odd, label="Scan", duration=[np.inf, -1, np.nan, None, 1e300], time=[None, 0, -(10**17), 2**62, 5])
    scored, incidents = score(pa.concat_tables([odd, scan()]), model=MODEL, slim=False)
    assert scored["alert"].to_pylist() == [True] * 205
    assert scored["src_recent_flows"].to_pylist()[:3] == [None, None, 1]
    assert sum(incident.flows for incident in incidents) == 205
    assert {"aa:bb:cc:00:11:22", "999.1.1.1", "é"} < {source for one in incidents for source in one.sources}


def test_zero_flows_give_one_empty_batch():
    (batch,) = scoring = Scoring(Stream(scan().slice(0, 0)))
    assert len(batch) == 0
    assert batch.schema.names[-4:] == ["alert", "score", "family", "pathway"]
    assert scoring.incidents == []


def test_a_file_is_scored_with_progress_and_can_be_scored_again(tmp_path):
    wire = CaptureBuilder(Random(0), 1e9)
    for port in range(1, 201):
        wire.syn_probe(port / 10, ATTACKER, VICTIM, port)
    wire.write(tmp_path / "scan.pcap", 60)
    progress = []
    scoring = Scoring([tmp_path / "scan.pcap"], on_progress=progress.append)
    write_table(scoring, tmp_path / "scored.parquet")
    assert scoring.receipt.flows == 200
    assert progress == sorted(progress)
    assert progress[-1] == 1
    again = Scoring([tmp_path / "scored.parquet"], slim=True)
    assert not set(CONTEXT) & set(pa.concat_tables(again).schema.names)
    assert summary(again.incidents) == summary(scoring.incidents) == [("port scan", 200)]


def test_memory_does_not_grow_with_the_file(monkeypatch):
    monkeypatch.setattr(external_sort, "RUN", 8192)
    monkeypatch.setattr(external_sort, "_PAGE", 32)
    monkeypatch.setattr(tracker, "CAPACITY", 2000)
    monkeypatch.setattr(tracker, "_EVICT_EVERY", 4096)
    monkeypatch.setattr("ml.pipeline.files.BLOCK", 8192)

    def peak(size):
        at = np.random.default_rng(0).permutation(size) / 200
        scoring = Scoring(Stream(flows(at, hosts("81", np.arange(size)), VICTIM, 443), 8192))
        tracemalloc.start()
        assert sum(len(batch) for batch in scoring) == size
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1000)
    assert peak(200_000) < 1.3 * peak(50_000)


def test_a_flood_of_forged_sources_does_not_push_out_a_slow_scan(monkeypatch):
    monkeypatch.setattr(tracker, "CAPACITY", 2000)
    monkeypatch.setattr(tracker, "_EVICT_EVERY", 4096)
    engine, book, found = port_scan.DETECTOR.start(port_scan.DETECTOR, port_scan.PortScan()), AddressCodec([]), 0
    for step in range(20):
        probes = flows(
            step + np.arange(1 if step else 5) / 10,
            ATTACKER,
            VICTIM,
            step * 5 + np.arange(1 if step else 5) + 1,
            **REFUSED,
        )
        forged = flows(
            step + np.arange(5000) / 5000, hosts("77", step * 5000 + np.arange(5000)), "10.0.9.9", 80, **UNANSWERED
        )
        records = to_records(together(probes, forged), step * 10_000, book)
        found += sum(map(len, engine(Traffic(records, records["end"][-1]))))
        assert len(engine.trackers[0]) < 7_000
    assert found == 24


def test_a_counter_past_its_limit_keeps_its_leaders_and_its_count(monkeypatch):
    monkeypatch.setattr(counters, "MOST_VALUES", 100)
    counted = counters.ValueCounter()
    for start in range(10, 1010, 50):
        counted.add(np.r_[start : start + 50, 7, 7, 3])
    assert (len(counted), counted.top(2)) == (1002, ([7, 3], [40, 20]))
    assert len(counted.values) <= 100


@pytest.mark.parametrize(("module", "heavy"), [("app.cli.files", "numba"), ("ml.pipeline.files", "tensorflow")])
def test_imports_stay_light(module, heavy):
    check = f"import sys, {module}; sys.exit({heavy!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0
