"""An office of 500 hosts in which nothing bad happens. It is thinned to about 150,000 flows a day."""

import numpy as np
import pyarrow as pa

from ml.detection.reputation import warning_list
from tests.behaviours import ordinary
from tests.behaviours.ordinary import DAY, pages
from tests.behaviours.simulated import arp, command_and_control, dns, exfiltration, guessing, lateral_movement, pings
from tests.behaviours.simulated.command_and_control import BROWSER, RESOLVER, certificate, over_http
from tests.behaviours.traffic import DATAGRAM, LOST, UNANSWERED, changed, events, flows, hosts

DESKS = np.concatenate([hosts("10.1.0", np.arange(1, 191)), hosts("10.1.1", np.arange(1, 191))])
PHONES, DEVICES, SERVERS = (
    hosts(*each) for each in (("10.4.0", range(1, 61)), ("10.5.0", range(1, 21)), ("10.0.2", range(1, 41)))
)
BROWSER_HEADERS = "Host,Connection,User-Agent,Accept,Referer,Accept-Encoding,Accept-Language"
EMBEDDED_BROWSER = "Mozilla/4.0 (compatible; MSIE 7.0; Windows NT 10.0; Trident/7.0)"


def addresses(rng, count):
    return hosts(str(rng.choice([31, 37, 46, 62, 85, 88, 94, 176])), rng.integers(1, 1 << 24, count))


