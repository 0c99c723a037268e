"""The latest packets of a live capture, in a fixed amount of memory."""

import threading
from collections.abc import Iterator

import numpy as np

from ml.flows.capture.decode.frames import Frame
from ml.flows.capture.packet_matching import FlowSet
from ml.flows.capture.records import FRAME, KEY, layout

_ENTRY = layout(key=KEY, time="i8", number="i8", frame=FRAME)
_BYTES_PER_ENTRY = 256


class PacketBuffer:
    """Two ring buffers: the packets' bytes, and an index of them. One thread may add while another selects."""

    def __init__(self, size: int) -> None:
        self._entries = np.zeros(size // _BYTES_PER_ENTRY, _ENTRY)
        self._data = np.zeros(size - self._entries.nbytes, np.uint8)
        # Both only grow. A position in a ring is the counter modulo the ring's size.
        self._added = self._written = 0
        self._lock = threading.Lock()

    def add(self, data: np.ndarray, frames: np.ndarray, packets: np.ndarray, first_number: int) -> None:
        """Copy a block of frames, of which the first has this number, and note the packets that they decoded to."""
        end = int(frames["start"][-1] + frames["captured"][-1])
        fitting = int(np.searchsorted(frames["start"], end - len(self._data)))
        # A fragment that waited for its first part belongs to an earlier block, whose bytes are no longer available.
        if len(packets) and packets["number"].min() < first_number + fitting:
            packets = packets.compress(packets["number"] >= first_number + fitting)
        if not len(packets := packets[-len(self._entries) :]):
            return
        begin = int(frames["start"][fitting])
        entries = np.empty(len(packets), _ENTRY)
        for name in ("key", "time", "number"):
            entries[name] = packets[name]
        entries["frame"] = frames.take(packets["number"] - first_number)
        with self._lock:
            if end - begin > (room := -self._written % len(self._data)):
                self._written += room
            at = self._written % len(self._data)
            self._data[at : at + end - begin] = data[begin:end]
            entries["frame"]["start"] += self._written - begin
            self._entries.put(np.arange(len(entries)) + self._added % len(self._entries), entries, mode="wrap")
            self._added, self._written = self._added + len(entries), self._written + end - begin

    def select(self, flows: FlowSet) -> Iterator[Frame]:
        """The packets of these flows that are still here, oldest first."""
        # Searching without the lock lets the capture go on; an entry that has changed since is then passed over.
        added = self._added
        places = flows.among(self._entries[:added])
        places = np.roll(places, -int(np.searchsorted(places, added % len(self._entries))))
        for place in places.tolist():
            with self._lock:
                if (place - added) % len(self._entries) < self._added - added:
                    continue
                entry = self._entries[place]
                time_ns, start, captured, length, link = entry["frame"].item()
                if start < self._written - len(self._data):
                    continue
                at = start % len(self._data)
                frame = Frame(int(entry["number"]) + 1, time_ns, length, link, self._data[at : at + captured].tobytes())
            yield frame
