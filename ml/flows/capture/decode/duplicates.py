"""Drop the extra copies of a packet that a mirror port, or a capture at several points of one path, delivers.

A copy has the same addresses, IP identifier, transport header and content as a packet just before it. Its hardware
addresses, VLAN tags and TTL may differ. A retransmission has another identifier or comes much later. A flood of
identical packets begins as copies do, but goes on, so the packets that were dropped are put back once it does.
"""

import numpy as np

from ml.flows.capture.records import DUPLICATE, PACKET, SECOND, layout
from ml.flows.records import join
from ml.flows.table import ARP, FIN, ICMPV6, SYN, TCP
from ml.runtime.byte_buffers import i64, mix, u8
from ml.runtime.jit import Record, int64, kernel, step

MILLISECOND = SECOND // 1000
# How long after its original a copy may come. The less it takes for a sender to look like a mirror, the shorter.
_OTHER_PATH_DELAY, _SAME_PATH_DELAY, _DOUBTFUL_DELAY = 10 * MILLISECOND, 5 * MILLISECOND, MILLISECOND
_REMEMBERED_FOR = 100 * MILLISECOND
_MOST_COPIES = 15  # Windows' pktmon logs a packet at every driver that it passes.
_MOST_HOPS = 4
_TRUSTED_FOR = 64
"""For this many packets after a certain copy, a packet that hosts often repeat is taken for a copy too."""
_SETS, _WAYS, _KEPT_COPIES = 1 << 11, 4, 1 << 10
_MIRRORED, _TOP_SCORE, _COPY_SCORE = 56, 64, 3
"""Each copy raises a score and each other packet lowers it by one, so it stays high only while many are copied."""

# What a sender is known to do: send once, repeat a frame exactly, or repeat it with other link headers or TTLs.
_ONCE, _REPEATS, _VARIES = range(3)
_ORIGINAL = layout(fingerprint="i8", time="i8", newest_copy="i8", path="u4", ttl="u1", copies="u1", sender="u1")
_COPY = layout(packet=PACKET, previous="i8")
_STATE = layout(copies="i8", trusted_for="i8", mirror_score="i8", last_kept="i8")


class DuplicateFilter:
    """Its result does not depend on how the packets are divided among calls."""

    def __init__(self, skipped: np.ndarray) -> None:
        self._skipped = skipped
        self._state = np.zeros(1, _STATE)
        self._state["trusted_for"] = 1  # A mirror port's capture may begin with such a packet.
        self._originals = np.zeros(_SETS * _WAYS, _ORIGINAL)
        self._copies = np.zeros(_KEPT_COPIES, _COPY)

    def without_copies(self, packets: np.ndarray) -> np.ndarray:
        """Overwrites `packets`, because most have no copy and then stay where they are."""
        memory = (self._state, self._originals, self._copies, self._skipped)
        index, count = _filter(packets, 0, 0, *memory)
        if index < len(packets):  # Copies from earlier calls are being put back, and need room.
            packets = join([packets[:count], np.zeros(_KEPT_COPIES, PACKET), packets[index:]])
            _, count = _filter(packets, count + _KEPT_COPIES, count, *memory)
        return packets[:count]


@step
def add_fingerprint(data: np.ndarray, at: int, end: int, size: int, packet: Record) -> None:
    """Hash what no switch or router changes. The IP payload begins at `at` and has `size` bytes on the wire."""
    key = packet.key
    hosts = mix(mix(key.src_high, key.src_low) + key.dst_high, key.dst_low)
    digest = mix(hosts + packet.fingerprint, size << 32 | int64(packet.identifier) << 16 | int64(key.protocol))
    is_tcp = key.protocol == TCP and not packet.trailing
    whole = int64(packet.header) if is_tcp else size
    # A tag leaves less of a frame within the snap length, so little is used of one that was cut.
    length = min(whole, 48) if at + whole <= end else min(end - at, 16)
    for place in range(at, at + length - 7, 8):
        digest = mix(digest, i64(data, place))
    for place in range(at + (length & ~7), at + length):
        digest = mix(digest, u8(data, place))
    if whole > length and at + whole <= end:
        digest = mix(mix(digest, i64(data, at + whole - 16)), i64(data, at + whole - 8))
    packet.fingerprint = digest


