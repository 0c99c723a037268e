"""Packet captures: `decode` turns bytes into packets, `meter` packets into flows, and `live` reads an interface.

Importing this package loads neither Numba nor Scapy.
"""

from ml.flows.capture.decode.signatures import is_capture
from ml.flows.capture.meter.cicids2017_export import published

__all__ = ["is_capture", "published"]
