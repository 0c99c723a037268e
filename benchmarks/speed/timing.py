"""Timing whole processes, and printing the figures as Markdown."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

FLOWGLASS = Path(sys.executable).with_name("flowglass")
REPEATS = 5
# A process starts with its parent's peak memory, so a small one stands in between.
_MEASURING = """
import os, sys, time
began = time.perf_counter()
_, status, used = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
os.write(int(sys.argv[1]), f"{time.perf_counter() - began} {used.ru_maxrss / 1024} {sum(used[:2])}".encode())
sys.exit(status != 0)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float = 0.0
    cpu_seconds: float = 0.0
    """With that of the children that it waited for."""

    def __str__(self) -> str:
        return span(self.seconds) + (f", {self.megabytes:,.0f} MB" if self.megabytes else "")


def span(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 0.1 else f"{seconds:.{2 if seconds < 10 else 0}f} s"


def run(*command: object) -> Cost:
    """From a process's start to its end, and its peak resident memory."""
    with TemporaryFile() as figures:
        words = [sys.executable, "-S", "-c", _MEASURING, figures.fileno(), *command]
        ended = subprocess.run(list(map(str, words)), capture_output=True, text=True, pass_fds=[figures.fileno()])
        if ended.returncode:
            raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{ended.stderr}")
        return Cost(*map(float, os.pread(figures.fileno(), 100, 0).split()))


def peer(name: str, *arguments: object, python: object = sys.executable) -> list[object]:
    return [python, "-P", Path(__file__).with_name("peers.py"), name, *arguments]


def in_turn(*commands: Sequence[object], enough: float = 4) -> list[Cost]:
    """Each command's median cost, over rounds in which they take turns. None begins after `enough` seconds."""
    began, rounds = time.monotonic(), []
    while not rounds or (len(rounds) < REPEATS and time.monotonic() < began + enough):
        rounds.append([run(*command) for command in commands])
    return [median(costs) for costs in zip(*rounds, strict=True)]


def median(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def heading(title: str, *columns: str) -> None:
    print(f"\n## {title}\n")
    row(*columns)
    print("|---" * len(columns) + "|")


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
