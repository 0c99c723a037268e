"""Finds a site's public networks from its traffic, for as long as nobody has set the home networks."""

from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv4Network, IPv6Network, ip_network

import numpy as np

from ml.detection.traffic_batch import Events
from ml.flows.addresses import HASHED, AddressCodec, network_of
from ml.flows.packed_addresses import NO_ONE_HOST
from ml.flows.records import FlowFlag, has, has_hosts_and_time, join, mark_home

Network = IPv4Network | IPv6Network
MOST_NETWORKS = 32
_SAMPLE = 20_000
_FEWEST_FLOWS = 10
_NEARLY_EVERY = 0.9
_LEAST_SHARE = 0.2
"""Of an IP version's flows, how many must have no end in a known home network before more are sought."""
_WIDEST = {4: 16, 6: 48}
_NO_ONE_HOST = [*map(ip_network, NO_ONE_HOST)]


class HomeInference:
    """`networks` holds each inferred network with its reason. What is found is kept."""

    def __init__(self, addresses: AddressCodec) -> None:
        self.networks: dict[Network, str] = {}
        self._addresses = addresses
        self._sample: list[np.ndarray] = []
        self._step, self._seen, self._judged = 1, 0, 0

    def add_flows(self, flows: np.ndarray) -> None:
        """Keep every nth flow, where n doubles as needed."""
        flows = flows.compress(has_hosts_and_time(flows) & ~has(flows, FlowFlag.TO_MANY | FlowFlag.OPEN))
        sample = flows[-self._seen % self._step :: self._step].copy()
        self._sample, self._seen = [join([*self._sample, sample])], self._seen + len(flows)
        while len(self._sample[0]) > _SAMPLE:
            self._sample, self._step = [self._sample[0][::2].copy()], 2 * self._step

    def add_events(self, events: Events) -> None:
        self._state(set(events.of("dhcp").texts("detail")) - {None}, "DHCP or a router announced it")

    def add_local(self, addresses: Iterable[str]) -> None:
        """Take the addresses that a sensor's own configuration calls local."""
        addresses = sorted(addresses)
        if len(addresses) > MOST_NETWORKS:
            addresses = [f"{address}/{64 if ':' in address else 24}" for address in addresses]
        self._state(addresses, "Zeek calls it local")

    def infer(self, *, when_doubled: bool = False) -> None:
        if not self._sample or (when_doubled and self._seen < max(2 * self._judged, 5 * _FEWEST_FLOWS)):
            return
        self._judged, sample = self._seen, self._sample[0]
        mark_home(sample, self._addresses)
        for version, prefixes in ((4, (32, 24, 16)), (6, (64,))):
            own = sample.compress((sample["src"] >= HASHED) == (version == 6))
            outside = own.compress(~has(own, FlowFlag.FROM_HOME | FlowFlag.TO_HOME))
            if len(outside) >= max(_FEWEST_FLOWS, _LEAST_SHARE * len(own)):
                any(self._take_common(outside, prefix) for prefix in prefixes)

    def _take_common(self, flows: np.ndarray, prefix: int) -> bool:
        """Take the network that is in nearly every flow. Of two that only talk to each other, that is the client."""
        src, dst = (network_of(flows[side], min(prefix, 32)) for side in ("src", "dst"))
        networks, counts = np.unique(np.concatenate([src, dst[dst != src]]), return_counts=True)
        common = networks[counts >= _NEARLY_EVERY * len(flows)]
        if len(common) > 1:
            client = common[np.argmax([np.count_nonzero(src == each) for each in common])]
            scanning = has(flows, FlowFlag.FAILED).mean() > 0.5
            common = common[(common == client) != scanning]
        for network in common:
            member = np.append(flows["src"][src == network], flows["dst"][dst == network])[0]
            self._state([f"{self._addresses.text(member)}/{prefix}"], "it takes part in nearly every flow")
        return len(common) > 0

    def _state(self, texts: Iterable[str], reason: str) -> None:
        for text in sorted(texts):
            with suppress(ValueError):
                network = ip_network(text, strict=False)
                is_new = not self._addresses.is_home(str(network[0])) and network.prefixlen >= _WIDEST[network.version]
                has_hosts = not any(network[-1] in each for each in _NO_ONE_HOST)
                if is_new and has_hosts and len(self.networks) < MOST_NETWORKS:
                    self.networks.setdefault(network, reason)
