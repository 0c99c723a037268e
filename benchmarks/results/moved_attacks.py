"""A site baseline of a long benign recording's first half, and other recordings moved onto its host in the second.

Moving rewrites addresses and times in memory, and sends nothing.
"""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.field import FIELD, is_named
from ml.adaptation.site_baseline import learn_baseline
from ml.detection.settings import BehaviourSettings
from ml.events.table import no_events
from ml.flows.coverage import Coverage
from ml.flows.readers import read_flows
from ml.flows.table import ARP, COMMON, LABEL, UNKNOWN
from ml.pipeline.files import Scoring
from tests.behaviours.traffic import Stream, changed

OUTCOMES = ("A behaviour", "Its incident", "Its lead", "Nothing")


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
