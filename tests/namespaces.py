"""Two network namespaces, joined by a veth pair and with no route out, for tests that send packets."""

import secrets
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

_SEND = """
import socket, sys, time
interface, pause = sys.argv[1], float(sys.argv[2])
with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0) as link:
    link.bind((interface, 0))
    for line in sys.stdin:
        link.send(bytes.fromhex(line))
        if pause:
            time.sleep(pause)
"""


class NoNamespaces(Exception):
    """This machine or user cannot make network namespaces."""


@dataclass(frozen=True)
class Host:
    namespace: str
    interface: str
    address: str
    mac: str

    def command(self, *arguments):
        """The arguments that run a command inside this namespace."""
        return ["ip", "netns", "exec", self.namespace, *map(str, arguments)]

    def run(self, *arguments, timeout=60, **options):
        """Run a command to its end, and return what it printed."""
        options = {"check": True, "text": True, "stdout": subprocess.PIPE, "cwd": ROOT} | options
        return subprocess.run(self.command(*arguments), timeout=timeout, **options).stdout

    def send(self, frames, pause_s=0.0):
        """Put Ethernet frames (bytes or Scapy packets) on the link."""
        lines = "".join(f"{bytes(frame).hex()}\n" for frame in frames)
        self.run(sys.executable, "-c", _SEND, self.interface, pause_s, input=lines)

    @contextmanager
    def entered(self):
        """Move the calling thread into this namespace. Sockets and processes that it makes there stay there."""
        import ctypes

        def join(handle):
            if ctypes.CDLL(None, use_errno=True).setns(handle.fileno(), 0):
                raise OSError(ctypes.get_errno(), "setns failed")

        with Path("/proc/thread-self/ns/net").open() as home, Path("/run/netns", self.namespace).open() as away:
            join(away)
            try:
                yield
            finally:
                join(home)


@dataclass(frozen=True)
class Pair:
    attacker: Host
    victim: Host


@contextmanager
def joined_namespaces():
    """A quiet link: IPv6 is off, so neither side sends anything by itself."""
    if not shutil.which("ip"):
        raise NoNamespaces("network namespaces need the ip command of iproute2")
    name = f"flowglass-{secrets.token_hex(4)}"
    attacker = Host(f"{name}-a", "fg0", "10.99.0.1", "02:00:00:00:00:01")
    victim = Host(f"{name}-v", "fg1", "10.99.0.2", "02:00:00:00:00:02")
    with ExitStack() as stack:
        for host in (attacker, victim):
            made = subprocess.run(["ip", "netns", "add", host.namespace], capture_output=True, text=True)
            if made.returncode:
                raise NoNamespaces(f"network namespaces need root: {made.stderr.strip()}")
            stack.callback(subprocess.run, ["ip", "netns", "delete", host.namespace], check=True)
        peer = ["peer", "name", victim.interface, "netns", victim.namespace]
        attacker.run("ip", "link", "add", attacker.interface, "type", "veth", *peer)
        for host in (attacker, victim):
            steps = (
                f"link set {host.interface} address {host.mac} addrgenmode none",
                f"address add {host.address}/24 dev {host.interface}",
                f"link set {host.interface} up",
                "link set lo up",
            )
            host.run("ip", "-batch", "-", input="\n".join(steps))
        yield Pair(attacker, victim)


@pytest.fixture
def namespaces():
    with ExitStack() as stack:
        try:
            pair = stack.enter_context(joined_namespaces())
        except NoNamespaces as reason:
            pytest.skip(str(reason))
        yield pair
