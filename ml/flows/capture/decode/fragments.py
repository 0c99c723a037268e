"""Give each IP fragment the flow of its datagram's first part, without reassembling anything."""

import numpy as np

from ml.flows.capture.records import ORPHAN, PACKET, SECOND
from ml.runtime.jit import Record, kernel, step

LIFETIME = 30 * SECOND
_REMEMBERED = 1 << 14
_WAITING = 1024
_FLOOD_SPAN = 2 * SECOND
"""Fragments that fill the waiting list this quickly are a flood, so those pushed out go on as flows with port 0."""


class FragmentTracker:
    """Remembers recent first fragments, and holds back the fragments that arrive before their first."""

    def __init__(self, skipped: np.ndarray) -> None:
        self._skipped = skipped
        self._firsts = np.zeros(_REMEMBERED, PACKET)
        self._waiting = np.zeros(_WAITING, PACKET)
        self._held = np.zeros(2, np.int64)  # How many are waiting, and how many ever did.

    def join(self, packets: np.ndarray) -> np.ndarray:
        if not (packets["datagram"].any() or packets["carrier"].any()):
            return packets
        joined = np.empty(len(packets) + _WAITING, PACKET)
        return joined[: _join(packets, self._firsts, self._waiting, self._held, joined, self._skipped)]

    def finish(self) -> None:
        """Count the fragments that are still waiting as skipped."""
        self._skipped[ORPHAN] += self._held[0]
        self._held[:], self._waiting["datagram"] = 0, 0


@kernel
def _join(
    packets: np.ndarray,
    firsts: np.ndarray,
    waiting: np.ndarray,
    held: np.ndarray,
    joined: np.ndarray,
    skipped: np.ndarray,
) -> int:
    count = 0
    for index in range(len(packets)):
        joined[count] = packets[index]
        packet = joined[count]
        if packet.trailing and not _copy_flow_key(packet, firsts):
            place = held[1] % _WAITING
            if not waiting[place].datagram:
                held[0] += 1
            elif abs(packet.time - waiting[place].time) <= _FLOOD_SPAN:
                joined[count] = waiting[place]
                count += 1
            else:
                skipped[ORPHAN] += 1
            waiting[place] = packets[index]
            held[1] += 1
            continue
        count += 1
        for datagram in (0 if packet.trailing else packet.datagram, packet.carrier):
            if datagram == 0:
                continue
            place = (datagram >> 1) % _REMEMBERED
            firsts[place] = packet
            firsts[place].datagram = datagram
            for turn in range(held[1], held[1] + _WAITING if held[0] else 0):
                early = waiting[turn % _WAITING]
                if early.datagram == datagram and _copy_flow_key(early, firsts):
                    joined[count] = early
                    count, early.datagram = count + 1, 0
                    held[0] -= 1
    return count


@step
def _copy_flow_key(fragment: Record, firsts: np.ndarray) -> bool:
    first = firsts[(fragment.datagram >> 1) % _REMEMBERED]
    if first.datagram != fragment.datagram or abs(fragment.time - first.time) > LIFETIME:
        return False
    fragment.key, fragment.reply, fragment.sender, fragment.ttl = first.key, first.reply, first.sender, first.ttl
    if first.carrier == fragment.datagram:  # The inner headers already gave the whole length.
        fragment.payload = 0
    return True
