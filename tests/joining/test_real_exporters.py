"""The reference captures give the same incidents through nfdump and Argus as they do themselves."""

import shutil
import socket
import struct
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from app.sensors.log_follower import LogFollower
from tests.joining.records import START, rows, scored
from tests.readers.sources import read

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(
        not all(map(shutil.which, ("nfpcapd", "argus", "ra"))), reason="needs nfdump, argus-server and argus-client"
    ),
]

CAPTURES = {
    "attacks/ftp-bruteforce.pcap": "password guessing",
    "attacks/hulk-http-flood.pcap": "HTTP flood",
    "attacks/nmap-host-discovery.pcap": "host sweep",
    "attacks/nmap-service-detection.pcap": None,
    "attacks/nmap-synscan.pcap": "port scan",
    "attacks/slowhttptest.pcap": "slow connections",
    "attacks/ssh-guess.pcap": "password guessing",
    "attacks/synflood-spoofed.pcap": "SYN flood",
    "benign/alexa-app.pcapng": None,
    "benign/desktop-mixed.pcap": None,
    "benign/skype.pcap": None,
}
ARP_SWEEP = "attacks/nmap-host-discovery.pcap"
TIMEOUTS = (5, 60, 300)
ARGUS_FIELDS = "stime dur proto saddr sport dir daddr dport state spkts dpkts sbytes dbytes"


def output(*command):
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, timeout=60).stdout


def followed(folder):
    """The text that a follower makes of nfcapd's files."""
    notes = {"caught up": 0}
    with closing(LogFollower(folder, notes.get)) as log:
        chunks = list(log.news())
    return chunks[0].header + b"".join(line + b"\n" for chunk in chunks for line in chunk.lines)


def exports(capture, folder, timeout):
    (flows := folder / f"nfcapd-{timeout}").mkdir()
    output("nfpcapd", "-B", 65536, "-r", capture, "-w", flows, "-e", f"{timeout},{min(timeout, 15)}")
    output("argus", "-X", "-r", capture, "-S", timeout, "-w", records := folder / f"argus-{timeout}")
    ra = ("ra", "-X", "-n", "-u", "-c", ",", "-r", records)
    texts = {
        f"nfdump {timeout} s": output("nfdump", "-R", flows, "-o", "csv"),
        f"Argus {timeout} s": output(*ra, "-s", *ARGUS_FIELDS.split()),
    }
    if timeout != 60:
        return texts
    few = output("nfdump", "-R", flows, "-q", "-N", "-6", "-o", "fmt:%ts,%td,%pr,%sa,%sp,%da,%dp,%pkt,%byt")
    return texts | {
        "nfdump -B": output("nfdump", "-R", flows, "-B", "-o", "csv"),
        "nfdump with the columns of 1.7.5": b"firstSeen,duration,proto,srcAddr,srcPort,dstAddr,dstPort,packets,bytes\n"
        + few,
        "nfdump followed": followed(flows),
        "Argus -Z b": output(*ra, "-Z", "b", "-s", *ARGUS_FIELDS.split()),
    }


def incidents(scoring):
    return [(incident.family, incident.severity, incident.title) for incident in scoring.incidents]


@pytest.mark.parametrize("name", CAPTURES)
def test_a_capture_gives_the_same_incidents_whatever_reported_it(name, reference, tmp_path, saved):
    capture = reference / "captures" / name
    with ThreadPoolExecutor() as pool:
        made = pool.map(lambda timeout: exports(capture, tmp_path, timeout), TIMEOUTS)
        expected = incidents(scored(capture))
    assert [family for family, *_ in expected] == list(filter(None, [CAPTURES[name]]))
    for source, text in (each for texts in made for each in texts.items()):
        scoring = scored(saved(text))
        if name == ARP_SWEEP and source.startswith("nfdump"):
            assert incidents(scoring) == []
            assert any("ARP" in note and "host sweep" in note for note in scoring.receipt.notes)
        else:
            assert incidents(scoring) == expected, source


def nsel(*events):
    """A NetFlow 9 packet as an ASA sends it. Each event is its kind, its connection, a second and both sides' bytes."""
    fields = [(148, 4), (8, 4), (7, 2), (12, 4), (11, 2), (4, 1), (233, 1), (323, 8), (152, 8), (231, 4), (232, 4)]
    template = struct.pack(">HH", 256, len(fields)) + b"".join(struct.pack(">HH", *field) for field in fields)
    ends = socket.inet_aton("10.0.0.5"), 50_000, socket.inet_aton("10.0.0.9"), 22, 6
    data = b"".join(
        struct.pack(">I4sH4sHBBQQII", number, *ends, kind, 1000 * (START + second), 1000 * START, *sizes)
        for kind, number, second, *sizes in events
    )
    sets = (struct.pack(">HH", number, 4 + len(body)) + body for number, body in ((0, template), (256, data)))
    return struct.pack(">HHIIII", 9, 1 + len(events), 1000, START, 0, 0) + b"".join(sets)


def test_the_follower_asks_nfdump_for_a_firewalls_events(tmp_path, saved):
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.bind(("127.0.0.1", 0))
        address = sender.getsockname()
    (folder := tmp_path / "flows").mkdir()
    command = ["nfcapd", "-b", address[0], "-p", str(address[1]), "-w", folder, "-t", "2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL) as collector:
        try:
            next(line for line in collector.stderr if b"Startup" in line)
            with socket.socket(type=socket.SOCK_DGRAM) as sender:
                sender.sendto(nsel((1, 7, 0, 0, 0), (5, 7, 60, 100, 200), (2, 7, 90, 1, 2), (3, 8, 0, 0, 0)), address)
            deadline = time.monotonic() + 20
            while not any(folder.glob("nfcapd.2*")) and time.monotonic() < deadline:
                time.sleep(0.1)
        finally:
            collector.terminate()
    text = followed(folder)
    table, receipt = read(saved(text))
    assert rows(table, "src_port", "src_bytes", "dst_bytes", "duration") == [(50_000, 101, 202, 90), (50_000, 0, 0, 0)]
    assert receipt.joined == 2
