import pyarrow as pa
import pytest

from ml.pipeline.files import Scoring
from tests.capture.traffic import CLIENT, datagram, timed


@pytest.mark.parametrize(("port", "size"), [(53, 0), (53, 20), (67, 0)])
def test_a_scan_from_a_services_port_is_a_scan(save, port, size):
    scoring = Scoring([save(timed(datagram(size, port, service) for service in range(100, 6000, 70)))], slim=True)
    assert pa.concat_tables(scoring)["alert"].to_pylist() == [True] * 85
    assert [incident.sources for incident in scoring.incidents] == [[CLIENT]]
