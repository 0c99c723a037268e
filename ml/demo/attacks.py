"""One synthetic attack of each behaviour. Each returns its family and its label group."""

from ml.demo.site import DESKS, FILES, OK, SECONDS, SSH_BANNER, WEB, get, over_tls
from ml.demo.wire import Wire, answers, says
from ml.flows.labels import BOT, DOS, GUESSING, PROBE
from ml.flows.table import ACK, RST, SYN

_INFECTED = DESKS[12]
_SCANNER, _GUESSER, _FLOODER, _HOLDER, _CONTROLLER = (f"203.0.113.{host}" for host in (7, 24, 45, 52, 66))


def _around(wire: Wire, share: float) -> float:
    return SECONDS * share + wire.random.uniform(-90, 90)


def _port_scan(wire: Wire) -> tuple[str, str]:
    at, open_ports = _around(wire, 0.15), (22, 80, 443)
    for port in wire.random.sample(range(1, 1001), 1000):
        at += wire.random.uniform(0.005, 0.04)
        wire.knock(at, _SCANNER, WEB, port, SYN | ACK if port in open_ports else RST | ACK, port in open_ports)
    return "port scan", PROBE


def _password_guessing(wire: Wire) -> tuple[str, str]:
    at, random = _around(wire, 0.3), wire.random
    for _ in range(random.randint(140, 200)):
        turns = [answers(1100, SSH_BANNER), says(1500, SSH_BANNER), answers(620), says(84)]
        for _ in range(3):
            turns += [says(random.choice((84, 100))), answers(52, wait=random.uniform(1.6, 2.4))]
        at = wire.connect(at, _GUESSER, WEB, 22, turns) + random.uniform(0.1, 0.5)
    return "password guessing", GUESSING


def _beaconing(wire: Wire) -> tuple[str, str]:
    at, period = _around(wire, 0.1), wire.random.uniform(25, 40)
    while at < SECONDS - 10:
        wire.connect(at, _INFECTED, _CONTROLLER, 8443, over_tls(says(wire.random.randint(180, 196)), answers(64)))
        at += period * wire.random.uniform(0.9, 1.1)
    return "beaconing", BOT


def _host_sweep(wire: Wire) -> tuple[str, str]:
    at = _around(wire, 0.55)
    for host in range(1, 255):
        at += wire.random.uniform(0.02, 0.1)
        target = f"10.20.0.{host}"
        wire.knock(at, _INFECTED, target, 445, SYN | ACK if target == FILES else 0, target == FILES)
    return "host sweep", PROBE


def _slow_connections(wire: Wire) -> tuple[str, str]:
    at, random = _around(wire, 0.65), wire.random
    for _ in range(random.randint(200, 260)):
        at += random.uniform(0.01, 0.04)
        drips = [says(0, f"X-a: {random.randint(1, 5000)}\r\n".encode(), 10) for _ in range(12)]
        wire.connect(at, _HOLDER, WEB, 80, [says(160, get("/")), *drips])
    return "slow connections", DOS


def _http_flood(wire: Wire) -> tuple[str, str]:
    at, random = _around(wire, 0.8), wire.random
    for _ in range(random.randint(900, 1200)):
        at += random.expovariate(40)
        request = says(random.randint(300, 420), get(f"/?{random.getrandbits(40):x}"))
        wire.connect(at, _FLOODER, WEB, 80, [request, answers(5200, OK, random.expovariate(4))])
    return "HTTP flood", DOS


def _syn_flood(wire: Wire) -> tuple[str, str]:
    at, random = _around(wire, 0.92), wire.random
    for _ in range(random.randint(2000, 2500)):
        at += random.expovariate(150)
        # The range set aside for benchmarks stands in for forged addresses.
        forged = f"198.{random.choice((18, 19))}.{random.randrange(256)}.{random.randrange(1, 255)}"
        wire.knock(at, forged, WEB, 443, SYN | ACK if random.random() < 0.3 else 0)
    return "SYN flood", DOS


ATTACKS = (_port_scan, _password_guessing, _beaconing, _host_sweep, _slow_connections, _http_flood, _syn_flood)
