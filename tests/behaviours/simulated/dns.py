"""Attacks in DNS and their innocent twins. Each takes (rng, host, seconds) and returns flows and events."""

from string import ascii_lowercase as LETTERS

import numpy as np
import pyarrow as pa

from tests.behaviours.traffic import DATAGRAM, T0, events, flows, together

RESOLVER, OUTSIDE, ZONE = "10.0.0.53", "198.51.100.53", "far-end.example"
PORTS = {"llmnr": 5355, "nbns": 137, "mdns": 5353}
HEX, BASE32 = "0123456789abcdef", LETTERS + "234567"
WORDS = (
    *("garden", "market", "travel", "kitchen", "winter", "river", "school", "energy", "family", "window", "silver"),
    *("doctor", "planet", "forest", "bridge", "coffee", "animal", "summer", "letter", "island", "record", "office"),
    *("minute", "valley", "season", "handle", "corner", "pocket", "reason", "ticket", "finger", "method"),
)
ENDINGS = ("", "s", "hub", "shop", "news", "online", "blog", "24")
SITES = ("google", "wikipedia", "amazon", "facebook", "youtube", "weather", "linkedin", "microsoft", "github", "reddit")


def text(rng, alphabet, length):
    return "".join(rng.choice(list(alphabet), length))


def lookups(rng, host, seconds, names, server=RESOLVER, *, answer=None, extra=16, at=None, port=53, **given):
    """A question for each name, at a random time. `answer` is one address, or a list with one or None for each."""
    at = np.sort(rng.uniform(0, seconds, len(names))) if at is None else at
    sizes = np.array([len(name) + 18 for name in names])
    ports = rng.permutation(np.arange(33000, 61000))[: len(names)]
    table = flows(at, host, server, port, **DATAGRAM, src_port=ports, src_bytes=sizes, dst_bytes=sizes + extra)
    answers = [[each] if each else [] for each in (answer if isinstance(answer, list) else [answer] * len(names))]
    said = {"operation": "A", "status": ["NOERROR" if each else "NXDOMAIN" for each in answers]} | given
    return table, events(
        table, "dns", name=names, answers=answers, request_bytes=sizes, response_bytes=sizes + extra, **said
    )


def both(*traffic):
    return together(*(table for table, _ in traffic)), pa.concat_tables(said for _, said in traffic).sort_by("time")


def forwarded(traffic):
    """Adds the resolver's own questions for the same names."""
    asked = traffic[1].to_pydict()
    at = traffic[0]["time"].cast("int64").to_numpy() / 1e6 - T0 + 0.001
    said = {"operation": asked["operation"], "status": asked["status"]}
    return both(traffic, lookups(np.random.default_rng(0), RESOLVER, 0, asked["name"], OUTSIDE, at=at, **said))


def _asking(count, subdomain, **given):
    def traffic(rng, host, seconds):
        return lookups(rng, host, seconds, [subdomain(rng, number) for number in range(count)], **given)

    return traffic


def _under(*labels):
    return ".".join((*labels, ZONE))


_OK = {"status": "NOERROR"}
TUNNELS = {
    "iodine handshake": _asking(4, lambda rng, _: _under(text(rng, BASE32, 6)), operation="NULL", **_OK),
    "iodine, private type": _asking(6, lambda rng, _: _under(text(rng, BASE32, 8)), operation="TYPE65399", **_OK),
    "iodine over SRV": _asking(
        8, lambda rng, _: _under(*(text(rng, BASE32, 57) for _ in "abc")), operation="SRV", **_OK
    ),
    "idle dnscat2": _asking(9, lambda rng, _: _under(text(rng, HEX, 18)), operation=["TXT", "MX", "CNAME"] * 3, **_OK),
    "dnscat2, direct": _asking(12, lambda rng, _: f"x.{text(rng, HEX, 34)}", server=OUTSIDE, operation="TXT", **_OK),
    "dns2tcp": _asking(40, lambda rng, _: _under(text(rng, BASE32 + "+/", 10)), operation="TXT", **_OK),
    "stager in TXT": _asking(
        30,
        lambda _, n: _under(f"{LETTERS[n % 26]}{LETTERS[n // 26]}a", "stage", "7301"),
        operation="TXT",
        extra=268,
        **_OK,
    ),
    "beacon's output in A": _asking(
        8, lambda rng, _: _under("post", text(rng, HEX, 56), text(rng, HEX, 9), "4d2f81c6"), answer="0.0.0.0"
    ),
    "commands in addresses": _asking(70, lambda rng, n: _under(f"{n:03}{text(rng, HEX, 14)}"), answer="203.0.113.7"),
    "commands in AAAA": _asking(
        70, lambda rng, _: _under(text(rng, BASE32, 25)), operation="AAAA", answer="2001:db8::1"
    ),
    "file in subdomains": _asking(25, lambda rng, n: _under(str(n), text(rng, HEX, 30))),
    "file, unanswered": _asking(6, lambda rng, _: _under(text(rng, BASE32, 60)), status=None),
}


