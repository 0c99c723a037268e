"""What the first bytes of a payload show: which side sent it, and whether it stands for several datagrams."""

import numpy as np

from ml.flows.capture.records import CLIENT, SERVER, UNKNOWN_SIDE
from ml.runtime.byte_buffers import i64, u8, u16, u32
from ml.runtime.jit import Record, step

_DNS, _NTP, _SNMP = 53, 123, 161
_HTTP_RESPONSE = int.from_bytes(b"HTTP")
_HTTP_REQUESTS = tuple(int.from_bytes(word) for word in (b"GET ", b"POST", b"PUT "))
_SMALL_PROBE = 64
_WIREGUARD_DATA = 0x04000000
_SMALLEST_QUIC_SEGMENT, _LARGEST_UDP_PAYLOAD = 1200, 1472


@step
def segment_sender(data: np.ndarray, at: int, end: int) -> int:
    """The side that a TCP payload comes from, if it begins an HTTP message or a TLS handshake."""
    if at + 8 > end:
        return UNKNOWN_SIDE
    first = u32(data, at)
    if first >> 16 == 0x1603 and u8(data, at + 6) == 0:
        return CLIENT if u8(data, at + 5) == 1 else SERVER if u8(data, at + 5) == 2 else UNKNOWN_SIDE
    if first == _HTTP_RESPONSE and u16(data, at + 4) == 0x2F31:
        return SERVER
    return CLIENT if first in _HTTP_REQUESTS else UNKNOWN_SIDE


@step
def datagram_sender(data: np.ndarray, at: int, end: int, packet: Record) -> int:
    """The side that a UDP payload comes from. Scanners send from a service's port to pass firewalls."""
    port, size = packet.key.src_port, packet.payload
    if size == 0 or (port == _DNS and size < 12):
        return CLIENT
    if port == _DNS and at + 6 <= end:
        is_response, questions = u8(data, at + 2) >= 0x80, u16(data, at + 4)
        if questions == 1 or (is_response and questions == 0):
            return SERVER if is_response else CLIENT
        # Larger messages may be another protocol's, on DNS's port.
        return CLIENT if size < _SMALL_PROBE else UNKNOWN_SIDE
    if port == _NTP and at < end:
        mode = u8(data, at) & 7
        if mode == 3 or (mode < 6 and size < 48):
            return CLIENT
        return SERVER if mode == 4 else UNKNOWN_SIDE
    return CLIENT if port == _SNMP and at < end and u8(data, at) != 0x30 and size < _SMALL_PROBE else UNKNOWN_SIDE


@step
def datagram_size(data: np.ndarray, at: int, end: int) -> int:
    """The size of the QUIC or WireGuard datagrams that offload joined, or 0. Each repeats the first one's header."""
    if at + _SMALLEST_QUIC_SEGMENT + 8 > end:
        return 0
    is_known = u8(data, at) >> 6 == 1 or u32(data, at) == _WIREGUARD_DATA
    if not is_known or u32(data, at + 1) == u32(data, at + 2):
        return 0
    connection = i64(data, at) << 8  # QUIC encrypts part of the first byte.
    for size in range(_SMALLEST_QUIC_SEGMENT, min(_LARGEST_UDP_PAYLOAD, end - at - 8) + 1):
        if i64(data, at + size) << 8 == connection:
            return size
    return 0


@step
def announced_segment_size(data: np.ndarray, at: int, end: int) -> int:
    """The MSS among a SYN's options, or 0."""
    while at + 4 <= end and u8(data, at):
        if u16(data, at) == 0x0204:
            return u16(data, at + 2)
        at += 1 if u8(data, at) == 1 else max(u8(data, at + 1), 2)
    return 0
