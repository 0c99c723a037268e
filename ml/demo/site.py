"""The synthetic site's hosts and its harmless traffic. Outside addresses come from the documentation ranges."""

from collections.abc import Iterator
from functools import cache

from ml.demo.capture_builder import CaptureBuilder, Turn, client_sends, server_sends
from ml.flows.table import ACK, RST

SECONDS = 5400

PROXY, CHECKER, FILES, BACKUP, RESOLVER, WEB, CLOCK = (f"10.20.0.{host}" for host in (3, 9, 20, 21, 53, 80, 123))
DESKS = [f"10.20.1.{host}" for host in range(11, 35)]
_SITES = [f"198.51.100.{host}" for host in range(10, 130)]
_VISITORS = [f"192.0.2.{host}" for host in range(2, 200)]
_NAME_SERVERS = [f"198.51.100.{host}" for host in range(200, 212)]
_TIME_SERVER, _UPDATES = "198.51.100.230", "198.51.100.240"

OK = b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n"
SSH_BANNER = b"SSH-2.0-OpenSSH_9.6\r\n"
_TLS = b"\x17\x03\x03"


def get(path: str, host: str = "www.example.com") -> bytes:
    return f"GET {path} HTTP/1.1\r\nHost: {host}\r\n".encode()


def over_tls(*turns: Turn) -> list[Turn]:
    """The same turns as opaque records, after two of the size of a handshake."""
    turns = (client_sends(517), server_sends(3100), *turns)
    return [(wait, who, size, _TLS + min(size - 5, 16_384).to_bytes(2)) for wait, who, size, _ in turns]


def ordinary_day(builder: CaptureBuilder) -> None:
    for activity in (_browsing, _visitors, _file_sharing, _monitoring, _housekeeping, _backup):
        activity(builder)


def _at_random(builder: CaptureBuilder, count: int) -> Iterator[float]:
    return (builder.random.uniform(0, SECONDS - 60) for _ in range(count))


def _every(builder: CaptureBuilder, period: int) -> Iterator[float]:
    phase = builder.random.uniform(0, period)
    return (phase + tick + builder.random.uniform(0, 0.02) for tick in range(0, SECONDS - period - 5, period))


def _fetches(builder: CaptureBuilder, host: str) -> list[Turn]:
    random, turns = builder.random, []
    for number in range(random.choice((1, 1, 1, 2, 3))):
        turns.append(
            client_sends(
                random.randint(220, 900), get(f"/page/{random.randint(1, 400)}", host), number * random.random()
            )
        )
        turns.append(server_sends(min(int(random.lognormvariate(7.8, 1.1)), 60_000), OK, random.expovariate(20)))
    return turns


@cache
def _lookup(name: str, address: str) -> tuple[bytes, bytes]:
    from scapy.layers.dns import DNS, DNSQR, DNSRR

    question = DNSQR(qname=name)
    return bytes(DNS(qd=question)), bytes(DNS(qr=1, qd=question, an=DNSRR(rrname=name, rdata=address)))


def _browsing(builder: CaptureBuilder) -> None:
    random = builder.random
    for at in _at_random(builder, 1100):
        site = random.choices(range(len(_SITES)), [1 / (rank + 3) for rank in range(len(_SITES))])[0]
        name = f"{('news', 'shop', 'documents', 'mail', 'cdn-images')[site % 5]}{site}.example.net"
        question, answer = _lookup(name, _SITES[site])
        builder.ask(at, PROXY, RESOLVER, 53, question, answer)
        if random.random() < 0.4:
            builder.ask(
                at + 0.0001, RESOLVER, random.choice(_NAME_SERVERS), 53, question, answer * (random.random() > 0.03)
            )
        turns = over_tls(*_fetches(builder, name))
        tunnel = [client_sends(0, f"CONNECT {name}:443 HTTP/1.1\r\n\r\n".encode()), server_sends(0, OK, 0.05)]
        builder.connect(at, random.choice(DESKS), PROXY, 3128, tunnel + turns)
        if random.random() < 0.02:
            builder.syn_probe(at + 0.05, PROXY, _SITES[site], 443)
        builder.connect(at + 0.05, PROXY, _SITES[site], 443, turns)


def _visitors(builder: CaptureBuilder) -> None:
    random = builder.random
    for at in _at_random(builder, 450):
        visitor = random.choice(_VISITORS)
        for _ in range(random.randint(1, 4)):
            turns, secure = _fetches(builder, "www.example.com"), random.random() < 0.6
            builder.connect(
                at + random.random(), visitor, WEB, 443 if secure else 80, over_tls(*turns) if secure else turns
            )


def _file_sharing(builder: CaptureBuilder) -> None:
    random = builder.random
    for at in _at_random(builder, 150):
        turns = [
            client_sends(240),
            server_sends(410),
            client_sends(random.randint(300, 5000)),
            server_sends(random.randint(200, 30_000)),
        ]
        builder.connect(at, random.choice(DESKS), FILES, 445, turns)
    for at in _at_random(builder, 12):
        turns = [server_sends(1100, SSH_BANNER), client_sends(1500, SSH_BANNER)]
        for _ in range(random.randint(3, 20)):
            turns += [client_sends(36, wait=random.expovariate(0.5)), server_sends(random.randint(36, 2500))]
        builder.connect(at, DESKS[0], random.choice((WEB, FILES)), 22, turns)


def _monitoring(builder: CaptureBuilder) -> None:
    for at in _every(builder, 15):
        builder.connect(at, CHECKER, WEB, 80, [client_sends(78, get("/healthz")), server_sends(121, OK)])
    for server, port in ((PROXY, 3128), (FILES, 445), (BACKUP, 22)):
        for at in _every(builder, 60):
            builder.connect(at, CHECKER, server, port, [])
    for at in _every(builder, 120):
        builder.syn_probe(at, CHECKER, FILES, 9100, RST | ACK)


def _housekeeping(builder: CaptureBuilder) -> None:
    question, answer = b"\x23".ljust(48, b"\0"), b"\x24\x02".ljust(48, b"\0")
    for at in _every(builder, 64):
        builder.ask(at, CLOCK, _TIME_SERVER, 123, question, answer)
    for desk in DESKS:
        for at in _every(builder, 512):
            builder.ask(at, desk, CLOCK, 123, question, answer)
        for at in _every(builder, 300):
            builder.connect(at, desk, _UPDATES, 443, over_tls(client_sends(340), server_sends(210)))


def _backup(builder: CaptureBuilder) -> None:
    at = builder.random.uniform(300, 900)
    for _ in range(12):
        turns = [
            server_sends(1100, SSH_BANNER),
            client_sends(1500, SSH_BANNER),
            client_sends(builder.random.randint(200_000, 900_000)),
        ]
        at = builder.connect(at, FILES, BACKUP, 22, [*turns, server_sends(120)]) + 1
