"""Regular expressions that kernels can match against the start of some bytes.

They are written as for `re` with DOTALL, of which these parts work: classes, counts (greedy or possessive), `|`, `\\Z`,
and the groups `(?:)` and `(?i:)`. A group may be optional, and one that is a single counted class may have `++`.
Each pattern is expanded into alternatives without groups, which are runs of one class after another.
"""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from ml.runtime.byte_buffers import u8
from ml.runtime.byte_spans import bounds
from ml.runtime.jit import Record, step, subroutine

_UNLIMITED = 1 << 30
_MOST_RUNS, _WORDS, _PREFIX = 2048, 4, 8
_ALL = bytes(range(256))
_TOKEN = re.compile(
    rb"(\(\?i?:|\[(?:\\.|[^\]])+\]|\\x..|\\[0-7]|\\.|.)(?:(?:\{(\d+)(,?)(\d*)\}|([?*+]))(\+?))?", re.DOTALL
)
_COUNTS = {b"": (1, 1), b"?": (0, 1), b"*": (0, _UNLIMITED), b"+": (1, _UNLIMITED)}


class _Run(NamedTuple):
    bits: bytes
    """One for each byte of its class."""
    least: int = 1
    most: int = 1
    stride: int = 1
    is_possessive: int = 0
    is_any: int = 0
    must_end: int = 0
    number: int = 0
    """Only the run that closes an alternative has its pattern's number."""
    reached: int = 0
    shortest: int = 0
    """With `reached`, where it now ends in the data, and how far it can give way."""


_RUN = np.dtype([("bits", "u1", 32), *((name, "i8") for name in _Run._fields[1:])])
PATTERNS = np.dtype(
    [("runs", _RUN, _MOST_RUNS), ("first_runs", "i8", 64 * _WORDS), ("possible", "i8", (_PREFIX, 256, _WORDS))]
)
"""`possible` has a bit for each alternative that allows a byte at one of the first places. A match writes to `runs`."""
_NOTHING = _Run(bytes(32), 0, 0)


def compiled(patterns: Mapping[int, bytes]) -> np.ndarray:
    """A `PATTERNS` record. The patterns are tried in order, and their numbers are above 0."""
    alternatives = [
        [*runs, _NOTHING._replace(number=number)] for number, pattern in patterns.items() for runs in _parsed(pattern)
    ]
    table = np.zeros((), PATTERNS)
    runs = [run for alternative in alternatives for run in alternative]
    if len(alternatives) > 64 * _WORDS or len(runs) > _MOST_RUNS:
        raise ValueError(f"At most {64 * _WORDS} alternatives with {_MOST_RUNS} runs can be matched together.")
    table["runs"].view([("bits", "V32"), *_RUN.descr[1:]])[: len(runs)] = runs
    table["first_runs"][: len(alternatives)] = np.cumsum([0, *map(len, alternatives)])[:-1]
    prefixes = np.frombuffer(b"".join(map(_prefix, alternatives)).ljust(64 * _WORDS * _PREFIX * 32, b"\0"), np.uint8)
    allowed = np.unpackbits(prefixes.reshape(-1, _PREFIX * 32).T.copy(), axis=0, bitorder="little")
    table["possible"] = np.packbits(allowed, axis=1, bitorder="little").view("<i8").reshape(_PREFIX, 256, _WORDS)
    return table


@cache
def _parsed(pattern: bytes) -> list[list[_Run]]:
    return _alternatives(iter(_TOKEN.findall(pattern)), re.DOTALL)[0]


def _alternatives(tokens: Iterator[tuple[bytes, ...]], flags: int) -> tuple[list[list[_Run]], bytes]:
    """Those up to the end of the current group, and the count that follows it."""
    done: list[list[_Run]] = []
    current: list[list[_Run]] = [[]]
    for token, least, comma, most, symbol, possessive in tokens:
        if token == b")":
            return done + current, b"{" if least else symbol + possessive
        if token == b"|":
            done, current = done + current, [[]]
            continue
        if token[:2] == b"(?":
            choices = _group(*_alternatives(tokens, flags | re.IGNORECASE * (b"i" in token)))
        elif token == rb"\Z":
            choices = [[_NOTHING._replace(must_end=1)]]
        elif token in (b"(", b")", b"^", b"$", b"?", b"{", rb"\A", rb"\b", rb"\B"):
            raise ValueError(f"A kernel cannot match this use of {token.decode()}.")
        else:
            counts = (int(least), int(most or (_UNLIMITED if comma else least))) if least else _COUNTS[symbol]
            choices = [[_Run(_class(token, flags), *counts, 1, bool(possessive), token == b".")]]
        current = [runs + choice for runs in current for choice in choices]
    return done + current, b""


def _group(choices: list[list[_Run]], count: bytes) -> list[list[_Run]]:
    if count in (b"", b"?"):
        return choices + [[]] * len(count)
    run = choices[0][0]
    if count != b"++" or choices != [[run]] or run.least != run.most:
        raise ValueError(f"A kernel cannot match a group that is followed by {count.decode()}.")
    return [[run._replace(most=_UNLIMITED, stride=run.least, is_possessive=1)]]


@cache
def _class(token: bytes, flags: int) -> bytes:
    return sum(1 << found[0] for found in re.findall(token, _ALL, flags)).to_bytes(32, "little")


def _prefix(runs: list[_Run]) -> bytes:
    """The class of each of the first places, as far as that is fixed."""
    classes = b""
    for run in runs:
        classes += run.bits * min(run.least, _PREFIX)
        if run.least != run.most:
            break
    return classes[: 32 * _PREFIX].ljust(32 * _PREFIX, b"\xff")


@subroutine
def match(patterns: Record, data: np.ndarray, stretch: int) -> tuple[int, int]:
    """The number of the first pattern that these bytes begin with, or 0, and where its match ends."""
    start, end = bounds(stretch)
    for word in range(_WORDS if end > start else 0):
        possible, alternative = -1, 64 * word
        for place in range(min(_PREFIX, end - start)):
            possible &= patterns.possible[place, u8(data, start + place), word]
        while possible:
            if possible & 1:
                number, at = _match_runs(patterns, patterns.first_runs[alternative], data, start, end)
                if number:
                    return number, at
            passed = 1 if possible & 255 else 8
            possible, alternative = possible >> passed & ~(-1 << 64 - passed), alternative + passed
    return 0, start


@step
def _match_runs(patterns: Record, first: int, data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    place = first
    while not patterns.runs[place].number:
        run = patterns.runs[place]
        limit = min(end, at + run.most)
        reached = limit if run.is_any else at
        while reached < limit and run.bits[u8(data, reached) >> 3] >> (u8(data, reached) & 7) & 1:
            reached += 1
        if run.stride > 1:
            reached -= (reached - at) % run.stride
        if reached - at >= run.least and not (run.must_end and at < end):
            run.reached, run.shortest = reached, reached if run.is_possessive else at + run.least
        else:
            place -= 1
            while place >= first and patterns.runs[place].reached == patterns.runs[place].shortest:
                place -= 1
            if place < first:
                return 0, at
            patterns.runs[place].reached -= 1
        at, place = patterns.runs[place].reached, place + 1
    return patterns.runs[place].number, at
