"""Tells what kind of indicator a text is, and gives it the spelling that flows and events use."""

import re
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network, summarize_address_range
from urllib.parse import unquote, urlsplit

from ml.events.table import LONGEST_TEXT

ADDRESS, NETWORK, DOMAIN, URL, CLIENT, CERTIFICATE = "address", "network", "domain", "URL", "JA3/JA4", "certificate"
KINDS = (ADDRESS, NETWORK, DOMAIN, URL, CLIENT, CERTIFICATE)
LONGEST_SPELLING = 2048

_OCTET = r"(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_IPV4 = re.compile(rf"{_OCTET}(?:\.{_OCTET}){{3}}")
_PADDED_IPV4 = re.compile(r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}")
_DOMAIN = re.compile(r"(?:[a-z0-9_-]{1,63}\.){1,126}(?:[a-z]{2,63}|xn--[a-z0-9-]{1,59})")
_FILE_NAME = re.compile(r"\.(?:exe|dll|bat|vbs|js|jar|docx?|xls[xm]?|pdf|txt|csv|json|html?|php|bin|dat|tmp|lnk|png)$")
_DIGEST = re.compile(r"[0-9a-f]{32,64}|(?:[0-9a-f]{2}:){15,31}[0-9a-f]{2}")
_DIGESTS = {32: CLIENT, 40: CERTIFICATE, 64: CERTIFICATE}
_JA4 = re.compile(r"[tqd][0-9a-z]{2}[di][0-9]{4}[0-9a-z]{2}_[0-9a-f]{12}_[0-9a-f]{12}", re.IGNORECASE)
_DEFANGED = re.compile(r" ?[\[({] ?(\.|dot|://|:|/) ?[\])}] ?|\\(\.)", re.IGNORECASE)
_SCHEME = re.compile(r"([a-z*\[\]]{2,10})://", re.IGNORECASE)
_WITH_PORT = re.compile(r"(?:\[(.+)\]|([^:]+)):[0-9]{1,5}")
_QUERY_VALUE = re.compile(r"=[^&]*")


def is_defanged(text: str) -> bool:
    return bool(_DEFANGED.search(text)) or text.lower().startswith("hxxp")


def recognise(text: str) -> tuple[str, str] | None:
    """The kind and plain value of an indicator, or None. A port is dropped, and so is a URL's scheme."""
    if _IPV4.fullmatch(text):
        return ADDRESS, text
    if len(text) > LONGEST_SPELLING or not text.isprintable():
        return None
    text = _DEFANGED.sub(lambda found: (found[1] or found[2]).lower().replace("dot", "."), text)
    if _JA4.fullmatch(text):
        return CLIENT, text.lower()
    if _DIGEST.fullmatch(text.lower()) and len(digest := text.lower().replace(":", "")) in _DIGESTS:
        return _DIGESTS[len(digest)], digest
    try:
        if scheme := _SCHEME.match(text):
            return _url(text[scheme.end() :])
        return _network(text) or (_url(text) if "/" in text else _host(text))
    except ValueError:
        return None


def networks_of(value: str) -> list[IPv4Network | IPv6Network]:
    """The networks that make up an address, a network or a range."""
    first, _, last = value.partition("-")
    return list(summarize_address_range(ip_address(first), ip_address(last))) if last else [ip_network(value)]


def page_of(target: str) -> str:
    """A URL's path and query, as far as an event can show them: events keep no values from a query."""
    path, mark, query = target.partition("?")
    return unquote(path) + mark * bool(query) + _QUERY_VALUE.sub("", query)


def _network(text: str) -> tuple[str, str] | None:
    if re.fullmatch(r"(?:[0-9.]+|[0-9a-fA-F.]*:[0-9a-fA-F:.]+)/[0-9.]{1,15}", text):
        network = ip_network(text, strict=False)
        return (ADDRESS, str(network[0])) if network.num_addresses == 1 else (NETWORK, str(network))
    if ends := re.fullmatch(r"([0-9.]{7,15}) ?- ?([0-9.]{7,15})", text):
        networks_of(value := f"{ends[1]}-{ends[2]}")
        return NETWORK, value
    return None


def _host(text: str) -> tuple[str, str] | None:
    if ":" in text and (with_port := _WITH_PORT.fullmatch(text)):
        text = with_port[1] or with_port[2]
    if _PADDED_IPV4.fullmatch(text):
        return ADDRESS, str(ip_address(".".join(str(int(part)) for part in text.split("."))))
    if ":" in text:
        address = ip_address(text.strip("[]").partition("%")[0])
        return ADDRESS, str(getattr(address, "ipv4_mapped", None) or address)
    name = text.lower().removeprefix("*").strip(".")
    name = name if name.isascii() else name.encode("idna").decode()
    return (DOMAIN, name) if len(name) <= 253 and _DOMAIN.fullmatch(name) and not _FILE_NAME.search(name) else None


def _url(text: str) -> tuple[str, str] | None:
    """One with no path stands for its whole host."""
    parts = urlsplit("//" + text)
    host, page = _host(parts.hostname or ""), page_of(f"{parts.path or '/'}?{parts.query}")
    if not host or page == "/":
        return host
    return (URL, host[1] + page[:LONGEST_TEXT]) if page.isprintable() else None
