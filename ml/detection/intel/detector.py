"""The detector that turns contacts with threat lists' entries into incidents, one for each host and entry."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from ml.detection.contract import LEAD, Assessment, Detector, DetectorSettings, Finding
from ml.detection.event_tracking import DAY, RANKS, Activities, Activity, ExpiringMap, listed, tally
from ml.detection.intel import contacts as signs
from ml.detection.intel.contacts import Relays, event_contacts, flow_contacts, groups, inbound, outbound
from ml.detection.intel.index import Entry, EntryIndex
from ml.detection.intel.indicators import CERTIFICATE, CLIENT
from ml.detection.intel.reading import ENTRY, read_list
from ml.detection.policy import IncidentPolicy
from ml.detection.traffic_batch import Traffic
from ml.flows.labels import BOT

POLICY = IncidentPolicy(
    "threat list",
    BOT,
    "T1071",
    pause=30 * DAY,
    next_step="Check what the list says of the entry and how old that is, then find the program that made the contact.",
)
MOST_HOSTS = 20
"""An entry's further hosts share one incident, so that an entry which no warning list knows cannot fill the queue."""
_MOST_VALUES = 200
_SIGNS = {
    signs.LOOKUP: ("medium", "a DNS question"),
    signs.ANSWER: ("medium", "a DNS answer"),
    signs.ATTEMPT: ("medium", "a connection that carried nothing"),
    signs.EXCHANGE: ("high", "a connection that carried data"),
    signs.REQUEST: ("high", "an HTTP request"),
    signs.HANDSHAKE: ("high", "a TLS handshake"),
    signs.URL_HOST: (LEAD, "a TLS handshake with its host, which hides the page"),
}


class ThreatMatcher:
    """Give `detector` to scoring as an extra one. `index` may be replaced meanwhile, and incidents then carry on."""

    def __init__(self, tables: Sequence[pa.Table] = ()) -> None:
        self.use(tables)
        self.detector = Detector("threat_list", POLICY, DetectorSettings, lambda *_: _ContactReader(self))

    def use(self, tables: Sequence[pa.Table]) -> None:
        self.index = EntryIndex(pa.concat_tables([ENTRY.empty_table(), *(each.select(ENTRY.names) for each in tables)]))


def detectors_for(paths: Sequence[Path]) -> tuple[list[Detector], list[str]]:
    """The extra detectors for some files of threat lists, and what to tell the user about those."""
    lists = [read_list(path) for path in paths]
    detectors = [ThreatMatcher([each.entries for each in lists]).detector] if lists else []
    return detectors, [sentence for each in lists for sentence in each.sentences()]


