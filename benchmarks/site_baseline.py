"""What a site baseline adds to the behaviours, on long benign recordings with attacks moved onto their hosts.

A baseline learns the first half of each recording. The second half is scored as it is, then once with each attack
recording moved onto its host, and once with each short benign recording, as a control. Moving rewrites addresses and
times in memory, and sends nothing. A pair belongs to the development part only if both of its recordings do.

    python -m benchmarks.site_baseline [--part development] [--detectors autoencoder] [--false-alarms 0.005]
"""

import argparse
import json
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.stats import chi2

from benchmarks.field import FIELD, PARTS, is_named, recordings
from ml.adaptation.site_baseline import WEEK_HOURS, learn_baseline
from ml.detection.settings import BehaviourSettings
from ml.events.table import no_events
from ml.flows.coverage import Coverage
from ml.flows.readers import read_flows
from ml.flows.table import ARP, COMMON, LABEL, UNKNOWN
from ml.models.calibration import DEFAULT_BUDGET
from ml.pipeline.files import Scoring
from tests.behaviours.simulated.office import office
from tests.behaviours.traffic import Stream, changed

LONG_HOURS = 4
OUTCOMES = ("behaviours", "baseline incident", "baseline lead", "nothing")


@dataclass
class Recording:
    flows: pa.Table
    events: pa.Table
    coverage: Coverage

    def where(self, chosen):
        return replace(
            self, flows=self.flows.filter(chosen(self.flows)), events=self.events.filter(chosen(self.events))
        )

    def scored(self, **options):
        stream = Stream(self.flows, events=self.events)
        stream.receipt.coverage = self.coverage
        scoring = Scoring(stream, slim=True, **options)
        return pa.concat_tables(scoring), scoring


@cache
def read(name):
    """Only the columns that all sources share, so that one recording can be moved into another."""
    stream, batches, events = read_flows([FIELD / name], events=True), [], [no_events()]
    for batch in stream:
        batches += [batch.select([each for each in COMMON if each in batch.column_names and each not in LABEL])]
        events.append(stream.take_events())
    flows = pa.concat_tables(filter(len, batches))
    return Recording(flows, pa.concat_tables([*events, stream.take_events()]), stream.receipt.coverage)


def microseconds(table):
    return table["time"].cast("int64").to_numpy()


def involves(table, addresses):
    return np.isin(table["src_ip"].to_numpy(), addresses) | np.isin(table["dst_ip"].to_numpy(), addresses)


def busiest_client(flows, is_home):
    return next((host for host, _ in Counter(flows["src_ip"].to_pylist()).most_common() if is_home(host)), None)


