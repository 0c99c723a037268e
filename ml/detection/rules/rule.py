"""How a behaviour is described.

A rule picks some flows and sorts them by a key, such as their source. As flows arrive, the last few under each key form
a window, and a window that meets every condition matches, and its flows become a finding. Windows are
counted in flows, not seconds, so one rule serves an attack at any speed.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ml.detection.rules.windows import Windows
from ml.flows.addresses import network_of
from ml.flows.hash_keys import key_of
from ml.flows.table import TCP

Condition = Callable[[Windows], np.ndarray]
"""One truth value for each window."""


@dataclass(frozen=True)
class WindowSpec:
    """A window's size in flows, and the bounds in seconds on the time from its first flow to its last."""

    size: int
    longest: float
    shortest: float = 0.0


@dataclass(frozen=True)
class Rule:
    """One way to recognise a behaviour."""

    selects: Callable[[np.ndarray], np.ndarray]
    """Which records to follow."""
    key: Callable[[np.ndarray], np.ndarray]
    windows: tuple[WindowSpec, ...]
    conditions: tuple[Condition, ...]
    """What an attack shows for as long as it lasts. Put the cheapest first."""
    onset: tuple[Condition, ...] = ()
    """What it must also show for its first match."""
    reportable: Callable[[np.ndarray], np.ndarray] | None = None
    """Which of the selected records can be part of an attack, if some are followed only for comparison."""
    reportable_in_window: Callable[[Windows], np.ndarray] | None = None
    """Which flows of each window can be, if innocent ones look no different by themselves."""
    sampled: bool = False
    """Whether it is for sampled sources, on which the other rules do not run."""


@dataclass(frozen=True)
class RelatedFlows:
    """Flows that belong to an attack without showing it, if they share its key and its time."""

    selects: Callable[[np.ndarray], np.ndarray]
    key: Callable[[np.ndarray], np.ndarray]
    overrules: bool = False
    """Whether it also takes open flows and those that later detectors find, as a flood leaves connections hanging."""


def by(*fields: str) -> Callable[[np.ndarray], np.ndarray]:
    """The key made of some record fields."""
    return lambda records: key_of(*(records[name] for name in fields))


def by_source_and_subnet(records: np.ndarray) -> np.ndarray:
    return key_of(records["src"], network_of(records["dst"], 24))


def is_tcp(records: np.ndarray) -> np.ndarray:
    return records["protocol"] == TCP