@kernel
def _filter(
    packets: np.ndarray,
    first: int,
    count: int,
    states: np.ndarray,
    originals: np.ndarray,
    copies: np.ndarray,
    skipped: np.ndarray,
) -> tuple[int, int]:
    """Move the kept packets from `first` on up to the `count` before them. Return where it stopped, and their count."""
    state = states[0]
    for index in range(first, len(packets)):
        packet = packets[index]
        original = originals[_place(originals, packet.fingerprint)]
        delay = abs(packet.time - original.time)
        if original.fingerprint != packet.fingerprint or delay > _REMEMBERED_FOR:
            original.fingerprint, original.path, original.sender = packet.fingerprint, packet.path, _ONCE
        elif _is_copy(state, original, packet, delay):
            copy = copies[state.copies % _KEPT_COPIES]
            copy.packet, copy.previous = packet, original.newest_copy
            original.newest_copy, original.copies = state.copies, original.copies + 1
            state.copies, state.mirror_score = state.copies + 1, min(state.mirror_score + _COPY_SCORE, _TOP_SCORE)
            skipped[DUPLICATE] += 1
            continue
        elif not _follows_mirrored(state, original, copies, delay):
            if first == 0 and count + original.copies > index:
                return index, count
            original.sender = max(int64(original.sender), _REPEATS if packet.path == original.path else _VARIES)
            restored = _put_back(state, original, copies, packets, count)
            skipped[DUPLICATE] -= restored
            count, state.mirror_score = count + restored, state.mirror_score - _COPY_SCORE * restored
        original.time, original.ttl, original.copies, original.newest_copy = packet.time, packet.ttl, 0, -1
        if count < index:
            packets[count] = packet
        count, state.last_kept, state.trusted_for = count + 1, packet.time, state.trusted_for - 1
        state.mirror_score = max(state.mirror_score - 1, 0)
    return len(packets), count


@step
def _place(originals: np.ndarray, fingerprint: int) -> int:
    """Where this fingerprint is, or else the oldest of the places where it may be."""
    first = oldest = (fingerprint >> 20 & (_SETS - 1)) * _WAYS
    for place in range(first, first + _WAYS):
        if originals[place].fingerprint == fingerprint:
            return place
        if originals[place].time < originals[oldest].time:
            oldest = place
    return oldest


@step
def _is_copy(state: Record, original: Record, packet: Record, delay: int) -> bool:
    if original.copies >= _MOST_COPIES or original.sender == _VARIES:
        return False
    if packet.path != original.path:
        return delay <= _OTHER_PATH_DELAY and abs(int64(packet.ttl) - int64(original.ttl)) <= _MOST_HOPS
    longest = _SAME_PATH_DELAY if packet.identifier and not original.copies else _DOUBTFUL_DELAY
    if original.sender == _REPEATS or delay > longest:
        return False
    if not _is_often_repeated(packet):
        state.trusted_for = _TRUSTED_FOR
    elif state.trusted_for >= 0:
        state.trusted_for = max(state.trusted_for, 1)
    return state.trusted_for >= 0


@step
def _follows_mirrored(state: Record, original: Record, copies: np.ndarray, delay: int) -> bool:
    """Whether a repeat comes well after the copies of its original, in a capture that copies most other packets too."""
    if state.mirror_score < _MIRRORED or delay <= _SAME_PATH_DELAY or original.copies == 0:
        return False
    return abs(copies[original.newest_copy % _KEPT_COPIES].packet.time - original.time) <= _DOUBTFUL_DELAY


@step
def _is_often_repeated(packet: Record) -> bool:
    """Hosts repeat ACKs, resets, ARP and announcements at once, and only an identifier could tell those from copies."""
    key = packet.key
    if packet.identifier > 1:  # Senders that do not count their packets leave it at 0 or 1.
        return False
    if key.protocol == TCP:
        return packet.payload == 0 and not packet.flags & (SYN | FIN)
    is_discovery = key.protocol == ICMPV6 and key.src_port >= 130
    return key.protocol == ARP or is_discovery or is_to_group(key)


@step
def is_to_group(key: Record) -> bool:
    """Whether the destination is a multicast or broadcast address."""
    return key.dst_low >> 28 >= 14 if key.version == 4 else key.dst_high >> 56 == -1


@step
def _put_back(state: Record, original: Record, copies: np.ndarray, kept: np.ndarray, at: int) -> int:
    """Write the copies that the sender itself turns out to have made, oldest first. Return how many there are."""
    count, number = 0, original.newest_copy
    while number >= max(state.copies - _KEPT_COPIES, 0):
        copy = copies[number % _KEPT_COPIES]
        if original.sender == _VARIES or copy.packet.path == original.path:
            for place in range(at + count, at, -1):
                kept[place] = kept[place - 1]
            kept[at] = copy.packet
            kept[at].time, kept[at].put_back = max(copy.packet.time, state.last_kept), True
            count += 1
        number = copy.previous
    return count
