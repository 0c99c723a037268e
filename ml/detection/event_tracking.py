"""Parts for detectors that read a few events one by one: rows, bounded memory, and an attack's running totals."""

from collections import Counter, OrderedDict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ml.detection.contract import LEAD, Assessment
from ml.detection.incident_wording import count, duration
from ml.detection.traffic_batch import Events

DAY = 86_400.0
RANKS = {LEAD: 0, "low": 1, "medium": 2, "high": 3}
_SCORES = {LEAD: 0.4, "low": 0.6, "medium": 0.8, "high": 0.95}
_MOST_VALUES = 5000
_FEW_ROWS = 200


def event_rows(events: Events, *columns: str) -> Iterator[tuple]:
    """The time, connection key, client and server of each event that has both hosts, and then these columns."""
    if len(events):
        texts = (events[name].to_pylist() for name in ("src_ip", "dst_ip", *columns))
        rows = zip(events.seconds.tolist(), events.connection.tolist(), *texts, strict=True)
        yield from (row for row in rows if row[2] and row[3])


def distinct_rows(events: Events, *columns: str) -> Iterable[tuple]:
    """Combinations of these columns' values, each after the first and last time that it occurs. A few may repeat."""
    if len(events) < _FEW_ROWS:
        times = events.seconds.tolist() if len(events) else []
        return zip(times, times, *(events[name].to_pylist() for name in columns), strict=True)
    table = pa.table({name: events[name] for name in columns} | {"at": events.seconds})
    table = table.group_by(columns, use_threads=False).aggregate([("at", "min"), ("at", "max")])
    return zip(*(table[name].to_pylist() for name in ("at_min", "at_max", *columns)), strict=True)


def matching(events: Events, column: str, pattern: str) -> np.ndarray:
    """Which events have this pattern in a column, in any case. Each distinct text is searched once."""
    encoded = events[column].combine_chunks().dictionary_encode(null_encoding="encode")
    found = pc.match_substring_regex(encoded.dictionary, pattern, ignore_case=True).fill_null(False)
    return found.to_numpy(zero_copy_only=False)[encoded.indices.to_numpy()]


def account_name(account: str | None) -> str:
    """An account without its domain, which one client spells in several ways."""
    return (account or "").rpartition("\\")[2].partition("@")[0].lower()


def listed(values: Iterable[str], most: int = 3) -> str:
    """Such as "a, b, c and 4 more"."""
    names = list(values)
    shown = [*names[:most], f"{len(names) - most:,} more"] if len(names) > most else names
    return " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))


def one_or_count(values: Sequence[str] | Counter[str], noun: str) -> str:
    return next(iter(values)) if len(values) == 1 else count(len(values), noun)


def tally(counter: Counter, value: Hashable, times: int = 1) -> None:
    """Count a value, unless that would let the counter grow without bound."""
    if value in counter or len(counter) < _MOST_VALUES:
        counter[value] += times


class ExpiringMap:
    """Values that are forgotten some seconds after they were last put, or oldest first when there are too many."""

    def __init__(self, seconds: float, most: int = 50_000) -> None:
        self._seconds, self._most = seconds, most
        self._items: OrderedDict[Hashable, tuple[float, Any]] = OrderedDict()

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def get(self, key: Hashable, time: float) -> Any:
        put_at, value = self._items.get(key, (time, None))
        return value if time - put_at <= self._seconds else None

    def put(self, key: Hashable, time: float, value: Any = True) -> Any:
        self._items[key] = time, value
        self._items.move_to_end(key)
        if len(self._items) > self._most:
            self._items.popitem(last=False)
        return value

    def expire(self, now: float) -> None:
        while self._items and now - next(iter(self._items.values()))[0] > self._seconds:
            self._items.popitem(last=False)


@dataclass(eq=False)
class Activity:
    """The running totals of one attack."""

    key: str
    first: float
    last: float
    severity: str = LEAD
    sources: Counter[str] = field(default_factory=Counter)
    targets: Counter[str] = field(default_factory=Counter)
    details: Counter[Any] = field(default_factory=Counter)
    """What the detector wants to say of it, such as signatures or methods."""
    domains: Counter[str] = field(default_factory=Counter)
    flow_keys: set[int] = field(default_factory=set)

    def add(self, time: float, source: str | None, target: str, severity: str, flow_keys: Iterable[int] = ()) -> None:
        self.first, self.last = min(self.first, time), max(self.last, time)
        self.severity = max(self.severity, severity, key=RANKS.__getitem__)
        if source:
            tally(self.sources, source)
        tally(self.targets, target)
        self.flow_keys.update(islice(flow_keys, max(4 * _MOST_VALUES - len(self.flow_keys), 0)))

    @property
    def span(self) -> str:
        return "under a second" if self.last - self.first < 1 else duration(self.last - self.first)

    def assessment(self, title: str, evidence: str, technique: str | None = None) -> Assessment:
        """It carries only the flow keys that were added since the last one, but for a lead's, which nobody keeps."""
        sources, targets, domains = (
            [value for value, _ in each.most_common()] for each in (self.sources, self.targets, self.domains)
        )
        keys = np.fromiter(self.flow_keys, np.uint64)
        if self.severity != LEAD:
            self.flow_keys = set()
        verdict = self.key, self.severity, _SCORES[self.severity], title, evidence
        return Assessment(*verdict, sources, targets, self.first, self.last, keys, domains, technique=technique)


class Activities:
    """The attack that is going on under each name. After a pause, a new one begins."""

    def __init__(self, pause: float) -> None:
        self._open = ExpiringMap(pause, 10_000)
        self._changed: dict[Activity, Any] = {}

    def is_open(self, name: Hashable, time: float) -> bool:
        return self._open.get(name, time) is not None

    def at(self, name: Hashable, time: float) -> Activity:
        """The activity to add to, which counts as changed."""
        activity = self._open.get(name, time) or Activity(f"{name} {time}", time, time)
        self._changed[activity] = name
        return self._open.put(name, max(time, activity.last), activity)

    def take_changed(self, now: float) -> Iterable[tuple[Activity, Any]]:
        """Those that have changed since the last call, with their names."""
        self._open.expire(now)
        changed, self._changed = self._changed, {}
        return changed.items()
