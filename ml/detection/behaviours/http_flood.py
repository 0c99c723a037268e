"""HTTP floods: a rush of requests that all fetch the same thing, or that the server can no longer answer.

A proxy or a crowd is just as fast, but asks for many different things and is served.
"""

import numpy as np
from pydantic import Field

from ml.detection import inputs
from ml.detection.behaviours.http_requests import ERROR_PAGE, dripped, ignored, whole_and_varied
from ml.detection.behaviours.ports import WEB, may_be_web
from ml.detection.contract import DetectorSettings
from ml.detection.incident_wording import IncidentFacts, count, percent
from ml.detection.policy import PAIR_AND_SERVICE, SERVICE, VICTIM, IncidentPolicy
from ml.detection.rules.engine import rule_detector
from ml.detection.rules.rule import RelatedFlows, Rule, WindowSpec, by, is_tcp
from ml.detection.rules.windows import Windows, alike, frequent, median, near_median
from ml.flows.labels import DOS
from ml.flows.records import FlowFlag, has

_MIN_HISTORY = 60.0
_HANDSHAKE = 8000
_EXTREME_RATE = 50
"""Connections a second at which requests need only be roughly alike, if replies cannot be seen."""


class HttpFlood(DetectorSettings, title="HTTP flood"):
    """A web server gets a rush of requests that are all alike, or that it cannot answer."""

    connections: int = Field(
        default=150, ge=30, le=1000, title="Connections", description="The fewest connections that make a flood."
    )
    rate: float = Field(
        default=10, ge=1, le=100_000, title="Rate", description="The fewest connections a second from one source."
    )
    surge: float = Field(
        default=5, ge=2, le=1000, title="Surge", description="How many times its usual rate the traffic must spec."
    )


def _is_request(records: np.ndarray) -> np.ndarray:
    talked = records["flags"] & (FlowFlag.TALKED | FlowFlag.FAILED) == FlowFlag.TALKED
    # An open connection that has had only a TLS handshake or a small page may yet fetch anything.
    informative = (records["flags"] & (FlowFlag.UNSERVED | FlowFlag.SILENT) == FlowFlag.UNSERVED) | (
        records["dst_bytes"] > _HANDSHAKE
    )
    informative |= ~has(records, FlowFlag.OPEN)
    return is_tcp(records) & talked & informative & (records["src_bytes"] > 0) & may_be_web(records["port"])


def _fresh(windows: Windows) -> np.ndarray:
    """Connections that began before the capture all seem to start at once."""
    return windows.share(FlowFlag.OPENED) >= 0.5


def _sent_whole(windows: Windows) -> np.ndarray:
    over_quickly = (windows.share(FlowFlag.OPEN) < 0.5) & (median(windows.durations) < 3)
    return over_quickly | whole_and_varied(windows)


def _unserved(windows: Windows) -> np.ndarray:
    """Other ports may carry logs or metrics, which are never answered."""
    return ignored(windows) & _sent_whole(windows) & np.isin(windows.last("port"), WEB)


def _same_page(windows: Windows) -> np.ndarray:
    pages = windows["dst_bytes"]
    timed_out = median(windows.durations) >= np.select(
        [median(pages) <= ERROR_PAGE, median(pages) <= _HANDSHAKE], [10, 30], np.inf
    )
    return (median(pages) > 0) & (alike(pages, 0.02, 8) >= 0.75) & ~timed_out & ~dripped(windows)


def _same_one_sided(windows: Windows) -> np.ndarray:
    """With no replies in sight, the client's acknowledgements still tell login much came back."""
    sent = windows["src_bytes"]
    same = (alike(sent, 0.02, 4) >= 0.8) | (alike(sent, 0.25) >= 0.9) & (windows.rate >= _EXTREME_RATE)
    same &= alike(windows["src_packets"], 0.1, 1) >= 0.8
    piled_up = (median(windows.durations) >= 5) & (median(windows["src_packets"]) <= 12)
    piled_up &= (windows.overlap >= windows.size / 4) & (median(sent) < 1500) & (windows.share(FlowFlag.CLOSED) < 0.5)
    return (same | piled_up) & _sent_whole(windows)


def _repetitive(windows: Windows) -> np.ndarray:
    one_sided = windows.one_sided & _same_one_sided(windows) if windows.one_sided.any() else False
    return _same_page(windows) | _unserved(windows) | one_sided


def _bots(windows: Windows) -> np.ndarray:
    """The flows of sources that keep coming for what everyone else in the flood gets."""
    return near_median(windows["dst_bytes"], 0.02, 8) & frequent(windows["src"], 3)


def _rules(settings: HttpFlood) -> list[Rule]:
    def fast(windows: Windows) -> np.ndarray:
        return windows.rate >= settings.rate / (1 if windows.size == settings.connections else 3)

    def sudden(windows: Windows) -> np.ndarray:
        return windows.surges(settings.surge, _MIN_HISTORY)

    def crowd(windows: Windows) -> np.ndarray:
        """Visitors come once and bots keep coming. Only a server's past can show that a crowd is new."""
        returning = windows.distinct("src") <= windows.size / 3
        return returning & sudden(windows) & ((windows.past_seconds >= _MIN_HISTORY) | _unserved(windows))

    def spec(times: int) -> WindowSpec:
        return WindowSpec(times * settings.connections, 120 + 3 * times * settings.connections / settings.rate)

    def very_fast(windows: Windows) -> np.ndarray:
        return windows.rate >= 3 * settings.rate

    return [
        Rule(_is_request, by(*PAIR_AND_SERVICE), (spec(1), spec(4)), (fast, _fresh, _repetitive), (sudden,)),
        Rule(
            _is_request,
            by(*SERVICE),
            (spec(4),),
            (very_fast, _fresh, _repetitive),
            (crowd,),
            reportable_in_window=_bots,
        ),
    ]


def _evidence(facts: IncidentFacts) -> str:
    if facts.shares[FlowFlag.UNSERVED] >= 0.3 and facts.shares[FlowFlag.SILENT] < 0.9:
        sign = f"{percent(facts.shares[FlowFlag.UNSERVED])} got no answer to their request"
    elif facts.typical("dst_bytes"):
        sign = f"most fetched the same {count(facts.typical('dst_bytes'), 'byte')}"
    else:
        sign = f"each sent about {count(facts.typical('src_bytes'), 'byte')}"
    return f"{count(facts.flows, 'connection')} from {facts.source} in {facts.span}; {sign}."


DETECTOR = rule_detector(
    "http_flood",
    HttpFlood,
    IncidentPolicy(
        "HTTP flood",
        DOS,
        "T1499.002",
        VICTIM,
        lambda facts: f"HTTP flood against {facts.service}",
        lambda facts: "high",
        _evidence,
        next_step="Check the server's load and the requests in its log, then rate-limit or block the sources.",
    ),
    _rules,
    RelatedFlows(is_tcp, by(*PAIR_AND_SERVICE), overrules=True),
    needs=(inputs.every_packet, inputs.sizes, inputs.packets, inputs.starts),
)
