"""How many of tshark's DNS, TLS and HTTP names Flowglass finds, and whether their fingerprints agree.

Run `.venv/bin/python -m benchmarks.events [CAPTURE]...`. The default is every field capture in the reference data.
"""

import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

from benchmarks.speed.inputs import REFERENCE
from ml.events.parser import host_name
from tests.events.reading import events_of

FIELDS = {
    "dns names": "dns.qry.name",
    "tls names": "tls.handshake.extensions_server_name",
    "http names": "http.host",
    "ja3": "tls.handshake.ja3",
    "ja4": "tls.handshake.ja4",
}
# ICMP errors quote other packets. tshark also reads SSDP as HTTP and DTLS as TLS, which Flowglass only names.
_FILTER = "(dns or mdns or llmnr or tls.handshake.type == 1 or (tcp and http.host)) and not (icmp or icmpv6)"
_SEPARATOR = "\x1e"


def tshark(capture: Path, fields: dict[str, str]) -> dict[str, set[str]]:
    options = ["-o", "tcp.reassemble_out_of_order:TRUE", "-T", "fields", "-E", f"aggregator={_SEPARATOR}"]
    command = ["tshark", "-n", "-r", str(capture), "-Y", _FILTER, *options, *(f"-e{name}" for name in fields.values())]
    found = defaultdict(set)
    for line in subprocess.run(command, capture_output=True, check=False).stdout.decode(errors="replace").split("\n"):
        for measure, values in zip(fields, line.split("\t"), strict=False):
            for value in filter(None, values.split(_SEPARATOR)):
                is_host = measure in ("tls names", "http names")
                found[measure].add(host_name(value.encode()) if is_host else value.replace("<Root>", ""))
    return found


def flowglass(capture: Path) -> dict[str, set[str]]:
    found = defaultdict(set)
    for event in events_of(capture):
        for measure, column in ((f"{event['kind']} names", "name"), ("ja3", "ja3"), ("ja4", "ja4")):
            if column in event:
                found[measure].add(event[column])
    return found


def comparable(values: set[str]) -> set[str]:
    """The two programs write bytes that are not printable ASCII differently, so such a name keeps its last labels."""
    return {
        value.lower() if value.isascii() and "\\" not in value else "*." + ".".join(value.lower().split(".")[-2:])
        for value in values
    }


def main(captures: list[Path]) -> None:
    known = subprocess.run(["tshark", "-G", "fields"], capture_output=True, text=True, check=True).stdout
    fields = {measure: name for measure, name in FIELDS.items() if f"\t{name}\t" in known}
    expected, agreed = Counter[str](), Counter[str]()
    for capture in captures:
        theirs, ours = tshark(capture, fields), flowglass(capture)
        for measure in fields:
            wanted = comparable(theirs[measure])
            missed = wanted - comparable(ours[measure])
            expected[measure] += len(wanted)
            agreed[measure] += len(wanted) - len(missed)
            if missed:
                print(f"{capture.name}: missed {len(missed)} of {len(wanted)} {measure}, such as {min(missed)!a:.80}")
    for measure, count in (+expected).items():
        print(f"{measure}: {agreed[measure]:,} of tshark's {count:,} ({agreed[measure] / count:.2%})")


if __name__ == "__main__":
    main([Path(name) for name in sys.argv[1:]] or sorted(REFERENCE.glob("field/**/*.pcap*")))
