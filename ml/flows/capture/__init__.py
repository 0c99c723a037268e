"""The flow meter: packets from files and interfaces in, the flow table out.

Importing this package loads neither Numba nor Scapy; `stream`, `live` and `packets` do.
"""

from ml.flows.capture.publishing import published
from ml.flows.capture.signatures import is_capture

__all__ = ["is_capture", "published"]
