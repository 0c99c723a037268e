"""Events, names and assessments on their way through the pipeline, in files and live."""

from tempfile import TemporaryFile

import numpy as np
import pyarrow as pa
import pytest

from ml.detection.contract import LEAD, Assessment, Detector
from ml.detection.policy import IncidentPolicy
from ml.events import sorting
from ml.flows.addresses import AddressCodec
from ml.flows.coverage import Coverage
from ml.flows.labels import BOT
from ml.pipeline.home import HomeInference
from tests.behaviours.attacks import ATTACKER, ATTACKS, VICTIM
from tests.behaviours.traffic import REFUSED, T0, changed, events, flows, hosts, scored_as_file, scored_live, together

CLIENT, RESOLVER, SERVER = "10.0.0.5", "10.0.0.53", "198.51.100.9"
DRIVERS = pytest.mark.parametrize("run", [scored_as_file, scored_live])


def count_questions(detector, _):
    """A lead at a host's third question, and an incident from its fifth."""
    asked = []

    def read(traffic):
        questions = traffic.events.of("dns")
        asked.extend(zip(questions.seconds, questions.connection, questions.texts("name"), strict=True))
        if len(questions) and len(asked) >= 3:
            times, keys, names = zip(*asked, strict=True)
            severity, title = "high" if len(asked) >= 5 else LEAD, f"{len(asked)} questions"
            yield detector.assessed(
                Assessment("one", severity, 0.9, title, "", [CLIENT], [], times[0], times[-1], keys, names)
            )

    return read


QUESTIONS = Detector("questions", IncidentPolicy("questions", BOT, "T1071"), start=count_questions, events=("dns",))


def lookups(count):
    table = flows(np.arange(count) * 30, CLIENT, RESOLVER, 53, protocol=17)
    return table, events(table, "dns", name="a.example.co.uk", answers=[[SERVER]] * count)


@DRIVERS
def test_an_assessment_gathers_its_flows_from_before_it_was_made(run):
    table, asked = lookups(7)
    result = run(together(table, flows([40, 50], CLIENT, RESOLVER, 53, protocol=17, src_port=9)), asked, [QUESTIONS])
    (incident,) = result.incidents
    assert (incident.title, incident.flows, incident.severity) == ("7 questions", 7, "high")
    assert (incident.sources, incident.targets) == ([CLIENT], [RESOLVER])
    assert incident.domains == ["a.example.co.uk", "example.co.uk"]
    assert result.leads == []


@DRIVERS
def test_a_lead_raises_no_alert(run):
    result = run(*lookups(4), [QUESTIONS])
    assert (result.incidents, [lead.title for lead in result.leads]) == ([], ["4 questions"])
    assert not any(result.flows["alert"].to_pylist())


@DRIVERS
def test_a_flow_is_named_by_its_handshake_or_else_by_the_answer_that_led_to_it(run):
    table, asked = lookups(1)
    web = flows([-20, 10, 20, 30], [CLIENT, CLIENT, CLIENT, "10.0.0.6"], SERVER, 443)
    said = pa.concat_tables([asked, events(web.slice(2, 1), "tls", name="b.example.org")])
    rows = run(together(table, web), said).flows.sort_by("time").select(["service", "name"]).to_pylist()
    assert [tuple(row.values()) for row in rows] == [
        *((None, None), ("dns", None), (None, "a.example.co.uk")),
        *(("tls", "b.example.org"), (None, "a.example.co.uk")),
    ]


@pytest.mark.parametrize("disorder", [0, 5, 1000])
def test_events_come_back_in_order_from_disk(monkeypatch, disorder):
    monkeypatch.setattr(sorting, "RUN", 64)
    monkeypatch.setattr(sorting, "_PAGE", 8)
    seconds = np.argsort(np.arange(1000) + np.random.default_rng(0).uniform(0, disorder, 1000))
    table = events(flows(seconds, CLIENT, RESOLVER, 53), "dns")
    with TemporaryFile() as file:
        sorter = sorting.EventSorter(file)
        for at in range(0, 1000, 30):
            sorter.add(table.slice(at, 30))
        early, late = (
            pa.concat_tables(part.sorted() for part in sorter.until(T0 + second)) for second in (299.5, np.inf)
        )
    assert len(early) == 300
    assert pa.concat_tables([early, late]).equals(table.sort_by("time"))


@DRIVERS
def test_a_detector_that_cannot_work_on_a_source_does_not_run_and_is_named(run):
    table = next(iter(ATTACKS["SYN flood"].values()))(np.random.default_rng(0))
    result = run(table.cast(Coverage(sampling=1000, tcp_flags=False).stamped(table.schema)), None, [QUESTIONS])
    assert "SYN flood" not in [incident.family for incident in result.incidents]
    assert result.blind_spots["SYN flood"] == "it is sampled, 1 packet in 1,000"
    assert "events" in result.blind_spots["questions"]


@DRIVERS
@pytest.mark.parametrize(
    ("clients", "network"),
    [(["147.32.80.9"], "147.32.80.9/32"), (hosts("147.32.80", range(9)), "147.32.80.0/24")],
)
def test_the_network_in_nearly_every_flow_is_home(run, clients, network):
    table = flows(np.arange(90) * 7, np.resize(clients, 90), hosts("81", np.arange(90) << 16), 443)
    assert list(map(str, run(table).inferred_home)) == [network]


@pytest.mark.parametrize("hosts_too", [1, 40])
def test_a_broadcast_or_group_address_is_no_home_network_though_a_log_calls_it_local(hosts_too):
    home = HomeInference(AddressCodec([]))
    home.add_local(["255.255.255.255", "0.0.0.0", "224.0.0.251", "ff02::1", *hosts("198.51.100", np.arange(hosts_too))])
    assert [str(each[0]) for each in home.networks] == ["198.51.100.0"]


def test_no_home_is_inferred_for_a_scanner_or_beside_a_private_site_or_against_the_settings():
    scan = flows(np.arange(90), ATTACKER, "198.51.100.1", np.arange(90) + 1, **REFUSED)
    assert list(map(str, scored_as_file(scan).inferred_home)) == ["198.51.100.1/32"]
    assert not scored_as_file(changed(scan, dst_ip=VICTIM)).inferred_home
    assert not scored_as_file(scan, home_networks=["10.0.0.0/8"]).inferred_home
