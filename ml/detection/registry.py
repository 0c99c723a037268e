"""Every detector that needs no model. Of rivals for one flow, the earlier has it."""

from importlib import import_module

from ml.detection.contract import Detector

_MODULES = (
    "packet_flood",
    "distributed_scan",
    "port_scan",
    "host_sweep",
    "syn_flood",
    "beaconing",
    "password_guessing",
    "contact_after_probing",
    "http_flood",
    "slow_connections",
    "exfiltration",
    "lateral_movement",
    "mining",
    "arp_spoofing",
    "imported_alerts",
    "dns_tunnel",
    "icmp_tunnel",
    "generated_domains",
    "dns_spoofing",
)
DETECTORS: tuple[Detector, ...] = tuple(import_module(f"ml.detection.behaviours.{name}").DETECTOR for name in _MODULES)
