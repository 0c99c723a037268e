from collections import defaultdict
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest

from ml.detection.rules import tracker
from ml.detection.settings import BehaviourSettings
from ml.flows.host_context import CONTEXT
from ml.flows.labels import PROBE
from ml.pipeline import flow_cache
from ml.pipeline.live import LiveScoring
from tests.behaviours.attacks import ATTACKER, ATTACKS, VICTIM
from tests.behaviours.ordinary import busy_site
from tests.behaviours.traffic import REFUSED, T0, UNANSWERED, Oracle, changed, flows, hosts, score, together

IDLE = 30


def clock(second):
    return datetime.fromtimestamp(T0 + second, UTC)


def as_metered(table):
    """Snapshots and final rows, with the second at which a meter would report each."""
    start, duration = table["time"].cast("int64").to_numpy() / 1e6 - T0, table["duration"].to_numpy()
    life = duration + IDLE * (table["dst_packets"].to_numpy() == 0)
    parts, times = [table], [start + life]
    for age in np.arange(2, life.max(), 15):
        alive = life > age
        parts.append(changed(table.filter(alive), end_reason="checkpoint", duration=np.minimum(duration[alive], age)))
        times.append(start[alive] + age)
    order = np.argsort(np.concatenate(times), kind="stable")
    return pa.concat_tables(parts).take(order), np.concatenate(times)[order]


class Replay:
    def __init__(self, table, step=1, **options):
        self.live = LiveScoring(**options)
        self.reports, self.rows, batches = defaultdict(list), defaultdict(list), []
        rows, times = as_metered(table)
        seconds, firsts = np.unique(np.ceil(times / step) * step, return_index=True)
        for second, first, last in zip(seconds, firsts, [*firsts[1:], len(rows)], strict=True):
            scored, incidents = self.live.feed(rows.slice(first, last - first), clock(second))
            batches.append(scored)
            for incident in incidents:
                self.reports[incident.key].append((second, incident))
                self.rows[incident.key] += incident.rows.tolist()
        self.scored = pa.concat_tables(batches)


def scan(count=100, at=0, **given):
    return flows(at + np.arange(count) / 20, ATTACKER, VICTIM, at * 20 + np.arange(count) + 1, **REFUSED | given)


