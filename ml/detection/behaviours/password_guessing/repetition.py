"""Guessing as flows show it: the same short conversation, over and over, because every attempt fails in the same way.

Health checks and polls repeat themselves too. They are one question and one answer, or they keep to a clock and leave
the line idle in between, while a guesser starts again as soon as it is turned away.
"""

import numpy as np

from ml.detection.behaviours.ports import BACK_ENDS, DNS, KERBEROS, PORTMAPPER, SHELLS, WEB
from ml.detection.policy import PAIR_AND_SERVICE
from ml.detection.rules.rule import Rule, WindowSpec, by, is_tcp
from ml.detection.rules.windows import Windows, alike, distinct, median
from ml.flows.records import FlowFlag

SSH = (22, 2222)
_BANNER = 200
MOST_BYTES = 16_000
STALL = 1.5
"""Servers wait about this many seconds, or more, before they admit that a password is wrong."""
LONGEST = 130.0
_FASTEST_ON_WEB = 60
LEAST_KEY_EXCHANGE = 500
_LEAST_FORM = 100
"""The fewest bytes in a request that carries a password."""


def _is_conversation(records: np.ndarray) -> np.ndarray:
    finished = records["flags"] & (FlowFlag.TALKED | FlowFlag.FAILED | FlowFlag.OPEN) == FlowFlag.TALKED
    # Tools check that an SSH server is there, between their guesses, and hang up after its banner.
    to_ssh = (records["port"] == SSH[0]) | (records["port"] == SSH[1])
    return is_tcp(records) & finished & (records["src_bytes"] > to_ssh * np.float32(_BANNER))


def _is_short(records: np.ndarray) -> np.ndarray:
    return (records["src_bytes"] + records["dst_bytes"] <= MOST_BYTES) & (records["end"] - records["start"] < LONGEST)


def _like_a_login(windows: Windows) -> np.ndarray:
    small = median(windows["src_bytes"] + windows["dst_bytes"]) <= MOST_BYTES
    answered = windows.one_sided | (windows.share(FlowFlag.UNSERVED) < 0.5)
    return (
        small
        & answered
        & (median(windows.durations) < LONGEST)
        & ~np.isin(windows.last("port"), (DNS, KERBEROS, PORTMAPPER))
    )


def _passwords_differ(windows: Windows) -> np.ndarray:
    """Requests differ by a few bytes, as passwords do, and the answer never changes."""
    sent = windows["src_bytes"]
    varied = (distinct(sent) >= 3) & (alike(sent, 0) < 0.7) & (alike(sent, 0, 12) >= 0.8)
    return varied & (alike(windows["dst_bytes"], 0, 2) >= 0.8)


class _LoginTraits:
    """How the conversations in some windows were held."""

    def __init__(self, windows: Windows) -> None:
        packets = median(windows["src_packets"])
        self.sent, self.seconds = median(windows["src_bytes"]), median(windows.durations)
        # Opening, one request, its answer and closing take a client up to six packets.
        self.dialogue = (packets >= 7) & (self.sent < 400 * packets)
        # Some firewalls count no packets. A client that sends this much has gone beyond a banner or a health check.
        self.dialogue |= (packets == 0) & (self.sent >= LEAST_KEY_EXCHANGE)
        self.stalls = self.seconds >= STALL
        self.differ = _passwords_differ(windows)
        # A guesser keeps a few connections busy in turn, where a download opens many at once.
        self.back_to_back = (windows.overlap >= 0.3) & (windows.overlap <= windows.size / 3)
        longest_wait, span = np.sort(windows.gaps, axis=1)[:, -1 - windows.size // 24], windows.gaps.sum(axis=1)
        in_turn = (longest_wait <= 2.5 * self.seconds + 0.1 + windows.tick) & (
            span >= 4 * self.seconds + 2 * windows.tick
        )
        self.unbroken = self.back_to_back & in_turn
        self.period = 1 / windows.rate
        self.steady = (alike(windows.gaps, 0.6, windows.tick) >= 0.8) & (span >= 4 * self.seconds)
        self.steady &= longest_wait <= 4 * median(windows.gaps) + windows.tick
        self.rapid = self.steady & (self.period < 4)
        on_a_clock = alike(windows.gaps, 0.03, np.minimum(windows.tick, 1)) >= 0.8
        self.from_outside = windows.last("flags") & (FlowFlag.FROM_HOME | FlowFlag.TO_HOME) == FlowFlag.TO_HOME
        self.unscheduled = self.steady & ~on_a_clock | self.from_outside


def _guesses_at_login_service(windows: Windows, login: _LoginTraits, rounds: int) -> np.ndarray:
    quick = (
        login.differ
        | login.unbroken
        | login.back_to_back & (rounds > 1)
        | login.rapid
        | login.unscheduled & (login.period < 20)
    )
    parallel = (windows.overlap >= 0.3) & login.stalls
    patient = (rounds > 1) & login.stalls & login.unscheduled
    return (login.dialogue | login.differ) & (quick | parallel | patient)


def _guesses_at_a_form(windows: Windows, login: _LoginTraits, rounds: int) -> np.ndarray:
    form = login.differ & (login.sent >= _LEAST_FORM) & (login.seconds < 10)
    return (rounds > 1) & form & (login.back_to_back | login.rapid) & (windows.rate < _FASTEST_ON_WEB)


def _guesses_elsewhere(windows: Windows, login: _LoginTraits, rounds: int) -> np.ndarray:
    """The less a conversation looks like a refused login, the more often it must be repeated."""
    stalled = login.dialogue & login.stalls & login.unbroken & (login.steady | (rounds > 1))
    repeated = login.differ & (login.back_to_back | login.rapid) | login.dialogue & login.rapid & login.unscheduled
    # Programs query a database all day, but only a failed login gets next to nothing from it.
    little_returned = (
        ~np.isin(windows.last("port"), BACK_ENDS) | (median(windows["dst_bytes"]) < 300) & ~windows.one_sided
    )
    sustained = login.dialogue & login.unbroken & (windows.rate >= 2)
    return (login.seconds < 40) & (stalled | little_returned & ((rounds > 1) & repeated | (rounds > 3) & sustained))


def rules(attempts: int, same_share: float) -> list[Rule]:
    def same_each_time(windows: Windows) -> np.ndarray:
        answers = alike(windows["dst_bytes"], 0.06, 16) >= same_share
        return answers & (alike(windows["src_bytes"], 0.15, 24) >= same_share)

    def looks_like_guessing(windows: Windows) -> np.ndarray:
        port, facts = windows.last("port"), (windows, _LoginTraits(windows), windows.size // attempts)
        services = [np.isin(port, SHELLS), np.isin(port, WEB)]
        return np.select(
            services, [_guesses_at_login_service(*facts), _guesses_at_a_form(*facts)], _guesses_elsewhere(*facts)
        )

    # Each pair is a multiple of the fewest attempts, and the most seconds from one attempt to the next.
    specs = tuple(WindowSpec(rounds * attempts, rounds * attempts * gap) for rounds, gap in ((1, 45), (3, 300), (9, 5)))
    onset = (lambda windows: windows.surges(3, min_history=1800), looks_like_guessing)
    return [Rule(_is_conversation, by(*PAIR_AND_SERVICE), specs, (same_each_time, _like_a_login), onset, _is_short)]
