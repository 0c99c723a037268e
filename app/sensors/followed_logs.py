"""All that one follower reads: a log, nfcapd's folder, or the logs of a Zeek folder side by side."""

import math
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from itertools import accumulate
from pathlib import Path
from typing import Any

from app.sensors.log_follower import CAUGHT_UP, Chunk, LogFollower

ZEEK_LOGS = (
    *("x509", "quic", "smb_mapping", "smb_files", "files", "dns", "ssl", "http", "ssh", "ftp", "smtp", "kerberos"),
    *("ntlm", "dce_rpc", "dhcp", "notice", "conn"),
)
"""Each comes after the logs that it refers to."""
_TOGETHER_SECONDS = 60
"""How far one log may run ahead of the others, so that lines about the same moment are sent together."""
_TIME = re.compile(rb'^([\d.]+)\t|"ts": ?"?([^",}]+)')


class FollowedLogs:
    """`note` reads the notes of the chunks that have been stored."""

    def __init__(self, path: Path, note: Callable[..., Any]) -> None:
        self._path, self._note = path, note
        self._followers = {path.name: LogFollower(path, note)}
        self._look_for_zeek()

    def fault(self) -> str:
        """Zeek writes a log only once it has something for it, but a folder without a conn log gives no flows."""
        return list(self._followers.values())[-1].fault()

    def quiet(self) -> float:
        return min(filter(None, (follower.quiet() for follower in self._followers.values())), default=0)

    def has(self, file: str) -> bool:
        return any(follower.has(file) for follower in self._followers.values())

    def close(self) -> None:
        for follower in self._followers.values():
            follower.close()

    def news(self) -> Iterator[dict[str, Chunk]]:
        """The unread lines by their log's name, in rough time order. Store each set before taking the next."""
        self._look_for_zeek()
        sources = {name: follower.news() for name, follower in self._followers.items()}
        if len(sources) == 1:
            yield from ({name: chunk} for name, chunks in sources.items() for chunk in chunks)
            return
        # The logs share this note, so it must not pass the one that is furthest behind.
        caught_up = min(follower.caught_up or math.inf for follower in self._followers.values())
        shared = {CAUGHT_UP: caught_up} if caught_up < math.inf else {}
        waiting: dict[str, tuple[Chunk, list[float]]] = {}
        while True:
            for name in sources.keys() - waiting.keys():
                if chunk := next(sources[name], None):
                    waiting[name] = replace(chunk, notes=chunk.notes | shared), _times_reached(chunk.lines)
            if not waiting:
                return
            until = min(times[-1] for _, times in waiting.values()) + _TOGETHER_SECONDS
            ready = {}
            for name in filter(waiting.__contains__, sources):
                chunk, times = waiting.pop(name)
                due = bisect_right(times, until) - 1
                if rest := chunk.lines[due:]:
                    waiting[name] = replace(chunk, lines=rest), times[due:]
                    offset = chunk.notes[chunk.file] - sum(map(len, rest)) - len(rest)
                    chunk = replace(chunk, lines=chunk.lines[:due], notes=chunk.notes | {chunk.file: offset})
                if chunk.lines or not rest:
                    ready[name] = chunk
            yield ready

    def _look_for_zeek(self) -> None:
        names = [f"{log}.log" for log in ZEEK_LOGS]
        if len(self._followers) == 1 and any((self._path / name).exists() for name in names):
            self.close()
            self._followers = {name: LogFollower(self._path / name, self._note) for name in names}


def _times_reached(lines: list[bytes]) -> list[float]:
    """The latest time so far, before the first line and after each."""
    return list(accumulate(map(_time_of, lines), max, initial=-math.inf))


def _time_of(line: bytes) -> float:
    if found := _TIME.search(line):
        with suppress(ValueError, OverflowError):
            text = (found[1] or found[2]).decode()
            return datetime.fromisoformat(text).timestamp() if "T" in text else float(text)
    return -math.inf