class Site:
    """A baseline of a recording's first half, without the flows that behaviours claim, and the second half."""

    def __init__(self, recording, **options):
        # A stray early record would otherwise make the first half mostly empty.
        first, self.end = np.quantile(microseconds(recording.flows), [0.001, 1])
        self.middle = (first + self.end) / 2
        flows, scoring = recording.where(lambda table: microseconds(table) < self.middle).scored()
        self.home, self.is_home = list(map(str, scoring.addresses.home)), scoring.addresses.is_home
        self.host = busiest_client(flows, self.is_home)
        self.model = learn_baseline(flows.filter(pc.invert(flows["alert"])), "", self.home, **options).model
        self.later = recording.where(lambda table: microseconds(table) >= self.middle)
        self.flows, self.untouched = self.scored(self.later)

    def scored(self, recording):
        return recording.scored(model=self.model.scorer(), behaviours=BehaviourSettings(home_networks=self.home))

    def figures(self):
        """Of the untouched second half."""
        hosts = sum(map(self.is_home, self.flows["src_ip"].unique().to_pylist()))
        hours, incidents = (self.end - self.middle) / 3.6e9, by_baseline(self.untouched.incidents)
        return {
            "learnt": sum(self.model.manifest.split.values()),
            "flows": self.flows.num_rows,
            "flagged": pc.equal(self.flows["family"], UNKNOWN).to_numpy().mean().item(),
            "hosts": hosts,
            "hours": hours.item(),
            "leads": len(by_baseline(self.untouched.leads)),
            "incidents": [each.title for each in incidents],
        }

    def with_moved(self, recording, actors, others=()):
        """The second half, with what the actors did as the host's own, from a quarter of the way in."""
        recording = recording.where(lambda table: involves(table, actors))
        if not self.later.coverage.arp:
            recording = recording.where(lambda table: table["protocol"].to_numpy() != ARP)
        times, far = microseconds(recording.flows), involves(recording.flows, others)
        if not len(times):
            return self.later
        shift = int(self.middle + (self.end - self.middle) / 4) - (times[far] if far.any() else times).min()

        def moved(table, like):
            sides = {side: table[side].to_numpy() for side in ("src_ip", "dst_ip")}
            sides = {side: np.where(np.isin(each, actors), self.host, each) for side, each in sides.items()}
            table = changed(table, time=microseconds(table) + shift, **sides)
            table = table.filter((microseconds(table) >= self.middle) & (microseconds(table) <= self.end))
            both = pa.concat_tables([like, table], promote_options="default")
            return both.select(like.column_names).sort_by("time")

        # A kind of fingerprint that the host's sensor does not log would be new for that reason alone.
        unlogged = [name for name in ("ja3", "ja4") if not self.later.events[name].drop_null()]
        events = moved(changed(recording.events, **dict.fromkeys(unlogged)), self.later.events)
        return replace(self.later, flows=moved(recording.flows, self.later.flows), events=events)

    def attack(self, case):
        """What names the attack's far end first, of the `OUTCOMES`."""
        actors, others = case["actor"].split(), case["other"].split()
        # A reflected flood has no actor, so its victim is what moves.
        truth = case | ({"actor": self.host} if actors else {"other": self.host})
        _, scoring = self.scored(self.with_moved(read(case["name"]), actors or others, others))
        before = {each.title for each in (*self.untouched.incidents, *self.untouched.leads)}

        def names(found):
            new = [each for each in found if not (each.title in before and not actors)]
            return any(is_named(truth, [replace(each, severity="medium") if each.lead else each]) for each in new)

        behaviours = [each for each in scoring.incidents if each.family != UNKNOWN]
        found = [*map(names, (behaviours, by_baseline(scoring.incidents), by_baseline(scoring.leads))), True]
        return OUTCOMES[found.index(True)]

    def control(self, case):
        """Whether a benign recording that is moved in opens a baseline's incident, or joins one."""
        recording = read(case["name"])
        actor = busiest_client(recording.flows, self.is_home) or busiest_client(recording.flows, bool)
        runs = self.untouched, self.scored(self.with_moved(recording, [actor]))[1]
        before, after = (sum(each.flows for each in by_baseline(run.incidents)) for run in runs)
        return after > before


def by_baseline(found):
    return [each for each in found if each.family == UNKNOWN]


def rate(incidents, host_hours):
    """False incidents in a host-week, with the exact 95% interval of a Poisson count."""
    weeks = host_hours / WEEK_HOURS
    low, high = np.nan_to_num(chi2.ppf([0.025, 0.975], [2 * incidents, 2 * incidents + 2])) / 2 / weeks
    return {"incidents": incidents, "host_hours": host_hours, "rate": incidents / weeks, "interval": [low, high]}