@pytest.mark.parametrize(
    ("family", "table"),
    [
        ("port scan", scan(**UNANSWERED)),
        ("host sweep", flows(np.arange(200) / 20, ATTACKER, hosts("10.0.0", np.arange(200)), 445, **UNANSWERED)),
        ("SYN flood", flows(np.arange(2000) / 200, hosts("77", np.arange(2000)), VICTIM, 80, **UNANSWERED)),
        ("HTTP flood", flows(np.arange(1000) / 100, ATTACKER, VICTIM, 80)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_attack_is_an_incident_within_five_seconds_and_grows_in_place(family, table):
    replay = Replay(table, first_row=500)
    ((key, reports),) = replay.reports.items()
    counts = [incident.flows for _, incident in reports]
    assert reports[0][0] <= 5
    assert reports[0][1].family == family
    assert counts == sorted(counts)
    assert counts[0] < counts[-1] == len(table) == len(replay.scored)
    assert sorted(replay.rows[key]) == list(range(500, 500 + len(table)))


@pytest.mark.parametrize("family", ATTACKS)
def test_live_and_file_agree(family):
    table = next(iter(ATTACKS[family].values()))(np.random.default_rng(2))
    step = max(np.ptp(table["time"].cast("int64").to_numpy()) // 20e6, 1)
    (reports,) = Replay(table, step).reports.values()
    (expected,), incident = score(table)[1], reports[-1][1]
    assert (incident.title, incident.flows, incident.last_seen) == (expected.title, expected.flows, expected.last_seen)


def test_held_connections_alert_before_any_has_ended():
    table = flows(np.arange(200) / 100, ATTACKER, VICTIM, 80, duration=200.0, src_bytes=250, dst_bytes=0, src_packets=9)
    (reports,) = Replay(table).reports.values()
    second, first = reports[0]
    assert (first.family, len(first.rows)) == ("slow connections", 0)
    assert second <= 20
    assert any(100 < second < 190 for second, _ in reports)
    assert reports[-1][1].flows == 200


def test_a_busy_site_stays_quiet():
    table = busy_site(seconds=1800, volume=5000)
    replay = Replay(table, step=30)
    assert not replay.reports
    assert len(replay.scored) == len(table)


def test_context_equals_the_files_when_flows_come_in_order():
    rng = np.random.default_rng(0)
    at, src, dst = np.sort(rng.uniform(0, 200, 900)), rng.integers(0, 9, 900), rng.integers(0, 9, 900)
    table = flows(at, hosts("10.0.0", src), hosts("10.0.1", dst), 80)
    replay = Replay(table, step=10)
    assert replay.scored.select(list(CONTEXT)).equals(score(table, slim=False)[0].select(list(CONTEXT)))
    late = flows([-400, 1], "10.0.0.1", "10.0.1.99", 80)
    assert replay.live.feed(late, clock(201))[0]["pair_recent_flows"].to_pylist() == [None, 1]


@pytest.mark.parametrize("offset", [86_400, -86_400])
@pytest.mark.parametrize("server", ["203.0.113.0", "198.51.100.1"], ids=["of a beacon", "of another flow"])
def test_a_wrong_clock_in_each_batch_hides_nothing(monkeypatch, offset, server):
    monkeypatch.setattr(tracker, "_EVICT_EVERY", 256)
    live, found, rng = LiveScoring(), {}, np.random.default_rng(0)
    for second in range(0, 2400, 60):
        beacons = flows([second] * 3, hosts("10.0.0", range(3)), hosts("203.0.113", range(3)), 443)
        others = flows(second + rng.uniform(0, 60, 40), "10.0.1.1", hosts("81", rng.integers(0, 1 << 24, 40)), 443)
        batch = together(
            beacons,
            others,
            flows([second + offset + rng.exponential(20_000) * np.sign(offset)], "10.0.0.0", server, 443),
        )
        scored, incidents = live.feed(batch, clock(200_000))
        assert scored["src_recent_flows"].null_count <= 1
        found |= {one.key: one for one in incidents}
    assert sorted(one.targets for one in found.values() if one.flows >= 40) == [[f"203.0.113.{n}"] for n in range(3)]


def test_a_flow_that_the_model_filed_is_not_claimed_again():
    live, rows = LiveScoring(model=Oracle({"Scan": PROBE})), []
    for at, label in ((0, "Scan"), (1, "benign"), (2, "benign")):
        rows += [row for incident in live.feed(scan(10, at, label=label), clock(at))[1] for row in incident.rows]
    assert sorted(rows) == list(range(30))


def test_model_and_settings_can_be_swapped_between_calls():
    live = LiveScoring(behaviours=BehaviourSettings(port_scan={"enabled": False}))
    assert live.feed(scan(), clock(5))[1] == []
    live.behaviours = BehaviourSettings()
    assert [incident.family for incident in live.feed(scan(at=5), clock(10))[1]] == ["port scan"]
    live.model = Oracle({"Scan": PROBE})
    assert set(live.feed(scan(at=10, label="Scan"), clock(15))[0]["family"].to_pylist()) == {"Scan"}


def test_quiet_seconds_change_nothing_and_a_pause_opens_a_new_incident():
    live = LiveScoring()
    (first,) = live.feed(scan(), clock(5))[1]
    for empty in (scan().slice(0, 0), pa.table({})):
        scored, incidents = live.feed(empty, clock(3000))
        assert (len(scored), incidents) == (0, [])
    (second,) = live.feed(changed(scan(), time=scan(at=18_000)["time"]), clock(18_005))[1]
    assert second.key != first.key
    assert second.flows == 100


def test_more_open_flows_than_can_be_followed_are_still_counted_once(monkeypatch):
    monkeypatch.setattr(flow_cache, "CAPACITY", 600)
    replay = Replay(flows(np.arange(4000) / 200, hosts("77", np.arange(4000)), VICTIM, 80, **UNANSWERED))
    ((key, reports),) = replay.reports.items()
    assert reports[-1][1].flows == 4000
    assert sorted(replay.rows[key]) == list(range(4000))


def test_the_flow_cache_is_bounded_and_keeps_open_flows_longest(monkeypatch):
    monkeypatch.setattr(flow_cache, "CAPACITY", 100)
    book, still_open = flow_cache.FlowStateCache(), -np.arange(1, 11)
    book.put(still_open, 0)
    for second in range(1, 20):
        ended = second * 50 + np.arange(50)
        book.put(ended, second)
        book.expire(second)
        assert len(book) <= 100
    assert book.get(still_open)[1].all()
