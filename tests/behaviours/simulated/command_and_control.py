"""Implants, and the ordinary software that looks like them. Each gives (flows, events) for some hosts and seconds."""

import numpy as np
import pyarrow as pa

from tests.behaviours.traffic import UNANSWERED, events, flows, hosts

SERVER, RESOLVER, PROXY = "198.51.100.66", "10.0.0.53", "10.0.0.8"
BROWSER = "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 Chrome/126.0 Safari/537.36"


def calls(rng, clients, seconds, period, jitter=0.0, server=SERVER, port=443, spread=1, **shape):
    """Each client sleeps for the period, less up to `jitter` of it either way. `spread` varies the sizes."""
    parts = []
    for client in clients:
        at = np.cumsum(period * rng.uniform(1 - jitter, 1 + jitter, int(seconds / period))) + rng.uniform(0, 5)
        sizes = {"src_bytes": (400 * spread ** rng.random(len(at))).astype(int)}
        parts.append(flows(at, client, rng.choice(np.atleast_1d(server), len(at)), port, **sizes | shape))
    return pa.concat_tables(parts)


def over_tls(table, name, **given):
    """With a lookup before each connection, if it has a name."""
    said = [events(table, "tls", name=name, **given)]
    if name:
        answers = [[server] for server in table["dst_ip"].to_pylist()]
        said.append(events(table, "dns", name=name, dst_ip=RESOLVER, dst_port=53, answers=answers, status="NOERROR"))
    return table, pa.concat_tables(said)


def over_http(table, name, agent, headers="Host,User-Agent,Accept", **given):
    given = {"operation": "GET", "status": "200", "header_names": headers} | given
    return table, events(table, "http", name=name, client_software=agent, **given)


def certificate(subject):
    return {"certificate_subject": subject, "certificate_issuer": subject}


def session(client, seconds, port, service="unknown"):
    table = flows([1], client, SERVER, port, duration=float(seconds), src_packets=seconds // 15, src_bytes=seconds * 2)
    return table, events(table, "service", operation=service)


QUIET = {
    "80% jitter": lambda rng, own, seconds: calls(rng, own[:1], seconds, 600, 0.8),
    "every four hours": lambda rng, own, seconds: calls(rng, own[:1], seconds, 4 * 3600, 0.02),
    "six addresses": lambda rng, own, seconds: calls(rng, own[:1], seconds, 300, 0.1, hosts("198.51.100", range(6))),
    "sizes vary tenfold": lambda rng, own, seconds: calls(rng, own[:1], seconds, 300, 0.1, spread=10),
    "six hosts": lambda rng, own, seconds: calls(rng, own[:6], seconds, 300, 0.1),
    "TCP port 53": lambda rng, own, seconds: calls(rng, own[:1], seconds, 300, 0.1, port=53),
}
"""Flows alone, for a source without events."""

IMPLANTS = {
    "HTTPS to a small domain": lambda rng, own, _: over_tls(calls(rng, own[:1], 3600, 60, 0.2), "cdn.made-up.example"),
    "a made-up certificate, in three minutes": lambda rng, own, _: over_tls(
        calls(rng, own[:1], 180, 30, 0.3), None, **certificate("CN=vkqo,O=Internet Widgits Pty Ltd")
    ),
    "a false browser": lambda rng, own, _: over_http(calls(rng, own[:1], 400, 60, port=80), SERVER, BROWSER),
    "an inside controller": lambda rng, own, _: over_http(
        calls(rng, own[:1], 400, 40, 0.4, "10.9.9.9", 8000), "10.9.9.9", "Go-http-client/1.1", operation="POST"
    ),
    "through a proxy": lambda rng, own, _: over_http(
        calls(rng, own[:1], 3600, 60, 0.1, PROXY, 8080), "made-up.example", None, operation="CONNECT", detail="proxied"
    ),
    "seen from its server": lambda rng, _own, _: over_http(
        calls(rng, ["203.0.113.9"], 7200, 200, 0.2, "10.0.0.80", 80), "", None
    ),
    "heartbeats in one connection": lambda _rng, own, _: session(own[0], 900, 5552),
    "endless retries": lambda rng, own, _: (calls(rng, own[:1], 300, 3, 0.1, port=5552, **UNANSWERED), None),
}

TWINS = {
    "connectivity checks": lambda rng, own, seconds: over_tls(
        calls(rng, own[:1], seconds, 900, server="198.51.100.1"), "detectportal.firefox.com"
    ),
    "an agent on many hosts": lambda rng, own, seconds: over_tls(
        calls(rng, own[:40], seconds, 1800, 0.1, "198.51.100.2"), "api.agent-vendor.example"
    ),
    "health checks": lambda rng, own, seconds: over_http(
        calls(rng, own[:1], seconds, 300, 0, "10.0.0.81", 8000), "10.0.0.81", "python-requests/2.32"
    ),
    "an uptime monitor": lambda rng, _own, seconds: over_http(
        calls(rng, ["203.0.113.10"], seconds, 300, 0.05, "10.0.0.80", 80), "www.site.example", "UptimeCheck/2.0"
    ),
    "a VPN": lambda _rng, own, seconds: session(own[1], int(seconds), 40_000, "wireguard"),
    "a web application's polls": lambda rng, own, seconds: over_http(
        calls(rng, own[2:3], seconds, 600, 0, "198.51.100.3", 80), "app.small.example", BROWSER, "Host,Accept-Language"
    ),
}
