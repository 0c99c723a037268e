"""Repair the times of frames that have none, or one that their neighbours contradict."""

from collections.abc import Iterable, Iterator

import numpy as np

from ml.flows.capture.records import CLOCK_JUMP, UNTIMED
from ml.runtime.jit import kernel

Chunk = tuple[np.ndarray, np.ndarray]
_FAR_NS = CLOCK_JUMP * 1000
_NOT_READ_YET = -2


class TimestampRepair:
    """One wrong time would otherwise expire every open flow. Such a frame takes the previous frame's time."""

    def __init__(self) -> None:
        self._state = np.array([UNTIMED, 0])  # The latest time, and how many were replaced.

    @property
    def replaced(self) -> int:
        return int(self._state[1])

    def repaired(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        held = None
        for data, frames in chunks:
            if held:
                _repair(held[1], int(frames["time_ns"][0]), self._state)
                yield held
            settled, held = _repair(frames, _NOT_READ_YET, self._state), None
            if settled:
                yield data, frames[:settled]
            if settled < len(frames):
                last = frames[settled:].copy()
                held = data[last["start"][0] :][: last["captured"][0]].copy(), last
                last["start"] = 0
        if held:
            yield held


@kernel
def _repair(frames: np.ndarray, after_last: int, state: np.ndarray) -> int:
    """Return how many frames are done: all, or all but the last, if checking it needs the next frame."""
    for index in range(len(frames)):
        frame, before = frames[index], state[0]
        unusable = frame.time_ns == UNTIMED
        if not unusable and before != UNTIMED and abs(frame.time_ns - before) > _FAR_NS:
            after = frames[index + 1].time_ns if index + 1 < len(frames) else after_last
            if after == _NOT_READ_YET:
                return index
            unusable = after != UNTIMED and abs(after - before) <= _FAR_NS < abs(after - frame.time_ns)
        if unusable:
            frame.time_ns = max(before, 0)
            state[1] += 1
        else:
            state[0] = frame.time_ns
    return len(frames)
