"""ICMP tunnels and their innocent twins. Each takes (rng, host, seconds) and returns flows and events."""

import numpy as np

from tests.behaviours.simulated.dns import both
from tests.behaviours.traffic import DATAGRAM, events, flows

FAR_END = "198.51.100.77"


def echoes(rng, host, seconds, sent, received=None, detail="varied", server=FAR_END):
    """One flow of echoes with these sizes. Without sizes for the replies, they repeat the requests."""
    status, received = ("echoed", sent) if received is None else ("different", received)
    ping = DATAGRAM | {"protocol": 1, "src_port": 8}
    sizes = {"src_packets": len(sent), "dst_packets": len(sent), "src_bytes": sum(sent), "dst_bytes": sum(received)}
    said = events(
        flows(np.sort(rng.uniform(0, seconds, len(sent))), host, server, 0, **ping),
        "icmp",
        operation="echo request",
        status=status,
        detail=detail,
        request_bytes=list(sent),
        response_bytes=list(received),
    )
    return flows([0], host, server, 0, **ping | sizes | {"duration": float(seconds)}), said


def tcp_in_echoes(rng, host, seconds):
    """As ptunnel, hans and icmptunnel carry it."""
    return echoes(rng, host, seconds, rng.integers(28, 200, 60), rng.integers(28, 1400, 60))


def shell_in_echoes(rng, host, seconds):
    """As icmpsh: empty polls, a few of which fetch a command, and its output in the next."""
    polls = echoes(rng, host, seconds, [0] * 50, detail="repeated")
    return both(polls, echoes(rng, host, seconds, [0, 64, 0, 31, 0, 0], [7, 0, 9, 0, 4, 12]))


def packets_sent_one_way(rng, host, seconds):
    return echoes(rng, host, seconds, rng.choice([52, 60, 112, 576], 12))


def file_in_pings(rng, host, seconds):
    return echoes(rng, host, seconds, [1000] * 14)


def file_in_ordinary_sizes(rng, host, seconds):
    return echoes(rng, host, min(seconds, 2), [56] * 40)


def ordinary_pings(rng, host, seconds):
    return both(*(echoes(rng, host, seconds, [size] * 60, detail="repeated") for size in (0, 32, 56, 72, 1472)))


def mtu_search(rng, host, seconds):
    return echoes(rng, host, seconds, [1472, 736, 1104, 1288, 1380, 1426, 1403, 1414, 1420, 1417, 1418])


def pings_cut_short(rng, host, seconds):
    return echoes(rng, host, seconds, [1000] * 40, [68] * 40, detail="repeated")


def monitor_with_random_filler(rng, host, seconds):
    return both(*(echoes(rng, host, seconds, [256] * 30, server=f"10.0.9.{number}") for number in range(1, 7)))


TUNNELS = (tcp_in_echoes, shell_in_echoes, packets_sent_one_way, file_in_pings, file_in_ordinary_sizes)
TWINS = (ordinary_pings, mtu_search, pings_cut_short, monitor_with_random_filler)