class _ContactReader:
    def __init__(self, matcher: ThreatMatcher) -> None:
        self._matcher, self._relays = matcher, Relays()
        self._incidents, self._leads = Activities(POLICY.pause), Activities(POLICY.pause)
        self._hosts = ExpiringMap(POLICY.pause)
        """By entry, the hosts that have an incident of their own."""
        self._named: dict[int, None] = {}
        """The hosts that have asked for a listed name."""

    def __call__(self, traffic: Traffic) -> Iterator[Finding]:
        index = self._matcher.index
        self._relays.note_requests(traffic.events)
        said = event_contacts(traffic.events, index)
        contacts = np.concatenate([said, outbound(traffic, index), self._to_listed_names(said, traffic, index)])
        contacts = contacts[index.is_current(contacts["entry"])]
        found = [*self._of_outsiders(traffic, index), *(self._of_hosts(contacts, traffic) if len(contacts) else ())]
        return map(self._matcher.detector.assessed, found)

    def _to_listed_names(self, said: np.ndarray, traffic: Traffic, index: EntryIndex) -> np.ndarray:
        """The flows to the address that a listed name led to, from the hosts that had asked for a listed name."""
        asking = said["host"][(said["sign"] <= signs.ANSWER) & ~index.is_doubtful[said["entry"]]]
        self._named |= dict.fromkeys(asking.tolist())
        while len(self._named) > 10_000:
            del self._named[next(iter(self._named))]
        if not (self._named and len(traffic.names.name)):
            return said[:0]
        rows = np.flatnonzero(np.isin(traffic.flows["src"], np.fromiter(self._named, np.uint64)))
        at, entries = index.domains.texts(pa.array(traffic.names.name[rows], pa.string()), subdomains=True)
        contacts = flow_contacts(traffic, (rows[at], entries))
        # The address may serve other sites too, so only the flows that have this name belong.
        contacts["flow_key"] = traffic.flows["connection"][rows[at]]
        return contacts[~contacts["inside"]]

    def _of_hosts(self, contacts: np.ndarray, traffic: Traffic) -> Iterator[Assessment]:
        index, entries = self._matcher.index, {}
        weak = index.is_doubtful[contacts["entry"]] | (contacts["sign"] == signs.URL_HOST)
        doubtful, contacts = contacts[weak], self._relays.by_clients(contacts[~weak], traffic, index)
        for rows in groups(doubtful["entry"]):
            entry = index.entry(doubtful["entry"][rows[0]])
            entries[entry.value] = entry
            _add(self._leads.at((None, entry.value), doubtful["start"][rows].min()), doubtful[rows], traffic, LEAD)
        contacts = contacts[np.argsort(contacts["start"], kind="stable")]
        for rows in groups(contacts["host"], contacts["entry"]):
            first = contacts[rows[0]]
            entry, host = index.entry(first["entry"]), traffic.addresses.text(first["host"])
            entries[entry.value] = entry
            hosts = self._hosts.put(entry.value, traffic.now, self._hosts.get(entry.value, traffic.now) or set())
            hosts.update([host] if len(hosts) < MOST_HOSTS else [])
            activity = self._incidents.at((host if host in hosts else None, entry.value), first["start"])
            # Harmless programs often share a TLS library, and so a fingerprint, with malware.
            _add(activity, contacts[rows], traffic, "medium" if entry.kind == CLIENT else None)
        for activities in (self._incidents, self._leads):
            for activity, (host, value) in activities.take_changed(traffic.now):
                assessment = _assessment(activity, host, entries[value])
                # The far end comes before the resolver or proxy.
                yield replace(assessment, targets=sorted(assessment.targets, key=traffic.addresses.is_home))

    def _of_outsiders(self, traffic: Traffic, index: EntryIndex) -> Iterator[Assessment]:
        """One lead for each inside server, however many listed addresses it served."""
        contacts = inbound(traffic, index)
        contacts = contacts[index.is_current(contacts["entry"])]
        for rows in groups(contacts["server"]):
            own = contacts[rows]
            activity = self._leads.at(traffic.addresses.text(own["server"][0]), own["start"].min())
            known = len(activity.sources)
            _add(activity, own, traffic, LEAD, count_signs=False)
            for number in np.unique(own["entry"])[: max(MOST_HOSTS - known, 0)]:
                tally(activity.details, index.entry(number).spellings[0])
        for activity, server in self._leads.take_changed(traffic.now):
            words = f"Listed addresses connected to {server}", f"It answered {listed(activity.details)}."
            yield replace(activity.assessment(*words), indicators=list(activity.details))


def _add(
    activity: Activity, contacts: np.ndarray, traffic: Traffic, severity: str | None, *, count_signs: bool = True
) -> None:
    seen = np.unique(contacts["sign"]).tolist()
    severity = severity or max((_SIGNS[sign][0] for sign in seen), key=RANKS.__getitem__)
    hosts, servers = (
        [traffic.addresses.text(each) for each in np.unique(contacts[side])[:_MOST_VALUES]]
        for side in ("host", "server")
    )
    keys = [] if severity == LEAD else np.unique(contacts["flow_key"]).tolist()
    activity.add(contacts["start"].min(), None, servers[0], severity, keys)
    activity.last = max(activity.last, contacts["end"].max())
    sample = contacts[:: len(contacts) // _MOST_VALUES + 1]
    for counter, values in (
        (activity.sources, hosts),
        (activity.targets, [*servers[1:], *sample["far_end"]]),
        (activity.domains, sample["name"]),
        (activity.details, [_SIGNS[sign][1] for sign in seen] if count_signs else []),
    ):
        for value in filter(None, values):
            tally(counter, value)


def _assessment(activity: Activity, host: str | None, entry: Entry) -> Assessment:
    """The title depends only on the host and the entry, which is how a stored incident is recognised."""
    is_lead = activity.severity == LEAD
    deed = {CLIENT: "used the TLS fingerprint", CERTIFICATE: "received the certificate"}.get(entry.kind, "contacted")
    who = host or ("Hosts" if is_lead else "Further hosts")
    deed = "may have contacted" if is_lead and not entry.caution else deed
    title = f"{who} {deed} {entry.value}, which is on a threat list"
    note = f" ({entry.notes[0]})" if entry.notes else ""
    evidence = f"{entry.spellings[0]} is on {listed(entry.sources)}{note}, and was in {listed(activity.details, 7)}."
    if entry.caution:
        evidence += f" It {entry.caution}, so this says little."
    elif not (host or is_lead):
        evidence += f" Its first {MOST_HOSTS} hosts have an incident each, and the rest share this one."
    assessment = activity.assessment(title, evidence)
    return replace(assessment, key=f"{'lead ' * is_lead}{assessment.key}", indicators=entry.spellings)
