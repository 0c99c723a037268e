"""Interfaces, filters and the right to capture, through Scapy."""

import ctypes
import errno
import re
import socket
import struct
import sys
from dataclasses import dataclass
from typing import Any

from ml.errors import InputError

SNAP_LENGTH = 2048
"""Metering needs only headers. This much keeps an ordinary packet whole, as evidence."""
_INSTRUCTION = struct.Struct("HBBI")
_RETURN_CONSTANT = 0x06
REJECT_ALL = _INSTRUCTION.pack(_RETURN_CONSTANT, 0, 0, 0)
_SO_ATTACH_FILTER = 26
_ETHERNET = 1
# Linux takes a packet's outer VLAN tag out before a filter runs. A filter reads it at these offsets (linux/filter.h).
_TAG, _HAS_TAG = "link[0xfffff02c:4]", "link[0xfffff030:4]"
_VLAN = r"(?<![\w.-])vlan(?![\w.-])(?:\s+(\d\w*))?"
_VLAN_TERM = re.compile(rf"(?P<negation>not\s+|!\s*)?{_VLAN}(?(negation)|(?P<inner>(?:\s*(?:and|&&)\s*{_VLAN})*))")


@dataclass(frozen=True)
class NetworkInterface:
    name: str
    mac: str
    addresses: tuple[str, ...]
    up: bool


def list_interfaces() -> list[NetworkInterface]:
    """This machine's interfaces as they are now."""
    return [
        NetworkInterface(name, found.mac or "", (*found.ips[4], *found.ips[6]), "UP" in str(found.flags).split("+"))
        for name, found in _scapy_interfaces().items()
    ]


def can_capture() -> bool:
    """Whether this process may open a capture."""
    if sys.platform != "linux":
        return False
    try:
        socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0).close()
    except OSError:
        return False
    return True


def check_filter(expression: str) -> None:
    """Raise InputError unless this is a valid BPF filter. It needs no capture rights."""
    compile_program(expression, _ETHERNET)


def compile_program(expression: str, link: int) -> bytes:
    """A filter for the kernel, which also cuts each accepted packet to the snap length."""
    if not expression.strip():
        return _INSTRUCTION.pack(_RETURN_CONSTANT, 0, 0, SNAP_LENGTH)
    if "\0" in expression:
        raise InputError("The filter must be text such as 'tcp port 80', but it holds a zero byte.")
    if link == _ETHERNET:
        expression = _with_kernel_vlans(expression)
    from scapy.arch.common import compile_filter, free_filter
    from scapy.error import Scapy_Exception

    try:
        program = compile_filter(expression, linktype=link)
    except ImportError as error:
        raise InputError("Filters need libpcap: install it (libpcap0.8 on Debian), or use no filter.") from error
    except Scapy_Exception as error:
        cause = str(error).partition(f"{expression!r} (")[2].removesuffix(")") or str(error)
        raise InputError(f"The filter must be BPF, such as 'tcp port 80', but libpcap says: {cause}.") from error
    code = ctypes.string_at(program.bf_insns, program.bf_len * _INSTRUCTION.size)
    free_filter(program)
    return b"".join(
        _INSTRUCTION.pack(operation, yes, no, min(value, SNAP_LENGTH) if operation == _RETURN_CONSTANT else value)
        for operation, yes, no, value in _INSTRUCTION.iter_unpack(code)
    )


def _with_kernel_vlans(expression: str) -> str:
    """Make each `vlan` term test the tag that Linux took out. In `vlan 10 and vlan 20`, the second is an inner tag.

    libpcap can read that tag too, but then `vlan 10 or vlan 20` misses VLAN 20, and `not vlan 10 and tcp` misses
    untagged packets, because it takes whatever follows a `vlan` to lie behind a tag.
    """

    def outer(term: re.Match[str]) -> str:
        number = f" and {_TAG} & 0xfff = {term[2]}" if term[2] else ""
        return f"{term['negation'] or ''}({_HAS_TAG} = 1{number}){term['inner'] or ''}"

    rewritten, terms = _VLAN_TERM.subn(outer, expression)
    # A packet that this machine sends may still have its tag in place.
    in_place = f"({_HAS_TAG} = 0 and link[12:2] = 0x8100)"
    return f"(not {in_place} and ({rewritten})) or ({in_place} and ({expression}))" if terms else expression


def attach_program(target: socket.socket, program: bytes) -> None:
    code = ctypes.create_string_buffer(program)
    description = struct.pack("HP", len(program) // _INSTRUCTION.size, ctypes.addressof(code))
    target.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, description)


def open_listener(name: str) -> Any:
    """A promiscuous Scapy socket on the interface. It receives nothing until it is bound to a protocol."""
    if sys.platform != "linux":
        raise InputError("Live capture needs Linux: record a capture with tcpdump and upload it instead.")
    import scapy.layers.inet  # noqa: F401  (without its link types, Scapy warns about every socket)
    from scapy.arch.linux import L2ListenSocket

    known = _scapy_interfaces()
    if name not in known:
        raise InputError(f"There is no interface named {name}: choose one of {', '.join(known)}.")
    try:
        return L2ListenSocket(name, type=0, promisc=True, nofilter=1)
    except OSError as error:
        if error.errno in (errno.EPERM, errno.EACCES):
            raise InputError(
                f"Capturing on {name} needs the CAP_NET_RAW capability: grant it to the sensor, or run that as root."
            ) from error
        raise InputError(f"The interface {name} cannot be opened: {error.strerror}.") from error


def _scapy_interfaces() -> dict[str, Any]:
    import scapy.arch  # noqa: F401  (registers this system's provider of interfaces)
    from scapy.config import conf

    conf.ifaces.reload()
    return dict(sorted(conf.ifaces.items()))
