"""Read several capture files as one, in order of time."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ml.flows.capture.decode.capture_file import CHUNK_BYTES, CaptureFile
from ml.flows.capture.decode.timestamps import Chunk
from ml.flows.capture.records import FRAME
from ml.flows.records import join

_SMALLEST_CHUNK = 1 << 13
_FULL_CHUNKS = 8
"""Files that overlap in time share about this many chunks of memory."""
_END_OF_TIME = np.iinfo(np.int64).max


class MergedFiles:
    """Pairs of a buffer and the frames in it, as `CaptureFile` gives them, whatever the order of the paths.

    Each file's frames keep their own order. A file is only read while its time has come, so a ring of any length takes
    the memory of one file.
    """

    def __init__(self, paths: Sequence[Path], chunk_bytes: int = CHUNK_BYTES) -> None:
        self.files = [CaptureFile(path, chunk_bytes, stays_open=len(paths) == 1) for path in paths]
        self._chunk_bytes = chunk_bytes

    @property
    def format(self) -> str:
        return next((file.format for file in self.files if file.format), "")

    @property
    def bytes_read(self) -> int:
        return sum(file.bytes_read for file in self.files)

    def __iter__(self) -> Iterator[Chunk]:
        if len(self.files) == 1:
            yield from self.files[0]
            return
        starts = {file: _first_time(file.path) for file in self.files}
        self.files = sorted(self.files, key=lambda file: (starts[file], _natural_order(file.path)))
        waiting, reading = deque(self.files), list[_UnmergedFrames]()
        while waiting or reading:
            for file in reading:
                file.top_up()
            known_until = min((file.known_until for file in reading), default=_END_OF_TIME)
            held = 0
            while waiting and starts[waiting[0]] < known_until and held < self._chunk_bytes * _FULL_CHUNKS:
                reading.append(self._begin(waiting.popleft(), reading))
                known_until, held = min(known_until, reading[-1].known_until), held + reading[-1].size
            # Of frames with one time, those of the file that began first come first.
            limits = [file.known_until for file in reading] + [starts[waiting[0]] if waiting else _END_OF_TIME]
            limit = min(limits)
            limiting = limits.index(limit)
            parts = [file.take(limit, inclusive=rank <= limiting) for rank, file in enumerate(reading)]
            if parts := [part for part in parts if len(part[1])]:
                yield _interleaved(parts)
            reading = [file for file in reading if not file.is_finished]

    def _begin(self, file: CaptureFile, others: list["_UnmergedFrames"]) -> "_UnmergedFrames":
        share = self._chunk_bytes * _FULL_CHUNKS // (len(others) + 1)
        file.chunk_bytes = min(self._chunk_bytes, max(share, _SMALLEST_CHUNK))
        unmerged = _UnmergedFrames(file)
        unmerged.top_up()
        return unmerged


class _UnmergedFrames:
    """What has been read of one file and not passed on yet."""

    def __init__(self, file: CaptureFile) -> None:
        self._chunks, self._enough = iter(file), file.chunk_bytes // 2
        self._data, self._frames = np.zeros(0, np.uint8), np.zeros(0, FRAME)
        self._times = np.zeros(0, np.int64)
        """For each frame, the latest time up to it. These ascend, even where the file's own times do not."""
        self.known_until = 0
        """No frame that is still to be read sorts before this."""

    @property
    def size(self) -> int:
        """The bytes that the frames span. Each counts for at least one, so that empty frames fill a chunk too."""
        starts = self._frames["start"]
        return int(starts[-1] + self._frames["captured"][-1] - starts[0]) + len(starts) if len(starts) else 0

    @property
    def is_finished(self) -> bool:
        return self.known_until == _END_OF_TIME and not len(self._frames)

    def top_up(self) -> None:
        """Read on once half is gone, so that every round of the merge passes on a good part of what is held."""
        while self.known_until != _END_OF_TIME and self.size <= self._enough:
            if (chunk := next(self._chunks, None)) is None:
                self.known_until = _END_OF_TIME
                return
            # A copy, because the next read overwrites the file's buffer.
            self._data, self._frames = _joined([(self._data, self._frames), chunk])
            times = np.maximum.accumulate(np.maximum(chunk[1]["time_ns"], self.known_until))
            self._times, self.known_until = np.concatenate([self._times, times]), int(times[-1])

    def take(self, limit: int, inclusive: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The buffer, the frames up to this time, and the times by which they sort."""
        count = np.searchsorted(self._times, limit, "right" if inclusive else "left")
        taken = self._data, self._frames[:count], self._times[:count]
        self._frames, self._times = self._frames[count:], self._times[count:]
        return taken


def _first_time(path: Path) -> int:
    return next((int(frames["time_ns"][0]) for _, frames in CaptureFile(path, _SMALLEST_CHUNK)), 0)


def _natural_order(path: Path) -> list[str]:
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), text) for text in (path.name, str(path))]


def _joined(chunks: Sequence[Chunk]) -> Chunk:
    """A copy of the frames and of the bytes that they span."""
    spans, moved, size = [], [], 0
    for data, frames in chunks:
        if len(frames):
            begin = frames["start"][0]
            spans.append(data[begin : frames["start"][-1] + frames["captured"][-1]])
            moved.append(join([frames]))
            moved[-1]["start"] += size - begin
            size += len(spans[-1])
    return np.concatenate(spans), join(moved)


def _interleaved(parts: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> Chunk:
    if len(parts) == 1:
        return parts[0][:2]
    data, frames = _joined([part[:2] for part in parts])
    return data, frames.take(np.argsort(np.concatenate([part[2] for part in parts]), kind="stable"))
