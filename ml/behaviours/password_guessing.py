"""Password guessing: the same short conversation, over and over, because every attempt fails in the same way.

Health checks and polls repeat themselves too. They are one question and one answer, or they keep to a clock and leave
the line idle in between, while a guesser starts again as soon as it is turned away.
"""

import numpy as np

from ml.behaviours.rule import Behaviour, Reach, Rule, by, is_tcp
from ml.behaviours.services import DNS, KERBEROS, PORTMAPPER, SHELLS, WEB
from ml.behaviours.settings import PasswordGuessing
from ml.behaviours.windows import Windows, alike, distinct, median
from ml.flows.records import Trait
from ml.folding.kinds import PAIR_AND_SERVICE, Kind, guessing_severity
from ml.folding.wording import Facts, count

_MOST_BYTES = 16_000
_STALL = 1.0
"""Servers wait about this many seconds, or more, before they admit that a password is wrong."""
_LONGEST = 130.0
_FASTEST_ON_WEB = 60
_LEAST_FORM = 100
"""The fewest bytes in a request that carries a password."""


def _is_conversation(records: np.ndarray) -> np.ndarray:
    finished = records["traits"] & (Trait.TALKED | Trait.FAILED | Trait.OPEN) == Trait.TALKED
    return is_tcp(records) & finished & (records["src_bytes"] > 0)


def _is_short(records: np.ndarray) -> np.ndarray:
    return (records["src_bytes"] + records["dst_bytes"] <= _MOST_BYTES) & (records["end"] - records["start"] < _LONGEST)


def _like_a_login(windows: Windows) -> np.ndarray:
    small = median(windows["src_bytes"] + windows["dst_bytes"]) <= _MOST_BYTES
    answered = windows.unheard | (windows.share(Trait.UNSERVED) < 0.5)
    return (
        small
        & answered
        & (median(windows.durations) < _LONGEST)
        & ~np.isin(windows.last("port"), (DNS, KERBEROS, PORTMAPPER))
    )


def _passwords_differ(windows: Windows) -> np.ndarray:
    """Requests differ by a few bytes, as passwords do, and the answer never changes."""
    sent = windows["src_bytes"]
    varied = (distinct(sent) >= 3) & (alike(sent, 0) < 0.7) & (alike(sent, 0, 12) >= 0.8)
    return varied & (alike(windows["dst_bytes"], 0, 2) >= 0.8)


def _rules(settings: PasswordGuessing) -> list[Rule]:
    def same_each_time(windows: Windows) -> np.ndarray:
        answers = alike(windows["dst_bytes"], 0.06, 16) >= settings.same_share
        return answers & (alike(windows["src_bytes"], 0.15, 24) >= settings.same_share)

    def pressing(windows: Windows) -> np.ndarray:
        port, many = windows.last("port"), windows.size >= 3 * settings.attempts
        shell, web = np.isin(port, SHELLS), np.isin(port, WEB)
        packets = median(windows["src_packets"])
        # Opening, one request, its answer and closing take a client up to six packets.
        dialogue = (packets >= 7) & (median(windows["src_bytes"]) / packets.clip(1) < 400)
        stalls = median(windows.durations) >= _STALL
        eager = windows.overlap >= 0.3
        period = 1 / windows.rate
        on_a_clock = alike(windows.gaps, 0.03, np.minimum(windows.tick, 1)) >= 0.8
        differ = _passwords_differ(windows)
        stranger = windows.last("traits") & (Trait.FROM_HOME | Trait.TO_HOME) == Trait.TO_HOME

        steady = alike(windows.gaps, 0.6, windows.tick) >= 0.8
        patient = many & stalls & (stranger | steady & ~on_a_clock)
        on_shell = (dialogue | differ) & (
            eager | differ | (period < 4) | steady & ~on_a_clock & (period < 20) | patient
        )
        on_web = many & differ & (eager | steady & (period < 4)) & (windows.rate < _FASTEST_ON_WEB)
        on_web &= (median(windows["src_bytes"]) >= _LEAST_FORM) & (median(windows.durations) < 10)
        insistent = dialogue & (eager & (stalls | differ) | many & steady & (differ | stalls & (period < 10)))
        elsewhere = insistent | many & differ & (eager | steady & (period < 4))
        return np.select([shell, web], [on_shell, on_web], elsewhere & (median(windows.durations) < 40))

    reaches = (Reach(settings.attempts, settings.attempts * 45), Reach(3 * settings.attempts, settings.attempts * 900))
    onset = (lambda windows: windows.surges(3, settled=1800), pressing)
    return [Rule(_is_conversation, by(*PAIR_AND_SERVICE), reaches, (same_each_time, _like_a_login), onset, _is_short)]


def _evidence(facts: Facts) -> str:
    received = f" and receiving about {facts.typical('dst_bytes'):,}" if facts.typical("dst_bytes") else ""
    return (
        f"{count(facts.flows, 'short connection')} in {facts.span}, nearly all alike: "
        f"each sending about {count(facts.typical('src_bytes'), 'byte')}{received}."
    )


def _title(facts: Facts) -> str:
    return f"{facts.source} guessed passwords on {facts.service}"


BEHAVIOUR = Behaviour(
    "password_guessing", Kind("password guessing", PAIR_AND_SERVICE, _title, guessing_severity, _evidence), _rules
)
