"""The running totals of one flood, and its wording."""

from collections import Counter

import numpy as np

from ml.detection.behaviours.packet_flood.bursts import Vector
from ml.detection.contract import Assessment, pair_keys
from ml.detection.incident_wording import count, duration
from ml.flows.addresses import AddressCodec
from ml.flows.records import AMPLIFIERS, FlowFlag, has

_MOST_SENDERS = 20_000
_MOST_OPEN = 200_000
_WORDS = {
    Vector.UDP: ("UDP flood", "unanswered UDP packets"),
    Vector.REQUESTS: ("UDP flood", "unanswered UDP packets"),
    Vector.AMPLIFICATION: ("UDP amplification", "large answers from services that amplify forged requests"),
    Vector.ICMP: ("ICMP flood", "ICMP packets"),
    Vector.ICMP_ANSWERS: ("ICMP reflection", "ICMP answers and errors"),
    Vector.TCP_ANSWERS: ("TCP reflection", "SYN-ACKs and resets for connections that it was not seen to open"),
    Vector.TCP_STRAYS: ("TCP flood", "ACKs or other segments outside any connection"),
    Vector.FRAGMENTS: ("Fragment flood", "fragments or other packets with no port"),
    Vector.OTHER_PROTOCOL: ("IP flood", "unanswered packets of other protocols than TCP, UDP and ICMP"),
}
_REFLECTED = (Vector.AMPLIFICATION, Vector.ICMP_ANSWERS, Vector.TCP_ANSWERS)


class FloodTotals:
    def __init__(self, victim: str, first: float) -> None:
        self._key, self._victim = f"{victim} {first}", victim
        self.first = self.last = first
        self._bytes = 0.0
        self._packets = np.zeros(len(Vector))
        self._services: Counter[str] = Counter()
        self._senders: dict[int, str] = {}
        self._open: dict[int, tuple[float, float]] = {}
        self._keys: list[np.ndarray] = []

    def add(self, flows: np.ndarray, addresses: AddressCodec) -> None:
        """Take `ONE_WAY` flows. Of one that was counted while open, only the growth counts."""
        growth = np.column_stack([flows["packets"], flows["bytes"]])
        live = np.flatnonzero(flows["row"] < 0)
        earlier = []
        for row, is_open, totals in zip(
            flows["row"][live].tolist(), has(flows, FlowFlag.OPEN)[live].tolist(), growth[live].tolist(), strict=True
        ):
            # Where there is no room to remember a snapshot, the flow is counted when it ends.
            earlier.append(self._open.pop(row, totals if is_open and len(self._open) >= _MOST_OPEN else (0, 0)))
            if is_open and len(self._open) < _MOST_OPEN:
                self._open[row] = totals
        growth[live] -= np.reshape(earlier, (-1, 2))
        self._packets += np.bincount(flows["vector"], growth[:, 0], len(Vector))
        self._bytes += growth[:, 1].sum()
        self.first, self.last = min(self.first, flows["start"].min()), max(self.last, flows["end"].max())
        named = flows["port"][has(flows, FlowFlag.AMPLIFIED) & has(flows, FlowFlag.UNSOLICITED)]
        self._services.update(AMPLIFIERS[port] for port in named[:_MOST_SENDERS].tolist())
        if len(self._senders) < _MOST_SENDERS:
            for sender in dict.fromkeys(flows["sender"][np.argsort(-flows["packets"], kind="stable")].tolist()):
                if sender not in self._senders and len(self._senders) < _MOST_SENDERS:
                    self._senders[sender] = addresses.text(sender)
        self._keys.append(pair_keys(flows["src"], flows["dst"]))

    def assessment(self) -> Assessment:
        """It carries only the flow keys that were added since the last one."""
        vector, packets, seconds = Vector(int(self._packets.argmax())), self._packets.sum(), self.last - self.first
        name, made_of = _WORDS[vector]
        if vector == Vector.AMPLIFICATION and self._services:
            name = f"{self._services.most_common(1)[0][0]} amplification"
        senders = list(self._senders.values())
        if vector == Vector.TCP_ANSWERS and len(senders) == 1:
            name, vector = "TCP flood", Vector.TCP_STRAYS
        who = senders[0] if len(senders) == 1 else count(len(senders), "source")
        who = f"at least {who}" if len(senders) == _MOST_SENDERS else who
        evidence = (
            f"{self._victim} got {count(int(packets), 'packet')} with {count(int(self._bytes), 'byte')} of data from "
            f"{who} in {duration(max(seconds, 0.001))}, mostly {made_of}."
        )
        keys, self._keys = np.unique(np.concatenate(self._keys)), []
        verdict = self._key, "high", 0.9, f"{name} against {self._victim}", evidence
        technique = "T1498.002" if vector in _REFLECTED else None
        return Assessment(*verdict, senders, [self._victim], self.first, self.last, keys, technique=technique)
