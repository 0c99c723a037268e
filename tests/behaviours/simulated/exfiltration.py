"""Thefts of data, and ordinary uploads. Each gives (flows, events) for some hosts and seconds."""

import numpy as np

from tests.behaviours.simulated.command_and_control import over_http, over_tls
from tests.behaviours.traffic import events, flows, together

SERVER, DAY = "198.51.100.77", 86_400


def uploads(at, client, megabytes, server=SERVER, port=443):
    size = np.asarray(megabytes) * 1e6
    shape = {"src_bytes": size.astype(int), "src_packets": (size // 1400 + 6).astype(int), "duration": 40.0}
    return flows(at, client, server, port, **{name: np.broadcast_to(value, len(at)) for name, value in shape.items()})


def with_event(table, kind, **given):
    return table, events(table, kind, **given)


THEFTS = {
    "an odd port": lambda _rng, own, _: (uploads([0], own[0], 30, port=4711), None),
    "an inside handler": lambda _rng, own, _: with_event(
        uploads([0], own[0], 40, "10.9.9.9", 4711), "service", operation="unknown"
    ),
    "a stealer's archive": lambda _rng, own, _: over_http(
        uploads([0], own[0], 0.8, port=80), SERVER, None, operation="POST", sent_file_type="application/zip"
    ),
    "FTP": lambda _rng, own, _: with_event(uploads([0], own[0], 0.001, port=21), "ftp", operation="STOR"),
    "mail": lambda _rng, own, _: with_event(uploads([0], own[0], 0.002, port=587), "smtp", operation="DATA"),
    "far more than ever before": lambda _rng, own, _: over_tls(
        together(uploads([0], own[0], 0.03, "198.51.100.5"), uploads(2 * DAY + np.arange(9) * 77, own[0], 20)),
        "files.made-up.example",
    ),
}

TWINS = {
    "a nightly backup": lambda _rng, own, seconds: over_tls(
        uploads(np.arange(3600, seconds, DAY), own[3], 900, "198.51.100.6"), "vault.backup-vendor.example"
    ),
    "photos to a cloud drive": lambda rng, own, seconds: over_tls(
        uploads(rng.uniform(0, seconds, 20), rng.choice(own, 20), 300, "198.51.100.7"), "content.dropboxapi.com"
    ),
    "a file server": lambda rng, own, seconds: with_event(
        uploads(rng.uniform(0, seconds, 20), own[0], 500, "10.0.0.20", 445), "smb", operation="write"
    ),
    "a backup server that every host uses": lambda _rng, own, _: with_event(
        uploads(np.arange(60), np.tile(own[:30], 2), np.repeat([0.001, 800], 30), "10.0.0.21", 9103),
        "service",
        operation="unknown",
    ),
}
