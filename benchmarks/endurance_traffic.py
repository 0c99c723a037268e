"""A busy site's flows and events, in which hosts and names that were never seen before keep coming."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ml.events.storage import in_time_order
from ml.flows.community_id import with_community_ids
from ml.flows.table import TCP, UDP
from tests.behaviours.traffic import REFUSED, T0, TALK, changed, events, flows

DESKS, VISITORS = 2_000, 100
"""The hosts that are always there, and those that come in each batch and never return."""
NEW_NAMES = 0.05
"""The share of flows that go to a new name at a new address."""
KNOWN_NAMES = 1_000_000
INFECTED, CONTROL_SERVER, CONTROL_NAME = "10.0.3.9", "203.0.113.9", "cdn.control-server.example"
RESOLVER = "10.255.0.1"


def addresses(first_byte: int | np.ndarray, numbers: np.ndarray) -> pa.Array:
    octets = (np.broadcast_to(first_byte, len(numbers)), numbers >> 16 & 255, numbers >> 8 & 255, numbers & 255)
    return pc.binary_join_element_wise(*(pa.array(each).cast(pa.string()) for each in octets), ".")


class BusySite:
    """Four flows in ten are DNS lookups, and the rest TLS and some HTTP. Each has one event."""

    def __init__(self, rate: int) -> None:
        self._rate, self._random = rate, np.random.default_rng(0)
        self.visitors = self.new_names = self._scans = 0

    def batch(self, began: float, seconds: float, scans: int, calls: int) -> tuple[pa.Table, pa.Table]:
        """The traffic from a moment on, with some scans from new inside hosts, and some calls of one infected host."""
        at = began - T0
        ordinary, said = self._ordinary(at + np.sort(self._random.uniform(0, seconds, int(seconds * self._rate))))
        beacon = with_community_ids(flows(at + np.arange(calls), INFECTED, CONTROL_SERVER, 443))
        parts = [ordinary, beacon, *(self._scan(at) for _ in range(scans))]
        return pa.concat_tables(parts).sort_by("time"), in_time_order([said, events(beacon, "tls", name=CONTROL_NAME)])

    def _ordinary(self, at: np.ndarray) -> tuple[pa.Table, pa.Table]:
        random, size = self._random, len(at)
        sites = random.zipf(1.2, size) % KNOWN_NAMES
        new = np.flatnonzero(random.random(size) < NEW_NAMES)
        sites[new] = KNOWN_NAMES + self.new_names + np.arange(len(new))
        clients = random.integers(DESKS + VISITORS, size=size)
        clients[clients >= DESKS] += self.visitors
        self.new_names, self.visitors = self.new_names + len(new), self.visitors + VISITORS

        kinds = random.choice(3, size, p=(0.4, 0.55, 0.05))
        is_dns, servers = kinds == 0, addresses(31 + sites % 50, sites * 2_654_435_761 % (1 << 24))
        sent, received = (np.where(is_dns, small, random.lognormal(log, 1, size)) for small, log in ((40, 7), (90, 9)))
        shape = {"src_bytes": sent, "dst_bytes": received, "src_packets": 1 + sent // 200}
        shape |= {"dst_packets": 1 + received // 1000, "src_port": random.integers(32_768, 61_000, size)}
        shape |= {"protocol": np.where(is_dns, UDP, TCP), "duration": np.where(is_dns, 0.01, random.random(size))}
        shape |= dict.fromkeys(("src_flags", "dst_flags"), np.where(is_dns, 0, TALK))
        table = flows(at, "", "", np.array([53, 443, 80])[kinds], **shape)
        table = changed(table, src_ip=addresses(10, clients), dst_ip=pc.if_else(is_dns, RESOLVER, servers))
        table = with_community_ids(table)
        return table, events(
            table,
            pa.array(["dns", "tls", "http"]).take(kinds),
            operation=pa.array(["A", "TLS 1.3", "GET"]).take(kinds),
            status=pa.array(["NOERROR", None, "200"]).take(kinds),
            name=pc.binary_join_element_wise("www.shop-", pa.array(sites).cast(pa.string()), ".com", ""),
            answers=pa.ListArray.from_arrays(np.append(0, is_dns.cumsum()), servers.filter(is_dns)),
            ja4=pc.if_else(kinds == 1, "t13d1516h2_8daaf6152771_02713d6af862", None),
        )

    def _scan(self, at: float) -> pa.Table:
        self._scans += 1
        source, target = addresses(10, np.array([200 << 16, 0]) + self._scans).to_pylist()
        return with_community_ids(flows(at + np.arange(200) / 50, source, target, np.arange(1, 201), **REFUSED))
