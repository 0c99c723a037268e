"""Synthetic flows for tests, and a way to score them without a file."""

from datetime import UTC, datetime
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ml.correlation.incidents import worst_first
from ml.detection.settings import BehaviourSettings
from ml.events.table import SCHEMA as EVENT_SCHEMA
from ml.events.table import no_events
from ml.flows.coverage import Coverage
from ml.flows.receipt import Receipt
from ml.flows.table import ACK, COMMON, FIN, IDENTITY, PSH, RST, SYN, TCP, UDP
from ml.pipeline.files import Scoring
from ml.pipeline.live import LiveScoring

T0 = 1_750_000_000.137
TALK = SYN | ACK | PSH | FIN
NO_DATA = {"src_bytes": 0, "dst_bytes": 0, "duration": 0.0, "src_packets": 1}
UNANSWERED = NO_DATA | {"dst_packets": 0, "src_flags": SYN, "dst_flags": 0}
REFUSED = UNANSWERED | {"dst_packets": 1, "dst_flags": RST | ACK}
HALF_OPEN = UNANSWERED | {"dst_packets": 3, "dst_flags": SYN | ACK, "duration": 3.0}
HANDSHAKE = NO_DATA | {"src_packets": 4, "dst_packets": 2, "src_flags": SYN | ACK | FIN, "dst_flags": SYN | ACK | FIN}
DATAGRAM = {"protocol": UDP, "src_flags": 0, "dst_flags": 0, "src_packets": 1, "dst_packets": 1, "duration": 0.01}
LOST = DATAGRAM | {"dst_packets": 0, "dst_bytes": 0, "duration": 0.0}
SCHEMA = pa.schema(
    [(column.name, column.type) for column in COMMON.values() if column.name not in ("community_id", "group")]
)


def flows(at, src, dst, port, **given):
    """Ordinary TCP connections begun at these seconds, unless told otherwise. Any value may be one or many."""
    at = np.asarray(at, float)
    values = {
        "time": np.round((T0 + at) * 1e6).astype(np.int64),
        "src_ip": src,
        "src_port": 33000 + (np.arange(len(at)) + int(at.sum())) % 28000,
        "dst_ip": dst,
        "dst_port": port,
        "protocol": TCP,
        "duration": 0.2,
        "src_packets": 6,
        "dst_packets": 5,
        "src_bytes": 400,
        "dst_bytes": 3000,
        "src_flags": TALK,
        "dst_flags": TALK,
        "end_reason": "closed",
        "label": "benign",
    } | given

    def column(field):
        value = values[field.name]
        array = pa.array(value) if np.ndim(value) else pa.repeat(value, len(at))
        return array.cast(field.type, safe=False)

    return pa.table([column(field) for field in SCHEMA], schema=SCHEMA)


def hosts(prefix, numbers):
    """Addresses under a prefix of one, two or three octets."""
    numbers = np.asarray(numbers)
    octets = [pa.array(numbers >> 8 * shift & 255).cast(pa.string()) for shift in range(2 - prefix.count("."), -1, -1)]
    return pc.binary_join_element_wise(prefix, *octets, ".").to_numpy(zero_copy_only=False)


def together(*tables):
    return pa.concat_tables(tables).sort_by("time")


def changed(table, **columns):
    for name, value in columns.items():
        field = table.schema.field(name)
        array = pa.repeat(value, len(table)) if value is None or np.isscalar(value) else pa.array(value)
        table = table.set_column(table.schema.get_field_index(name), field, array.cast(field.type))
    return table


def without_flags(table):
    return changed(table, src_flags=None, dst_flags=None)


def one_sided(table):
    return changed(table, dst_packets=0, dst_bytes=0, dst_flags=0)


def whole_seconds(table):
    return changed(table, time=pc.floor_temporal(table["time"], unit="second"))


def one_way_records(table):
    """As NetFlow has it: a record for each direction."""
    replies = table.filter(pc.greater(table["dst_packets"], 0))
    other = {"src": "dst", "dst": "src"}
    swapped = replies.rename_columns([other.get(name[:3], name[:3]) + name[3:] for name in replies.schema.names])
    return one_sided(together(table, changed(swapped.select(table.schema.names), label="reply")))


class Stream:
    def __init__(self, table, size=50_000, events=None):
        self._events = [] if events is None else [events]
        self.table, self.size, self.receipt, self.fraction_read = table, size, Receipt(flows=len(table)), 0.0
        self.receipt.coverage = Coverage.of(table.schema)

    def take_events(self):
        return self._events.pop() if self._events else no_events()

    def __iter__(self):
        for at in range(0, len(self.table), self.size):
            self.fraction_read = at / len(self.table)
            yield self.table.slice(at, self.size)


def score(table, size=50_000, **options):
    """The scored flows and the incidents."""
    scoring = Scoring(Stream(table, size), **{"slim": True} | options)
    return pa.concat_tables(scoring), scoring.incidents


def events(table, kind, **given):
    """An event at the start of each flow. Any value may be one or a list."""
    values = {name: table[name] for name in IDENTITY if name in table.column_names} | {"kind": kind} | given

    def column(field):
        value = values.get(field.name)
        if isinstance(value, pa.ChunkedArray | pa.Array):
            return value.cast(field.type)
        if isinstance(value, list | np.ndarray):
            return pa.array(list(value), field.type)
        return pa.repeat(pa.scalar(value, field.type), len(table))

    return pa.table([column(field) for field in EVENT_SCHEMA], schema=EVENT_SCHEMA)


def scored_as_file(table, said=None, extra=(), **settings):
    scoring = Scoring(Stream(table, events=said), slim=True, extra=extra, behaviours=BehaviourSettings(**settings))
    scoring.flows = pa.concat_tables(scoring)
    return scoring


def scored_live(table, said=None, extra=(), steps=40, **settings):
    """As `scored_as_file`, with the flows and events fed in some steps of equal time as they end and happen."""
    live, found, batches = LiveScoring(behaviours=BehaviourSettings(**settings)), {}, []
    live.extra = extra
    ends = table["time"].cast("int64").to_numpy() / 1e6 + table["duration"].fill_null(0).to_numpy()
    times = np.empty(0) if said is None else said["time"].cast("int64").to_numpy() / 1e6
    both = np.append(ends, times)
    for since, until in pairwise(np.linspace(both.min() - 1, both.max() + 1, steps + 1)):
        own = None if said is None else said.filter((times > since) & (times <= until))
        batch, incidents = live.feed(
            table.filter((ends > since) & (ends <= until)), datetime.fromtimestamp(until, UTC), own
        )
        batches.append(batch)
        found |= {each.key: each for each in (*incidents, *live.leads)}
    incidents, leads = (
        [each for each in worst_first(list(found.values())) if each.lead == lead] for lead in (False, True)
    )
    return SimpleNamespace(
        flows=pa.concat_tables(batches),
        incidents=incidents,
        leads=leads,
        inferred_home=live.inferred_home,
        blind_spots=live.blind_spots(packets=False),
    )


class Oracle:
    """A model that calls each flow what its label says."""

    dialect = warning = with_habits = None

    def __init__(self, groups):
        self.groups = groups

    def take_in(self, batch):
        alert = pc.is_in(batch["label"], pa.array([*self.groups, "unknown"]))
        return lambda: pa.table(
            {
                "alert": alert,
                "score": pc.if_else(alert, 0.6, 0.1).cast(pa.float32()),
                "family": pc.if_else(alert, batch["label"], "benign"),
                "pathway": pc.if_else(alert, "trees", None),
            }
        )
