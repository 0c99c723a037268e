"""The patterns and names of all protocols. The kernel gets them as data, so a change to one compiles nothing."""

from functools import cache

import numpy as np

from ml.events import http, tls
from ml.events.file_types import file_signatures
from ml.events.registry import PARSERS
from ml.events.service import SIGNATURES
from ml.flows.capture.payloads.http_messages import IS_REQUEST, IS_RESPONSE
from ml.flows.capture.payloads.python_parsers import CANDIDATES
from ml.flows.capture.payloads.recognition import CLIENT_HELLO, FOR_PYTHON, HTTP_REQUEST, SERVER_HELLO
from ml.flows.capture.payloads.state import TRANSPORTS
from ml.runtime.byte_patterns import compiled

_PARSED = ("unknown", "tls", "http", *(parser.__module__.rpartition(".")[2] for parser in PARSERS))
SERVICES = (*_PARSED, *dict.fromkeys(name for named in SIGNATURES.values() for name in named if name not in _PARSED))
"""What a `service` row may name. A parser's number is its place here."""
_IN_KERNELS = {"tcp": {CLIENT_HELLO: tls.CLIENT_OPENING, SERVER_HELLO: tls.SERVER_OPENING, HTTP_REQUEST: http.REQUEST}}


@cache
def patterns() -> dict[str, np.ndarray]:
    """By their fields in the kernel's state."""
    openings, services = [], []
    for transport, candidates in zip(TRANSPORTS, CANDIDATES, strict=True):
        in_python = b"|".join(parser.opening for parser in candidates.values())
        openings.append(compiled(_IN_KERNELS.get(transport, {}) | {FOR_PYTHON: in_python}))
        services.append(compiled({SERVICES.index(name): own for name, own in SIGNATURES.get(transport, {}).items()}))
    return {
        "openings": np.stack(openings),
        "services": np.stack(services),
        "http_starts": compiled({IS_RESPONSE: http.RESPONSE, IS_REQUEST: http.REQUEST}),
        "http_scheme": compiled({1: http.SCHEME}),
        "http_chunked": compiled({1: http.CHUNKED}),
        "file_signatures": file_signatures(),
    }