def at_work(rng, count, seconds):
    """Times in the working hours of weekdays."""
    days = [day for day in range(int(seconds // DAY)) if day % 7 < 5]
    return rng.choice(days, count) * DAY + rng.uniform(8, 18, count) * 3600


def timers(rng, clients, seconds, period, jitter=0.0):
    """The times and clients of a poll. Desks and phones are there only in working hours."""
    count = int(seconds / period)
    at = np.cumsum(period * rng.uniform(1 - jitter, 1 + jitter, (len(clients), count)), axis=1)
    at, who = (at - rng.uniform(0, period, (len(clients), 1))).ravel(), np.repeat(clients, count)
    awake = (at // DAY % 7 < 5) & (np.abs(at % DAY / 3600 - 13) < 5)
    kept = (at > 0) & (at < seconds) & (awake | np.repeat(~np.isin(clients, [*DESKS, *PHONES]), count))
    return at[kept], who[kept]


def mornings(rng, clients, seconds):
    return timers(rng, clients, seconds, 10 * 3600)


def looked_up(table, names):
    """The lookups before some flows. A host caches an answer for five minutes."""
    at = table["time"].cast("int64").to_numpy()
    asked = pa.table(
        {"src": table["src_ip"], "dst": table["dst_ip"], "slot": at // 300_000_000, "row": np.argsort(np.argsort(at))}
    )
    first = np.argsort(at)[asked.group_by(["src", "dst", "slot"]).aggregate([("row", "min")])["row_min"].to_numpy()]
    own, names = table.take(first), pa.array(np.broadcast_to(np.asarray(names, object), len(table))[first], pa.string())
    shape = {"src_bytes": 40, "dst_bytes": 90, "time": at[first] - 30_000, "src_port": 1024 + first % 60_000}
    questions = flows(np.zeros(len(own)), own["src_ip"].to_numpy(), RESOLVER, 53, **DATAGRAM | shape)
    answers = pa.ListArray.from_arrays(np.arange(len(own) + 1), own["dst_ip"].combine_chunks())
    said = {"operation": "A", "status": "NOERROR", "request_bytes": 40, "response_bytes": 90}
    return questions, events(questions, "dns", name=names, answers=answers, **said)


def https(table, names, fingerprint="system", **given):
    yield looked_up(table, names)
    yield table, events(table, "tls", name=names, ja4=fingerprint, **{"alpn": "h2", "operation": "TLS 1.3"} | given)


def http(table, names, agent, headers="Host,User-Agent,Accept", **given):
    yield looked_up(table, names)
    yield over_http(table, names, agent, headers, **given)


def speaking(table, service, name=None):
    if name:
        yield looked_up(table, name)
    yield table, events(table, "service", operation=service)


def polls(rng, clients, seconds, period, jitter=0.0, port=443, servers=1, **shape):
    at, who = timers(rng, clients, seconds, period, jitter)
    sizes = {"src_bytes": rng.normal(1400, 60, len(at)), "dst_bytes": rng.normal(5200, 200, len(at)), "src_packets": 11}
    return flows(at, who, rng.choice(addresses(rng, servers), len(at)), port, **sizes | shape)


def held(rng, clients, seconds, port, servers=1, **shape):
    """Sessions of eight hours with a heartbeat a minute."""
    idle = {"duration": 28_800.0, "src_packets": 1000, "dst_packets": 600, "src_bytes": 30_000, "dst_bytes": 40_000}
    return polls(rng, clients, seconds, 10 * 3600, port=port, servers=servers, **idle | shape)


def browsing(rng, seconds):
    """Real names: the most popular, and a long tail of the Tranco million. A visit is a few connections."""
    for names, spread, visits in ((warning_list("tranco10k"), 1.2, 5000), (warning_list("tranco"), 1.05, 4000)):
        names, count = (
            rng.permutation(np.array(sorted(names)[:: len(names) // 30_000 + 1], object)),
            visits * seconds // DAY,
        )
        visit = np.repeat(np.arange(count), rng.geometric(0.35, count))
        site = (rng.zipf(spread, count) % len(names))[visit]
        at = at_work(rng, count, seconds)[visit] + rng.exponential(40, len(visit)) * rng.integers(0, 2, len(visit))
        who, plain = rng.choice([*DESKS, *PHONES], count)[visit], site % 25 == 7
        table = flows(at, who, addresses(rng, len(names))[site], np.where(plain, 80, 443), **pages(rng, len(at)))
        yield from https(table.filter(~plain), "www." + names[site[~plain]], "browser")
        yield from http(table.filter(plain), "www." + names[site[plain]], BROWSER, BROWSER_HEADERS)
    for number, desk in enumerate(rng.choice(DESKS, 12)):
        tab = polls(rng, [desk], int(rng.uniform(0.5, 2) * DAY), rng.choice([60, 120, 300]))
        yield from https(tab, f"app.open-tab-{number}.example", "browser")
    for number, desk in enumerate(rng.choice(DESKS, 8)):
        yield from https(
            held(rng, [desk], seconds, 443), f"socket.web-chat-{number}.example", "browser", alpn="http/1.1"
        )
    radio = held(rng, DESKS[7:8], seconds, 8010, dst_bytes=400_000_000, src_bytes=400, src_packets=150_000)
    yield from http(radio, "stream.local-radio.example", BROWSER, BROWSER_HEADERS)


def agents(rng, seconds):
    """Updaters, telemetry, and cloud and security agents, from those on every desk to those on one."""

    def some(count):
        return rng.choice(DESKS, count, replace=False)

    yield from https(polls(rng, DESKS, seconds, 3600, 0.3, servers=8), "v10.events.data.microsoft.com")
    yield from http(
        polls(rng, DESKS, seconds, 4 * 3600, port=80), "ctldl.windowsupdate.com", "Microsoft-CryptoAPI/10.0"
    )
    yield from https(polls(rng, DESKS, seconds, 5 * 3600, servers=4), "update.googleapis.com")
    yield from https(polls(rng, [*DESKS, *SERVERS], seconds, 3600, 0.1, servers=3), "sensor.security-vendor.example")
    yield from https(polls(rng, SERVERS[:12], seconds, 900), "intake.metrics-vendor.example")
    yield from https(held(rng, some(200), seconds, 443, 6), "wss-primary.slack.com")
    for count, period, name in ((1, 60, "api.github.com"), (2, 300, "notify.dropbox.com"), (3, 600, "api.spotify.com")):
        yield from https(polls(rng, some(count), seconds, period), name)
    small = ((1, 300, 0), (1, 900, 0.1), (1, 3600, 0), (2, 600, 0), (3, 1800, 0.2), (6, 900, 0), (15, 1800, 0))
    for number, (count, period, jitter) in enumerate(small):
        yield from https(polls(rng, some(count), seconds, period, jitter), f"api.small-vendor-{number}.example")
    yield from https(polls(rng, SERVERS[20:21], seconds, 600), "licence.erp-vendor.example")
    for number in range(10):
        at, who = mornings(rng, some(rng.integers(1, 5)), seconds)
        check, name = flows(at, who, addresses(rng, 1)[0], 80), f"update.small-tool-{number}.example"
        yield from http(check, name, (EMBEDDED_BROWSER, "Updater/2.1", None)[number % 3])
        yield from http(
            flows(at[-1:] + 2, who[-1], check["dst_ip"][0].as_py(), 80, dst_bytes=9_000_000),
            name,
            "Updater/2.1",
            file_type="application/x-dosexec",
        )
    support = held(rng, some(5), seconds, 443, 20)
    yield looked_up(support, "relay.remote-support.example")
    yield support, events(support, "tls", ja4="support", **certificate("CN=Remote Support Relay"))
    yield from http(polls(rng, some(2), seconds, 3 * 3600, port=80), "api.ipify.org", "VPN Client/4.2")


def devices(rng, seconds):
    """Phones, printers, desk telephones and a camera."""
    yield from https(held(rng, PHONES[:30], seconds, 5228, 5), "mtalk.google.com")
    push = changed(held(rng, PHONES[30:], seconds, 5223), dst_ip="17.57.146.20")
    yield from https(push, "courier.push.apple.com")
    chat = polls(rng, PHONES[:40], seconds, 3000, 0.9, 5222, 4, duration=200.0)
    yield from speaking(chat, "unknown", "g.whatsapp.net")
    messenger = polls(rng, PHONES[40:46], seconds, 2400, 0.9, duration=150.0)
    yield from speaking(changed(messenger, dst_ip="149.154.167.51"), "unknown")
    game = flows(
        at_work(rng, 6, seconds),
        PHONES[50],
        addresses(rng, 1)[0],
        9339,
        duration=600.0,
        src_packets=900,
        src_bytes=40_000,
    )
    yield from speaking(game, "unknown", "play.phone-game.example")
    yield from https(polls(rng, DEVICES[:10], seconds, 3600), "supplies.printer-maker.example", "printer")
    at = at_work(rng, 300 * seconds // DAY, seconds)
    yield from speaking(
        flows(
            at,
            rng.choice(DESKS, len(at)),
            rng.choice(DEVICES[:10], len(at)),
            9100,
            src_bytes=rng.lognormal(13, 1.5, len(at)),
        ),
        "unknown",
    )
    yield from speaking(
        polls(rng, DEVICES[10:19], seconds, 1800, port=5060, **DATAGRAM), "sip", "pbx.telephony.example"
    )
    yield from speaking(held(rng, DEVICES[19:], seconds, 8883), "mqtt", "hub.camera-maker.example")
    yield from speaking(polls(rng, DEVICES, seconds, 4096, port=123, servers=9, **DATAGRAM), "ntp", "pool.ntp.org")


def calls_and_peers(rng, seconds):
    at = at_work(rng, 150 * seconds // DAY, seconds)
    media = DATAGRAM | {"duration": 1800.0, "src_packets": 90_000, "dst_packets": 90_000, "dst_bytes": 60_000_000}
    who, sent = rng.choice(DESKS, len(at)), rng.lognormal(18, 1, len(at))
    yield from speaking(
        flows(at, who, rng.choice(addresses(rng, 200), len(at)), 8801, **media, src_bytes=sent), "unknown"
    )
    yield from speaking(
        flows(
            at[::3] + 4000,
            who[::3],
            addresses(rng, len(at[::3])),
            rng.integers(20_000, 60_000, len(at[::3])),
            **media,
            src_bytes=sent[::3],
        ),
        "stun",
    )
    busy = {"src_packets": 200_000, "src_bytes": 80_000_000, "dst_bytes": 500_000_000}
    yield from speaking(held(rng, DESKS[20:21], seconds, 1194, **DATAGRAM | busy | {"duration": 28_800.0}), "openvpn")
    yield from https(held(rng, DESKS[21:22], seconds, 10_443, **busy), "vpn.customer.example", "vpn", alpn=None)
    peers, ports, peer = addresses(rng, 1500), rng.integers(1024, 65_000, 1500), rng.integers(0, 1500, 6000)
    at, port = at_work(rng, 6000, seconds), ports[peer]
    yield flows(at[:3000], DESKS[30], peers[peer[:3000]], port[:3000], **LOST), None
    yield flows(at[3000:5000], DESKS[30], peers[peer[3000:5000]], port[3000:5000], **UNANSWERED), None
    shared = flows(
        at[5000:],
        DESKS[30],
        peers[peer[5000:]],
        port[5000:],
        duration=300.0,
        src_packets=400,
        src_bytes=rng.lognormal(12, 2.5, 1000),
        dst_bytes=rng.lognormal(12, 2.5, 1000),
    )
    yield from speaking(shared.slice(0, 600), "bittorrent")
    yield from speaking(shared.slice(600), "unknown")


def uploads(rng, seconds):
    """People send files to customers' portals, and a server sends a nightly export by SFTP."""
    at = at_work(rng, 6 * seconds // DAY, seconds)
    sent = exfiltration.uploads(
        at, rng.choice(DESKS, len(at)), rng.lognormal(0.7, 1.5, len(at)), addresses(rng, len(at))
    )
    yield from https(sent, [f"portal.customer-{number}.example" for number in range(len(at))], "browser")
    export = exfiltration.uploads(np.arange(7200, seconds, DAY), SERVERS[21], 40, addresses(rng, 1)[0], 22)
    yield looked_up(export, "sftp.payroll.example")
    yield export, events(export, "ssh")
    at, servers = at_work(rng, 400 * seconds // DAY, seconds), addresses(rng, 300)
    partner = rng.zipf(1.3, len(at)) % 300
    mail = exfiltration.uploads(at, SERVERS[22], rng.lognormal(-3, 2, len(at)).clip(0, 25), servers[partner], 25)
    yield looked_up(mail, [f"mx.partner-{number}.example" for number in partner])
    yield mail, events(mail, "smtp", operation="STARTTLS", status="220")


def windows_domain(rng, seconds):
    yield lateral_movement.logons(rng, DESKS, seconds)
    yield lateral_movement.replication(rng, (lateral_movement.CONTROLLER, lateral_movement.SECOND_CONTROLLER), seconds)
    yield lateral_movement.inventory(rng, DESKS, seconds)
    yield lateral_movement.backups(rng, SERVERS, seconds)
    yield lateral_movement.administration(rng, DESKS, seconds)
    yield guessing.typos(rng, DESKS, seconds)
    for twin, client in ((guessing.stale_password, PHONES[0]), (guessing.terminal_server, SERVERS[0])):
        yield twin(rng, client, seconds)
    yield guessing.short_commands(rng, DESKS[40], seconds)
    yield guessing.fetches_code(rng, DESKS[41], seconds)


def twins(rng, seconds):
    """The innocent twins that each detector is tested with, and the busy site with its oddities."""
    for place, twin in enumerate((*command_and_control.TWINS.values(), *exfiltration.TWINS.values())):
        yield twin(rng, DESKS[50 + 5 * place :][:60], seconds)
    for place, twin in enumerate((*dns.TWINS, *pings.TWINS)):
        yield twin(rng, DESKS[200 + place], 3600)
    for twin in (arp.neighbours, arp.dhcp_churn, arp.failover, arp.proxy_arp, arp.bonded_cards):
        yield twin(rng, DESKS[:8], seconds)
    yield ordinary.busy_site(int(rng.integers(1 << 30)), DAY, 10_000), None
    for place, table in enumerate(ordinary.oddities(rng).values()):
        later = int(seconds * (place + 1) / 30 * 1e6)
        yield changed(table, time=table["time"].cast("int64").to_numpy() + later), None


PARTS = (browsing, agents, devices, calls_and_peers, uploads, windows_domain, twins)


def combined(parts):
    """All the flows, and all the events, of pairs in which the events may be None."""
    tables, said = zip(*parts, strict=True)
    return pa.concat_tables(tables).combine_chunks(), pa.concat_tables(filter(None, said)).combine_chunks()


def office(seed, days):
    rng = np.random.default_rng(seed)
    return combined(pair for part in PARTS for pair in part(rng, days * DAY))
