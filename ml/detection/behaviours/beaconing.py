"""Beaconing: a home host calls one outside address on a schedule, for long, and few other hosts use that address."""

from typing import Annotated

import numpy as np
from pydantic import Field

from ml.detection import inputs
from ml.detection.contract import DetectorSettings
from ml.detection.facts import IncidentFacts, count, duration, percent
from ml.detection.policy import LONG_PAUSE, PAIR_AND_SERVICE, IncidentPolicy
from ml.detection.rules.engine import rule_detector
from ml.detection.rules.rule import Rule, WindowSpec, by
from ml.detection.rules.windows import Windows, alike, median
from ml.flows.labels import BOT
from ml.flows.records import FlowFlag, has

_MOST_BYTES = 32_000
_LONGEST_PERIOD = 2 * 3600.0
_MOST_CONTACTS = 700
_JITTER = 0.35
_MOST_SERVERS = 4


class Beaconing(DetectorSettings, title="Beaconing"):
    """A home host keeps calling, on a schedule, an outside address that few others use."""

    contacts: int = Field(default=16, ge=8, le=200, title="Contacts", description="The fewest contacts in a row.")
    minutes: float = Field(
        default=20, ge=1, le=1440, title="Sustained for", description="The minutes that the schedule must last."
    )
    hosts: int = Field(
        default=3, ge=1, le=100, title="Hosts", description="The most home hosts that may use the outside address."
    )
    ignored_ports: list[Annotated[int, Field(ge=0, le=65535)]] = Field(
        default=[53, 123], title="Ignored ports", description="Services that are polled by design, such as NTP."
    )


def _is_light(windows: Windows) -> np.ndarray:
    return median(windows["src_bytes"] + windows["dst_bytes"]) <= _MOST_BYTES


def _on_schedule(windows: Windows) -> np.ndarray:
    """Chance arrivals put a quarter of their gaps within the jitter, so a long window may hold more exceptions."""
    gaps, tick = windows.gaps, np.minimum(windows.tick, 1)
    needed = 0.6 + 1 / np.sqrt(windows.size)
    regular = (alike(gaps, _JITTER, tick) >= needed) & (median(gaps) >= np.maximum(windows.tick, 2))
    # Retries and paired calls make a pattern that repeats every few contacts.
    for step in (2, 3, 4):
        cycles = windows.starts[:, step:] - windows.starts[:, :-step]
        regular |= (alike(cycles, 0.05, tick) >= needed) & (median(cycles) >= np.maximum(2 * windows.tick, 5))
    return regular


def _idle_between(windows: Windows) -> np.ndarray:
    """Long polls and guessers are regular only because each connection follows the last."""
    return (windows.overlap < 0.4) | (windows.share(FlowFlag.FAILED) >= 0.5)


def _same_message(windows: Windows) -> np.ndarray:
    sent, failed = windows["src_bytes"], windows.has(FlowFlag.FAILED)
    return (alike(sent, 0.3, 32) >= 0.7) | (failed.mean(axis=1) >= 0.5)


def _not_a_monitor(windows: Windows) -> np.ndarray:
    """A host that polls many outside addresses on one schedule is watching them."""
    calls = windows.log.compress(np.isin(windows.log["src"], windows.last("src")))
    _, firsts, links = np.unique(by("src", "dst")(calls), return_index=True, return_inverse=True)
    order = np.lexsort((calls["start"], links))
    links, gaps = links[order], np.diff(calls["start"][order])
    gaps, links = gaps[np.diff(links) == 0], links[1:][np.diff(links) == 0]
    counts, sums, squares = (np.bincount(links, weights, len(firsts)) for weights in (None, gaps, gaps**2))
    polled = (counts >= 5) & (squares * counts <= (1 + _JITTER**2) * sums**2)
    sources, periods = calls["src"][firsts[polled]], sums[polled] / counts[polled]
    crowded = np.zeros(len(windows), bool)
    for source in np.unique(windows.last("src")):
        own, known = windows.last("src") == source, np.sort(periods[sources == source])
        period = median(windows.gaps[own])
        crowded[own] = np.searchsorted(known, 1.2 * period) - np.searchsorted(known, 0.8 * period) > _MOST_SERVERS
    return ~crowded


def _rules(settings: Beaconing) -> list[Rule]:
    def goes_out(records: np.ndarray) -> np.ndarray:
        outward = records["flags"] & (FlowFlag.FROM_HOME | FlowFlag.TO_HOME | FlowFlag.OPEN) == FlowFlag.FROM_HOME
        outward &= (records["src_packets"] > 0) | has(records, FlowFlag.SILENT)
        return outward & (records["port"] >= 0) & ~np.isin(records["port"], settings.ignored_ports)

    def rare_destination(windows: Windows) -> np.ndarray:
        targets, log = windows.last("dst"), windows.log
        visits = np.flatnonzero(np.isin(log["dst"], targets))
        visits = visits[np.unique(by("src", "dst")(log.take(visits)), return_index=True)[1]]
        # Each visitor counts from its first visit on record.
        places, owners = np.unique(log["dst"][visits], return_inverse=True)
        arrivals = np.sort(owners * len(log) + visits)
        base = np.searchsorted(places, targets) * len(log)
        visitors = np.searchsorted(arrivals, base + windows.index[:, -1], "right") - np.searchsorted(arrivals, base)
        return visitors <= settings.hosts

    # Whatever the period, one of these sizes covers a little more than the time that a beacon must last.
    sustained = settings.minutes * 60
    specs = [WindowSpec(settings.contacts, max(settings.contacts * _LONGEST_PERIOD, 2 * sustained), sustained)]
    while specs[-1].size * 3 // 2 <= _MOST_CONTACTS:
        specs.append(WindowSpec(specs[-1].size * 3 // 2, 3 * sustained, sustained))
    onset = (_same_message, _idle_between, _on_schedule, rare_destination, _not_a_monitor)
    return [Rule(goes_out, by(*PAIR_AND_SERVICE), tuple(specs), (_is_light,), onset)]


def _evidence(facts: IncidentFacts) -> str:
    gaps = np.diff(np.sort(facts.sample["start"]))
    period = f", about every {duration(float(np.median(gaps)))}" if len(gaps) else ""
    failed = facts.shares[FlowFlag.FAILED]
    outcome = f"{percent(failed)} failed" if failed >= 0.5 else f"each sent about {facts.typical('src_bytes'):,} bytes"
    return f"{count(facts.flows, 'contact')} over {facts.span}{period}, with an address that few hosts use; {outcome}."


def _title(facts: IncidentFacts) -> str:
    return f"{facts.source} keeps calling {facts.service}"


DETECTOR = rule_detector(
    "beaconing",
    Beaconing,
    IncidentPolicy("beaconing", BOT, "T1071", PAIR_AND_SERVICE, _title, lambda facts: "medium", _evidence, LONG_PAUSE),
    _rules,
    needs=(inputs.every_packet, inputs.starts),
)
