"""Conversations, written as the records that routers, firewalls, Argus and Zeek split them into."""

import random
from datetime import UTC, datetime

from ml.pipeline.files import Scoring

START = 1_772_445_600
NFDUMP = "ts,td,sa,da,sp,dp,pr,flg,ipkt,ibyt,opkt,obyt\n"
EVENTS = (
    "firstSeen,duration,proto,srcAddr,srcPort,dstAddr,dstPort,packets,bytes,outPackets,outBytes,event,connectionID\n"
)
ARGUS = "StartTime,Dur,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,State,SrcPkts,DstPkts,SrcBytes,DstBytes\n"
CLIENT, SERVER = "10.0.0.5", "10.0.0.9"
NO_END = 18446742301263952.0
"""The duration that nfdump 1.7.1 gives a firewall's event."""


def one_way(second, src, dst, flags="", packets=1, payload=0, *, seconds=0.0, protocol="TCP", replies=(0, 0)):
    """`src` and `dst` are an address with a port."""
    time = datetime.fromtimestamp(START + second, UTC).strftime("%Y-%m-%d %H:%M:%S.%f")[:-3]
    size = payload + packets * (40 if protocol == "TCP" else 28)
    cells = time, seconds, src[0], dst[0], src[1], dst[1], protocol, flags or "........", packets, size, *replies
    return ",".join(map(str, cells)) + "\n"


def session(port=50_001, minutes=30, timeout=60, second=0):
    """Both directions of an SSH session, each cut at the active timeout."""
    client, server, last = (CLIENT, port), (SERVER, 22), minutes * 60 // timeout - 1
    flags = ["AP" + "S" * (part == 0) + "F" * (part == last) for part in range(last + 1)]
    return [
        one_way(second + part * timeout, *ends, flags[part], 10, payload, seconds=timeout - 1)
        for part in range(last + 1)
        for ends, payload in (((client, server), 300), ((server, client), 900))
    ]


def scan(ports, second=0):
    attacker = [("10.0.0.66", 30_000 + port) for port in ports]
    return [
        record
        for port, source in zip(ports, attacker, strict=True)
        for record in (one_way(second, source, (SERVER, port), "S"), one_way(second, (SERVER, port), source, "AR"))
    ]


def firewall(second, src, dst, sent, received):
    """A create and a teardown event, as nfdump 1.7.1 prints them: without names, packets, flags or an end."""
    return [
        one_way(second, src, dst, "", 0, size, seconds=NO_END, replies=(0, back))
        for size, back in ((0, 0), (sent, received))
    ]


def status_records(port=50_001, count=60):
    """A session as Argus reports it every five seconds."""
    states = ["CON"] * (count - 1) + ["FIN"]
    return [
        f"{START + 5 * part},4.0,tcp,{CLIENT},{port},   ->,{SERVER},22,{state},10,5,840,1270\n"
        for part, state in enumerate(states)
    ]


def zeek(log, *connections):
    """Each connection is a client's port and its hours so far."""
    fields = "ts uid id.orig_h id.orig_p id.resp_h id.resp_p proto duration orig_bytes resp_bytes conn_state orig_pkts"
    state = "SF" if log == "conn" else "S1"
    rows = [
        (START, f"C{port}", CLIENT, port, SERVER, 22, "tcp", 3600 * hours, 800 * hours, 1200 * hours, state, 30 * hours)
        for port, hours in connections
    ]
    lines = [["#path", log], ["#fields", *fields.split()], *rows]
    return "".join("\t".join(map(str, line)) + "\n" for line in lines)


def office(seed=1):
    """Sessions, lookups and a scan, in the order in which a router would export them."""
    chance, records = random.Random(seed), scan(range(1, 41), 100)
    for number in range(20):
        records += session(40_000 + number, chance.randrange(1, 25), chance.choice([30, 60]), chance.randrange(600))
    for number in range(200):
        second, ends = chance.randrange(2000), ((CLIENT, 41_000 + number), ("10.0.0.53", 53))
        records += [one_way(second, *pair, "", 1, 60, protocol="UDP") for pair in (ends, ends[::-1])]

    def end(record):
        time, seconds = record.split(",")[:2]
        return datetime.fromisoformat(time).timestamp() + float(seconds)

    return sorted(records, key=end)


def rows(table, *names):
    return list(zip(*(table[name].to_pylist() for name in names), strict=True))


def scored(*paths):
    scoring = Scoring(paths, slim=True)
    for _ in scoring:
        pass
    return scoring


def families(*paths):
    return sorted(incident.family for incident in scored(*paths).incidents)
