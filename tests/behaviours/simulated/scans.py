"""Quiet scans, and what looks like them."""

import numpy as np

from tests.behaviours.ordinary import PING
from tests.behaviours.traffic import DATAGRAM, HANDSHAKE, LOST, REFUSED, UNANSWERED, flows, hosts, together

SCANNER, TARGET = "10.1.0.77", "10.0.0.80"


def _paced(rng, count, gap):
    return np.cumsum(gap * rng.uniform(0.5, 1.5, count))


def quiet_scans(rng):
    """Each by name, with its family."""
    ports, subnet, crowd = (
        rng.permutation(1000) + 1,
        hosts("10.0.5", range(1, 255)),
        hosts("45", np.arange(100) * 70_001),
    )
    own_use = flows(rng.uniform(0, 76_000, 2000), SCANNER, "10.0.0.20", 445)
    return {
        "a port in 15 minutes": ("port scan", flows(_paced(rng, 200, 900), SCANNER, TARGET, ports[:200], **REFUSED)),
        "a host in 5 minutes": (
            "host sweep", flows(_paced(rng, 254, 300), SCANNER, rng.permutation(subnet), 3389, **UNANSWERED)
        ),
        "a host in 5 minutes, on a port in use": (
            "host sweep", together(own_use, flows(_paced(rng, 254, 300), SCANNER, subnet, 445, **UNANSWERED))
        ),
        "100 sources at once": (
            "distributed scan", flows(_paced(rng, 1000, 60), np.tile(crowd, 10), TARGET, ports, **REFUSED)
        ),
        "100 sources in turn": (
            "distributed scan", flows(_paced(rng, 1000, 1), np.repeat(crowd, 10), TARGET, ports, **UNANSWERED)
        ),
        "100 sources share a subnet": (
            "distributed scan", flows(_paced(rng, 254, 20), rng.choice(crowd, 254), subnet, 22, **UNANSWERED)
        ),
        "every host answers": ("host sweep", flows(_paced(rng, 60, 0.1), SCANNER, subnet[:60], 0, **PING)),
        "every port is open": (
            "host sweep", flows(_paced(rng, 99, 0.1), SCANNER, rng.permutation(subnet)[:99], 445, **HANDSHAKE)
        ),
        "a small subnet": ("host sweep", flows(_paced(rng, 14, 0.1), SCANNER, subnet[:14], 22, **UNANSWERED)),
    }  # fmt: skip


def file_sharing(rng, host, seconds):
    """Two calls a second. A third go to the usual port, where nearly every peer has left."""
    count = int(2 * seconds)
    at, peers = rng.uniform(0, seconds, count), hosts("91", rng.integers(0, 1 << 24, count))
    ports, kind = rng.integers(1024, 65_000, count), np.arange(count) % 3
    return together(
        flows(at[kind == 0], host, peers[kind == 0], 6881, **UNANSWERED),
        flows(at[kind == 1], host, peers[kind == 1], ports[kind == 1], **LOST),
        flows(at[kind == 2], host, peers[kind == 2], ports[kind == 2], **DATAGRAM),
    )


def background_scanning(rng, host, seconds):
    """Strangers try a public address twice a minute, mostly on popular ports."""
    count = int(seconds / 30)
    ports = np.where(rng.random(count) < 0.4, rng.choice([22, 23, 80, 443, 445], count), rng.integers(1, 65_535, count))
    return flows(
        rng.uniform(0, seconds, count), hosts("89", rng.integers(0, 1 << 24, count)), host, ports, **UNANSWERED
    )
