"""Packet floods, and the heavy or one-way traffic that looks like them."""

import numpy as np

from ml.flows.table import ACK, ICMP, PSH, RST, SYN
from tests.behaviours.ordinary import PING, lookups, pages
from tests.behaviours.traffic import DATAGRAM, LOST, REFUSED, UNANSWERED, changed, flows, hosts, together

VICTIM, OUTSIDE_VICTIM, ATTACKER, BOT = "10.0.0.80", "198.51.100.80", "203.0.113.7", "10.1.9.9"
GRE = 47


def strangers(rng, count, distinct=None):
    pool = hosts("77", rng.integers(0, 1 << 24, distinct or count))
    return rng.choice(pool, count) if distinct else pool


def sent(at, sender, receiver, port, packets=1, size=0, **given):
    """Unanswered datagrams."""
    return flows(at, sender, receiver, port, **LOST | {"src_packets": packets, "src_bytes": packets * size} | given)


def answers(at, sender, receiver, port, packets=1, size=0, **given):
    """Answers without their requests, as the meter has them: the receiver is the client."""
    shape = {"src_packets": 0, "src_bytes": 0, "dst_packets": packets, "dst_bytes": packets * size}
    return flows(at, receiver, sender, port, **LOST | shape | given)


def floods(rng, seconds):
    """Each kind of flood by name, with the title that it should get."""

    def at(count=4000):
        return rng.uniform(0, seconds, count)

    def stream(rate):
        return {"packets": int(rate * max(seconds, 1)), "duration": seconds}

    crowd, tcp = strangers(rng, 4000), {"protocol": 6}
    reflected = answers(at(), crowd, VICTIM, 443, dst_flags=SYN | ACK, **tcp)
    any_port = rng.integers(1, 65_535, 4000)
    return {
        "DNS": ("DNS amplification", answers(at(40), crowd[:40], VICTIM, 53, 12, 1300)),
        "DNS, with the forged requests": (
            "DNS amplification", flows(at(), VICTIM, ATTACKER, 53, **DATAGRAM | {"src_bytes": 40, "dst_bytes": 3000})
        ),
        "NTP": ("NTP amplification", answers(at(600), crowd[:600], VICTIM, 123, 1, 440)),
        "CLDAP": ("CLDAP amplification", answers(at(300), crowd[:300], VICTIM, 389, 2, 1400)),
        "memcached, one server": (
            "memcached amplification", answers([0], ATTACKER, VICTIM, 11211, size=1400, **stream(3000))
        ),
        "SSDP at a web port": ("UDP amplification", sent(at(90), crowd[:90], VICTIM, 80, 8, 310, src_port=1900)),
        "an unlisted amplifier": ("UDP flood", answers(at(), crowd, VICTIM, 27015, 1, 700)),
        "SYN-ACKs": ("TCP reflection", reflected),
        "SYN-ACKs that are reset": ("TCP reflection", changed(reflected, src_packets=1, src_flags=RST)),
        "resets": ("TCP reflection", changed(reflected, dst_flags=RST | ACK)),
        "forged UDP": ("UDP flood", sent(at(), crowd, VICTIM, 443, 1, 30)),
        "UDP at any port": ("UDP flood", sent(at(), ATTACKER, VICTIM, any_port, 1, 512)),
        "one UDP flow": ("UDP flood", sent([0], ATTACKER, VICTIM, 80, size=32, **stream(2000))),
        "UDP from a home host": ("UDP flood", sent([0], BOT, OUTSIDE_VICTIM, 30_120, size=1024, **stream(20_000))),
        "fragments": ("Fragment flood", sent(at(50), crowd[:50], VICTIM, 0, 100, 1480, src_port=0)),
        "TCP fragments": ("Fragment flood", sent(at(), crowd, VICTIM, 0, 1, 1480, src_port=0, **tcp)),
        "GRE": ("IP flood", sent(at(), crowd, VICTIM, 0, 1, 540, protocol=GRE)),
        "forged pings": ("ICMP flood", sent(at(), crowd, VICTIM, 0, protocol=ICMP, src_port=8)),
        "answered pings": (
            "ICMP flood",
            flows([0], ATTACKER, VICTIM, 0, **PING | {"duration": seconds, "src_packets": 5000, "dst_packets": 5000}),
        ),
        "ICMP errors": ("ICMP reflection", sent(at(), crowd, VICTIM, 3, 1, 36, protocol=ICMP, src_port=3)),
        "forged ACKs": ("TCP flood", flows(at(), crowd, VICTIM, 80, **UNANSWERED | {"src_flags": ACK})),
        "ACKs that are reset": ("TCP flood", flows(at(), BOT, OUTSIDE_VICTIM, 80, **REFUSED | {"src_flags": ACK})),
    }  # fmt: skip


