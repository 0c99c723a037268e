"""Follows one rule over a stream of records, in bounded memory.

A key's state is stored with its newest record, so the findings do not depend on how the stream is
cut into batches. Records are dropped at fixed counts, so neither does what is kept.
"""

import numpy as np

from ml.detection.rules.rule import Condition, Rule
from ml.detection.rules.windows import Windows
from ml.flows.hash_keys import group, number
from ml.flows.records import RECORD, join, time_reached
from ml.runtime.kernels import kernel

CAPACITY = 120_000
_EVICT_EVERY = 65_536
_GRACE = 30.0
_BURST = 5.0
_MEMORY = 3600.0
_CONTINUES, _MATCHES = 1, 2
_MOST_CELLS = 1 << 20

_STATE = np.dtype(
    [
        ("since", "f8"),  # when the key came into use
        ("until", "f8"),  # the key's flows are reported until this time,
        ("left", "i4"),  # for at most this many more flows
        ("hits", "i4"),  # windows that have shown the attack
        ("ordinal", "i8"),  # the key's flows before this one
    ]
)


class RuleTracker:
    """The recent records under each of a rule's keys."""

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self._log, self._states = np.empty(0, RECORD), np.empty(0, _STATE)
        self._keys, self._reported = np.empty(0, np.uint64), np.empty(0, bool)
        # Ends are read for every record at every step, which is several times quicker from an array of their own.
        self._ends = np.empty(0)
        self._used = self._taken = 0
        self._memory = max(_MEMORY, *(spec.longest / 2 for spec in rule.windows))
        # How old a record may be and still matter, by how many newer ones its key has. Twice a window is kept, so that
        # a match can reach back to where the attack began.
        self._useful_age = np.zeros(2 * max(spec.size for spec in rule.windows) + 1)
        for spec in rule.windows:
            ages = self._useful_age[: 2 * spec.size]
            np.maximum(ages, 2 * spec.longest, out=ages)

    def __len__(self) -> int:
        return self._used

    def add(self, records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Take selected records; return those, new or earlier, that have become part of an attack, and their scores."""
        if not len(records):
            return records, np.empty(0, np.float32)
        cuts = range(_EVICT_EVERY - self._taken % _EVICT_EVERY, len(records), _EVICT_EVERY)
        found, scores = zip(*map(self._add, np.split(records, cuts)), strict=True)
        return join(list(found)), np.concatenate(scores)

    def _add(self, records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first = self._append(records)
        log, states = self._log[: self._used], self._states[: self._used]
        order, bounds, ends = self._grouped(first)
        depths, ordinals = _extend_history(order, bounds, first, ends, states, self._memory)

        levels, sizes = np.zeros(len(order), np.int8), np.zeros(len(order), np.int32)
        reportable = np.full(self._used, self.rule.reportable_in_window is None)
        for spec in self.rule.windows:
            due = _window_ends(ordinals, depths, ends, spec.size, float(spec.shortest), float(spec.longest))
            for part in np.array_split(due, len(due) * spec.size // _MOST_CELLS + 1):
                windows = Windows(log, states, order, depths, part, spec.size)
                for level, conditions in ((_CONTINUES, self.rule.conditions), (_MATCHES, self.rule.onset)):
                    windows = _meeting(conditions, windows)
                    if self.rule.reportable_in_window and level == _CONTINUES and len(windows):
                        reportable[windows.index[self.rule.reportable_in_window(windows)]] = True
                    better = windows.places[levels[windows.places] < level]
                    levels[better], sizes[better] = level, spec.size

        hits = _report(order, depths, first, ends, levels, sizes, states, reportable, self._reported)
        matched = np.flatnonzero(hits)
        found, scores = log.take(order[matched]), (1 - 0.3 / np.sqrt(hits[matched])).astype(np.float32)
        self._taken += len(records)
        if self._taken % _EVICT_EVERY == 0:
            self._evict()
        if self.rule.reportable:
            kept = self.rule.reportable(found)
            return found.compress(kept), scores[kept]
        return found, scores

    def _grouped(self, first: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The records of the keys that occur from `first` on: their order, each key's bounds, and their end times."""
        numbers, count = number(self._keys[: self._used], first)
        order, bounds = group(numbers, count)
        ends = self._ends.take(order)
        if not np.isin(np.flatnonzero(np.diff(ends) < -self._memory) + 1, bounds).all():
            # A key's time ran far backwards. Each period is followed apart, so that a wrong clock resets nothing.
            by_time = np.lexsort((ends, numbers[order]))
            breaks = (np.diff(ends[by_time]) > self._memory) | (np.diff(numbers[order]) != 0)
            numbers[order[by_time]] = np.append(0, np.cumsum(breaks))
            order, bounds = group(numbers, int(breaks.sum()) + 1)
            ends = self._ends.take(order)
        return order, bounds, ends

    def _append(self, records: np.ndarray) -> int:
        first, self._used = self._used, self._used + len(records)
        if self._used > len(self._log):
            self._log, self._states, self._keys, self._ends, self._reported = (
                _with_room(array[:first], 2 * self._used) for array in self._arrays
            )
        self._log.view(f"V{RECORD.itemsize}")[first : self._used] = records.view(f"V{RECORD.itemsize}")
        self._keys[first : self._used], self._ends[first : self._used] = self.rule.key(records), records["end"]
        self._reported[first : self._used] = False
        return first

    @property
    def _arrays(self) -> tuple[np.ndarray, ...]:
        return self._log, self._states, self._keys, self._ends, self._reported

    def _evict(self) -> None:
        """Drop what no window can use. If that is not enough, the keys seen least and longest ago go."""
        order, bounds, ends = self._grouped(0)
        now = time_reached(self._ends[max(self._used - _EVICT_EVERY // 16, 0) : self._used])
        useful, kept, idle = _useful(order, bounds, ends, self._useful_age, now, self._memory)
        if kept.sum() > CAPACITY:
            # A flood of forged sources makes keys of one flow each, which must not push out a slow attack.
            ranked = np.argsort((idle + 1) / np.clip(kept, 1, 16) ** 2)
            spared = np.zeros(len(kept), bool)
            spared[ranked[np.cumsum(kept[ranked]) <= CAPACITY]] = True
            useful[order[~np.repeat(spared, np.diff(bounds))]] = False
        index = np.flatnonzero(useful)
        for array in self._arrays:
            _compact(array.view(np.uint8 if array.itemsize == 1 else np.uint64).reshape(len(array), -1), index)
        self._used = len(index)


def _with_room(array: np.ndarray, room: int) -> np.ndarray:
    larger = np.empty(room, array.dtype)
    larger[: len(array)].view(np.uint8)[:] = array.view(np.uint8)
    return larger


def _meeting(conditions: tuple[Condition, ...], windows: Windows) -> Windows:
    for condition in conditions:
        if len(windows):
            windows = windows.where(condition(windows))
    return windows


@kernel
def _compact(rows: np.ndarray, kept: np.ndarray) -> None:
    """Move some rows, given in rising order, to the front."""
    for to in range(len(kept)):
        for column in range(rows.shape[1]):
            rows[to, column] = rows[kept[to], column]


@kernel
def _extend_history(
    order: np.ndarray, bounds: np.ndarray, first: int, ends: np.ndarray, states: np.ndarray, memory: float
) -> tuple[np.ndarray, np.ndarray]:
    """Extend each key's past to its new records. Return how many usable records precede each, and the new ordinals."""
    depths, ordinals = np.empty(len(order), np.int64), np.full(len(order), -1, np.int64)
    for key in range(len(bounds) - 1):
        for at in range(bounds[key], bounds[key + 1]):
            state = states[order[at]]
            if order[at] >= first:
                if at == bounds[key] or ends[at] - ends[at - 1] > memory:
                    state["since"], state["ordinal"] = ends[at], 0
                else:
                    before = states[order[at - 1]]
                    state["since"], state["ordinal"] = before["since"], before["ordinal"] + 1
                ordinals[at] = state["ordinal"]
            depths[at] = min(at - bounds[key], state["ordinal"])
    return depths, ordinals


@kernel
def _window_ends(
    ordinals: np.ndarray, depths: np.ndarray, ends: np.ndarray, size: int, shortest: float, longest: float
) -> np.ndarray:
    """Where windows end that are to be judged: closely spaced while a key is young, then overlapping by half."""
    due = np.empty(len(ordinals), np.int64)
    count = 0
    for at in range(len(ordinals)):
        beyond = ordinals[at] + 1 - size
        if beyond < 0 or depths[at] + 1 < size or not shortest <= abs(ends[at] - ends[at + 1 - size]) <= longest:
            continue
        if beyond % max(size // 8 if beyond < size else size // 2, 1) == 0:
            due[count] = at
            count += 1
    return due[:count]


@kernel
def _report(
    order: np.ndarray,
    depths: np.ndarray,
    first: int,
    ends: np.ndarray,
    levels: np.ndarray,
    sizes: np.ndarray,
    states: np.ndarray,
    reportable: np.ndarray,
    reported: np.ndarray,
) -> np.ndarray:
    """For each record that is newly reported, how many windows had shown the attack by then; 0 for the others."""
    hits = np.zeros(len(order), np.int32)
    for at in range(len(order)):
        if order[at] < first:
            continue
        until, left, count = -np.inf, 0, 0
        if depths[at]:
            before = states[order[at - 1]]
            until, left, count = before["until"], max(before["left"] - 1, 0), before["hits"]
        if ends[at] > until + _MEMORY:
            count = 0
        begin = at if left and ends[at] <= until else at + 1
        if levels[at] == _MATCHES or (levels[at] == _CONTINUES and count):
            size = sizes[at]
            begin = at + 1 - size
            # A burst can complete a window that opens with a few old and harmless flows.
            for member in range(begin + 1, begin + size // 3 + 1):
                if ends[member] - ends[member - 1] > max(3 * (ends[at] - ends[member]), _BURST):
                    begin = member
            span = abs(ends[at] - ends[begin])
            # Earlier flows belong to the attack if they came at much the same pace.
            while at - begin < min(depths[at], 2 * size - 1) and ends[begin] - ends[begin - 1] <= span / 4:
                begin -= 1
            until, left, count = max(until, ends[at] + max(span, _GRACE)), max(left, 2 * size), count + 1
        state = states[order[at]]
        state["until"], state["left"], state["hits"] = until, left, count
        for member in range(begin, at + 1):
            if reportable[order[member]] and not reported[order[member]]:
                reported[order[member]], hits[member] = True, count
    return hits


@kernel
def _useful(
    order: np.ndarray, bounds: np.ndarray, ends: np.ndarray, ages: np.ndarray, now: float, memory: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which records a later window could use, and for each key how many those are and how long it has been idle."""
    useful = np.zeros(len(order), np.bool_)
    kept, idle = np.zeros(len(bounds) - 1, np.int64), np.zeros(len(bounds) - 1)
    for key in range(len(kept)):
        newest = bounds[key + 1] - 1
        idle[key] = abs(now - ends[newest])
        if now - ends[newest] <= memory:
            for at in range(newest, max(bounds[key] - 1, newest + 1 - len(ages)), -1):
                if at < newest and now - ends[at] > ages[newest - at]:
                    break
                useful[order[at]] = True
                kept[key] += 1
    return useful, kept, idle
