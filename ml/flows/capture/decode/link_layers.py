"""Step over link layers and tunnel headers.

Each function takes the position of a header and the end of the captured bytes. It returns what follows, as an
EtherType or one of the negated skip reasons below, and where that begins.
"""

import numpy as np

from ml.flows.capture.records import BAD_LINK, CUT_OFF, NOT_IP
from ml.runtime.byte_buffers import i64, little16, mix, u8, u16, u32
from ml.runtime.jit import step

IPV4, IPV6, ARP_FRAME, ETHERNET = 0x0800, 0x86DD, 0x0806, 0x6558
NOTHING, SHORT = -NOT_IP, -CUT_OFF
ETHERNET_LINK, RAW_LINK, PFLOG_LINK, NFLOG_LINK = 1, 101, 117, 239
_COOKED_LINK, _COOKED_V2_LINK = 113, 276
_PPP, _PPPOE = 0x880B, 0x8864
_VLAN, _MPLS = (0x8100, 0x88A8, 0x9100, 0x9200), (0x8847, 0x8848)
_LLC = 4  # As in cooked captures. On Ethernet, any type up to 1500 is a length, and LLC follows.
_BARE_IP = 1 << 16


@step
def link_layer(data: np.ndarray, at: int, end: int, link: int, length: int) -> tuple[int, int]:
    """`length` is the frame's size on the wire."""
    if link == ETHERNET_LINK:
        return _labelled_ethernet(data, at, end, length)
    if link in (RAW_LINK, 12, 14, 228, 229):
        return _BARE_IP, at
    if link in (0, 108):  # Loopback. The address family's number differs between systems, so the IP version decides.
        return _BARE_IP, at + 4
    if link == _COOKED_LINK:
        return _typed(data, at + 14, at + 16, end)
    if link == _COOKED_V2_LINK:
        return _typed(data, at, at + 20, end)
    if link == 104:  # Cisco HDLC.
        return _typed(data, at + 2, at + 4, end)
    if link in (9, 50):
        return _PPP, at
    if link == 51:
        return _PPPOE, at
    if link in (105, 127):
        if link == 127 and at + 4 <= end:  # Radiotap.
            at += little16(data, at + 2)
        return _wireless(data, at, end)
    if link == PFLOG_LINK:  # Its first byte is the header's length, without the padding.
        return (_BARE_IP, at + (u8(data, at) + 3 & ~3)) if at < end else (SHORT, at)
    if link == NFLOG_LINK:
        return _nflog(data, at, end)
    return -BAD_LINK, at


@step
def link_addresses(data: np.ndarray, at: int, end: int, link: int) -> int:
    """A hash of a frame's hardware addresses and outer VLAN tag, or of its interface. 0 where the link has none."""
    if link in (ETHERNET_LINK, _COOKED_LINK, _COOKED_V2_LINK) and at + 16 <= end:
        return mix(mix(1, i64(data, at)), i64(data, at + 8))
    return 0


@step
def network_layer(data: np.ndarray, at: int, end: int, kind: int) -> tuple[int, int]:
    """Go on until IP or ARP begins, or nothing does."""
    while kind >= 0 and kind != IPV4 and kind != IPV6 and kind != ARP_FRAME:
        if kind == ETHERNET:
            kind, at = _typed(data, at + 12, at + 14, end)
        elif at + 8 > end:  # Enough for any header below, and too little for a packet.
            kind = SHORT if kind in _VLAN or kind in _MPLS or kind in (_BARE_IP, _PPP, _PPPOE) else NOTHING
        elif kind in _VLAN:
            kind, at = u16(data, at + 2), at + 4
        elif kind in _MPLS:
            if u8(data, at + 2) & 1:
                kind = _BARE_IP
                if u8(data, at + 4) >> 4 == 0:  # The control word of an Ethernet pseudowire.
                    kind, at = ETHERNET, at + 4
            at += 4
        elif kind == _BARE_IP:
            version = u8(data, at) >> 4
            kind = IPV4 if version == 4 else IPV6 if version == 6 else NOTHING
        elif kind == _PPPOE:
            kind, at = _PPP, at + 6
        elif kind == _PPP:
            if u16(data, at) == 0xFF03:
                at += 2
            if u8(data, at) == 0:  # The protocol's leading zero is optional.
                at += 1
            kind, at = IPV4 if u8(data, at) == 0x21 else IPV6 if u8(data, at) == 0x57 else NOTHING, at + 1
        elif kind <= 1500 and u16(data, at) == 0xAAAA and u16(data, at + 3) == 0:  # LLC with SNAP.
            kind, at = u16(data, at + 6), at + 8
        else:
            kind = NOTHING
    return kind, at


