"""Synthetic scans, floods, guessing and a beacon. Each returns its family and its label group."""

from ml.demo.capture_builder import CaptureBuilder, client_sends, server_sends
from ml.demo.site import DESKS, FILES, OK, SECONDS, SSH_BANNER, WEB, get, over_tls
from ml.flows.labels import BOT, DOS, GUESSING, PROBE
from ml.flows.table import ACK, RST, SYN

INFECTED = DESKS[12]
_SCANNER, _GUESSER, _FLOODER, _HOLDER, CONTROLLER = (f"203.0.113.{host}" for host in (7, 24, 45, 52, 66))


def _around(builder: CaptureBuilder, share: float) -> float:
    return SECONDS * share + builder.random.uniform(-90, 90)


def _port_scan(builder: CaptureBuilder) -> tuple[str, str]:
    at, open_ports = _around(builder, 0.15), (22, 80, 443)
    for port in builder.random.sample(range(1, 1001), 1000):
        at += builder.random.uniform(0.005, 0.04)
        builder.syn_probe(at, _SCANNER, WEB, port, SYN | ACK if port in open_ports else RST | ACK, port in open_ports)
    return "port scan", PROBE


def _password_guessing(builder: CaptureBuilder) -> tuple[str, str]:
    at, random = _around(builder, 0.3), builder.random
    for _ in range(random.randint(140, 200)):
        turns = [server_sends(1100, SSH_BANNER), client_sends(1500, SSH_BANNER), server_sends(620), client_sends(84)]
        for _ in range(3):
            turns += [client_sends(random.choice((84, 100))), server_sends(52, wait=random.uniform(1.6, 2.4))]
        at = builder.connect(at, _GUESSER, WEB, 22, turns) + random.uniform(0.1, 0.5)
    return "password guessing", GUESSING


def _beaconing(builder: CaptureBuilder) -> tuple[str, str]:
    at, period = _around(builder, 0.1), builder.random.uniform(25, 40)
    while at < SECONDS - 10:
        builder.connect(
            at, INFECTED, CONTROLLER, 8443, over_tls(client_sends(builder.random.randint(180, 196)), server_sends(64))
        )
        at += period * builder.random.uniform(0.9, 1.1)
    return "beaconing", BOT


def _host_sweep(builder: CaptureBuilder) -> tuple[str, str]:
    at = _around(builder, 0.55)
    for host in range(1, 255):
        at += builder.random.uniform(0.02, 0.1)
        target = f"10.20.0.{host}"
        builder.syn_probe(at, INFECTED, target, 445, SYN | ACK if target == FILES else 0, target == FILES)
    return "host sweep", PROBE


def _slow_connections(builder: CaptureBuilder) -> tuple[str, str]:
    at, random = _around(builder, 0.65), builder.random
    for _ in range(random.randint(200, 260)):
        at += random.uniform(0.01, 0.04)
        drips = [client_sends(0, f"X-a: {random.randint(1, 5000)}\r\n".encode(), 10) for _ in range(12)]
        builder.connect(at, _HOLDER, WEB, 80, [client_sends(160, get("/")), *drips])
    return "slow connections", DOS


def _http_flood(builder: CaptureBuilder) -> tuple[str, str]:
    at, random = _around(builder, 0.8), builder.random
    for _ in range(random.randint(900, 1200)):
        at += random.expovariate(40)
        request = client_sends(random.randint(300, 420), get(f"/?{random.getrandbits(40):x}"))
        builder.connect(at, _FLOODER, WEB, 80, [request, server_sends(5200, OK, random.expovariate(4))])
    return "HTTP flood", DOS


def _syn_flood(builder: CaptureBuilder) -> tuple[str, str]:
    at, random = _around(builder, 0.92), builder.random
    for _ in range(random.randint(2000, 2500)):
        at += random.expovariate(150)
        # The range set aside for benchmarks stands in for forged addresses.
        forged = f"198.{random.choice((18, 19))}.{random.randrange(256)}.{random.randrange(1, 255)}"
        builder.syn_probe(at, forged, WEB, 443, SYN | ACK if random.random() < 0.3 else 0)
    return "SYN flood", DOS


ATTACKS = (_port_scan, _password_guessing, _beaconing, _host_sweep, _slow_connections, _http_flood, _syn_flood)
