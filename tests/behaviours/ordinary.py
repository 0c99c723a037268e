"""A synthetic busy site, and the harmless oddities that most resemble attacks."""

import numpy as np

from ml.flows.table import ACK, ARP, FIN, ICMP, PSH, RST, SYN
from tests.behaviours.traffic import (
    DATAGRAM,
    HALF_OPEN,
    HANDSHAKE,
    LOST,
    REFUSED,
    UNANSWERED,
    flows,
    hosts,
    together,
)

DAY = 86_400
PROXY, RESOLVER, WEB, CHECKER, STORE = "10.0.0.3", "10.0.0.53", "10.0.0.80", "10.0.0.9", "10.0.0.20"
PING = DATAGRAM | {"protocol": ICMP, "src_port": 8, "src_bytes": 56, "dst_bytes": 56}


def pages(rng, count, **given):
    received = rng.lognormal(9, 1.5, count)
    return {
        "duration": rng.lognormal(-0.5, 1.6, count),
        "src_bytes": rng.lognormal(6.7, 0.5, count),
        "dst_bytes": received,
        "src_packets": 5 + received / 2800,
        "dst_packets": 4 + received / 1400,
    } | given


def lookups(rng, count):
    return DATAGRAM | {"src_bytes": rng.integers(28, 70, count), "dst_bytes": rng.integers(44, 400, count)}


def working_hours(rng, count, seconds):
    """Most traffic comes around noon."""
    busy = rng.normal(0.55, 0.1, count) % 1
    return np.where(rng.random(count) < 0.8, busy, rng.random(count)) * seconds


def popular(rng, prefix, count):
    return hosts(prefix, rng.zipf(1.25, count) * 2_654_435_761 % (1 << 24))


def busy_site(seed=0, seconds=DAY, volume=100_000):
    """About six times `volume` flows, and those that run on timers."""
    rng = np.random.default_rng(seed)
    few = volume // 25

    def at(count=volume):
        return working_hours(rng, count, seconds)

    def desks(count=volume):
        return hosts("10.1", rng.integers(1, 400, count))

    def every(period):
        ticks = np.arange(rng.uniform(0, period), seconds, period)
        return ticks + rng.normal(0, 0.01, len(ticks))

    parts = [
        flows(at(), desks(), PROXY, 3128, **pages(rng, volume)),
        flows(at(), PROXY, popular(rng, "23", volume), rng.choice([80, 443, 443], volume), **pages(rng, volume)),
        flows(at(few), PROXY, popular(rng, "45", few), rng.choice([80, 443, 8080], few), **UNANSWERED),
        flows(at(), desks(), RESOLVER, 53, **lookups(rng, volume)),
        flows(at(), RESOLVER, popular(rng, "156", volume), 53, **lookups(rng, volume)),
        flows(at(few), RESOLVER, popular(rng, "157", few), 53, **lookups(rng, few) | LOST),
        flows(at(), popular(rng, "81", volume), WEB, 443, **pages(rng, volume)),
        flows(at(few), popular(rng, "82", few), WEB, 443, **HALF_OPEN),
        flows(at(), WEB, STORE, 5432, **pages(rng, volume, duration=rng.exponential(0.02, volume))),
        flows(every(2), CHECKER, WEB, 80, duration=0.004, src_bytes=78, dst_bytes=121),
        flows(every(10), CHECKER, WEB, 443, duration=0.05, src_packets=10, src_bytes=720, dst_bytes=4300),
        flows(every(30), CHECKER, STORE, 22, duration=0.3, src_packets=12, src_bytes=2100, dst_bytes=2500),
        flows(every(5), CHECKER, STORE, 5432, duration=0.01, src_packets=9, src_bytes=190, dst_bytes=480),
        flows(every(15), CHECKER, "10.0.0.250", 9100, **REFUSED),
    ]
    for server in range(30):
        parts.append(flows(every(120), CHECKER, f"10.0.2.{server + 1}", 0, **PING))
        parts.append(flows(every(120), CHECKER, f"10.0.2.{server + 1}", 22, **HANDSHAKE))
        parts.append(flows(every(120), CHECKER, STORE, 7000 + server, **HANDSHAKE))
        parts.append(flows(every(256), f"10.0.2.{server + 1}", f"162.159.{server}.1", 123, **DATAGRAM))
        parts.append(flows(every(300), f"10.1.0.{server + 1}", "20.42.0.7", 443))
    night = seconds / 12 + np.arange(300) * 4.0
    huge = {"src_bytes": 50_000_000, "dst_bytes": 3100, "src_packets": 35_000, "dst_packets": 9000, "duration": 3.9}
    parts += [flows(night, STORE, "10.0.0.21", 22, **huge), flows(night, "10.0.0.21", "52.95.0.9", 443, **huge)]
    return together(*parts)


