"""What live scoring remembers about single flows, so that none is counted twice."""

import numpy as np

from ml.flows.records import join

CAPACITY = 1_000_000
_KEPT_OPEN, _KEPT_ENDED = 3600.0, 6 * 3600.0
_TIDY_EVERY = 60.0

ENTRY = np.dtype(
    [
        ("row", "i8"),  # -1 while the flow is open
        ("seen", "u8"),  # the rules that have taken it
        ("serial", "i8"),  # its dossier, or 0
        ("touched", "f8"),
        ("score", "f4"),
        ("behaviour", "i4"),
    ]
)


class FlowStateCache:
    """Entries by ticket, for flows that were seen while open or that are in an incident.

    A flow that was first seen at its end has its row as its ticket. Any other has a negative hash of its identity.
    """

    def __init__(self) -> None:
        self._tickets, self._entries = np.empty(0, np.int64), np.empty(0, ENTRY)
        self._tidied = -np.inf

    def __len__(self) -> int:
        return len(self._tickets)

    @property
    def room(self) -> int:
        """How many more open flows can be followed. An open flow is never pushed out, or its end would count anew."""
        return max(CAPACITY // 2 - int(np.sum(self._entries["row"] < 0)), 0)

    def get(self, tickets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Copies of the entries, with blank ones for unknown tickets, and which were known."""
        at, known = self._find(tickets)
        entries = np.zeros(len(tickets), ENTRY)
        entries["row"] = tickets.clip(-1)
        entries[known] = self._entries.take(at[known])
        return entries, known

    def put(self, tickets: np.ndarray, entries: np.ndarray, now: float) -> None:
        """Store entries under distinct tickets."""
        order = np.argsort(tickets)
        tickets, entries = tickets[order], entries.take(order)
        entries["touched"] = now
        at, known = self._find(tickets)
        self._entries[at[known]] = entries[known]
        if not known.all():
            merged = np.insert(np.arange(len(self)), at[~known], len(self) + np.arange(np.count_nonzero(~known)))
            self._tickets = np.concatenate([self._tickets, tickets[~known]])[merged]
            self._entries = join([self._entries, entries.compress(~known)]).take(merged)

    def tidy(self, now: float) -> set[int] | None:
        """Now and then, forget old entries, and return the dossiers that open flows belong to."""
        if len(self) <= CAPACITY and abs(now - self._tidied) < _TIDY_EVERY:
            return None
        self._tidied = now
        is_open, age = self._entries["row"] < 0, now - self._entries["touched"]
        kept = np.flatnonzero(age < np.where(is_open, _KEPT_OPEN, _KEPT_ENDED))
        if len(kept) > CAPACITY:
            worth = np.where(is_open, np.inf, -age)[kept]
            kept = np.sort(kept[np.argpartition(-worth, CAPACITY * 3 // 4)[: CAPACITY * 3 // 4]])
        self._tickets, self._entries = self._tickets[kept], self._entries.take(kept)
        return set(np.unique(self._entries["serial"][is_open[kept]]).tolist())

    def _find(self, tickets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Searching in order keeps the table in the processor's cache.
        order, at = np.argsort(tickets), np.empty(len(tickets), np.int64)
        at[order] = np.searchsorted(self._tickets, tickets[order])
        known = at < len(self)
        known[known] = self._tickets[at[known]] == tickets[known]
        return at, known
