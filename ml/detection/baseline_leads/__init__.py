"""A site baseline's alerts as leads, one for each host and far end. A few signs together make one an incident."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ml.detection.baseline_leads.contacts import Alerts, Contact, ContactName
from ml.detection.baseline_leads.signs import NEAR_SECONDS, OtherLeads, is_strong, signs_of
from ml.detection.baseline_leads.wording import assessment_of
from ml.detection.contract import Detector, Finding
from ml.detection.event_tracking import DAY, ExpiringMap
from ml.detection.policy import IncidentPolicy
from ml.flows.addresses import AddressCodec
from ml.flows.table import UNKNOWN

BASELINE = Detector(
    "site baseline",
    IncidentPolicy(
        UNKNOWN,
        group=None,
        technique=None,
        pause=DAY,
        next_step="Find the process on the host that made these connections, and whether someone installed it.",
    ),
)
"""It is in no competition, so a behaviour can still claim a flow that began as a lead."""

SHARED_HOSTS = 3
"""A far end that is new to this many hosts is taken for a change in the site, such as new software."""
WIDESPREAD_FAR_ENDS = 5
"""New software or a new service with this many far ends is taken for a new habit, such as a browser or a proxy."""
_MOST_OTHER_LEADS = 20


class BaselineLeads:
    def __init__(self, addresses: AddressCodec) -> None:
        self._addresses = addresses
        self._contacts, self._hosts_of, self._far_ends_of = (ExpiringMap(DAY) for _ in range(3))
        self._incidents, self._other_leads = ExpiringMap(NEAR_SECONDS), ExpiringMap(np.inf)

    def note(self, lead: Finding) -> None:
        """Remember another detector's lead."""
        assert lead.assessment
        for host in lead.assessment.sources[:1]:
            known: OtherLeads = self._other_leads.put(host, 0, self._other_leads.get(host, 0) or {})
            known.pop(name := (lead.policy.family, lead.assessment.key), None)
            known[name] = replace(lead.assessment, flow_keys=())
            if len(known) > _MOST_OTHER_LEADS:
                del known[next(iter(known))]

    def findings(self, found: Finding, flows: pa.Table) -> Iterator[Finding]:
        """`flows` are those of the model's finding, with their names and the baseline's features."""
        alerts = Alerts(found, flows)
        members: defaultdict[Contact, list[int]] = defaultdict(list)
        for name, places in alerts.by_contact(self._addresses):
            members[self._counted(name, alerts, places)] += places
        for contact in list(members):
            self._judge(contact)
            if contact.incident and contact.incident is not contact:
                contact.incident.last = max(contact.incident.last, contact.last)
                members[contact.incident] += members.pop(contact)
        for contact, places in members.items():
            own = found.take(np.sort(places))
            yield replace(own, detector=BASELINE, policy=BASELINE.policy, assessment=assessment_of(contact))

    def _counted(self, name: ContactName, alerts: Alerts, places: list[int]) -> Contact:
        first = float(alerts.records["start"][places].min())
        contact = self._contacts.get(name, first) or Contact(f"{tuple(name)} {first}", *name, first, first)
        contact.add(alerts, places)
        if contact.far_end:
            _remember(self._hosts_of, contact.far_end, contact.host, contact.last, SHARED_HOSTS)
            for used in (*contact.new_software, *contact.new_services):
                _remember(self._far_ends_of, used, contact.far_end, contact.last, WIDESPREAD_FAR_ENDS)
        return self._contacts.put(name, contact.last, contact)

    def _judge(self, contact: Contact) -> None:
        """A host's contacts that become incidents within an hour of one another share the first one's."""
        if not contact.far_end:
            return
        widespread = {
            used
            for used in (*contact.new_software, *contact.new_services)
            if len(self._far_ends_of.get(used, contact.last) or ()) >= WIDESPREAD_FAR_ENDS
        }
        contact.signs = signs_of(contact, self._other_leads.get(contact.host, 0) or {}, widespread)
        is_shared = len(self._hosts_of.get(contact.far_end, contact.last) or ()) >= SHARED_HOSTS
        if contact.incident or is_shared or not is_strong(contact):
            return
        latest = self._incidents.get(contact.host, contact.first)
        contact.incident = latest if latest and latest.first <= contact.last + NEAR_SECONDS else contact
        self._incidents.put(contact.host, contact.first, contact.incident)
        if contact.incident is not contact:
            contact.incident.joined.append(contact.far_end)


def _remember(sets: ExpiringMap, key: Hashable, value: str, time: float, most: int) -> None:
    values = sets.put(key, time, sets.get(key, time) or set())
    if len(values) < most:
        values.add(value)