def oddities(rng):
    """Harmless traffic, by name, that shares one sign with an attack."""
    n = np.arange
    later = 3600 + np.sort(rng.uniform(0, 100, 3000))
    visitors = popular(rng, "81", 3000)
    past = flows(rng.uniform(3000, 3600, 18_000), popular(rng, "81", 18_000), WEB, 443, **pages(rng, 18_000))
    rounds, rack = np.repeat(n(40) * 60.0, 40) + np.tile(n(40) * 0.01, 40), hosts("10.0.2", np.tile(n(40), 40) + 1)
    return {
        "a busy server goes down": together(
            past, flows(later, visitors, WEB, 443, **UNANSWERED | {"src_packets": 4, "duration": 7.0})
        ),
        "a busy server refuses everyone": together(past, flows(later, visitors, WEB, 443, **REFUSED)),
        "a crowd arrives": together(
            past, flows(3600 + rng.uniform(0, 20, 9000), popular(rng, "83", 9000), WEB, 443, **pages(rng, 9000))
        ),
        "the uplink fails": together(
            flows(rng.uniform(3000, 3600, 6000), PROXY, popular(rng, "23", 6000), 443, **pages(rng, 6000)),
            flows(later, PROXY, popular(rng, "23", 3000), 443, **UNANSWERED | {"src_packets": 4, "duration": 7.0}),
        ),
        "a monitored rack loses power": together(
            flows(rounds[:1200], CHECKER, rack[:1200], 22, **HANDSHAKE),
            flows(rounds[1200:], CHECKER, rack[1200:], 22, **UNANSWERED),
        ),
        "a monitor pings a rack": flows(rounds, CHECKER, rack, 0, **PING),
        "a monitor polls outside sites": flows(rounds, CHECKER, hosts("23", np.tile(n(40), 40) << 16), 443),
        "a router refreshes its table": flows(
            rng.uniform(0, 1200, 600),
            "10.1.0.1",
            hosts("10.1.0", rng.integers(2, 250, 600)),
            2,
            **LOST | {"protocol": ARP},
        ),
        "a router reports errors": flows(
            n(200) * 0.1, "10.1.0.1", hosts("10.1.0", n(200)), 1, **PING | LOST | {"protocol": ICMP, "src_port": 3}
        ),
        "traceroute": flows(n(90) * 0.05, "10.1.0.5", "23.1.1.1", 33434 + n(90), **LOST),
        "passive FTP": flows(n(200) * 0.3, "10.1.0.5", STORE, rng.integers(50_000, 51_000, 200), **pages(rng, 200)),
        "peer to peer": flows(
            n(400) * 0.1,
            "10.1.0.5",
            hosts("91", rng.integers(0, 1 << 24, 400)),
            rng.integers(1024, 65_000, 400),
            **LOST,
        ),
        "a client retries a closed port": flows(n(2000) * 0.5, WEB, STORE, 6379, **REFUSED),
        "a page opens many connections": flows(rng.uniform(0, 1, 120), "10.1.0.5", WEB, 80, **pages(rng, 120)),
        "a balancer feeds its server": flows(rng.uniform(0, 60, 9000), PROXY, WEB, 8080, **pages(rng, 9000)),
        "idle keep-alives": flows(rng.uniform(0, 60, 600), PROXY, WEB, 443, **pages(rng, 600, duration=65.0)),
        "a connection pool": flows(
            rng.uniform(0, 1, 200), WEB, STORE, 5432, duration=600.0, src_packets=30, src_bytes=400, dst_bytes=600
        ),
        "heartbeats on old connections": flows(
            rng.uniform(0, 20, 300),
            PROXY,
            WEB,
            443,
            duration=200.0,
            src_packets=20,
            src_bytes=280,
            dst_bytes=240,
            src_flags=PSH | ACK,
            dst_flags=PSH | ACK,
        ),
        "connections close as the capture begins": flows(
            n(200) * 0.01,
            PROXY,
            hosts("23.1", n(200)),
            443,
            **UNANSWERED | {"src_flags": rng.choice([FIN | ACK, RST], 200)},
        ),
        "deployments over SSH": flows(
            n(200) * 2.0, CHECKER, STORE, 22, **pages(rng, 200, duration=1.8, src_bytes=rng.lognormal(8.5, 0.7, 200))
        ),
        "a mail client polls": flows(
            n(200) * 60.0, "10.1.0.5", STORE, 993, duration=1.6, src_packets=14, src_bytes=900, dst_bytes=5200
        ),
        "someone mistypes a password": flows(
            n(4) * 9.0, "10.1.0.5", STORE, 22, duration=7.0, src_packets=22, src_bytes=2500, dst_bytes=2300
        ),
        "someone reads one site all day": flows(np.cumsum(rng.exponential(60, 600)), "10.1.0.5", "23.1.1.1", 443),
        "a short regular poll": flows(n(60) * 10.0, "10.1.0.5", "23.1.1.1", 443),
        "an outside uptime check": flows(n(300) * 60.0, "81.1.1.1", WEB, 443, src_flags=SYN | ACK | PSH | RST),
    }
