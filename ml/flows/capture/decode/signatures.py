"""How capture files begin."""

from typing import NamedTuple


class PcapVariant(NamedTuple):
    """What the first four bytes of a classic pcap file say about its records."""

    big_endian: bool
    tick_ns: int
    record_header: int


# Microseconds, nanoseconds, and the variant with longer record headers that some routers still write.
PCAP_VARIANTS = {
    magic.to_bytes(4, "big" if big_endian else "little"): PcapVariant(big_endian, tick_ns, record_header)
    for magic, tick_ns, record_header in ((0xA1B2C3D4, 1000, 16), (0xA1B23C4D, 1, 16), (0xA1B2CD34, 1000, 24))
    for big_endian in (False, True)
}
SECTION = b"\x0a\x0d\x0d\x0a"
SECTION_IS_BIG_ENDIAN = {b"\x1a\x2b\x3c\x4d": True, b"\x4d\x3c\x2b\x1a": False}


def is_capture(head: bytes) -> bool:
    """Whether these first bytes (12 are enough) of a decompressed file are those of pcap or pcapng."""
    return head[:4] in PCAP_VARIANTS or (head[:4] == SECTION and head[8:12] in SECTION_IS_BIG_ENDIAN)
