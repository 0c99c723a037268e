"""The kernels' regular expressions agree with `re` on every pattern that the protocols use."""

import random
import re

import numpy as np
import pytest

from ml.events import file_types, http, service, tls
from ml.events.registry import PARSERS
from ml.runtime.byte_patterns import _parsed, compiled, match
from ml.runtime.byte_spans import span
from ml.runtime.jit import kernel

GROUPS = {
    **{transport: list(named.values()) for transport, named in service.SIGNATURES.items()},
    "files": list(file_types._SIGNATURES.values()),
    "kernels": [tls.CLIENT_OPENING, tls.SERVER_OPENING, http.REQUEST, http.RESPONSE, http.SCHEME, http.CHUNKED],
    "parsers": [parser.opening for parser in PARSERS if parser.opening != b"."],
}


@kernel
def matched(patterns, data):
    return match(patterns[0], data, span(0, len(data)))


def examples(pattern, chance):
    """Bytes that one of its alternatives describes, and the same cut, lengthened or changed."""
    for runs in _parsed(pattern) * 4:
        data = bytearray()
        for run in runs:
            allowed = np.flatnonzero(np.unpackbits(np.frombuffer(run.bits, np.uint8), bitorder="little")).tolist()
            data += bytes(chance.choices(allowed, k=min(run.least + chance.choice([0, 0, 1, 16]), run.most)))
        at = chance.randrange(len(data))
        yield from (data, data[: at + 1], data + chance.randbytes(2), data[:at] + chance.randbytes(1) + data[at + 1 :])


@pytest.mark.parametrize("group", GROUPS)
def test_the_first_pattern_that_fits_is_the_one_that_re_finds(group):
    patterns, chance = dict(enumerate(GROUPS[group], 1)), random.Random(1)
    table, found = compiled(patterns).reshape(1), set()
    for data in (data for pattern in patterns.values() for data in examples(pattern, chance)):
        expected = next((number for number, each in patterns.items() if re.match(each, data, re.DOTALL)), 0)
        assert matched(table, np.frombuffer(data, np.uint8))[0] == expected, data
        found.add(expected)
    assert found >= set(patterns)


@pytest.mark.parametrize(
    "pattern", [rb"(a)", rb"(?=a)", rb"(?:ab)+", rb"(?:a){2}", rb"a$", rb"a+?", rb"\ba", rb"a{,2}"]
)
def test_a_pattern_that_a_kernel_cannot_match_is_refused(pattern):
    with pytest.raises(ValueError, match="cannot match"):
        compiled({1: pattern})
