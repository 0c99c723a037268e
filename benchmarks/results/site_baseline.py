"""What a site baseline adds to the behaviours, with the distance and with the papers' autoencoder."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.stats import chi2

from benchmarks.field import PARTS, recordings
from benchmarks.results.markdown import Rows, percent
from benchmarks.results.moved_attacks import OUTCOMES, Recording, Site, read
from benchmarks.results.run import Run
from ml.adaptation.site_baseline import WEEK_HOURS
from ml.flows.coverage import Coverage
from tests.behaviours.simulated.office import office

LONG_HOURS = 4
DETECTORS = {"Distance": "novelty", "Autoencoder": "autoencoder"}


def _is_long(case: dict[str, str]) -> bool:
    return case["kind"] == "benign" and float(case["hours"]) >= LONG_HOURS


def on_host(run: Run, name: str, detector: str) -> dict[str, Any]:
    """The second half as it is, with each attack moved in, and with each short benign recording as a control."""
    site, moved = Site(read(name), detectors=[detector]), [case for case in recordings() if not _is_long(case)]
    outcomes = {case["name"]: (site.control if case["kind"] == "benign" else site.attack)(case) for case in moved}
    return site.figures() | {"outcomes": outcomes}


def on_office(run: Run) -> dict[str, Any]:
    flows, events = office(0, 7)
    return Site(Recording(flows.drop_columns("label"), events, Coverage.of(flows.schema))).figures()


def _hosts(run: Run, detector: str = "novelty") -> list[dict[str, Any]]:
    return [case | run.step(on_host, case["name"], detector) for case in recordings() if _is_long(case)]


def _pairs(hosts: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """A pair belongs to the development part only if both of its recordings do."""
    for host in hosts:
        for case in recordings():
            if not _is_long(case):
                part = max(host["part"], case["part"], key=PARTS.index)
                yield case | {"part": part, "outcome": host["outcomes"][case["name"]]}


def _weekly(incidents: int, host_hours: float) -> str:
    """With the exact 95% interval of a Poisson count."""
    weeks = host_hours / WEEK_HOURS
    low, high = np.nan_to_num(chi2.ppf([0.025, 0.975], [2 * incidents, 2 * incidents + 2])) / 2 / weeks
    return f"{incidents / weeks:.2f} ({low:.2f} to {high:.2f})"


def _total(hosts: list[dict[str, Any]]) -> tuple[int, float]:
    """False incidents and host-hours. Each recording counts as one host, since its other clients send few flows."""
    return sum(len(host["incidents"]) for host in hosts), sum(host["hours"] for host in hosts)


def false_incidents(run: Run) -> Rows:
    def cells(site: dict[str, Any]) -> list[object]:
        counts = f"{site['learnt']:,}", f"{site['hours']:.1f}", percent(site["flagged"]), f"{site['leads']:,}"
        return [*counts, len(site["incidents"])]

    yield ["Recording", "Part", "Flows learnt", "Later hours", "Flagged", "Leads", "Incidents", "In a host-week"]
    for host in (hosts := _hosts(run)):
        yield [host["name"].removeprefix("benign/"), host["part"], *cells(host), ""]
    incidents, hours = _total(hosts)
    yield ["**All real hosts**", "", "", f"{hours:.1f}", "", "", incidents, _weekly(incidents, hours)]
    site = run.step(on_office)
    weekly = _weekly(len(site["incidents"]), site["hosts"] * site["hours"])
    yield [f"The simulated office's {site['hosts']} hosts", "synthetic", *cells(site), weekly]


def attacks(run: Run) -> Rows:
    totals: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for pair in _pairs(_hosts(run)):
        if pair["kind"] != "benign":
            totals[pair["part"], "Fair" if pair["fair"] == "yes" else "Not fair"][pair["outcome"]] += 1
    yield ["Attacks", "Part", "Pairs", *OUTCOMES]
    for (part, fair), counts in sorted(totals.items()):
        yield [fair, part, counts.total(), *(counts[each] for each in OUTCOMES)]


def gains(run: Run) -> Rows:
    by_attack: dict[str, Counter[str]] = defaultdict(Counter)
    for pair in _pairs(_hosts(run)):
        if pair["kind"] != "benign":
            by_attack[pair["name"] + " (not fair)" * (pair["fair"] != "yes")][pair["outcome"]] += 1
    yield ["Attack", *OUTCOMES]
    for name, counts in sorted(by_attack.items()):
        if counts[OUTCOMES[1]]:
            yield [name, *(counts[each] for each in OUTCOMES)]


def detectors(run: Run) -> Rows:
    yield ["Detector", *OUTCOMES[1:], "False incidents", "Benign controls with an incident"]
    for title, detector in DETECTORS.items():
        pairs = list(_pairs(hosts := _hosts(run, detector)))
        counts = Counter(pair["outcome"] for pair in pairs)
        controls = f"{counts[True]} of {counts[True] + counts[False]}"
        yield [title, *(counts[each] for each in OUTCOMES[1:]), _total(hosts)[0], controls]
