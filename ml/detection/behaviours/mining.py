"""Mining: a host asks a pool for work and hands in results, by Stratum, one of its dialects, or HTTP."""

import re
from collections.abc import Iterator

from ml.detection.contract import LEAD, Detector, DetectorSettings, Finding
from ml.detection.event_tracking import DAY, Activities, event_rows, listed, matching, one_or_count, tally
from ml.detection.policy import IncidentPolicy
from ml.detection.traffic_batch import Events, Traffic
from ml.flows.labels import BOT

_WORK = re.compile(r"mining\.(submit|notify)|eth_submit(work|hashrate)|submit|job", re.IGNORECASE)
_MINER = r"xmrig|xmr-stak|\b(cpu|cg|bfg|sg|cc|eth|nb|lol|srb|g|phoenix|teamred)miner|minerd"
_COIN = "xmr|monero|etc|eth|rvn|btc|ltc|zec|kas|erg|hash|mine|mining"
_POOL = rf"(^|[.=-])(stratum\d*|({_COIN})[.-]?(pool|proxy)|pool[.-]\w*(xmr|monero|hash|mine)\w*|xmr\w*|\w+miners)[.,-]"
_POOL_CERTIFICATE = r"CN=(mining|stratum)[. ]"


class Mining(DetectorSettings, title="Mining"):
    """A host works for a cryptocurrency pool. Over TLS only the pool's name shows, which makes a lead."""


class MiningReader:
    def __init__(self, detector: Detector, _: Mining) -> None:
        self._detector, self._activities = detector, Activities(detector.policy.pause)

    def __call__(self, traffic: Traffic) -> Iterator[Finding]:
        for time, key, client, server, severity, said, name in _signs(traffic.events):
            # The internet probes every address for miners' and pools' ports.
            if severity != "high" and traffic.addresses.is_home(server) and not traffic.addresses.is_home(client):
                continue
            activity = self._activities.at((client, severity == LEAD), time)
            activity.add(time, client, server, severity, [key])
            for each in filter(None, said):
                tally(activity.details, each)
            if name:
                tally(activity.domains, name)
        for activity, (client, is_lead) in self._activities.take_changed(traffic.now):
            pool, shown = one_or_count(activity.domains or activity.targets, "pool"), listed(activity.details, 5)
            if not is_lead:
                words = f"{client} mined cryptocurrency for {pool}", f"It spoke a mining protocol, with {shown}."
            elif self._activities.is_open((client, False), activity.last):
                continue
            else:
                words = f"{client} may be mining for {pool}", f"Its connections show {shown}, as a pool's would."
            yield self._detector.assessed(activity.assessment(*words))


def _signs(events: Events) -> Iterator[tuple[float, int, str, str, str, tuple, str | None]]:
    for time, key, client, server, method, software in event_rows(events.of("stratum"), "operation", "client_software"):
        severity = "high" if _WORK.fullmatch(method or "") else "medium"
        yield time, key, client, server, severity, (method, software), None
    if len(web := events.of("http")) and (chosen := matching(web, "client_software", _MINER)).any():
        for time, key, client, server, method, software, name in event_rows(
            web.where(chosen), "operation", "client_software", "name"
        ):
            yield time, key, client, server, "medium" if method == "POST" else LEAD, (method, software), name
    if len(tls := events.of("tls")):
        by_name = matching(tls, "name", _POOL) & ~matching(tls, "name", r"^www\.")
        if (chosen := by_name | matching(tls, "certificate_subject", _POOL_CERTIFICATE)).any():
            for time, key, client, server, name, subject in event_rows(
                tls.where(chosen), "name", "certificate_subject"
            ):
                yield time, key, client, server, LEAD, (name, subject), name


DETECTOR = Detector(
    "mining",
    IncidentPolicy(
        "mining",
        BOT,
        "T1496",
        pause=DAY,
        next_step="Find the process that holds the connection and how it was installed, then block the pool.",
    ),
    Mining,
    MiningReader,
    events=("stratum", "tls", "http"),
)
