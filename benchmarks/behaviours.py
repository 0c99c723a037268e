"""Speed and memory of scoring with no model, on synthetic flows.

Run `python -m benchmarks.behaviours` from the project's root. Each case has a process of its own, and times are CPU
seconds without the making of the flows, so they hold on a shared machine.
"""

import resource
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from functools import partial
from multiprocessing import get_context

import numpy as np
import pyarrow as pa

from ml.flows.receipt import Receipt
from ml.pipeline.files import Scoring
from ml.pipeline.live import LiveScoring
from tests.behaviours.ordinary import busy_site
from tests.behaviours.traffic import T0, UNANSWERED, changed, flows, hosts

BATCH = 100_000


def site(index: int) -> pa.Table:
    """A quarter of an hour of the busy site."""
    table = busy_site(index, 900, BATCH // 6).slice(0, BATCH)
    return changed(table, time=table["time"].cast(pa.int64()).to_numpy() + index * 900 * 10**6)


def scattered_site(index: int) -> pa.Table:
    """The same with its times dealt out over a day, so that the whole file is out of order."""
    table = busy_site(index, 900, BATCH // 6).slice(0, BATCH)
    return changed(table, time=((T0 + np.random.default_rng(index).uniform(0, 86_400, BATCH)) * 1e6).astype(np.int64))


def flood(index: int) -> pa.Table:
    """A second of a SYN flood in which no source comes twice."""
    sources = (index * BATCH + np.arange(BATCH)) * 2_654_435_761 % (1 << 24)
    return flows(index + np.arange(BATCH) / BATCH, hosts("77", sources), "10.0.0.80", 443, **UNANSWERED)


class Generated:
    """A stream that is made as it is read, and keeps count of the time that takes."""

    def __init__(self, make: Callable[[int], pa.Table], batches: int) -> None:
        self._make, self._batches = make, batches
        self.receipt, self.fraction_read, self.seconds = Receipt(), 0.0, 0.0

    def __iter__(self) -> Iterator[pa.Table]:
        for index in range(self._batches):
            began = time.process_time()
            batch = self._make(index)
            self.seconds += time.process_time() - began
            yield batch


def from_file(make: Callable[[int], pa.Table], batches: int, *, slim: bool = True) -> str:
    list(Scoring(Generated(make, 1), slim=slim))
    stream, began = Generated(make, batches), time.process_time()
    scoring = Scoring(stream, slim=slim)
    count = sum(len(batch) for batch in scoring)
    rate = count / (time.process_time() - began - stream.seconds)
    return f"{rate:>9,.0f} flows/s  {_peak():>4} MB  {len(scoring.incidents)} incidents"


def live(seconds: int) -> str:
    """Each flow comes twice, as it does from a meter: as a snapshot, and ten seconds later at its end."""
    scoring, took, counted = LiveScoring(), [], 0
    for second in range(seconds + 10):
        parts = [changed(flood(second), end_reason="checkpoint")] if second < seconds else []
        parts += [flood(second - 10)] if second >= 10 else []
        began = time.process_time()
        _, incidents = scoring.feed(pa.concat_tables(parts), datetime.fromtimestamp(T0 + second + 2, UTC))
        took.append(time.process_time() - began)
        counted = incidents[0].flows if incidents else counted
    typical, worst = np.median(took[10:seconds]), max(took[10:])
    return f"{typical:.2f} s a call, at worst {worst:.2f} s  {_peak()} MB  {counted:,} of {seconds * BATCH:,} counted"


def _peak() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


CASES = {
    "busy site, 1 million": partial(from_file, site, 10),
    "busy site, 5 million": partial(from_file, site, 50),
    "busy site with context, 1 million": partial(from_file, site, 10, slim=False),
    "out of order, 2 million": partial(from_file, scattered_site, 20),
    "forged flood, 1 million": partial(from_file, flood, 10),
    "forged flood, 4 million": partial(from_file, flood, 40),
    "live flood, 100,000 a second": partial(live, 20),
}

if __name__ == "__main__":
    for name, case in CASES.items():
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            print(f"{name:<36}{pool.submit(case).result()}", flush=True)
