import numpy as np
import pytest

from tests.behaviours.simulated.exfiltration import DAY, THEFTS, TWINS
from tests.behaviours.traffic import hosts, scored_as_file, scored_live

pytestmark = pytest.mark.parametrize("run", [scored_as_file, scored_live])
OWN = hosts("10.7.0", np.arange(60))


@pytest.mark.parametrize("name", THEFTS)
def test_a_theft_is_one_incident_with_its_host_and_destination(run, name):
    table, said = THEFTS[name](np.random.default_rng(1), OWN, 0)
    (incident,) = run(table, said).incidents
    assert (incident.family, incident.sources) == ("exfiltration", [OWN[0]])
    assert incident.targets == [table["dst_ip"][-1].as_py()]
    assert incident.flows >= len(table) - 1
    assert incident.severity != "low"


@pytest.mark.parametrize("name", TWINS)
def test_an_ordinary_upload_is_no_incident(run, name):
    table, said = TWINS[name](np.random.default_rng(1), OWN, 3 * DAY)
    assert run(table, said).incidents == []
