"""An outside source that scanned or guessed later meets an inside host in another way, and is no longer mere noise."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ml.detection.behaviours.password_guessing.attempts import is_long_session, is_session
from ml.detection.behaviours.ports import DNS, WEB
from ml.detection.contract import LEAD, Detector, DetectorSettings, Finding, channel_keys
from ml.detection.event_tracking import DAY, Activities, ExpiringMap, listed, one_or_count, tally
from ml.detection.policy import IncidentPolicy
from ml.detection.traffic_batch import Traffic
from ml.flows.hash_keys import among, key_of
from ml.flows.labels import BOT, GUESSING
from ml.flows.records import FlowFlag
from ml.flows.table import TCP

MEMORY = 3 * DAY
_LARGEST_PAGE = 1_000_000
"""A public web server gives its pages to anyone, so a short visit is a session only beyond this many bytes."""
_CALLBACKS = (25, 43, DNS, 113)
"""Servers check a stranger by themselves, through mail, whois, DNS and ident."""
_SIDES = FlowFlag.FROM_HOME | FlowFlag.TO_HOME
_NO_CONVERSATION = FlowFlag.FAILED | FlowFlag.SILENT | FlowFlag.REPLY | FlowFlag.UNSOLICITED


class ContactAfterProbing(DetectorSettings, title="Contact after probing"):
    """An inside host connects to an outside source that had scanned or guessed, or gives it a session."""


class Prober(NamedTuple):
    first_seen: float
    did: str


class ContactReader:
    def __init__(self, detector: Detector, _: ContactAfterProbing) -> None:
        self._detector, self._activities = detector, Activities(detector.policy.pause)
        self._probers, self._guessed_channels, self._signed_in = (ExpiringMap(MEMORY, 20_000) for _ in range(3))

    def __call__(self, traffic: Traffic) -> Iterator[Finding]:
        for finding in traffic.findings:
            if finding.policy.is_background:
                self._note(_inbound(finding.flows), "scanned", traffic)
            elif finding.policy.group == GUESSING and finding.assessment and finding.assessment.severity != LEAD:
                for channel in np.asarray(finding.assessment.flow_keys, np.uint64).tolist():
                    self._guessed_channels.put(channel, traffic.now)
                for source in finding.assessment.sources if finding.assessment.succeeded else ():
                    self._signed_in.put(source, traffic.now)
        if not (self._probers or self._guessed_channels):
            return
        inbound = _inbound(traffic.flows)
        self._note_guessers(inbound, traffic)
        self._add_contacts(_sessions(inbound), traffic, outbound=False)
        self._add_contacts(_calls_out(traffic.flows), traffic, outbound=True)
        for activity, (prober, did, outbound) in self._activities.take_changed(traffic.now):
            inside = one_or_count(activity.sources if outbound else activity.targets, "inside host")
            ports = listed(map(str, activity.details))
            if outbound:
                title, what = f"{inside} connected to {prober}, which had {did}", f"{inside} called it"
            else:
                title, what = f"{prober} {did}, then held a session with {inside}", "it was served at length"
            evidence = f"{prober} had {did} here. Then {what} on port {ports}, over {activity.span}."
            yield self._detector.assessed(activity.assessment(title, evidence, None if outbound else "T1133"))
        for memory in (self._probers, self._guessed_channels, self._signed_in):
            memory.expire(traffic.now)

    def _note(self, probes: np.ndarray, did: str, traffic: Traffic) -> None:
        probes = probes.take(np.argsort(probes["start"]))
        for source, start in probes.take(np.unique(probes["src"], return_index=True)[1])[["src", "start"]].tolist():
            known = self._probers.get(source, traffic.now)
            self._probers.put(source, traffic.now, known or Prober(start, did))

    def _note_guessers(self, inbound: np.ndarray, traffic: Traffic) -> None:
        """A session where the guesses were is for the guessing detector to judge: it may be a user's, after typos."""
        channels = np.fromiter(self._guessed_channels, np.uint64)
        guesses = inbound.compress(among(channel_keys(inbound["src"], inbound["dst"], inbound["port"]), channels))
        for source in np.unique(_sessions(guesses)["src"]).tolist():
            self._signed_in.put(traffic.addresses.text(source), traffic.now)
        self._note(guesses, "guessed passwords", traffic)

    def _add_contacts(self, flows: np.ndarray, traffic: Traffic, *, outbound: bool) -> None:
        outside = "dst" if outbound else "src"
        flows = flows.compress(among(key_of(flows[outside]), key_of(np.fromiter(self._probers, np.uint64))))
        for number, flow in zip(flows[outside].tolist(), flows, strict=True):
            prober, address = self._probers.get(number, traffic.now), traffic.addresses.text(number)
            if prober and flow["start"] > prober.first_seen and not self._signed_in.get(address, traffic.now):
                activity = self._activities.at((address, prober.did, outbound), float(flow["end"]))
                client, server = (traffic.addresses.text(flow[side]) for side in ("src", "dst"))
                severity = "medium" if outbound else "low"
                activity.add(float(flow["end"]), client, server, severity, [int(flow["connection"])])
                activity.first = min(activity.first, float(flow["start"]))
                tally(activity.details, int(flow["port"]))


def _inbound(flows: np.ndarray) -> np.ndarray:
    return flows.compress(flows["flags"] & _SIDES == FlowFlag.TO_HOME)


def _sessions(inbound: np.ndarray) -> np.ndarray:
    flows = inbound.compress(inbound["flags"] & (FlowFlag.TALKED | _NO_CONVERSATION) == FlowFlag.TALKED)
    is_page = np.isin(flows["port"], WEB) & (flows["src_bytes"] + flows["dst_bytes"] <= _LARGEST_PAGE)
    return flows.compress(np.where(is_page, is_long_session(flows), is_session(flows)))


def _calls_out(flows: np.ndarray) -> np.ndarray:
    """Only a completed TCP handshake tells a host's own call from its answer to a probe."""
    called = flows["flags"] & (_SIDES | FlowFlag.OPENED | _NO_CONVERSATION) == FlowFlag.FROM_HOME | FlowFlag.OPENED
    return flows.compress(called & (flows["protocol"] == TCP) & ~np.isin(flows["port"], _CALLBACKS))


DETECTOR = Detector(
    "contact_after_probing",
    IncidentPolicy(
        "contact after probing",
        BOT,
        "T1071",
        pause=DAY,
        next_step="Find the program behind the connection on the inside host, and read the logs of the services that "
        "the source had reached just before.",
    ),
    ContactAfterProbing,
    ContactReader,
    reads_findings=True,
)
