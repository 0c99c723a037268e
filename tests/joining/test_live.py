"""A live source's records are joined across its batches."""

import json

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from app.sensors.batches import as_parquet, read_batch
from ml.flows.coverage import Coverage
from ml.flows.joining import live
from ml.flows.joining.live import LiveJoiner
from ml.flows.joining.partial_records import RecordSplitting
from tests.joining.records import CLIENT, NFDUMP, SERVER, firewall, office, rows, scan, session, zeek
from tests.readers.sources import read

ORDER = [("time", "ascending"), ("src_port", "ascending")]


@pytest.fixture
def pushed(saved):
    """What the server makes of a batch that a follower has read and sent."""
    return lambda text: read_batch(saved(as_parquet(read_batch(saved(text))[0])))[0]


def ended(tables):
    return [table for table in tables if "end_reason" not in table.schema.names]


@pytest.mark.parametrize("size", [7, 100, 10_000])
def test_batches_of_any_size_give_the_flows_of_the_whole_file(saved, pushed, size):
    text = NFDUMP + "".join(office())
    batch, joiner = pushed(text), LiveJoiner()
    given = [flows for at in range(0, len(batch), size) for flows in joiner.feed(batch.slice(at, size), 0)]
    assert sum(map(len, ended(given))) > 200
    flows, (whole, receipt) = pa.concat_tables(ended(given + joiner.tick(5000))), read(saved(text))
    assert flows.sort_by(ORDER) == whole.sort_by(ORDER)
    assert (joiner.held, Coverage.of(flows.schema), RecordSplitting.of(flows.schema)) == (None, receipt.coverage, None)


def test_a_waiting_conversation_is_shown_as_it_grows_and_outlasts_a_collectors_rotation(pushed):
    joiner, records = LiveJoiner(), session()
    for count in (10, 20):
        (shown,) = joiner.feed(pushed(NFDUMP + "".join(records[count - 10 : count])), 30 * count)
        assert rows(shown, "src_packets", "end_reason") == [(5 * count, "checkpoint")]
        assert joiner.tick(30 * count + 299) == []


def test_a_create_event_is_not_shown_as_a_failed_attempt(pushed):
    joiner, (create, teardown) = LiveJoiner(), firewall(0, (CLIENT, 50_000), (SERVER, 443), 400, 900)
    assert joiner.feed(pushed(NFDUMP + create), 0) + joiner.tick(200) == []
    joiner.feed(pushed(NFDUMP + teardown), 200)
    assert rows(joiner.tick(4000)[0], "src_bytes", "dst_bytes") == [(400, 900)]


def test_a_firewalls_failed_attempts_do_not_wait_for_a_teardown_that_has_come(pushed):
    joiner = LiveJoiner()
    joiner.feed(pushed(NFDUMP + "".join(firewall(0, (CLIENT, 50_000), (SERVER, 23), 0, 0))), 0)
    assert rows(joiner.tick(700)[0], "src_bytes", "dst_bytes") == [(0, 0)]


def test_zeek_snapshots_are_checkpoints_of_the_flow_in_the_conn_log(pushed):
    joiner = LiveJoiner()
    (shown,) = joiner.feed(pushed(zeek("open_conn", (50_001, 1), (50_001, 2))), 0)
    assert rows(shown, "src_bytes", "end_reason") == [(1600, "checkpoint")]
    final = pushed(zeek("conn", (50_001, 3)))
    assert (joiner.feed(final, 0), joiner.held) == ([final], None)


def test_the_records_that_wait_are_bounded_and_none_is_lost(pushed, monkeypatch):
    monkeypatch.setattr(live, "MOST_HELD", 50)
    joiner = LiveJoiner()
    given = joiner.feed(pushed(NFDUMP + "".join(scan(range(1, 201)))), 0)
    assert len(joiner.held) == 50
    assert pc.sum(pa.concat_tables(ended(given + joiner.tick(5000)))["dst_packets"]).as_py() == 200


@pytest.mark.parametrize("stated", [{"sides": [["src_ip", "time"]], "sums": ["src_ip"]}, {"idle": "NaN"}, {"sums": 1}])
def test_a_batch_that_describes_itself_wrongly_is_still_scored(pushed, saved, stated):
    batch = pushed(NFDUMP + "".join(scan([80])))
    partial = json.dumps(json.loads(batch.schema.metadata[b"flowglass.partial"]) | stated)
    batch = batch.replace_schema_metadata({"flowglass.partial": partial, "flowglass.coverage": '{"sampling": [0]}'})
    joiner = LiveJoiner()
    given = joiner.feed(read_batch(saved(as_parquet(batch)))[0], 0) + joiner.tick(5000)
    assert pc.sum(pa.concat_tables(ended(given))["nfdump:ibyt"]).as_py() in (40, 80)
