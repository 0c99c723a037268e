"""ARP spoofing: a card tells others that it has an address which is another's.

Addresses move for good reasons too. A new lease or a failover is announced to all, and the old card falls silent.
Bonded cards share all their addresses, and a proxy answers for addresses that nobody on the link has.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from ml.detection.contract import LEAD, Detector, DetectorSettings, Finding
from ml.detection.event_tracking import (
    DAY,
    Activities,
    ExpiringMap,
    distinct_rows,
    event_rows,
    listed,
    one_or_count,
    tally,
)
from ml.detection.policy import LONG_PAUSE, IncidentPolicy
from ml.detection.traffic_batch import Events, Traffic
from ml.flows.labels import OTHER

# The shared addresses of VRRP and CARP, HSRP (two versions) and GLBP.
_VIRTUAL = ("00:00:5e:00:0", "00:00:0c:07:ac", "00:00:0c:9f:f", "00:07:b4")
_PROXIED_ADDRESSES, _MOST_ADDRESSES, _MOST_CARDS = 4, 512, 8
_RETURNS = 3
_JUST_BEFORE = 30.0
"""A spoofer asks for its victims from its own address within this many seconds before it starts."""
_MANY_CLAIMS = 500


class ArpSpoofing(DetectorSettings, title="ARP spoofing"):
    """A network card claims another's address, so that it receives that host's traffic."""

    minutes: int = Field(
        default=10,
        ge=1,
        le=240,
        title="Minutes of silence",
        description="How long a card must be silent before another may have its address.",
    )


@dataclass
class _AddressClaim:
    """One card's claims to one address."""

    first: float
    last: float
    announced: bool = False
    asked: bool = False
    """Whether the card sent requests from the address, as a host does from its own."""
    told: str | None = None
    """The host that it last sent a reply to."""
    returns: int = 0
    """How often it took the address from another card."""


@dataclass
class _AddressClaims:
    cards: dict[str, _AddressClaim] = field(default_factory=dict)
    """The earliest comes first."""
    latest: str = ""


