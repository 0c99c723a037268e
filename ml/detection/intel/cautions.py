"""Which entries would match ordinary traffic, by the MISP warning lists."""

from bisect import bisect_right
from functools import cache
from ipaddress import ip_network
from itertools import accumulate
from socket import inet_aton

from ml.detection.domain_names import registered_domain
from ml.detection.intel.indicators import ADDRESS, DOMAIN, NETWORK, URL, networks_of
from ml.detection.reputation import is_popular, warning_list
from ml.flows.packed_addresses import NO_ONE_HOST

POPULAR, SHARED = "is a popular site", "is shared by many sites"
RESERVED, WIDE = "is private or reserved", "covers much of the internet"
_PRIVATE = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7")
# MISP's own list of resolvers has tens of thousands of open home routers, where malware's servers often are.
_RESOLVERS = (
    *("1.1.1.0/24", "1.0.0.0/24", "8.8.8.0/24", "8.8.4.0/24", "9.9.9.0/24", "149.112.112.0/24", "208.67.216.0/21"),
    *("2001:4860:4860::/48", "2620:fe::/48", "2620:119::/32"),
)
_FRONT_ENDS = ("cloudflare", "akamai", "fastly", "apple", "microsoft-office365-ip", "wikimedia", "zscaler")
_CLOUDS = ("amazon-aws", "microsoft-azure", "google-gcp")
_HOSTS = ("lots-project", "dynamic-dns", "url-shortener", "link-in-bio", "public-ipfs-gateways")
_WIDEST = {4: 9, 6: 19}
_IPV6 = 1 << 128
"""Added to IPv6 addresses, so that both versions fit on one number line."""


def caution(kind: str, value: str) -> str | None:
    """Why a match of this entry says little, or None."""
    if kind == DOMAIN:
        return _of_name(value)
    if kind == URL:
        # Events do not keep the values in a query, which are all that tell such a site's pages apart.
        return _of_name(value.partition("/")[0]) if "?" in value else None
    if kind not in (ADDRESS, NETWORK):
        return None
    if kind == ADDRESS and ":" not in value:
        low = high = int.from_bytes(inet_aton(value))
    else:
        networks = networks_of(value)
        if min(each.prefixlen for each in networks) < _WIDEST[networks[0].version] and networks[0].is_global:
            return WIDE
        low, high = (int(end) + _IPV6 * (end.version == 6) for end in (networks[0][0], networks[-1][-1]))
    for reason, starts, reach in _spans(kind):
        if (at := bisect_right(starts, high)) and reach[at - 1] >= low:
            return reason
    return None


def _of_name(name: str) -> str | None:
    name, hosts = name.removeprefix("www."), warning_list(*_HOSTS)
    if name in warning_list("tranco10k", "cisco_top20k"):
        return POPULAR
    if name in hosts or (name[-1].isalpha() and not registered_domain(name)):
        return SHARED
    labels = name.split(".")
    is_tenant = any(".".join(labels[at:]) in hosts for at in range(1, len(labels) - 1))
    return POPULAR if not is_tenant and is_popular(name) else None


@cache
def _spans(kind: str) -> list[tuple[str, list[int], list[int]]]:
    """For each reason, where its networks start, and the furthest that any has reached by then.

    One address in a cloud or a private network is one machine, but a network there is many owners'.
    """
    many = kind == NETWORK
    groups = {
        RESERVED: (*NO_ONE_HOST, *_PRIVATE * many),
        POPULAR: _RESOLVERS,
        SHARED: tuple(warning_list(*_FRONT_ENDS, *_CLOUDS * many)),
    }
    spans = []
    for reason, texts in groups.items():
        networks = (ip_network(text, strict=False) for text in texts if text[-1].isdigit())
        ends = sorted([int(end) + _IPV6 * (end.version == 6) for end in (each[0], each[-1])] for each in networks)
        spans.append((reason, [low for low, _ in ends], list(accumulate((high for _, high in ends), max))))
    return spans
