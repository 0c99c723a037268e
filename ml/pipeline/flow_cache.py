"""What live scoring remembers about single flows, so that none is counted twice."""

import numpy as np

from ml.flows.records import join

CAPACITY = 1_000_000
_KEPT_OPEN, _KEPT_ENDED = 3600.0, 6 * 3600.0
_EXPIRE_EVERY = 60.0

ENTRY = np.dtype([("row", "i8"), ("serial", "i8"), ("touched", "f8"), ("score", "f4")])
"""`row` is -1 while the flow is open, and `serial` is its incident's, or 0."""


class FlowStateCache:
    """Entries by flow id.

    A flow that was first seen at its end has its row as its id. Any other has a negative hash of its identity.
    """

    def __init__(self) -> None:
        self._ids, self._entries = np.empty(0, np.int64), np.empty(0, ENTRY)
        self._expired = -np.inf

    def __len__(self) -> int:
        return len(self._ids)

    @property
    def room(self) -> int:
        """How many more open flows can be followed. An open flow is never pushed out, or its end would count anew."""
        return max(CAPACITY // 2 - int(np.sum(self._entries["row"] < 0)), 0)

    def get(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Copies of the entries, with blank ones for unknown ids, and which were known."""
        at, known = self._find(ids)
        entries = np.zeros(len(ids), ENTRY)
        entries["row"] = ids.clip(-1)
        entries[known] = self._entries.take(at[known])
        return entries, known

    def put(self, ids: np.ndarray, now: float, **fields: np.ndarray) -> None:
        """Set some fields of the entries with these distinct ids."""
        entries = self.get(ids)[0]
        for name, values in fields.items():
            entries[name] = values
        order = np.argsort(ids)
        ids, entries = ids[order], entries.take(order)
        entries["touched"] = now
        at, known = self._find(ids)
        self._entries[at[known]] = entries[known]
        if not known.all():
            merged = np.insert(np.arange(len(self)), at[~known], len(self) + np.arange(np.count_nonzero(~known)))
            self._ids = np.concatenate([self._ids, ids[~known]])[merged]
            self._entries = join([self._entries, entries.compress(~known)]).take(merged)

    def open_incidents(self) -> list[int]:
        """The serials of the incidents that open flows belong to."""
        return np.unique(self._entries["serial"][self._entries["row"] < 0]).tolist()

    def expire(self, now: float, kept_from: float = np.inf) -> bool:
        """Forget old entries if that is due, and say whether it was. Rows from `kept_from` on are never old."""
        if len(self) <= CAPACITY and abs(now - self._expired) < _EXPIRE_EVERY:
            return False
        self._expired = now
        is_open, age = self._entries["row"] < 0, now - self._entries["touched"]
        kept = np.flatnonzero((age < np.where(is_open, _KEPT_OPEN, _KEPT_ENDED)) | (self._entries["row"] >= kept_from))
        if len(kept) > CAPACITY:
            worth = np.where(is_open, np.inf, -age)[kept]
            kept = np.sort(kept[np.argpartition(-worth, CAPACITY * 3 // 4)[: CAPACITY * 3 // 4]])
        self._ids, self._entries = self._ids[kept], self._entries.take(kept)
        return True

    def _find(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Searching in order keeps the table in the processor's cache.
        order, at = np.argsort(ids), np.empty(len(ids), np.int64)
        at[order] = np.searchsorted(self._ids, ids[order])
        known = at < len(self)
        known[known] = self._ids[at[known]] == ids[known]
        return at, known
