"""The identity columns of finished flows: times, addresses as text, ports and Community IDs."""

import base64

import numpy as np
import pyarrow as pa

from ml.flows.capture.decode.decoder import SCTP
from ml.flows.capture.meter.arrow_arrays import numbers, strings
from ml.flows.table import ARP, ICMP, ICMPV6, IDENTITY, TCP, UDP
from ml.runtime.byte_buffers import u32
from ml.runtime.jit import Record, int64, kernel, step

WITH_PORTS = (TCP, UDP, SCTP, ICMP, ICMPV6)
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)
_COLON, _DOT, _ZERO = b":.0"
_LONGEST_ADDRESS = 39
_ID_LENGTH = 30
_WORD = 0xFFFFFFFF


def identity_columns(flows: np.ndarray) -> dict[str, pa.Array]:
    time = numbers(flows["first"], np.int64).view(IDENTITY["time"].type)
    return {"time": time, **key_columns(np.ascontiguousarray(flows["key"]))}


def key_columns(keys: np.ndarray) -> dict[str, pa.Array]:
    has_ports = np.isin(keys["protocol"], WITH_PORTS)
    return {
        "src_ip": _addresses(keys, server=False),
        "src_port": numbers(keys["src_port"], np.int32, has_ports),
        "dst_ip": _addresses(keys, server=True),
        "dst_port": numbers(keys["dst_port"], np.int32, has_ports),
        "protocol": numbers(keys["protocol"], np.int32),
        "community_id": community_ids(keys),
    }


def _addresses(keys: np.ndarray, server: bool) -> pa.Array:
    text, offsets = np.empty(len(keys) * _LONGEST_ADDRESS, np.uint8), np.zeros(len(keys) + 1, np.int32)
    _format_addresses(keys, server, text, offsets)
    return strings(text[: offsets[-1]].copy(), offsets)


def community_ids(keys: np.ndarray) -> pa.Array:
    # A spare zero byte after each digest lets one call encode them all; padding then replaces its character.
    digests = np.zeros((len(keys), 21), np.uint8)
    _hash_keys(keys, np.empty(64, np.uint8), np.empty(80, np.int64), digests)
    text = np.empty((len(keys), _ID_LENGTH), np.uint8)
    text[:, 2:] = np.frombuffer(base64.b64encode(digests.tobytes()), np.uint8).reshape(-1, _ID_LENGTH - 2)
    text[:, [0, 1, -1]] = list(b"1:=")
    return strings(text, np.arange(len(keys) + 1) * _ID_LENGTH, (keys["protocol"] != ARP) & (keys["protocol"] != 0))


@kernel
def _format_addresses(keys: np.ndarray, server: bool, text: np.ndarray, offsets: np.ndarray) -> None:
    for index in range(len(keys)):
        key, at = keys[index], int64(offsets[index])
        high, low = (key.dst_high, key.dst_low) if server else (key.src_high, key.src_low)
        offsets[index + 1] = format_ipv4(text, at, low) if key.version == 4 else format_ipv6(text, at, high, low)


@step
def format_ipv4(text: np.ndarray, at: int, address: int) -> int:
    for shift in (24, 16, 8, 0):
        octet = address >> shift & 255
        if octet >= 100:
            text[at], at = _ZERO + octet // 100, at + 1
        if octet >= 10:
            text[at], at = _ZERO + octet // 10 % 10, at + 1
        text[at], text[at + 1], at = _ZERO + octet % 10, _DOT, at + 2
    return at - 1


@step
def format_ipv6(text: np.ndarray, at: int, high: int, low: int) -> int:
    """RFC 5952: lower case, and the first of the longest runs of two or more zero groups left out."""
    gap_end, gap, run = -1, 1, 0
    for index in range(8):
        run = 0 if _group(high, low, index) else run + 1
        if run > gap:
            gap_end, gap = index, run
    for index in range(8):
        if gap_end - gap < index <= gap_end:
            if index == gap_end:
                text[at], text[at + 1], at = _COLON, _COLON, at + 2
            continue
        if index and index != gap_end + 1:
            text[at], at = _COLON, at + 1
        group = _group(high, low, index)
        for shift in (12, 8, 4, 0):
            if group >> shift or shift == 0:
                text[at], at = _HEX[group >> shift & 15], at + 1
    return at


@step
def _group(high: int, low: int, index: int) -> int:
    return (high if index < 4 else low) >> (48 - 16 * (index % 4)) & 0xFFFF


@kernel
def _hash_keys(keys: np.ndarray, block: np.ndarray, schedule: np.ndarray, digests: np.ndarray) -> None:
    """SHA-1, written out because a call to hashlib for each flow costs more than the rest of its row."""
    initial = (0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476, 0xC3D2E1F0)
    for index in range(len(keys)):
        _padded_message(keys[index], block)
        a, b, c, d, e = initial
        for turn in range(80):
            if turn < 16:
                word = u32(block, 4 * turn)
            else:
                word = _rotated(schedule[turn - 3] ^ schedule[turn - 8] ^ schedule[turn - 14] ^ schedule[turn - 16], 1)
            schedule[turn] = word
            if turn < 20:
                blend = (d ^ b & (c ^ d)) + 0x5A827999
            elif 40 <= turn < 60:
                blend = (b & c | d & (b | c)) + 0x8F1BBCDC
            else:
                blend = (b ^ c ^ d) + (0x6ED9EBA1 if turn < 40 else 0xCA62C1D6)
            a, b, c, d, e = (_rotated(a, 5) + blend + e + word) & _WORD, a, _rotated(b, 30), c, d
        final = (a, b, c, d, e)
        for part in range(5):
            _put(digests[index], 4 * part, final[part] + initial[part], 4)


@step
def _padded_message(key: Record, block: np.ndarray) -> None:
    """Community ID's input with seed 0, which always fits one block: the lower endpoint first, unless one-way."""
    unsigned = -1 << 63
    first = (key.src_high ^ unsigned, key.src_low ^ unsigned, int64(key.src_port))
    second = (key.dst_high ^ unsigned, key.dst_low ^ unsigned, int64(key.dst_port))
    if second < first and not key.one_way:
        first, second = second, first
    for place in range(64):
        block[place] = 0
    at = 2
    for high, low, _ in (first, second):
        if key.version == 6:
            at = _put(block, at, high ^ unsigned, 8)
        at = _put(block, at, low ^ unsigned, 8 if key.version == 6 else 4)
    at = _put(block, at, int64(key.protocol) << 8, 2)
    if key.protocol in WITH_PORTS:
        at = _put(block, at, first[2] << 16 | second[2], 4)
    block[at] = 0x80
    _put(block, 62, 8 * at, 2)


@step
def _put(target: np.ndarray, at: int, value: int, size: int) -> int:
    for place in range(size):
        target[at + place] = value >> 8 * (size - 1 - place) & 255
    return at + size


@step
def _rotated(word: int, bits: int) -> int:
    return (word << bits | word >> (32 - bits)) & _WORD
