"""How regular a channel's contacts are."""

from dataclasses import dataclass, replace

import numpy as np

BURST_SECONDS = 1.5
"""Contacts closer than this are one check-in, such as a request and its retries."""
_STRETCH = 64
_JITTER = 0.35
_WIDEST_VARIATION = 0.56
"""Sleeps drawn evenly with 90% jitter vary by 0.52 of their mean, and chance arrivals by 1."""


@dataclass(frozen=True)
class Timing:
    check_ins: int
    seconds: float
    period: float = 0.0
    regular: bool = False
    exact: bool = False
    """Whether it keeps to a clock, as ordinary programs' timers do."""
    randomised: bool = False
    """Whether its sleeps are spread evenly between bounds, as an implant's jitter makes them."""


def timing_of(starts: np.ndarray, tick: float) -> Timing:
    """`starts` are sorted, and `tick` is the step of the source's clock. A schedule may change from time to time."""
    whole = _steady_timing(starts, tick)
    if whole.regular or whole.check_ins < _STRETCH // 2:
        return whole
    if whole.check_ins < 2 * _STRETCH:
        # Stray contacts, or records with a wrong clock, may lie far from a steady run.
        gaps = np.diff(starts)
        run = max(np.split(starts, np.flatnonzero(gaps > 10 * np.sort(gaps)[len(gaps) // 4]) + 1), key=len)
        steady = _steady_timing(run, tick)
        return steady if steady.exact and steady.check_ins >= max(_STRETCH // 2, whole.check_ins / 3) else whole
    stretches = np.array_split(starts, len(starts) // _STRETCH)
    timings = [_steady_timing(stretch, tick) for stretch in stretches[:: len(stretches) // 16 + 1]]
    regular = [timing for timing in timings if timing.regular and timing.check_ins >= _STRETCH // 3]
    if 3 * len(regular) < len(timings):
        return whole
    return replace(regular[-1], check_ins=whole.check_ins, seconds=whole.seconds)


def _steady_timing(starts: np.ndarray, tick: float) -> Timing:
    if len(starts) < 2:
        return Timing(len(starts), 0.0)
    gaps = np.diff(starts)
    # The requests of one check-in lie far closer together than the check-ins do.
    times = starts[np.append(True, gaps > max(BURST_SECONDS, 0.05 * np.sort(gaps)[len(gaps) * 3 // 4]))]
    count, seconds = len(times), float(starts[-1] - starts[0])
    if count < 5:
        return Timing(count, seconds)
    joined = np.count_nonzero((gaps > BURST_SECONDS / 5) & (gaps <= BURST_SECONDS))
    gaps = np.diff(times)
    period = float(np.sort(gaps)[len(gaps) // 2])
    # Chance arrivals every second or two would look evenly spaced, only because the close ones were joined.
    if period < 2 * tick or (period < 5 * BURST_SECONDS and joined > count / 4):
        return Timing(count, seconds)
    error, slack = np.abs(gaps - period), min(tick, 1)
    # Chance arrivals put a quarter of their gaps within the jitter, so a long series may hold more exceptions.
    needed = min(0.55 + 1 / np.sqrt(count), 0.9)
    regular = np.mean(error <= _JITTER * period + slack) >= needed
    exact = np.mean(error <= 0.03 * period + slack) >= 0.6
    # Retries and paired calls make a pattern that repeats every few contacts.
    for step in range(2, min(5, count // 4)):
        cycles = times[step:] - times[:-step]
        cycle = np.sort(cycles)[len(cycles) // 2]
        regular |= np.mean(np.abs(cycles - cycle) <= 0.05 * cycle + slack) >= needed
    # A machine that is off at night leaves a few long gaps.
    awake = gaps[gaps <= 6 * period]
    variation = awake.std() / awake.mean() if len(awake) >= 0.9 * len(gaps) else 1.0
    bounded = variation <= (_WIDEST_VARIATION if count >= 30 else 0.4 if count >= 14 else 0.3 if count >= 7 else 0)
    randomised = bounded and variation >= 0.04 and np.mean(error <= 0.02 * period + slack) < 0.5
    return Timing(count, seconds, period, bool(regular or bounded), bool(exact), bool(randomised))
