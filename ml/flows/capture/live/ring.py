"""Reads frames from the kernel in blocks, through a memory-mapped TPACKET_V3 ring."""

import fcntl
import mmap
import os
import select
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np

from ml.errors import InputError
from ml.flows.capture.decode.framing import NANOSECONDS
from ml.flows.capture.decode.link_layers import ETHERNET_LINK, RAW_LINK
from ml.flows.capture.live import interfaces
from ml.flows.capture.records import FRAME
from ml.runtime.jit import Record, int64, short_kernel, step

BLOCK_BYTES = 1 << 18
BLOCKS = 256
BLOCK_TIMEOUT_S = 0.05
"""The kernel hands over a block when it is full, or after this long."""
_MOST_BLOCKS_AT_ONCE = 32

# From linux/if_packet.h, if_arp.h, if.h and sockios.h.
_GET_FLAGS, _UP, _RUNNING = 0x8913, 0x1, 0x40
_HAD_VLAN_TAG, _VLAN_TAG_BYTES, _ADDRESS_BYTES = 0x10, 4, 12
_SOL_PACKET, _RX_RING, _STATISTICS, _VERSION, _IGNORE_OUTGOING = 263, 5, 6, 10, 23
_TPACKET_V3, _ALL_PROTOCOLS = 2, 3
_BLOCK_STATUS, _BLOCK_FRAMES, _BLOCK_FIRST, _BLOCK_USED = 2, 3, 4, 5  # In 32-bit words.
_FRAME_HEADER = 48
_ETHERNET, _LOOPBACK, _RADIOTAP = 1, 772, 803
_LINKS = {_ETHERNET: ETHERNET_LINK, _LOOPBACK: ETHERNET_LINK, _RADIOTAP: 127}
_BIG_ENDIAN = sys.byteorder == "big"


