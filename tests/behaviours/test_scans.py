import numpy as np
import pytest

from ml.detection.registry import DETECTORS
from tests.behaviours.ordinary import DAY, PING, busy_site
from tests.behaviours.simulated.scans import SCANNER, TARGET, background_scanning, file_sharing, quiet_scans
from tests.behaviours.test_live import Replay
from tests.behaviours.traffic import UNANSWERED, flows, hosts, score, scored_as_file, scored_live, together

SCANS = quiet_scans(np.random.default_rng(0))
DRIVERS = pytest.mark.parametrize("run", [scored_as_file, scored_live])


def scans(result):
    return [incident for incident in result.incidents if incident.technique == "T1595"]


@pytest.fixture(scope="module")
def office():
    day = busy_site(seconds=3 * DAY, volume=5000)
    return day.filter(np.arange(len(day)) % 20 == 0)


@pytest.mark.parametrize("name", SCANS)
def test_a_quiet_scan_is_one_incident_in_three_days_of_office_traffic(office, name):
    family, table = SCANS[name]
    for result in (scored_as_file(together(office, table)), scored_live(together(office, table), steps=12)):
        (incident,) = scans(result)
        assert incident.family == family
        assert set(incident.sources) <= set(table["src_ip"].to_pylist())


def test_live_a_sweep_that_is_answered_is_reported_once_it_has_not_come_again():
    clock = flows(np.arange(900), "10.1.0.5", TARGET, 443, dst_bytes=np.arange(900) * 100)
    table = flows(np.arange(30) / 10, SCANNER, hosts("10.0.5", range(30)), 0, **PING | {"duration": 2.5})
    reports = [each[-1][1] for each in Replay(together(clock, table), step=30).reports.values()]
    assert [incident.flows for incident in reports if incident.family == "host sweep"] == [30]


@DRIVERS
def test_a_monitor_and_background_scanning_are_no_scans(run):
    rounds = np.repeat(np.arange(30) * 300.0, 20) + np.tile(np.arange(20) * 0.01, 30)
    monitor = flows(rounds, SCANNER, hosts("10.0.2", np.tile(np.arange(20), 30)), 0, **PING)
    assert scans(run(monitor)) == scans(run(background_scanning(np.random.default_rng(0), TARGET, DAY))) == []


@DRIVERS
def test_file_sharing_is_no_sweep_and_hides_no_worm(run):
    rng = np.random.default_rng(0)
    sharing = file_sharing(rng, SCANNER, 600)
    worm = flows(np.arange(100), SCANNER, hosts("61", rng.integers(0, 1 << 24, 100)), 23, **UNANSWERED)
    assert scans(run(sharing)) == []
    assert [incident.ports for incident in scans(run(together(sharing, worm)))] == [[23]]


def test_every_source_of_a_shared_scan_is_named():
    (incident,) = score(SCANS["100 sources at once"][1])[1]
    assert (incident.title, incident.port_count) == (f"100 sources together scanned {TARGET}", 1000)


@pytest.mark.parametrize("detector", DETECTORS, ids=lambda detector: detector.id)
def test_a_detector_gives_the_analyst_a_next_step(detector):
    assert detector.policy.next_step.endswith(".")