def twins(rng, seconds):
    """Heavy or one-way traffic that is harmless, by name."""

    def at(rate):
        return rng.uniform(0, seconds, int(rate * seconds))

    def streams(senders, receiver, port, rate, size, back=0.0, **given):
        replies = {"dst_packets": int(back * rate * seconds), "dst_bytes": int(back * rate * seconds) * 60}
        at = np.zeros(np.size(senders))
        return sent(at, senders, receiver, port, rate * seconds, size, duration=seconds, **replies | given)

    busy, desks = int(1500 * seconds), hosts("10.1.0", range(1, 200))
    answer_sizes = {"dst_bytes": np.where(rng.random(busy) < 0.05, 1200, rng.integers(60, 500, busy))}
    midstream = {"src_flags": PSH | ACK, "dst_flags": PSH | ACK}
    return {
        "a video call": streams(BOT, OUTSIDE_VICTIM, 20_000, 400, 1100, back=1),
        "a conference server": streams(strangers(rng, 60), VICTIM, 10_000, 300, 1000, back=1),
        "a camera": streams(BOT, VICTIM, 6970, 1500, 1400),
        "a VPN": streams(ATTACKER, VICTIM, 51_820, 30_000, 1400, back=0.5),
        "an IPsec tunnel": streams(ATTACKER, VICTIM, 0, 30_000, 1400, back=0.5, protocol=50),
        "a tunnel's fragments in NetFlow": together(
            streams(ATTACKER, VICTIM, 4500, 3000, 1400, back=0.5), streams(ATTACKER, VICTIM, 0, 3000, 60, src_port=0)
        ),
        "errors that a sender brings on itself": together(
            streams(BOT, VICTIM, 514, 1000, 200), streams(VICTIM, BOT, 3, 1000, 228, protocol=ICMP, src_port=3)
        ),
        "a QUIC download": answers([0], OUTSIDE_VICTIM, BOT, 443, 40_000 * seconds, 1350, duration=seconds),
        "a speed test": together(
            flows([0], BOT, OUTSIDE_VICTIM, 7000, duration=seconds), streams(BOT, OUTSIDE_VICTIM, 7000, 80_000, 1400)
        ),
        "a game server": streams(strangers(rng, 100), VICTIM, 27_015, 64, 90, back=1),
        "a busy resolver": flows(at(1500), VICTIM, strangers(rng, busy, 900), 53, **lookups(rng, busy) | answer_sizes),
        "a name server": flows(at(1500), strangers(rng, busy), VICTIM, 53, **lookups(rng, busy)),
        "an NTP server": flows(
            at(1500), strangers(rng, busy), VICTIM, 123, **DATAGRAM | {"src_bytes": 48, "dst_bytes": 48}
        ),
        "syslog": sent(at(1500), rng.choice(desks, busy), VICTIM, 514, 1, 200),
        "NetFlow": streams(strangers(rng, 30), VICTIM, 2055, 300, 1400),
        "devices answer a search": sent(np.zeros(60), desks[:60], BOT, 50_000, 10, 320, src_port=1900),
        "backscatter": answers(at(10), strangers(rng, int(10 * seconds)), VICTIM, 80, protocol=6, dst_flags=SYN | ACK),
        "a busy server as the capture begins": flows(
            rng.uniform(0, 1, 3000), strangers(rng, 3000), VICTIM, 443, **pages(rng, 3000) | midstream
        ),
    }