class Ring:
    """An open capture on one interface."""

    def __init__(self, interface: str, bpf_filter: str, blocks: int = BLOCKS) -> None:
        self._interface = interface
        self._frames = np.zeros(_MOST_BLOCKS_AT_ONCE * BLOCK_BYTES // _FRAME_HEADER, FRAME)
        self._next = self._drops = 0
        with ExitStack() as stack:
            self._listener = stack.enter_context(interfaces.open_listener(interface))
            self._socket: socket.socket = self._listener.ins
            hardware = self._socket.getsockname()[3]
            self._link = _LINKS.get(hardware, RAW_LINK)
            if not self._flags() & _UP:
                raise InputError(self.fault())
            try:
                self._set_up(interfaces.compile_program(bpf_filter, self._link), blocks, hardware == _LOOPBACK)
            except OSError as error:
                raise InputError(f"The kernel refused the capture on {interface}: {error.strerror}.") from error
            stack.pop_all()
        self._poller = select.poll()
        self._poller.register(self._socket, select.POLLIN)

    def _set_up(self, program: bytes, blocks: int, loopback: bool) -> None:
        interfaces.attach_program(self._socket, program)
        if loopback:  # It shows every packet twice: leaving, and arriving.
            self._socket.setsockopt(_SOL_PACKET, _IGNORE_OUTGOING, 1)
        self._socket.setsockopt(_SOL_PACKET, _VERSION, _TPACKET_V3)
        request = struct.pack("7I", BLOCK_BYTES, blocks, BLOCK_BYTES, blocks, round(BLOCK_TIMEOUT_S * 1000), 0, 0)
        self._socket.setsockopt(_SOL_PACKET, _RX_RING, request)
        memory = mmap.mmap(self._socket.fileno(), blocks * BLOCK_BYTES)
        self._blocks = np.frombuffer(memory, np.uint32).reshape(blocks, -1)
        self._socket.bind((self._interface, _ALL_PROTOCOLS))

    def ready(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The ring's memory, with the next frames in it. The kernel gets them back when more are asked for.

        Full blocks come several at a time. A reader that waits for the interpreter lock at every call then catches up.
        """
        blocks, words = self._blocks, self._blocks.reshape(-1)
        while blocks[self._next, _BLOCK_STATUS] & 1:
            first, count = self._next, 0
            for block in range(first, min(first + _MOST_BLOCKS_AT_ONCE, len(blocks))):
                if not blocks[block, _BLOCK_STATUS] & 1:
                    break
                frames, start, used = blocks[block, _BLOCK_FRAMES : _BLOCK_USED + 1].tolist()
                own = self._frames[count : count + frames]
                _walk_block(words.view(np.uint8), words, block * BLOCK_BYTES + start, self._link, own)
                self._next, count = block + 1, count + frames
                if used < BLOCK_BYTES // 2:
                    break
            taken, self._next = blocks[first : self._next], self._next % len(blocks)
            yield words.view(np.uint8), self._frames[:count]
            taken[:, _BLOCK_STATUS] = 0

    def fill(self) -> float:
        """The share of the ring's memory that frames take up."""
        return int(np.dot(self._blocks[:, _BLOCK_STATUS] & 1, self._blocks[:, _BLOCK_USED])) / self._blocks.nbytes

    def wait(self) -> None:
        """Sleep until a block is ready, or for as long as one may take."""
        if any(events & select.POLLERR for _, events in self._poller.poll(BLOCK_TIMEOUT_S * 1000)):
            # Reading the error clears it. An interface that only went down delivers again once it is up.
            self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if not self._socket.getsockname()[0]:
            raise InputError(f"The interface {self._interface} was removed: start the sensor again once it is back.")

    def fault(self) -> str:
        name, flags = self._interface, self._flags()
        if not flags & _UP:
            return f"The interface {name} is down: run 'ip link set {name} up'."
        return "" if flags & _RUNNING else f"The interface {name} has no link: check its cable, and the other end."

    def _flags(self) -> int:
        try:
            answer = fcntl.ioctl(self._socket, _GET_FLAGS, struct.pack("40s", os.fsencode(self._interface)))
        except OSError:  # It has been removed or renamed.
            return 0
        return struct.unpack_from("16xH", answer)[0]

    def drops(self) -> int:
        """Packets that passed the filter and found the ring full."""
        self._drops += struct.unpack("3I", self._socket.getsockopt(_SOL_PACKET, _STATISTICS, 12))[1]
        return self._drops

    def stop(self) -> None:
        """Accept no more packets. Those already in the ring can still be read."""
        interfaces.attach_program(self._socket, interfaces.REJECT_ALL)

    def close(self) -> None:
        del self._blocks  # The memory is unmapped when its last view is freed.
        self._listener.close()


def compile_walk() -> None:
    """Compile now, so that no packet has to wait for it."""
    _walk_block(np.zeros(0, np.uint8), np.zeros(0, np.uint32), 0, RAW_LINK, np.zeros(0, FRAME))


@short_kernel
def _walk_block(data: np.ndarray, words: np.ndarray, at: int, link: int, frames: np.ndarray) -> None:
    for index in range(len(frames)):
        frame, header = frames[index], words[at // 4 :]
        frame.time_ns = int64(header[1]) * NANOSECONDS + int64(header[2])
        mac, network = int64(header[6] & 0xFFFF), int64(header[6] >> 16)
        if _BIG_ENDIAN:
            mac, network = network, mac
        # On other hardware, the kernel knows where the link header ends.
        skip = network - mac if link == RAW_LINK else 0
        frame.start, frame.link = at + mac + skip, link
        frame.captured, frame.length = int64(header[3]) - skip, int64(header[4]) - skip
        if header[5] & _HAD_VLAN_TAG and link == ETHERNET_LINK:
            kind = int64(header[9] >> 16 if _BIG_ENDIAN else header[9] & 0xFFFF)
            _restore_tag(data, frame, kind << 16 | int64(header[8] & 0xFFFF))
        at += int64(header[0])


@step
def _restore_tag(data: np.ndarray, frame: Record, tag: int) -> None:
    """Put back the VLAN tag that the kernel took out, so that a kept packet is as it was on the wire.

    The hardware addresses move into the padding that the kernel leaves before each frame.
    """
    frame.start -= _VLAN_TAG_BYTES
    frame.captured += _VLAN_TAG_BYTES
    frame.length += _VLAN_TAG_BYTES
    for at in range(frame.start, frame.start + _ADDRESS_BYTES):
        data[at] = data[at + _VLAN_TAG_BYTES]
    for place in range(_VLAN_TAG_BYTES):
        data[frame.start + _ADDRESS_BYTES + place] = tag >> 8 * (3 - place) & 0xFF
