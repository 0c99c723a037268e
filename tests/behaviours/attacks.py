"""Synthetic attacks in many styles. Each draws its size and speed at random."""

import numpy as np

from ml.flows.table import ACK, ARP, FIN, ICMP, PSH, RST, SYN, URG
from tests.behaviours.traffic import HALF_OPEN, LOST, REFUSED, UNANSWERED, flows, hosts

ATTACKER, INSIDER, VICTIM = "203.0.113.7", "10.1.9.9", "10.0.0.80"


def _between(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _paced(rng, count, gap, jitter=0.3):
    return np.cumsum(gap * rng.uniform(1 - jitter, 1 + jitter, count))


def _scan(shape, *, slowest=0.5, victim=VICTIM, tries=1):
    def make(rng):
        count = int(_between(rng, 40, 1000))
        ports = np.concatenate([rng.permutation(1023)[: count // 4] + 1, rng.permutation(20_000)[:count] + 1024])
        ports = np.repeat(rng.permutation(ports), tries)
        return flows(_paced(rng, len(ports), _between(rng, slowest / 300, slowest)), ATTACKER, victim, ports, **shape)

    return make


def _sweep(port, shape, *, scattered=False):
    def make(rng):
        count = int(rng.integers(200, 254))
        order = rng.permutation(count) if rng.random() < 0.5 else np.arange(count)
        targets = hosts("61", rng.integers(0, 1 << 24, count)) if scattered else hosts("10.3.0", order + 1)
        answers = {"dst_packets": (rng.random(count) < 0.1).astype(int)}
        return flows(_paced(rng, count, _between(rng, 0.001, 0.3)), INSIDER, targets, port, **shape | answers)

    return make


def _guess(port, sent, received, packets, seconds, *, threads=1, wait=0.0, spread=0, least=12):
    def make(rng):
        count = int(_between(rng, least, 600))
        durations = seconds * rng.uniform(0.8, 1.3, (count, threads))
        starts = np.cumsum(durations + wait + 0.02 * seconds, axis=0) - durations
        size = count * threads
        return flows(
            starts.ravel(), ATTACKER, VICTIM, port, duration=durations.ravel(), src_packets=packets,
            dst_packets=packets, src_bytes=sent + rng.integers(0, spread + 1, size), dst_bytes=received,
        )  # fmt: skip

    return make


def _syn_flood(shape, *, forged=True, sprayed=False):
    def make(rng):
        count = int(_between(rng, 1500, 6000))
        sources = hosts("77", rng.integers(0, 1 << 24, count)) if forged else ATTACKER
        ports = rng.integers(1, 65_535, count) if sprayed else 8444
        return flows(_paced(rng, count, 1 / _between(rng, 50, 50_000)), sources, VICTIM, ports, **shape)

    return make


def _http_flood(port, spread, received, seconds, bots=1):
    def make(rng):
        count = int(_between(rng, 400, 1500)) * bots
        sources = ATTACKER if bots == 1 else hosts("203.0.113", rng.integers(0, bots, count))
        return flows(
            _paced(rng, count, 1 / bots / _between(rng, 70, 2000)), sources, VICTIM, port, dst_bytes=received,
            src_bytes=290 + rng.integers(0, spread + 1, count), duration=seconds * rng.uniform(0.7, 1.3, count),
        )  # fmt: skip

    return make


def _slow(port, first, received):
    def make(rng):
        count, held = int(_between(rng, 150, 1000)), _between(rng, 60, 300)
        drips = int(held / 10)
        return flows(
            _paced(rng, count, 1 / _between(rng, 20, 200)), ATTACKER, VICTIM, port, duration=held,
            src_packets=4 + drips, dst_packets=3 + drips, src_bytes=first + 12 * drips + rng.integers(0, 5, count),
            dst_bytes=received,
        )  # fmt: skip

    return make


def _beacon(port, jitter, shape):
    def make(rng):
        period = _between(rng, 5, 900)
        return flows(_paced(rng, int(max(40, 2700 / period)), period, jitter), INSIDER, "198.51.100.66", port, **shape)

    return make


ATTACKS = {
    "port scan": {
        "SYN, closed": _scan(REFUSED),
        "SYN, filtered, retried": _scan(UNANSWERED, tries=3),
        "very slow": _scan(REFUSED, slowest=120),
        "FIN": _scan(REFUSED | {"src_flags": FIN}),
        "no flags": _scan(UNANSWERED | {"src_flags": 0}),
        "Christmas tree": _scan(REFUSED | {"src_flags": FIN | PSH | URG}),
        "ACK": _scan(REFUSED | {"src_flags": ACK, "dst_flags": RST}),
        "UDP": _scan(LOST | {"src_bytes": 0}),
        "IPv6": _scan(REFUSED, victim="2001:db8::80"),
    },
    "host sweep": {
        "ARP": _sweep(2, LOST | {"protocol": ARP, "src_port": 1, "src_bytes": 0}),
        "ping": _sweep(0, LOST | {"protocol": ICMP, "src_port": 8, "src_bytes": 8}),
        "SMB": _sweep(445, UNANSWERED),
        "web": _sweep(80, UNANSWERED),
        "SNMP": _sweep(161, LOST | {"src_bytes": 43}),
        "worm": _sweep(23, UNANSWERED, scattered=True),
    },
    "password guessing": {
        "SSH": _guess(22, 1900, 2700, 18, 5.0),
        "SSH in parallel": _guess(22, 1900, 2700, 24, 12.0, threads=16),
        "SSH on another port": _guess(40_022, 1900, 2700, 18, 3.0),
        "SSH, patiently": _guess(22, 1900, 2700, 18, 3.0, wait=90, least=30),
        "telnet": _guess(23, 60, 210, 16, 3.5, spread=8),
        "remote desktop": _guess(3389, 1500, 1700, 9, 0.15),
        "mail": _guess(110, 35, 120, 8, 2.5, threads=4, spread=8, least=30),
        "MySQL": _guess(3306, 150, 190, 7, 0.02, least=100),
        "web form": _guess(8080, 310, 4400, 6, 0.25, spread=9, least=30),
    },
    "SYN flood": {
        "forged": _syn_flood(UNANSWERED),
        "forged, answered": _syn_flood(HALF_OPEN),
        "forged, padded": _syn_flood(HALF_OPEN | {"src_bytes": 120}),
        "forged, any port": _syn_flood(REFUSED, sprayed=True),
        "one source": _syn_flood(HALF_OPEN | {"src_packets": 2, "src_flags": SYN | RST}, forged=False),
        "one connection": lambda rng: flows(
            [0], ATTACKER, VICTIM, 80, **UNANSWERED | {"src_packets": 90_000, "duration": 30.0}
        ),
    },
    "HTTP flood": {
        "one request": _http_flood(80, 0, 11_000, 0.01),
        "varied requests": _http_flood(80, 120, 11_000, 0.3),
        "stalled server": _http_flood(80, 120, 0, 20.0),
        "another port": _http_flood(7070, 0, 600, 0.01),
        "botnet": _http_flood(80, 120, 5000, 0.3, bots=8),
    },
    "slow connections": {
        "headers": _slow(80, 170, 0),
        "headers, timed out": _slow(8080, 170, 480),
        "over TLS": _slow(8443, 900, 4200),
    },
    "beaconing": {
        "exact": _beacon(443, 0, {}),
        "jittered": _beacon(8443, 0.3, {}),
        "dead server": _beacon(6667, 0.05, UNANSWERED),
        "UDP": _beacon(4444, 0.1, LOST | {"src_bytes": 64}),
    },
}
