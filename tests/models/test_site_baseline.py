"""A site baseline's features from names and habits, and its leads."""

from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from ml.adaptation.site_baseline import learn_baseline, try_baseline
from ml.detection.contract import LEAD, Assessment, Detector
from ml.detection.policy import IncidentPolicy
from ml.detection.settings import without_behaviours
from ml.errors import InputError
from ml.explain.flow import POOR_FIT, explain, require_explained_flow
from ml.explain.reason import reason_for
from ml.flows.dialects.habit_features import FLAGS
from ml.models.archive import load_model, save_model
from ml.models.train_options import TrainOptions
from ml.pipeline.files import Scoring
from ml.pipeline.live import LiveScoring
from ml.preparation.host_counts import HostCounts
from ml.training import train
from tests.behaviours.traffic import T0, UNANSWERED, Stream, events, flows, hosts

DAY, HOME = 86_400, ["10.0.0.0/8"]
LATER = 4 * DAY + 3 * 3600
CLIENTS = hosts("10.0.1", np.arange(1, 7))
A, B, C = CLIENTS[:3]
SITES = np.array(["www.example.org", "cdn.intranet-tools.net", "mail.google.com"])


def over_tls(at, src, dst, name, port=443, ja4="browser", **given):
    table = flows(at, src, dst, port, **given)
    return table, events(table, "tls", name=name, ja4=ja4)


def browsing(days, first=0, seed=0, network=50):
    """Six hosts use three names for eight hours a day, each time at another address."""
    random, count = np.random.default_rng(seed), 400 * days
    at = np.sort((first + random.integers(0, days, count)) * DAY + random.uniform(0, 8 * 3600, count))
    sizes = {"src_bytes": random.lognormal(7, 0.5, count), "dst_bytes": random.lognormal(9, 1, count)}
    servers = hosts(str(network), random.integers(1, 1 << 24, count))
    return over_tls(at, random.choice(CLIENTS, count), servers, random.choice(SITES, count), **sizes)


def implant(at=(LATER,), src=A, dst="198.51.100.7"):
    table = flows(at, src, dst, 4444)
    return table, events(table, "service", operation="unknown")


def scored(model, *parts, extra=()):
    tables, said = zip(*parts, strict=True)
    stream = Stream(pa.concat_tables(tables), events=pa.concat_tables(said))
    scoring = Scoring(stream, model=model and model.scorer(), behaviours=without_behaviours(), extra=extra)
    scoring.flows = pa.concat_tables(scoring)
    return scoring


def new_in(model, flow):
    return {name for name, value in model.inputs_of(flow).to_pylist()[0].items() if name in FLAGS and value}


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    table, said = browsing(4)
    trained = train(Stream(table.drop_columns("label"), events=said), "site", TrainOptions(recipe="site-baseline"))
    save_model(trained.model, trained.report, path := tmp_path_factory.mktemp("baseline") / "model")
    return load_model(path)


def test_a_known_name_at_a_new_address_is_not_new(baseline):
    later = scored(baseline, browsing(2, first=4, seed=1, network=60))
    assert not pc.any(pc.equal(baseline.inputs_of(later.flows)["new_destination_for_site"], 1)).as_py()
    assert later.flows["alert"].to_numpy().mean() < 0.03
    assert not later.incidents


UNPOPULAR = {"new_destination_for_host", "new_destination_for_site", "new_unpopular_destination"}
SERVICE = {"new_service_for_host", "new_service_for_site"}


@pytest.mark.parametrize(
    ("part", "new"),
    [
        (over_tls([LATER], A, "60.0.0.1", "static.example.org"), set()),
        (over_tls([LATER], "10.0.1.99", "60.0.0.1", "www.example.org"), set()),
        (over_tls([LATER], A, "60.0.0.1", "a.never-seen.net"), UNPOPULAR),
        (over_tls([LATER], A, "60.0.0.1", "en.wikipedia.org"), UNPOPULAR - {"new_unpopular_destination"}),
        (over_tls([LATER], A, "60.0.0.1", None), UNPOPULAR | {"no_name"}),
        (over_tls([LATER], A, "60.0.0.1", SITES[0], ja4="other"), {"new_software_for_host", "new_software_for_site"}),
        (over_tls([LATER], A, "60.0.0.1", SITES[0], port=8443), SERVICE),
        (over_tls([LATER + 12 * 3600], A, "60.0.0.1", SITES[0]), {"new_hour_for_host"}),
        (implant(dst=B), SERVICE | {"new_inside_peer", "unknown_protocol"}),
    ],
)
def test_each_feature_says_what_is_new(baseline, part, new):
    assert new_in(baseline, scored(baseline, part).flows) == new


def test_a_burst_in_the_baseline_does_not_make_itself_familiar():
    burst = scored(None, browsing(1), over_tls(3600 + np.arange(30), A, "60.0.0.1", "once.example.net")).flows
    model = learn_baseline(burst, "site", HOME).model
    assert new_in(model, burst[-1:]) == UNPOPULAR
    assert not new_in(model, scored(None, over_tls([LATER], A, "60.0.0.2", "once.example.net")).flows)


def test_a_baseline_learnt_without_events_ignores_them():
    table, said = browsing(1)
    model = train(Stream(table.drop_columns("label")), "site", TrainOptions(recipe="site-baseline")).model
    assert scored(model, (table, said)).flows["score"].to_pylist() == model.score(table)["score"].to_pylist()