@step
def tunnel(data: np.ndarray, at: int, end: int, protocol: int, port: int) -> tuple[int, int]:
    """What an IP payload carries, where `port` is its destination port."""
    if protocol in (4, 41):
        return _BARE_IP, at
    if protocol == 47 and at + 4 <= end:
        return _gre(data, at, end)
    if protocol == 17 and at + 16 <= end:
        if port in (4789, 8472) and u8(data, at + 8) & 0x08:  # VXLAN, on its own port and on Linux's default.
            return ETHERNET, at + 16
        if port == 6081 and u8(data, at + 8) >> 6 == 0:  # Geneve.
            return u16(data, at + 10), at + 16 + 4 * (u8(data, at + 8) & 0x3F)
        # TZSP. A sender may choose another port, and then only its plainest header is enough to go by.
        if port == 37008 or (port >= 1024 and u32(data, at + 8) == 0x01000001 and u8(data, at + 12) == 1):
            return _tzsp(data, at + 8, end)
    return NOTHING, at


@step
def _labelled_ethernet(data: np.ndarray, at: int, end: int, length: int) -> tuple[int, int]:
    """Windows' pktmon labels every frame Ethernet, even Wi-Fi frames and a VPN's bare IP packets."""
    if at + 20 > end:
        return ETHERNET, at
    first = u8(data, at)
    if first & 0x7F == 0x08:
        kind, after = _wireless(data, at, end)
        if kind == _LLC and after + 8 <= end and u32(data, after) == 0xAAAA0300 and u16(data, after + 4) == 0:
            return kind, after
    if first == 0x45 and u16(data, at + 2) == length:
        return IPV4, at
    if first >> 4 == 6 and u16(data, at + 4) + 40 == length:
        kind = u16(data, at + 12)
        if kind not in (IPV4, IPV6, ARP_FRAME, _PPPOE) and kind not in _VLAN and kind not in _MPLS:
            return IPV6, at
    return ETHERNET, at


@step
def _nflog(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """After the address family come attributes, in the byte order of the host that logged them. One is the packet."""
    here = at + 4
    while here + 4 <= end:
        little = u8(data, here + 2) != 0 and u8(data, here + 3) & 0x3F == 0
        size = little16(data, here) if little else u16(data, here)
        if (little16(data, here + 2) if little else u16(data, here + 2)) == 9:
            return ARP_FRAME if u8(data, at) == 3 else _BARE_IP, here + 4
        if size < 4:
            return NOTHING, here
        here += size + 3 & ~3
    return SHORT, here


@step
def _tzsp(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """Version 1, for a received or a transmitted frame. Tags follow, of which padding and the last have no length."""
    if u16(data, at) not in (0x0100, 0x0101):
        return NOTHING, at
    carried, at = u16(data, at + 2), at + 4
    while at + 2 <= end and u8(data, at) != 1:
        at += 2 + u8(data, at + 1) if u8(data, at) else 1
    if carried == 18:
        return _wireless(data, at + 1, end)
    return ETHERNET if carried == 1 else _BARE_IP if carried == 7 else NOTHING, at + 1


@step
def _typed(data: np.ndarray, type_at: int, after: int, end: int) -> tuple[int, int]:
    return u16(data, type_at) if after <= end else SHORT, after


@step
def _gre(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    bits, kind = u16(data, at), u16(data, at + 2)
    sequenced = bits >> 12 & 1
    # A checksum, a key, a sequence number and PPTP's acknowledgment take four bytes each.
    at += 4 * (1 + (bits >> 15) + (bits >> 13 & 1) + sequenced + (bits >> 7 & 1))
    if kind == 0x88BE:  # ERSPAN II has a sequence number and a header; ERSPAN I has neither.
        return ETHERNET, at + 8 * sequenced
    if kind == 0x22EB and at + 12 <= end:  # ERSPAN III.
        tail = u16(data, at + 10)
        return _BARE_IP if tail >> 10 & 0x1F == 2 else ETHERNET, at + 12 + 8 * (tail & 1)
    return kind, at


@step
def _wireless(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """An 802.11 frame, of which only unencrypted data can be followed.

    Drivers that decrypt a frame may leave its protected bit set, so the LLC header after it decides.
    """
    if at + 24 > end:
        return NOTHING, at
    control, flags = u8(data, at), u8(data, at + 1)
    if control & 0x4C != 0x08:
        return NOTHING, at
    size = 30 if flags & 3 == 3 else 24
    if control & 0x80:  # Quality of service, and perhaps high-throughput control.
        size += 6 if flags & 0x80 else 2
    if at + size < end and u8(data, at + size) != 0xAA:  # Some drivers pad the header to a whole word.
        size += -size % 4
    return _LLC, at + size
