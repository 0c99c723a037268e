"""Puts frames on a link with sendmmsg, since a call for each frame would be slower than the sensor under test."""

import ctypes
import os
import socket
import time

import numpy as np

from benchmarks.real_traffic import RealTraffic

_BURST = 256
_SOL_PACKET, _QDISC_BYPASS = 263, 20
_NOBODY = list(bytes.fromhex("020000000099"))
"""No host has this hardware address, so nothing answers."""
# struct mmsghdr, on a 64-bit machine.
_MESSAGE = np.dtype({"names": ["parts", "count"], "formats": ["u8", "u8"], "offsets": [16, 24], "itemsize": 64})


def send(interface: str, traffic: RealTraffic, rate: int, seconds: float) -> tuple[int, int, float]:
    """Send whole rounds for about this long. Return the frames and bytes that the kernel took, and the time."""
    sendmmsg, bounds = ctypes.CDLL(None, use_errno=True).sendmmsg, np.array(traffic.bounds)
    parts, messages = np.zeros((len(bounds) - 1, 2), np.uint64), np.zeros(len(bounds) - 1, _MESSAGE)
    messages["parts"], messages["count"] = parts.ctypes.data + np.arange(len(parts)) * parts.strides[0], 1
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0) as link:
        link.setsockopt(_SOL_PACKET, _QDISC_BYPASS, 1)
        link.bind((interface, 0))
        sent, size, began = 0, 0, time.perf_counter()
        for data in traffic.rounds():
            if not sent:
                data[bounds[:-1, None] + np.arange(len(_NOBODY))] = _NOBODY
                parts[:, 0], parts[:, 1] = data.ctypes.data + bounds[:-1], np.diff(bounds)
            done = 0
            while done < len(messages):
                if rate and (early := began + (sent + done) / rate - time.perf_counter()) > 0:
                    time.sleep(early)
                burst = messages[done : done + _BURST]
                if (taken := sendmmsg(link.fileno(), ctypes.c_void_p(burst.ctypes.data), len(burst), 0)) < 0:
                    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
                done += taken
            sent, size = sent + done, size + len(data)
            if time.perf_counter() - began >= seconds:
                break
    return sent, size, time.perf_counter() - began
