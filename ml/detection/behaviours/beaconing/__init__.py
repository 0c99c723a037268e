"""Command and control: a channel is scored from several weak signs in its timing, destination and protocol."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ml.detection import inputs
from ml.detection.behaviours import ports
from ml.detection.behaviours.beaconing import signs
from ml.detection.behaviours.beaconing.contacts import MEMORY_SECONDS, ContactLog
from ml.detection.behaviours.beaconing.protocol import ProtocolFlag
from ml.detection.behaviours.beaconing.signs import Beaconing, Channel
from ml.detection.behaviours.beaconing.wording import combine, describe
from ml.detection.contract import LEAD, TRAFFIC_PATTERN, Assessment, Detector, Finding
from ml.detection.peer_to_peer import is_one_of_many_peers
from ml.detection.policy import PAIR_AND_SERVICE, IncidentPolicy
from ml.detection.prevalence import distinct_under
from ml.detection.traffic_batch import Traffic
from ml.flows.labels import BOT
from ml.flows.records import FlowFlag, has, join

_CONTACTS_A_SECOND = 2_000
"""A log is judged again after a second of traffic for each so many of its contacts, which bounds that work."""
_MOST_ROTATED = 16
_MOST_SCHEDULES = 3
_MOST_DEAD_SERVERS = 20
_MOST_REMEMBERED = 50_000
_PROTOCOL = ~(ProtocolFlag.LOOKED_UP | ProtocolFlag.DYNAMIC | ProtocolFlag.UNKNOWN_PROTOCOL)
_AT_ONCE = ProtocolFlag.ABSURD_CERTIFICATE | ProtocolFlag.SHELL | ProtocolFlag.LOADER
"""With these, a channel need not have lasted to be an incident."""
_TELLING = ProtocolFlag.NO_HOST | ProtocolFlag.FALSE_BROWSER | ProtocolFlag.DYNAMIC | _AT_ONCE
_MOST_HOSTS = 100


@dataclass
class _ScoredChannel:
    key: int
    channel: Channel
    signs: dict[str, float]
    lasting: bool
    by_protocol: float

    @property
    def weight(self) -> float:
        return sum(self.signs.values())


class ChannelScorer:
    def __init__(self, detector: Detector, settings: Beaconing) -> None:
        self._detector, self._settings = detector, settings
        self._log = ContactLog(settings.ignored_ports)
        self._judged = -np.inf
        self._scores: dict[int, tuple[tuple, _ScoredChannel]] = {}
        self._reported: dict[int, Assessment] = {}
        self._sharing: dict[tuple[int, int], dict[int, Assessment]] = {}
        self._destinations: dict[int, tuple[int, int]] = {}

    def __call__(self, traffic: Traffic) -> Iterator[Finding]:
        log = self._log
        log.add(traffic)
        pending = sum(map(len, log.pending))
        if len(traffic.flows) > 100_000:
            due = pending >= 2 * len(log.contacts)
        else:
            due = len(log.contacts) < 5_000 or abs(traffic.now - self._judged) >= len(log.contacts) / _CONTACTS_A_SECOND
        if not (pending and (due or traffic.last or pending > 200_000)):
            return
        self._judged = traffic.now
        contacts, bounds = log.sorted()
        by_client = defaultdict(list)
        for scored in self._score_channels(contacts, bounds, traffic.coverage.time_resolution):
            by_client[int(scored.channel.contacts["src"][0])].append(scored)
        for own in by_client.values():
            for scored in _in_context(self._with_rotations(self._by_implant(own))):
                if assessment := self._assess(scored, traffic):
                    yield self._detector.assessed(self._with_other_hosts(scored, assessment))
        log.trim(bounds, traffic.now)

    def _with_other_hosts(self, scored: _ScoredChannel, own: Assessment) -> Assessment:
        """The hosts that call one destination share the incident of the first."""
        channel = scored.channel
        if own.severity == LEAD or channel.inbound:
            return own
        place = self._destinations.setdefault(scored.key, (int(channel.contacts["destination"][0]), channel.port))
        members = self._sharing.setdefault(place, {})
        if scored.key not in members and len(members) >= _MOST_HOSTS:
            return own
        members[scored.key] = own
        for memory in (self._sharing, self._destinations):
            if len(memory) > _MOST_REMEMBERED:
                del memory[next(iter(memory))]  # type: ignore[arg-type]
        if len(members) == 1:
            return own
        return combine(own, list(members.values()))

    def _score_channels(self, contacts: np.ndarray, bounds: np.ndarray, tick: float) -> Iterator[_ScoredChannel]:
        """Those that have lasted, or whose protocol alone is telling. One that has not changed keeps its score."""
        log, first, sizes = self._log, contacts.take(bounds[:-1]), np.diff(bounds)
        visitors = distinct_under(first["destination"], first["src"])
        peers = is_one_of_many_peers(first, ~np.isin(first["port"], ports.COMMON) & ~has(first, FlowFlag.TO_HOME))

        ends = np.maximum.reduceat(contacts["start"] + contacts["seconds"], bounds[:-1])
        telling = np.bitwise_or.reduceat(contacts["marks"], bounds[:-1]) & _TELLING != 0
        longest = np.maximum.reduceat(contacts["seconds"], bounds[:-1])
        lasted = (sizes >= 4) & (ends - first["start"] >= 20) | (longest >= signs.SESSION_SECONDS)
        few = (visitors <= 3 * self._settings.hosts) | ~has(first, FlowFlag.FROM_HOME)
        earlier, self._scores = self._scores, {}
        for at in np.flatnonzero(lasted & few | telling).tolist():
            key, client = int(first["channel"][at]), int(first["src"][at])
            context = (
                *(int(visitors[at]), min(len(log.home_hosts), 500), log.resolving.get(client, np.inf)),
                *(log.downloads.get(client, -np.inf), bool(peers[at]), tick),
            )
            state = (sizes[at], ends[at], *context)
            if key not in earlier or earlier[key][0] != state:
                channel = Channel(contacts[bounds[at] : bounds[at + 1]].copy(), *context)
                earlier[key] = state, self._score(key, channel)
            self._scores[key] = earlier[key]
            yield earlier[key][1]

    def _score(self, key: int, channel: Channel) -> _ScoredChannel:
        timing, protocol = signs.timing_signs(channel, self._settings), signs.protocol_signs(channel)
        weights = timing | protocol | signs.destination_signs(channel, self._settings)
        return _ScoredChannel(key, channel, weights, bool(timing), sum(protocol.values()))

    def _by_implant(self, own: list[_ScoredChannel]) -> list[_ScoredChannel]:
        """Channels whose protocol is odd in the same way, or odd and on the same period, are one program's."""
        alike: defaultdict[object, list[_ScoredChannel]] = defaultdict(list)
        periods: list[float] = []
        for scored in own:
            is_telling = scored.by_protocol >= 3 and scored.weight >= signs.INCIDENT_WEIGHT
            key: object = (scored.channel.marks & _PROTOCOL,) if is_telling else scored.key
            # Plain schedules stay apart, since many on one period are a monitor's.
            is_odd = not is_telling and scored.by_protocol >= 1
            if is_odd and scored.weight >= signs.INCIDENT_WEIGHT and (timing := scored.channel.timing).regular:
                periods.append(timing.period)
                key = "period", next(each for each in periods if abs(each - timing.period) <= 0.05 * each)
            alike[key].append(scored)
        merged = []
        for members in alike.values():
            strongest = max(members, key=lambda member: (member.lasting, member.weight))
            first, channel = self._joined(members)
            merged.append(replace(strongest, key=first, channel=channel))
        return merged

    def _with_rotations(self, own: list[_ScoredChannel]) -> list[_ScoredChannel]:
        """Channels that take turns on one schedule, with the same port and sizes, are one."""
        by_port = defaultdict(list)
        for scored in own:
            if len(scored.channel.flows) >= 4 and scored.channel.outbound:
                by_port[scored.channel.port, scored.channel.failed >= 0.8, scored.channel.marks & _PROTOCOL].append(
                    scored
                )
        for group in by_port.values():
            group.sort(key=lambda scored: scored.channel.typical("sent"))
            sent = np.array([scored.channel.typical("sent") for scored in group]) + 32
            for index in np.split(np.arange(len(group)), np.flatnonzero(sent[1:] > 1.3 * sent[:-1]) + 1):
                if 1 < len(index) <= _MOST_ROTATED and (union := self._union([group[at] for at in index])):
                    own = [scored for scored in own if all(scored is not group[at] for at in index)] + [union]
        return own

    def _joined(self, members: list[_ScoredChannel]) -> tuple[int, Channel]:
        """All their contacts, under the key of one that is an incident already, or else of the earliest."""
        first = min(members, key=lambda member: (not self._is_incident(member.key), member.channel.first))
        if len(members) == 1:
            return first.key, first.channel
        contacts = join([member.channel.contacts for member in members])
        visitors = max(member.channel.visitors for member in members)
        return first.key, replace(
            first.channel, contacts=contacts.take(np.argsort(contacts["start"])), visitors=visitors
        )

    def _union(self, members: list[_ScoredChannel]) -> _ScoredChannel | None:
        key, channel = self._joined(members)
        timing, timings = channel.timing, [member.channel.timing for member in members]
        side_by_side = all(
            each.regular and not each.randomised and each.period > 1.5 * timing.period for each in timings
        )
        takes_turns = timing.check_ins >= max(0.9 * sum(each.check_ins for each in timings), self._settings.contacts)
        return self._score(key, channel) if timing.regular and takes_turns and not side_by_side else None

    def _is_incident(self, key: int) -> bool:
        return key in self._reported and self._reported[key].severity != LEAD

    def _assess(self, scored: _ScoredChannel, traffic: Traffic) -> Assessment | None:
        """None if there is nothing new to say."""
        earlier, severity = self._reported.get(scored.key), self._severity(scored)
        said = earlier and (earlier.severity, earlier.last_seen, earlier.parts)
        if not severity or said == (severity, scored.channel.last, scored.signs):
            return None
        assessment = describe(
            str(scored.key), scored.channel, scored.signs, severity, self._log.names, traffic.addresses
        )
        if earlier:
            assessment = replace(assessment, first_seen=min(assessment.first_seen, earlier.first_seen))
            del self._reported[scored.key]
        self._reported[scored.key] = assessment
        if len(self._reported) > _MOST_REMEMBERED:
            del self._reported[next(iter(self._reported))]
        return assessment

    def _severity(self, scored: _ScoredChannel) -> str | None:
        """None for a channel that is not even a lead. An incident stays one, and goes on growing."""
        convincing = scored.weight >= signs.INCIDENT_WEIGHT and (scored.lasting or scored.channel.marks & _AT_ONCE)
        is_high = convincing and scored.weight >= signs.HIGH_WEIGHT
        if self._is_incident(scored.key):
            return "high" if is_high else self._reported[scored.key].severity
        if scored.weight < signs.LEAD_WEIGHT or not (scored.lasting or scored.by_protocol >= 2):
            return None
        return "high" if is_high else "medium" if convincing else LEAD


