"""The reference data's benign captures of whole packets, repeated until they are long enough to time.

Each round has its own private addresses and domains, and so its own certificates. Nothing is gained by remembering
those of an earlier round.
"""

import re
import struct
from collections.abc import Iterator
from itertools import cycle, islice, pairwise, product
from pathlib import Path
from string import ascii_lowercase

import numpy as np

from ml.flows.capture.decode.capture_file import CaptureFile
from ml.flows.capture.decode.link_layers import ETHERNET_LINK
from ml.flows.capture.file_stream import CaptureStream
from ml.flows.capture.records import SECOND

_PRIVATE = re.compile(rb"\x0a|\xc0\xa8|\xac[\x10-\x1f]").match
_IPV4, _ADDRESSES_AT = b"\x08\x00", (26, 30)


class RealTraffic:
    """The frames of a round lie one after another, between `bounds`."""

    def __init__(self, reference: Path) -> None:
        self._gaps: list[int] = []
        frames, labels = list[bytes](), set[bytes]()
        sources = [*reference.glob("captures/benign/*"), *reference.glob("field/benign/*.pcap*")]
        # The two long lists of DNS questions would be most of the packets.
        for source in sorted(each for each in sources if not each.name.startswith("dns-top-sites")):
            if whole := _whole_frames(source):
                times = np.array([time for time, _ in whole])
                self._gaps += np.diff(times, prepend=times[0]).clip(0, 10 * SECOND).tolist()
                frames += [frame for _, frame in whole]
                labels |= _domain_labels(source)
        self._data = b"".join(frames)
        self.bounds = np.cumsum([0, *map(len, frames)]).tolist()
        named = re.finditer(rb"(?<![A-Za-z])(?:%b)(?=[.\2-\x08])" % b"|".join(sorted(labels)), self._data)
        self._labels = np.array([found.start() for found in named])
        subnets = [
            start + at + 2
            for start, frame in zip(self.bounds, frames, strict=False)
            for at in _ADDRESSES_AT
            if frame[12:14] == _IPV4 and _PRIVATE(frame, at)
        ]
        self._subnets = np.array(subnets)

    def rounds(self) -> Iterator[np.ndarray]:
        """Each one's bytes, without end. They are one buffer, which changes."""
        data = np.frombuffer(self._data, np.uint8).copy()
        for letters in cycle(product(ascii_lowercase.encode(), repeat=2)):
            data[self._labels], data[self._labels + 1] = letters
            yield data
            data[self._subnets] += 1

    def write(self, path: Path, rounds: int) -> Path:
        """A pcap file, with over an hour between rounds so that every flow ends."""
        now = 1_600_000_000 * SECOND
        with path.open("wb") as file:
            file.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 262_144, ETHERNET_LINK))
            for data in map(bytes, islice(self.rounds(), rounds)):
                for gap, (start, end) in zip(self._gaps, pairwise(self.bounds), strict=True):
                    now += gap
                    file.write(struct.pack("<4I", *divmod(now, SECOND), end - start, end - start) + data[start:end])
                now += 4000 * SECOND
        return path


def _whole_frames(source: Path) -> list[tuple[int, bytes]]:
    """With their times. A capture gives none if some of its packets were cut."""
    found = []
    for data, frames in CaptureFile(source):
        for time_ns, start, captured, length, link in frames.tolist():
            if captured < length:
                return []
            if link == ETHERNET_LINK:
                found.append((time_ns // 1000, data[start : start + length].tobytes()))
    return found


def _domain_labels(source: Path) -> set[bytes]:
    """Such as `example`, of www.example.org."""
    stream = CaptureStream([source], events=True)
    names = (name for _ in stream for name in stream.take_events()["name"].drop_null().to_pylist())
    return {found[1].encode() for name in names if (found := re.search(r"([a-z]{5,})\.[a-z]+$", name))}
