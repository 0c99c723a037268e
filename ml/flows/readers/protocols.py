"""Protocol names as numbers, and what a source's byte counts and states say about payload and TCP flags."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ml.flows.table import ACK, ARP, CWR, ECE, FIN, ICMP, ICMPV6, PSH, RST, SYN, TCP, UDP, URG

ETHERNET = 14
SCTP = 132

# IANA's keywords in the order of their numbers, spelled as Argus does. A dot holds the place of one without a name.
_KEYWORDS = """
    hopopt icmp igmp ggp ipnip st2 tcp cbt egp igp bbn-rcc nvp pup argus emcon xnet chaos udp mux dcn hmp prm xns-idp
    trunk-1 trunk-2 leaf-1 leaf-2 rdp irtp iso-tp4 netblt mfe-nsp merit-inp sep 3pc idpr xtp ddp idpr-cmtp tp++ il ipv6
    sdrp ipv6-route ipv6-frag idrp rsvp gre mhrp bna esp ah i-nlsp swipe narp mobile tlsp skip ipv6-icmp ipv6-no
    ipv6-opts . cftp . sat-expak kryptolan rvd ippc . sat-mon visa ipcv cpnx cphb wsn pvp br-sat-mon sun-nd wb-mon
    wb-expak iso-ip vmtp secure-vmtp vines ttp nsfnet-igp dgp tcf eigrp ospf sprite-rpc larp mtp ax.25 ipip micp
    aes-sp3-d etherip encap pri-enc gmtp ifmp pnni pim aris scps qnx a/n ipcomp snp compaq-peer ipx-n-ip vrrp pgm zero
    l2tp ddx iatp stp srp uti smp sm ptp isis fire crtp crudp sccopmce iplt sps pipe sctp fc
"""
_NUMBERS = {name: number for number, name in enumerate(_KEYWORDS.split()) if name != "."}
_NUMBERS |= {"arp": ARP, "icmp6": ICMPV6, "icmpv6": ICMPV6, "rtp": UDP, "rtcp": UDP, "udt": UDP}
_NUMBERS |= {"ipv6icmp": ICMPV6, "icmpv4": ICMP, "ip-in-ip": 4, "ospfigp": 89, "ipsec-esp": 50, "ipsec-ah": 51}
# TCP sends about this many packets without data in each direction, to open and close a connection.
_BARE_PACKETS = 4
_MTU = 1500

_VALID = frozenset((*range(256), ARP))
_LETTERS = {"F": FIN, "S": SYN, "R": RST, "P": PSH, "A": ACK, "U": URG, "E": ECE, "C": CWR}
# Argus's state words for TCP. RST is left out, since it does not say who sent it or when.
_STATES = {
    "REQ": (SYN, 0),
    "INT": (SYN, 0),
    "ACC": (SYN, SYN | ACK),
    "CON": (ACK, ACK),
    "FIN": (ACK | FIN, ACK | FIN),
    "CLO": (ACK | FIN, ACK | FIN),
}


def protocol_number(name: str) -> int | None:
    """The number for a name, for a number however a spreadsheet writes it, or for both, as in TCP (6)."""
    name = name.lower()
    if name in _NUMBERS:
        return _NUMBERS[name]
    if both := re.fullmatch(r"[a-z][\w-]* ?\((\d+)\)|(\d+) ?\([a-z][\w-]*\)", name):
        name = both[1] or both[2]
    try:
        number = int(name, 16) if name.startswith("0x") else float(name.replace(",", "."))
    except ValueError:
        return None
    return int(number) if number in _VALID else None


def flag_bits(letters: str) -> int:
    """The header's bits for flags written as letters, such as SA or ...A..S."""
    return sum(bit for letter, bit in _LETTERS.items() if letter in letters.upper())


def state_flags(side: int, state: str) -> int | None:
    """The flags that an Argus state shows for the client (side 0) or the server (side 1)."""
    state = state.upper()
    if "_" in state:
        return flag_bits(state.split("_")[side])
    return _STATES[state][side] if state in _STATES else None


def only_for(protocol: pa.Array, numbers: list[int], values: pa.Array) -> pa.Array:
    """The values, with null for every other protocol."""
    return pc.if_else(pc.is_in(protocol, pa.array(numbers, protocol.type)), values, None)


def payload(
    counted: pa.Array,
    packets: pa.Array,
    protocol: pa.Array,
    address: pa.Array | None = None,
    flags: pa.Array | None = None,
    link: int | np.ndarray = 0,
) -> pa.Array:
    """Estimate the payload in a byte count that includes headers, by subtracting their minimum size.

    `link` is the size of the link header, if that is counted too. `flags`, if they are exactly this side's, tell a side
    that sent only options and padding from one that sent data.
    """
    sent, size, number = (values.to_numpy(zero_copy_only=False) for values in (packets, counted, protocol))
    network: int | np.ndarray = 20
    if address is not None:
        network = np.where(pc.match_substring(address, ":").fill_null(False).to_numpy(zero_copy_only=False), 40, 20)
    transport = np.select([number == TCP, np.isin(number, (UDP, ICMP, ICMPV6))], [20, 8], 0)
    left = np.maximum(size - sent * (link + network + transport), 0)
    empty = number == ARP
    if flags is not None:
        pushed = pc.bit_wise_and(flags, PSH).fill_null(PSH).to_numpy() > 0
        empty |= (number == TCP) & ~pushed & (left <= 40 * sent)
    unknown = np.isnan(left)
    return pa.array(np.where(empty | unknown, 0, np.rint(left)).astype(np.int64), mask=unknown)


def payload_without_packets(
    counted: pa.Array, answer: pa.Array | None, protocol: pa.Array, address: pa.Array | None, link: int | np.ndarray
) -> pa.Array:
    """As `payload`, by the fewest packets that could hold the bytes. `answer` is the other side's byte count."""
    protocol = protocol.fill_null(TCP)
    size, is_tcp = counted.to_numpy(zero_copy_only=False), protocol.to_numpy() == TCP
    packets = np.ceil(size / (_MTU + link)) + _BARE_PACKETS * is_tcp
    estimate = payload(counted, pa.array(packets), protocol, address, link=link)
    if answer is None:
        return estimate
    # Without an answer there was no handshake, so TCP only repeated its SYN.
    return pc.if_else(pc.and_(pc.equal(answer, 0).fill_null(False), pa.array(is_tcp)), 0, estimate)
