"""HTTP/1: how its messages begin, and the start of a compressed body.

Messages are too many for Python, so a kernel reads them: see `ml.flows.capture.payloads.http_messages`.
"""

import zlib
from contextlib import suppress

_METHODS = rb"GET|POST|HEAD|PUT|DELETE|OPTIONS|PATCH|TRACE|PROPFIND"
# A long URL pushes the version into a later segment, so the common methods need not show it.
REQUEST = (
    rb"(?:\r\n)?(?:(?:%b) ++(?:/|https?://)|[A-Za-z][A-Za-z_-]{1,19} [^\r\n]{1,4096} HTTP/[01]\.\d\r?\n)" % _METHODS
)
RESPONSE = rb"HTTP/[01]\.\d ++\d{3}"
SCHEME = rb"[A-Za-z]{2,10}://"
CHUNKED = rb".*(?i:chunked)"
SAMPLE = 512
"""A body's type is told from this many of its first bytes."""


def decoded(sample: bytes, encoding: bytes) -> bytes:
    """The start of the content. A body that is not compressed as it claims is taken as it is.

    Brotli and Zstandard give nothing from so few bytes.
    """
    encoding = encoding.lower()
    if b"gzip" in encoding or b"deflate" in encoding:
        # With a gzip or zlib header, and then without one.
        for window in (47, -15) if b"deflate" in encoding else (47,):
            with suppress(zlib.error):
                return zlib.decompressobj(window).decompress(sample, SAMPLE)
    return b"" if encoding in (b"br", b"zstd") else sample
