"""What a connection's own handshake or requests say for or against its being an implant's."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ml.detection.domain_names import registered_domain
from ml.detection.reputation import is_popular
from ml.detection.traffic_batch import Events, distinct_objects

_BROWSER_DOMAINS, _SITE_BROWSER_DOMAINS = 10, 200
_MOST_CLIENTS = 20_000
_TEN_YEARS = 3660 * 86_400 * 10**6
_SCRIPTED = re.compile(r"python|curl|wget|powershell|go-http|winhttp|java|libwww|ruby|node|axios|autoit|^.{0,7}$", re.I)
_OBSOLETE = re.compile(r"^Mozilla/[1-4]\.|MSIE (\d|10)\.|^Mozilla/5\.0$")
_PLACEHOLDERS = re.compile(r"Internet Widgits|Default Company|Some-?State|=(localhost|example\.\w+|XX)?(,|$)", re.I)
_HOST_NAME = re.compile(r"CN=[\w*-]+(\.[\w-]+)+(,|$)")


class ProtocolFlag:
    """Bits for what a connection showed."""

    HTTP, TLS, PROXIED, BROWSER = (1 << bit for bit in range(4))
    NO_HOST, ADDRESS_AS_HOST, SCRIPTED, FALSE_BROWSER, BLIND_POST = (1 << bit for bit in range(4, 9))
    NO_SERVER_NAME, SELF_SIGNED, ABSURD_CERTIFICATE = (1 << bit for bit in range(9, 12))
    UNKNOWN_PROTOCOL, CHAT, KNOWN_SERVICE, LOOKED_UP, POPULAR, DYNAMIC = (1 << bit for bit in range(12, 18))
    SHELL, LOADER, SSH, NO_ALPN, HTTP2 = (1 << bit for bit in range(18, 23))
    BITS = 23


def for_each(values: np.ndarray, mark: Callable[[str], int]) -> np.ndarray:
    """Apply a function to each distinct text of an array. None gives 0."""
    distinct, codes = distinct_objects(values)
    return np.array([0 if text is None else mark(text) for text in distinct], np.int64).take(codes)


def http_marks(requests: Events) -> np.ndarray:
    hosts, agents, headers = (requests.texts(name) for name in ("name", "client_software", "header_names"))
    listed = headers.astype(bool)
    marks = ProtocolFlag.HTTP | for_each(agents, _agent_marks) | for_each(hosts, _host_marks)
    tunnelled = requests.texts("operation") == "CONNECT"
    marks[~hosts.astype(bool)] |= ProtocolFlag.NO_HOST
    marks[~agents.astype(bool)] |= ProtocolFlag.SCRIPTED
    as_browser = for_each(agents, lambda agent: agent.startswith("Mozilla/") and "PowerShell" not in agent) > 0
    has_language = for_each(headers, lambda names: "accept-language" in names.lower()) > 0
    marks[as_browser & listed & ~has_language] |= ProtocolFlag.FALSE_BROWSER
    marks[as_browser & has_language & (marks & ProtocolFlag.FALSE_BROWSER == 0)] |= ProtocolFlag.BROWSER
    from_page = for_each(headers, lambda names: "origin" in names.lower().split(",")) > 0
    marks[np.isin(requests.texts("operation"), ("POST", "PUT")) & ~from_page] |= ProtocolFlag.BLIND_POST
    marks[tunnelled] = 0
    marks[requests.texts("detail") == "proxied"] |= ProtocolFlag.PROXIED
    return marks


class TlsFlagger:
    """A fingerprint is a browser's if one host visits many small sites with it, or all hosts visit hundreds."""

    def __init__(self) -> None:
        self._visited: defaultdict[tuple[int | None, str], set[str | None]] = defaultdict(set)

    def __call__(self, hellos: Events) -> np.ndarray:
        names, subjects, issuers = (hellos.texts(n) for n in ("name", "certificate_subject", "certificate_issuer"))
        marks = np.full(len(hellos), ProtocolFlag.TLS)
        marks[for_each(names, lambda name: registered_domain(name) is not None) == 0] |= ProtocolFlag.NO_SERVER_NAME
        self_signed = issuers.astype(bool) & (subjects == issuers)
        marks[self_signed] |= ProtocolFlag.SELF_SIGNED
        since, until = (hellos[f"certificate_{end}"].cast(pa.int64()) for end in ("from", "until"))
        ageless = pc.greater(pc.subtract(until, since), 2 * _TEN_YEARS).fill_null(False).to_numpy()
        nameless = for_each(subjects, lambda subject: not _HOST_NAME.search(subject)) > 0
        placeholder = for_each(subjects, lambda subject: bool(_PLACEHOLDERS.search(subject))) > 0
        marks[placeholder | (nameless | ageless) & self_signed | nameless & ageless] |= ProtocolFlag.ABSURD_CERTIFICATE

        offers = hellos.texts("alpn")
        marks[offers == "h2"] |= ProtocolFlag.HTTP2
        # Only a source that gives JA4 is known to have read what the client offered.
        marks[~offers.astype(bool) & hellos["ja4"].is_valid().to_numpy() & names.astype(bool)] |= ProtocolFlag.NO_ALPN

        prints = pc.coalesce(hellos["ja4"], hellos["ja3"]).to_numpy()
        small = np.flatnonzero((for_each(names, lambda name: not is_popular(name)) > 0) & prints.astype(bool))
        if len(self._visited) > _MOST_CLIENTS:
            self._visited = defaultdict(set, list(self._visited.items())[_MOST_CLIENTS // 2 :])
        for at, client, name in zip(
            small, zip(hellos.src[small].tolist(), prints[small], strict=True), names[small], strict=True
        ):
            if len(by_all := self._visited[None, client[1]]) >= _SITE_BROWSER_DOMAINS:
                marks[at] |= ProtocolFlag.BROWSER
            elif len(visited := self._visited[client]) < _BROWSER_DOMAINS:
                visited.add(registered_domain(name))
            else:
                marks[at] |= ProtocolFlag.BROWSER
            # The system's own TLS reaches many vendors too, but seldom offers HTTP/2.
            if offers[at] == "h2" and len(by_all) < _SITE_BROWSER_DOMAINS:
                by_all.add(registered_domain(name))
        return marks


def service_marks(service: str) -> int:
    carriers = {"tls": ProtocolFlag.TLS, "http": 0, "ssh": ProtocolFlag.SSH, "socks": 0, "irc": ProtocolFlag.CHAT}
    raw = {"unknown": ProtocolFlag.UNKNOWN_PROTOCOL, "shell": ProtocolFlag.SHELL, "executable": ProtocolFlag.LOADER}
    return (carriers | raw).get(service, ProtocolFlag.KNOWN_SERVICE)


@lru_cache(maxsize=4096)
def _agent_marks(agent: str) -> int:
    return (
        ProtocolFlag.FALSE_BROWSER if _OBSOLETE.search(agent) else ProtocolFlag.SCRIPTED * bool(_SCRIPTED.search(agent))
    )


def _host_marks(host: str) -> int:
    return ProtocolFlag.ADDRESS_AS_HOST * (":" in host or host.replace(".", "").isdigit())
