"""Reduces events and flows to failed and successful logins."""

from collections.abc import Iterator
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from ml.detection.behaviours.password_guessing.repetition import LEAST_KEY_EXCHANGE, LONGEST, MOST_BYTES, SSH, STALL
from ml.detection.behaviours.ports import SHELLS
from ml.detection.contract import channel_keys
from ml.detection.event_tracking import account_name, distinct_rows, event_rows, matching
from ml.detection.traffic_batch import Events, Traffic
from ml.events.table import FAILURE, SUCCESS
from ml.flows.records import FlowFlag, has
from ml.flows.table import TCP

_LOGIN_COMMANDS = {"ftp": "^PASS$", "smtp": "^AUTH", "kerberos": "^AS$", "ntlm": None, "ssh": None, "http": None}
_WRONG_AT_KERBEROS = "PREAUTH_FAILED|C_PRINCIPAL_UNKNOWN|CLIENT_REVOKED"
_DESKTOPS = (3389, 5900, 5901)
"""These refuse at once, and a real session is never small."""
_MOST_IN_A_REFUSAL = 5000
_LONG_SESSION, _BUSY_SESSION = 180.0, 40


class OutcomeEvidence(IntEnum):
    """How a login's outcome is known."""

    SHAPE = 0
    """The connection was as short and small as a refused login, or too long or large for one."""
    REPETITION = 1
    OUTCOME = 2
    """The protocol said so."""


class Login(NamedTuple):
    time: float
    succeeded: bool
    proof: OutcomeEvidence
    client: str
    server: str
    port: int
    start: float
    channel: int = 0
    """The key of all flows from the client to the service."""
    account: str = ""
    protocol: str = ""
    no_such_account: bool = False
    sent: int = 0
    received: int = 0


def with_outcomes(events: Events) -> Iterator[tuple[str, Events, Events]]:
    """Each protocol with its failed and its successful logins."""
    for kind, command in _LOGIN_COMMANDS.items():
        if not len(own := events.of(kind)) or own["outcome"].null_count == len(own):
            continue
        own = own.where(own["outcome"].is_valid())
        if command:
            own = own.where(matching(own, "operation", command))
        failed = pc.equal(own["outcome"], FAILURE).to_numpy()
        if kind == "kerberos":
            failed = failed & matching(own, "status", _WRONG_AT_KERBEROS)
        elif kind == "ntlm":
            # Windows tries without an account first.
            failed = failed & matching(own, "account", r"[^\\]$")
        yield kind, own.where(failed), own.where(pc.equal(own["outcome"], SUCCESS))


def of_events(kind: str, failures: Events, successes: Events) -> Iterator[Login]:
    """Of the successes of one account at one service, only the first and last are given."""
    if len(failures):
        failures = failures.where((failures.src != 0) & (failures.dst != 0))
        channels = channel_keys(failures.src, failures.dst, failures.port).tolist()
        for channel, row in zip(channels, event_rows(failures, "dst_port", "account", "status"), strict=True):
            time, _, client, server, port, account, status = row
            said = account_name(account), kind, "UNKNOWN" in (status or "")
            yield Login(time, False, OutcomeEvidence.OUTCOME, client, server, port or 0, time, channel, *said)
    for first, last, client, server, port, account in distinct_rows(
        successes, "src_ip", "dst_ip", "dst_port", "account"
    ):
        for time in {first, last}:
            yield Login(
                time, True, OutcomeEvidence.OUTCOME, client, server, port or 0, time, 0, account_name(account), kind
            )


def without_tls_to_ssh_port(traffic: Traffic) -> Traffic:
    """Tor relays and others listen there to pass firewalls. SSH never begins with TLS, so those are no logins."""
    to_ssh = np.flatnonzero(traffic.flows["port"] == SSH[0])
    if not len(traffic.names.service) or not len(tls := to_ssh[traffic.names.service[to_ssh] == "tls"]):
        return traffic
    kept = np.delete(np.arange(len(traffic.flows)), tls)
    return replace(traffic, flows=traffic.flows.take(kept), names=traffic.names.take(kept))


def of_flows(traffic: Traffic) -> Iterator[Login]:
    """Connections to services that people sign in to, which look refused or look like a session."""
    flows = traffic.flows
    to_shell = _IS_SHELL[flows["port"]]
    if len(shown := traffic.names.service) and len(traffic.events.of("ssh")):
        to_shell |= shown == "ssh"
    flows = flows.compress(to_shell & (flows["protocol"] == TCP))
    flows = flows.compress(flows["flags"] & (FlowFlag.TALKED | FlowFlag.FAILED | FlowFlag.REPLY) == FlowFlag.TALKED)
    if not len(flows):
        return
    sent, received, packets, port = flows["src_bytes"], flows["dst_bytes"], flows["src_packets"], flows["port"]
    seconds, is_desktop = flows["end"] - flows["start"], np.isin(port, _DESKTOPS)
    refused = (np.maximum(sent, received) <= _MOST_IN_A_REFUSAL) & (seconds < LONGEST) & ~has(flows, FlowFlag.OPEN)
    refused &= (packets >= 7) | (packets == 0)
    refused &= sent >= np.where(np.isin(port, SSH), LEAST_KEY_EXCHANGE, 10)
    refused &= (seconds >= STALL) | is_desktop | ~has(flows, FlowFlag.FROM_HOME)
    yield from as_logins(traffic, flows.compress(is_session(flows)), OutcomeEvidence.SHAPE, succeeded=True)
    yield from as_logins(traffic, flows.compress(refused), OutcomeEvidence.SHAPE)


def is_session(flows: np.ndarray) -> np.ndarray:
    """Which flows are too large or too long for a refused login."""
    return (flows["src_bytes"] + flows["dst_bytes"] > MOST_BYTES) | is_long_session(flows)


def is_long_session(flows: np.ndarray) -> np.ndarray:
    return (flows["end"] - flows["start"] >= _LONG_SESSION) & (flows["src_packets"] >= _BUSY_SESSION)


def as_logins(
    traffic: Traffic, flows: np.ndarray, proof: OutcomeEvidence, *, succeeded: bool = False
) -> Iterator[Login]:
    if not len(flows):
        return
    names = {host: traffic.addresses.text(host) for host in np.union1d(flows["src"], flows["dst"]).tolist()}
    channels = channel_keys(flows["src"], flows["dst"], flows["port"]).tolist()
    rows = flows[["end", "src", "dst", "port", "start", "src_bytes", "dst_bytes"]].tolist()
    for channel, (end, client, server, port, start, sent, received) in zip(channels, rows, strict=True):
        sizes = int(sent), int(received)
        yield Login(end, succeeded, proof, names[client], names[server], port, start, channel, "", "", False, *sizes)


# The last entry serves the port -1, which stands for none.
_IS_SHELL = np.isin(np.arange(65537), SHELLS)