def test_a_weak_alert_is_a_lead_that_says_what_was_new_and_is_explained(baseline):
    scoring = scored(baseline, over_tls([LATER, LATER + 60], A, "60.0.0.1", "a.never-seen.net"))
    (lead,) = scoring.leads
    assert not scoring.incidents
    assert lead.title == f"First contact with never-seen.net by any host, from {A}"
    assert "No host used never-seen.net in the baseline, and it is not a popular destination." in lead.evidence
    assert (lead.rows.tolist(), lead.targets, lead.pathway) == ([0, 1], ["60.0.0.1"], "novelty")
    flow = scoring.flows[:1]
    for method in ("shap", "lime"):
        explanation = explain(baseline, flow, method, {})
        assert explanation.get("fit", 1) > POOR_FIT
        assert explanation["score"] == pytest.approx(flow["score"][0].as_py())
        assert {(each["name"] in UNPOPULAR, each["shown"]) for each in explanation["features"][:2]} == {(True, "yes")}
    reason = reason_for(baseline, require_explained_flow(baseline, flow), {}).worded("unknown")
    assert "(yes, seen in under 1% of benign flows)" in reason.sentence


def test_a_strong_lead_is_an_incident_and_takes_in_the_hosts_next_one(baseline):
    (incident,) = scored(baseline, implant(), implant([LATER + 600], dst="203.0.113.9")).incidents
    assert incident.title == f"First contact with 198.51.100.7 and 1 more by any host, from {A}"
    assert "New to the site: TCP port 4444." in incident.evidence
    assert (incident.severity, incident.flows, sum(incident.parts.values())) == ("medium", 2, 3.5)


@pytest.mark.parametrize(("hours", "incidents"), [(2, 0), (4.5, 1)])
def test_a_lead_that_lasts_is_an_incident(baseline, hours, incidents):
    at = LATER + np.arange(0, hours * 3600, 300)
    assert len(scored(baseline, over_tls(at, A, "60.0.0.1", "a.never-seen.net")).incidents) == incidents


@pytest.mark.parametrize(("host", "incidents"), [(A, 1), (B, 0)])
def test_a_lead_that_another_on_its_host_joins_is_an_incident(baseline, host, incidents):
    other = Assessment("key", LEAD, 0.4, "", "", [host], [], T0 + LATER, T0 + LATER, domains=["a.never-seen.net"])
    detector = Detector(
        "other", IncidentPolicy("other", None, None), start=lambda own, _: lambda _: [own.assessed(other)]
    )
    scoring = scored(baseline, over_tls([LATER], A, "60.0.0.1", "a.never-seen.net", ja4="other"), extra=[detector])
    assert len(scoring.incidents) == incidents


def test_what_three_hosts_begin_to_do_stays_a_lead(baseline):
    scoring = scored(baseline, implant([LATER] * 3, [A, B, C]))
    assert (len(scoring.incidents), len(scoring.leads)) == (0, 3)


@pytest.mark.parametrize(("domains", "incidents"), [(1, 1), (5, 0)])
def test_a_new_service_and_new_software_with_many_far_ends_are_a_new_habit(baseline, domains, incidents):
    names = [f"never-seen-{number}.net" for number in range(domains)]
    proxied = over_tls(LATER + np.arange(domains), A, "60.0.0.1", names, port=3128, ja4="other")
    assert len(scored(baseline, proxied).incidents) == incidents


def test_a_sensor_scores_as_a_file_does_and_raises_a_lead_under_its_key(baseline):
    live, batches, keys = LiveScoring(model=baseline.scorer(), behaviours=without_behaviours()), [], []
    parts = [over_tls([at], A, "60.0.0.1", "a.never-seen.net") for at in LATER + 600 * np.arange(24)]
    for table, said in parts:
        batch, incidents = live.feed(table, table["time"][0].as_py(), said)
        batches.append(batch)
        keys += [(each.key, each.lead) for each in (*incidents, *live.leads)]
    assert keys == [(keys[0][0], True)] * 23 + [(keys[0][0], False)]
    assert pa.concat_tables(batches)["score"].to_pylist() == scored(baseline, *parts).flows["score"].to_pylist()


def test_a_behaviour_still_claims_the_flows_that_began_as_leads(baseline):
    live, scan = (
        LiveScoring(model=baseline.scorer()),
        flows(LATER + np.arange(200), A, B, np.arange(1, 201), **UNANSWERED),
    )
    now = datetime.fromtimestamp(T0 + LATER, UTC)
    assert not live.feed(scan[:2], now)[1]
    assert live.leads
    assert [(each.family, each.flows) for each in live.feed(scan[2:], now)[1]] == [("port scan", 200)]


def test_a_sensor_refuses_unreadable_flows_before_it_counts_them(baseline):
    live = LiveScoring(model=baseline.scorer())
    with pytest.raises(InputError, match="duration"):
        live.feed(implant()[0].drop_columns("duration"), datetime.now(UTC))
    assert live.next_row == 0


def test_a_baseline_is_learnt_from_stored_flows_and_tried_on_later_ones():
    model = learn_baseline(scored(None, browsing(1)).flows, "site", HOME).model
    trial = try_baseline(model, scored(None, browsing(1, first=4, seed=1), implant()).flows, HOME)
    assert (trial.flows, trial.incidents, trial.hosts) == (401, 1, 6)
    assert trial.alert_rate < 0.05
    assert trial.incidents_per_host_week == pytest.approx(168 / 48, rel=0.05)


def test_the_habits_of_model_format_3_are_read_as_they_were_written():
    written = [(908587630461930780, 3, 3 * np.log(3401)), (8314566862068274237, 3, 3 * np.log(3401))]
    habits = HostCounts(np.array(written, [("key", "u8"), ("flows", "i8"), ("volume", "f8")]))
    found = habits.added_to(flows([0, 0], "10.0.1.1", ["10.0.0.80", "10.0.0.81"], 443)).to_pydict()
    assert (found["host_service_flows"], found["host_peer_flows"]) == ([3, 3], [3, 0])
    assert found["host_volume"] == pytest.approx([1, 1])
