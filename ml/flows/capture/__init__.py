"""The flow meter: packets from files and interfaces in, the flow table out.

Importing this package loads neither Numba nor Scapy; `stream`, `live` and `packets` do.
"""

from ml.flows.capture.decode.signatures import is_capture
from ml.flows.capture.meter.cicids2017_export import published

__all__ = ["is_capture", "published"]