def antivirus_lookups(rng, host, seconds):
    names = [f"{text(rng, HEX, 32)}.hash.scanner.example" for _ in range(150)]
    return lookups(
        rng, host, seconds, names, answer=["127.0.0.2" if number % 12 == 3 else None for number in range(150)]
    )


def blocklist_lookups(rng, host, seconds):
    addresses = [".".join(map(str, rng.integers(1, 255, 4))) for _ in range(100)]
    names = [f"{each}.{zone}" for each in addresses for zone in ("list.blocker.example", "in-addr.arpa")]
    names += [f"{text(rng, BASE32, 14)}.com.multi.blocker.example" for _ in range(60)]
    names += [f"{text(rng, BASE32, 32)}._domainkey.mailer.example" for _ in range(40)]
    return lookups(rng, host, seconds, names, operation="TXT")


def content_network(rng, host, seconds):
    """Telemetry looks the same: made-up names, to which the host then connects."""
    names, at = [f"{text(rng, BASE32, 52)}.edge.cdn.example" for _ in range(120)], np.sort(rng.uniform(0, seconds, 120))
    web = flows(at + 0.05, host, "203.0.113.80", 443, dst_bytes=rng.integers(5000, 900_000, 120))
    return both(lookups(rng, host, 0, names, answer="203.0.113.80", at=at), (web, events(web, "tls", name=names)))


def service_discovery(rng, host, seconds):
    names = [f"_ldap._tcp.{text(rng, HEX, 8)}-{text(rng, HEX, 12)}.domains._msdcs.corp.example" for _ in range(40)]
    return lookups(rng, host, seconds, names, operation="SRV", extra=200, **_OK)


def browser_probes(rng, host, seconds):
    labels = [text(rng, LETTERS, rng.integers(7, 16)) for _ in range(90)]
    suffixes = ("", ".lan", ".corp.example.com")
    return lookups(rng, host, seconds, [label + suffix for label in labels for suffix in suffixes])


def typing_errors(rng, host, seconds):
    places = rng.integers(1, 5, len(SITES))
    names = [f"{site[:at]}{site[at + 1]}{site[at]}{site[at + 2 :]}.com" for site, at in zip(SITES, places, strict=True)]
    return lookups(rng, host, seconds, names)


def site_crawler(rng, host, seconds):
    """A list of once popular sites. One in ten is gone, and a third of those have odd names."""
    names = [f"{prefix}{word}{ending}.com" for prefix in ("my", "the", "go") for word in WORDS for ending in ENDINGS]
    answers = [f"203.0.113.{number % 250}" if number % 10 else None for number in range(len(names))]
    for gone in range(0, len(names), 10):
        names[gone] = f"{text(rng, LETTERS, 11)}.cn" if rng.random() < 1 / 3 else names[gone]
    return lookups(rng, host, seconds, names, answer=answers)


TWINS = (
    *(antivirus_lookups, blocklist_lookups, content_network, service_discovery),
    *(browser_probes, typing_errors, site_crawler),
)


def _generated(count, label, suffix="com", **given):
    return _asking(count, lambda rng, _: f"{label(rng)}.{suffix}", **given)


def _syllables(rng):
    return "".join(text(rng, "bcdfghjklmnpqrstvwxz", 1) + text(rng, "aeiouy", 1) for _ in range(5))


GENERATORS = {
    "letters": _generated(7, lambda rng: text(rng, LETTERS, 14)),
    "digests": _generated(7, lambda rng: text(rng, HEX, 16), "top"),
    "unanswered": _generated(7, lambda rng: text(rng, LETTERS, 14), "ru", status=None),
    "dynamic DNS": _generated(7, lambda rng: text(rng, BASE32, 15), "ddns.net"),
    "pronounceable": _generated(20, _syllables, "eu"),
    "two words": _generated(40, lambda rng: "".join(rng.choice(WORDS, 2, replace=False)), "net"),
    "many words": _generated(12, lambda rng: "".join(rng.choice(WORDS, 4, replace=False))),
    "sinkholed": _generated(40, lambda rng: text(rng, LETTERS, 20), answer="203.0.113.9"),
}


def local_answers(rng, host, seconds, names, service="llmnr", victim="10.0.0.77"):
    """A host answers a neighbour's local queries with its own address."""
    said = {"detail": service, "operation": "NB" if service == "nbns" else "A", "port": PORTS[service]}
    if service != "mdns":
        return lookups(rng, victim, seconds, names, host, answer=host, **said)
    at = np.sort(rng.uniform(0, seconds, len(names)))
    asked = lookups(rng, victim, 0, names, "224.0.0.251", at=at, status=None, **said)
    return both(asked, lookups(rng, host, 0, names, "224.0.0.251", at=at + 0.01, answer=host, **said))


def raced_answers(rng, host, seconds, first, second, names=("bank.example",)):
    table, asked = lookups(rng, host, seconds, list(names), answer=first)
    later = events(
        table,
        "dns",
        name=list(names),
        operation="A",
        status="NOERROR",
        detail="second answer",
        answers=[[second]] * len(names),
    )
    return table, pa.concat_tables([asked, later])