class ArpReader:
    def __init__(self, detector: Detector, settings: ArpSpoofing) -> None:
        self._detector, self._silence = detector, settings.minutes * 60.0
        self._addresses, self._cards, self._leases = (ExpiringMap(DAY) for _ in range(3))
        self._activities = Activities(detector.policy.pause)

    def __call__(self, traffic: Traffic) -> Iterator[Finding]:
        if len(leases := traffic.events.of("dhcp")):
            for _, last, card, address in distinct_rows(leases, "mac", "address"):
                self._leases.put((card, address), last)
        if not len(claims := traffic.events.of("arp")):
            return
        if len(claims) > _MANY_CLAIMS:
            claims = self._without_repeats(claims)
        for time, key, _, target, card, address, operation in event_rows(claims, "mac", "address", "operation"):
            if card and address:
                self._add(time, key, card, address, target, operation == "reply")
        for each in (self._addresses, self._cards, self._leases):
            each.expire(traffic.now)
        for activity, card in self._activities.take_changed(traffic.now):
            taken = list(dict.fromkeys(address for address, _ in activity.details))
            who = one_or_count(activity.sources, "host") if len(activity.sources) == 1 else card
            evidence = f"The card {card} claimed {listed(taken)} in {activity.span}, {next(iter(activity.details))[1]}."
            title = f"{who} posed as {taken[0] if len(taken) == 1 else f'{len(taken):,} hosts'} by ARP"
            yield self._detector.assessed(activity.assessment(title, evidence))

    def _without_repeats(self, claims: Events) -> Events:
        """Of a card that is alone with one address, only the first and last claims matter."""
        pairs = list(distinct_rows(claims, "mac", "address"))
        cards, addresses = (Counter(pair[side] for pair in pairs) for side in (2, 3))
        plain: list[str] = []
        times: list[float] = []
        for first, last, card, address in pairs:
            earlier = self._addresses.get(address, first)
            if cards[card] == addresses[address] == 1 and (not earlier or list(earlier.cards) == [card]):
                plain.append(card)
                times += first, last
        repeats = pc.is_in(claims["mac"], pa.array(plain, pa.string())).to_numpy() & ~np.isin(claims.seconds, times)
        return claims.where(~repeats)

    def _add(self, time: float, key: int, card: str, address: str, target: str, is_reply: bool) -> None:
        state = self._addresses.put(address, time, self._addresses.get(address, time) or _AddressClaims())
        current = [(mac, each) for mac, each in state.cards.items() if mac == card or time - each.last < self._silence]
        state.cards = dict(current[:_MOST_CARDS])
        claim = state.cards.setdefault(card, _AddressClaim(time, time))
        if time - claim.last >= self._silence:
            claim.returns = 0
        claim.last, claim.returns = time, claim.returns + (state.latest != card and len(state.cards) > 1)
        state.latest, to_all = card, target in (address, "0.0.0.0", "255.255.255.255")
        claim.announced |= to_all
        claim.asked |= not (is_reply or to_all)
        claim.told = target if is_reply and not to_all else claim.told
        held = self._cards.put(card, time, self._cards.get(card, time) or {})
        if len(held) >= _MOST_ADDRESSES and address not in held:
            del held[next(iter(held))]
        held[address] = claim
        if card.startswith(_VIRTUAL) or (len(held) == len(state.cards) == 1) or self._leases.get((card, address), time):
            return
        mirror = held.get(target)
        # A card that had an address would not have to ask who has it.
        just_claimed = mirror and mirror.told and not mirror.announced and time - mirror.last < 2 * _JUST_BEFORE
        if mirror and just_claimed and not (is_reply or to_all or self._is_proxy(held, time)):
            mirror.asked = False
            self._report(time, key, card, target, str(mirror.told), "medium", "and then asked who really has it")
        if claim.told == target and mirror and mirror.told == address and time - mirror.last < self._silence:
            if not self._is_proxy(held, time - self._silence):
                for one, other in ((address, target), (target, address)):
                    self._report(time, key, card, one, other, "high", "telling each of two hosts that it is the other")
        elif len(state.cards) > 1 and (verdict := self._judge(time, card, state, held)):
            self._report(time, key, card, address, claim.told or address, *verdict)

    def _judge(
        self, time: float, card: str, state: _AddressClaims, held: dict[str, _AddressClaim]
    ) -> tuple[str, str] | None:
        """The severity and reason, if a card should not have an address that another also claims."""
        claim, rival = state.cards[card], next(mac for mac in state.cards if mac != card)
        rivals_own = self._cards.get(rival, time) or {}
        # The card's addresses that the rival does not share, and that it has not left behind for a new lease.
        has_more = any(each not in rivals_own and time - one.last < 6 * self._silence for each, one in held.items())
        is_newcomer, same_maker = card != next(iter(state.cards)), card[:8] == rival[:8]
        if not has_more and (same_maker or not is_newcomer or len(rivals_own) > len(held)):
            return None
        if self._is_proxy(held, claim.first) and claim.returns < _RETURNS:
            return None
        reason = f"while {rival} was still using it"
        intrudes = is_newcomer or (claim.returns and len(held) > len(rivals_own))
        # A host that has only moved to a new lease asks from its address before it is asked for it.
        own = self._own_address(card, time)
        moved = claim.asked and claim.returns <= 1 and not (own and held[own].last >= claim.first - _JUST_BEFORE)
        if claim.told and intrudes and not (claim.announced or moved):
            return "high" if claim.returns > 1 else "medium", reason
        if is_newcomer and claim.returns >= _RETURNS:
            return "medium" if has_more else LEAD, reason
        return None

    def _is_proxy(self, held: dict[str, _AddressClaim], before: float) -> bool:
        """Whether a card had long been answering for addresses that no other card claims."""
        return sum(each.first < before - 1 and not each.returns for each in held.values()) >= _PROXIED_ADDRESSES

    def _own_address(self, card: str, time: float) -> str | None:
        """The address that a card asks from, and that it took from nobody."""
        held = self._cards.get(card, time)
        own = (each for each, claim in held.items() if (claim.asked or claim.announced) and not claim.returns)
        return next((each for each in own if time - held[each].last < 6 * self._silence), None)

    def _report(self, time: float, key: int, card: str, address: str, told: str, severity: str, reason: str) -> None:
        activity, own = self._activities.at(card, time), self._own_address(card, time)
        tally(activity.details, (address, reason))
        for host in (address, told):
            activity.add(time, None if own in (address, told) else own, host, severity, [key])


DETECTOR = Detector(
    "arp_spoofing",
    IncidentPolicy(
        "ARP spoofing",
        OTHER,
        "T1557.002",
        pause=LONG_PAUSE,
        next_step="Find the card's switch port by its hardware address and disconnect it. Then change any password "
        "that the deceived hosts sent in the clear.",
    ),
    ArpSpoofing,
    ArpReader,
    events=("arp",),
)
