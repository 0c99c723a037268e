"""What the detectors that read DNS and ping events share."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from ml.detection.contract import LEAD, Assessment
from ml.detection.traffic_batch import Events, Traffic
from ml.flows.hash_keys import key_of

_MOST_KEYS = 5000


class DnsLookup(NamedTuple):
    time: float
    connection: int
    client: str
    server: str
    name: str
    type: str | None
    status: str | None
    answers: list[str] | None
    request_bytes: int | None
    response_bytes: int | None
    detail: str | None


def rows(events: Events, *columns: str) -> Iterator[tuple[Any, ...]]:
    """Each event's time, connection, client and server, followed by these columns."""
    if not len(events):
        return iter(())
    values = (events[column].to_pylist() for column in ("src_ip", "dst_ip", *columns))
    return zip(events.seconds.tolist(), events.connection.tolist(), *values, strict=True)


def lookups(events: Events) -> Iterator[DnsLookup]:
    columns = ("name", "operation", "status", "answers", "request_bytes", "response_bytes", "detail")
    return (DnsLookup(*row) for row in rows(events, *columns) if all(row[2:5]))


def names_where(events: Events, choose: Callable[[pa.Array], pa.Array]) -> np.ndarray:
    """Which events have a chosen name. Names repeat, so each distinct one is judged once."""
    distinct, codes = events.encoded("name")
    return choose(pa.array(distinct, pa.string())).fill_null(False).to_numpy(zero_copy_only=False).take(codes)


def first_of_each(events: Events, chosen: np.ndarray, *columns: str) -> Events:
    """Of the chosen events, the first with each combination of values in these columns."""
    events = events.where(chosen)
    keys = key_of(*(events.encoded(column)[1] for column in columns))
    return events.take(np.sort(np.unique(keys, return_index=True)[1]))


def is_plain_dns(events: Events) -> np.ndarray:
    """Leaves out the local name services and further answers."""
    return events.have("detail", None)


class SeenBefore:
    """A set that forgets its older half when it is full."""

    def __init__(self, most: int) -> None:
        self._half = most // 2
        self._newer: set[int] = set()
        self._older: set[int] = set()

    def __contains__(self, item: Hashable) -> bool:
        return hash(item) in self._newer or hash(item) in self._older

    def add(self, item: Hashable) -> bool:
        """Returns whether the item is new."""
        key = hash(item)
        new = key not in self._newer and key not in self._older
        if len(self._newer) >= self._half:
            self._newer, self._older = set(), self._newer
        self._newer.add(key)
        return new


@dataclass
class Suspect:
    """What has been seen of one possible attack."""

    first: float = np.inf
    last: float = -np.inf
    flow_keys: list[int] = field(default_factory=list)
    """Those that no assessment has carried yet."""
    reported: bool = False
    """Whether it has been an incident, after which it cannot go back to being a lead."""
    key: str = ""
    """Its assessments' key, which has a time so that a later attack by the same host does not replace it."""

    def saw(self, time: float, flow_key: int) -> None:
        self.first, self.last = min(self.first, time), max(self.last, time)
        self.flow_keys.append(flow_key)

    def assessment(
        self, key: str, severity: str, title: str, evidence: str, sources: list[str], targets: list[str], **more: Any
    ) -> Assessment:
        self.reported |= severity != LEAD
        keys, self.flow_keys = np.unique(np.array(self.flow_keys, np.uint64)), []
        score = {LEAD: 0.4, "medium": 0.8, "high": 0.95}[severity]
        self.key = self.key or f"{key} {self.first:.0f}"
        times = self.first, self.last
        return Assessment(self.key, severity, score, title, evidence, sources, targets, *times, keys, **more)


S = TypeVar("S", bound=Suspect)


class Suspects(Generic[S]):
    """Suspects by key. They are forgotten after a pause, and the longest quiet one makes room for a new one."""

    def __init__(self, kind: Callable[[], S], pause: float, most: int = 20_000) -> None:
        self._kind, self._pause, self._most = kind, pause, most
        self._all: dict[Any, S] = {}
        self._changed: dict[Any, S] = {}

    def get(self, key: Hashable) -> S | None:
        return self._all.get(key)

    def touch(self, key: Hashable, time: float, flow_key: int) -> S:
        suspect = self._all[key] = self._changed[key] = self._all.pop(key, None) or self._kind()
        suspect.saw(time, flow_key)
        if len(self._all) > self._most:
            del self._all[next(iter(self._all))]
        return suspect

    def changed(self, traffic: Traffic) -> Iterator[tuple[Any, S]]:
        """Those touched since the last call. Call it once for each part."""
        changed, self._changed = self._changed, {}
        for key, suspect in changed.items():
            yield key, suspect
            del suspect.flow_keys[:-_MOST_KEYS]
        while self._all and self._all[key := next(iter(self._all))].last < traffic.now - self._pause:
            del self._all[key]