def measure(part=None, *, with_office=True, **options):
    """Every figure, as plain data. With `part`, only that part's. `options` are those of `learn_baseline`."""
    cases = [case for case in recordings() if part != PARTS[0] or case["part"] == part]
    long = [case for case in cases if case["kind"] == "benign" and float(case["hours"]) >= LONG_HOURS]
    found = {"sites": [], "attacks": [], "controls": [], "false_incidents": {}}
    for host in long:
        site = Site(read(host["name"]), **options)
        if part in (None, host["part"]):
            found["sites"].append({"name": host["name"], "part": host["part"], **site.figures()})
        for case in (case for case in cases if case not in long):
            pair = {
                "site": host["name"],
                "name": case["name"],
                "part": max(host["part"], case["part"], key=PARTS.index),
            }
            if part not in (None, pair["part"]):
                continue
            if case["kind"] == "benign":
                found["controls"].append(pair | {"incident": site.control(case)})
            else:
                found["attacks"].append(pair | {"fair": case["fair"] == "yes", "outcome": site.attack(case)})
    for name in dict.fromkeys(each["part"] for each in found["sites"]):
        own = [each for each in found["sites"] if each["part"] == name]
        # Each recording counts as one host, since its other clients send only a few flows.
        found["false_incidents"][name] = rate(sum(len(it["incidents"]) for it in own), sum(it["hours"] for it in own))
    if with_office:
        flows, events = office(0, 7)
        figures = Site(Recording(flows.drop_columns("label"), events, Coverage.of(flows.schema)), **options).figures()
        found["sites"].append({"name": "simulated office", "part": "synthetic", **figures})
        found["false_incidents"]["synthetic"] = rate(len(figures["incidents"]), figures["hosts"] * figures["hours"])
    return found


def tables(found):
    """The lines of the tables in the manual."""
    yield "| Recording | Part | Flows learnt | Later flows | Flagged | Hours | Leads | False incidents |"
    yield "|---|---|---|---|---|---|---|---|"
    for it in found["sites"]:
        counts = f"{it['learnt']:,} | {it['flows']:,} | {it['flagged']:.1%} | {it['hours']:.1f} | {it['leads']:,}"
        yield f"| {it['name'].removeprefix('benign/')} | {it['part']} | {counts} | {len(it['incidents'])} |"
    yield "\n| Part | Host-hours | False incidents | In a host-week | 95% interval |\n|---|---|---|---|---|"
    for part, it in found["false_incidents"].items():
        low, high = it["interval"]
        yield f"| {part} | {it['host_hours']:,.0f} | {it['incidents']} | {it['rate']:.2f} | {low:.2f} to {high:.2f} |"
    yield f"\n| Part | Attacks | Pairs | {' | '.join(OUTCOMES)} |\n|---|---|---|---|---|---|---|"
    totals, missed = defaultdict(Counter), defaultdict(Counter)
    for it in found["attacks"]:
        totals[it["part"], "fair" if it["fair"] else "not fair"][it["outcome"]] += 1
        missed[it["name"] + " (not fair)" * (not it["fair"])][it["outcome"]] += 1
    for (part, fair), counts in sorted(totals.items()):
        yield f"| {part} | {fair} | {counts.total()} | {' | '.join(str(counts[each]) for each in OUTCOMES)} |"
    yield f"\n| Attack that the behaviours miss on some host | {' | '.join(OUTCOMES)} |\n|---|---|---|---|---|"
    for name, counts in sorted(missed.items()):
        if counts[OUTCOMES[0]] < counts.total():
            yield f"| {name} | {' | '.join(str(counts[each]) for each in OUTCOMES)} |"
    yield "\n| Part | Benign recordings moved in | With an incident |\n|---|---|---|"
    for part in dict.fromkeys(it["part"] for it in found["controls"]):
        own = [it["incident"] for it in found["controls"] if it["part"] == part]
        yield f"| {part} | {len(own)} | {sum(own)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--part", choices=PARTS, help="Only this part.")
    parser.add_argument("--detectors", action="append", default=[], help="A detector in place of the distance.")
    parser.add_argument("--false-alarms", type=float, default=DEFAULT_BUDGET, help="The baselines' budget.")
    parser.add_argument("--no-office", action="store_true", help="Leave out the simulated office.")
    parser.add_argument("--json", action="store_true", help="Print every figure, in place of the tables.")
    options = parser.parse_args()
    chosen = {"detectors": options.detectors, "false_alarms": options.false_alarms}
    found = measure(options.part, with_office=not options.no_office, **chosen)
    print(json.dumps(found, indent=1) if options.json else "\n".join(tables(found)))


if __name__ == "__main__":
    main()
