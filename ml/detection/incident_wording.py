"""The facts and phrases that titles and evidence are made of."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ml.flows.records import FlowFlag, has


@dataclass(frozen=True)
class IncidentFacts:
    """An incident's flows in sum."""

    flows: int
    sources: list[str]
    targets: list[str]
    ports: list[int]
    source_count: int
    target_count: int
    port_count: int
    seconds: float
    shares: dict[int, float]
    """The share of flows with the traits FAILED, SILENT, REFUSED, UNSERVED and FROM_HOME."""
    sample: np.ndarray
    """The records added last."""

    @property
    def source(self) -> str:
        return self.sources[0] if self.source_count == 1 else count(self.source_count, "source")

    @property
    def target(self) -> str:
        return self.targets[0] if self.target_count == 1 else count(self.target_count, "host")

    @property
    def service(self) -> str:
        return f"{self.target} port {self.ports[0]}" if self.port_count == 1 else self.target

    @property
    def span(self) -> str:
        return "under a second" if self.seconds < 1 else duration(self.seconds)

    @property
    def failures(self) -> str:
        """Such as "90% unanswered, 9% refused"."""
        silent = min(self.shares[FlowFlag.SILENT], self.shares[FlowFlag.FAILED] - self.shares[FlowFlag.REFUSED])
        parts = {
            "unanswered": silent,
            "refused": self.shares[FlowFlag.REFUSED],
            "left half open": self.shares[FlowFlag.FAILED] - silent - self.shares[FlowFlag.REFUSED],
        }
        said = [f"{percent(share)} {word}" for word, share in parts.items() if share >= 0.01]
        return ", ".join(said) or "nearly all answered"

    @property
    def protocols(self) -> list[int]:
        """The commonest first."""
        return [protocol for protocol, _ in Counter(self.sample["protocol"].tolist()).most_common()]

    def typical(self, field: str) -> int:
        """The median among flows that carried data, if any did."""
        talked = has(self.sample, FlowFlag.TALKED)
        return int(np.median(self.sample[field][talked] if talked.any() else self.sample[field]))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(share: float) -> str:
    """Rounded down, so that 100% means all."""
    return f"{int(share * 100 + 1e-9)}%"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.0f} h" if seconds < 172_800 else f"{seconds / 86_400:.0f} days"


def reasons(signs: dict[str, float]) -> str:
    """The signs that speak for an attack, the weightiest first."""
    return "; ".join(sign for sign, weight in sorted(signs.items(), key=lambda sign: -sign[1]) if weight > 0)
