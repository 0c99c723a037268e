"""What is commonly known of a name or an address, from the MISP warning lists that their package carries."""

import json
from functools import cache, lru_cache
from importlib.util import find_spec
from ipaddress import ip_network
from pathlib import Path

import numpy as np

from ml.detection.domain_names import registered_domain
from ml.flows.addresses import IPV4


@cache
def warning_list(*names: str) -> frozenset[str]:
    """The package's own reader would load and index all of its lists, which takes seconds."""
    spec = find_spec("pymispwarninglists")
    assert spec and spec.origin
    folder = Path(spec.origin).parent / "data" / "misp-warninglists" / "lists"
    lists = (json.loads((folder / name / "list.json").read_bytes())["list"] for name in names)
    return frozenset(entry.lstrip(".") for entries in lists for entry in entries)


@lru_cache(maxsize=1 << 17)
def is_popular(name: str) -> bool:
    """Whether its registered domain is among the world's most used. A tenant of a shared host is judged by itself."""
    popular = warning_list("tranco10k", "cisco_top20k", "microsoft", "google")
    return registered_domain(name) in popular and not is_dynamic(name)


def is_dynamic(name: str) -> bool:
    """Whether a dynamic DNS provider gave it out."""
    return _is_under(name, "dynamic-dns")


def has_tenants(name: str) -> bool:
    """Whether it is under a well-known service at which anyone can have a name or put content."""
    return _is_under(name, "lots-project")


def _is_under(name: str, listed: str) -> bool:
    labels = name.split(".")
    return any(".".join(labels[at:]) in warning_list(listed) for at in range(1, len(labels) - 1))


def at_vendor(addresses: np.ndarray) -> np.ndarray:
    """Which numbered addresses are in networks where Apple and Microsoft run their own services, and no customer's."""
    return np.searchsorted(_vendor_bounds(), addresses, "right") % 2 == 1


@cache
def _vendor_bounds() -> np.ndarray:
    networks = [ip_network(text) for text in warning_list("apple", "microsoft-office365-ip") if ":" not in text]
    spans = sorted((int(each[0]), int(each[-1]) + 1) for each in networks)
    bounds: list[int] = []
    for low, high in spans:
        if bounds and low <= bounds[-1]:
            bounds[-1] = max(bounds[-1], high)
        else:
            bounds += [low, high]
    return np.array(bounds, np.uint64) + np.uint64(IPV4)