def _in_context(own: list[_ScoredChannel]) -> Iterator[_ScoredChannel]:
    """A host's channels bear on one another."""
    plain = [scored.channel for scored in own if scored.channel.timing.regular and scored.by_protocol < 1]
    firsts, lasts = np.array([channel.first for channel in plain]), np.array([channel.last for channel in plain])
    suspect = [each for each in own if each.weight >= signs.INCIDENT_WEIGHT and each.by_protocol >= 2 and each.lasting]
    dead = sum(scored.channel.failed >= 0.8 for scored in own)
    for scored in own:
        channel, context = scored.channel, {}
        middle = (channel.first + channel.last) / 2
        if any(other is not scored for other in suspect):
            context["its host has another suspect channel"] = 1.0
        elif scored.by_protocol < 1 and channel.failed >= 0.8 and dead > _MOST_DEAD_SERVERS:
            context["its host fails to reach many servers, as a proxy or a host that is cut off does"] = -2.0
        elif scored.by_protocol < 1 and np.count_nonzero((firsts <= middle) & (middle <= lasts)) > _MOST_SCHEDULES:
            context["its host keeps many schedules, as monitors and desktops do"] = -2.0
        yield replace(scored, signs=scored.signs | context)


DETECTOR = Detector(
    "beaconing",
    IncidentPolicy(
        "beaconing",
        BOT,
        "T1071",
        PAIR_AND_SERVICE,
        pause=MEMORY_SECONDS,
        next_step="Find the process on the host that makes these connections, and who owns the destination.",
    ),
    Beaconing,
    ChannelScorer,
    TRAFFIC_PATTERN,
    needs=(inputs.every_packet, inputs.starts),
)
