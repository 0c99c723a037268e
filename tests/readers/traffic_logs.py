"""Made-up flows as cloud services, firewalls and Elastic log them."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta

from tests.readers.sources import FLOWS, as_csv, suricata

# Most of these logs count whole seconds.
WHOLE = [replace(flow, duration=float(round(flow.duration))) for flow in FLOWS]
AWS_HEADER = (
    "version account-id interface-id srcaddr dstaddr srcport dstport protocol packets bytes start end action log-status"
)
AWS_CUSTOM = "start end tcp-flags pkt-srcaddr pkt-dstaddr srcaddr dstaddr dstport srcport protocol bytes packets az-id"


def end_of(flow):
    return flow.time + timedelta(seconds=flow.duration)


def directions(flow):
    """The flow as each side that sent anything sent it."""
    swapped = {
        f"{side}_{name}": getattr(flow, f"{other}_{name}")
        for name in ("ip", "port", "packets", "bytes")
        for side, other in (("src", "dst"), ("dst", "src"))
    }
    return [each for each in (flow, replace(flow, **swapped)) if each.src_packets]


def aws(flow, header=AWS_HEADER, interface="eni-0a1b"):
    for way, flags in zip(directions(flow), (3, 19) if flow.src_bytes else (2, 4), strict=False):
        fields = {
            "version": 2, "account-id": "012345678901", "interface-id": interface, "az-id": "use1-az2",
            "srcaddr": "10.9.9.9" if "pkt-" in header else way.src_ip, "dstaddr": way.dst_ip,
            "pkt-srcaddr": way.src_ip, "pkt-dstaddr": way.dst_ip, "srcport": way.src_port, "dstport": way.dst_port,
            "protocol": way.protocol, "packets": way.src_packets, "bytes": way.sized("src"),
            "start": int(way.time.timestamp()), "end": int(end_of(way).timestamp()),
            "action": "ACCEPT" if flow.dst_packets else "REJECT", "log-status": "OK",
            "tcp-flags": flags * (way.protocol == 6),
        }  # fmt: skip
        yield " ".join(str(fields[name]) for name in header.split())


def azure_tuples(flow, vnet=False, direction="O"):
    def line(time, state, counts):
        ends = f"{flow.src_ip},{flow.dst_ip},{flow.src_port},{flow.dst_port}"
        if vnet:
            return f"{time.timestamp() * 1000:.0f},{ends},{flow.protocol},{direction},{state},NX,{counts or '0,0,0,0'}"
        decided = "D,B" if state == "D" else f"A,{state}"
        return f"{time.timestamp():.0f},{ends},{flow.name[0].upper()},{direction},{decided},{counts or ',,,'}"

    if not flow.dst_packets:
        return [line(flow.time, "D", "")]
    counts = f"{flow.src_packets},{flow.sized('src', 14)},{flow.dst_packets},{flow.sized('dst', 14)}"
    return [line(flow.time, "B", ""), line(end_of(flow), "E", counts)]


def azure_record(tuples, vnet=False):
    if vnet:
        groups = [{"aclID": "0", "flowGroups": [{"rule": "any", "flowTuples": tuples}]}]
        return {"category": "FlowLogFlowEvent", "flowRecords": {"flows": groups}}
    return {
        "category": "NetworkSecurityGroupFlowEvent",
        "resourceId": "/SUBSCRIPTIONS/0/RESOURCEGROUPS/A/PROVIDERS/MICROSOFT.NETWORK/NETWORKSECURITYGROUPS/WEB",
        "properties": {"flows": [{"rule": "any", "flows": [{"mac": "020000000001", "flowTuples": tuples}]}]},
    }


def gcp(flow):
    for way in directions(flow):
        for reporter in ("SRC", "DEST"):
            ends = {"src_ip": way.src_ip, "src_port": way.src_port, "dest_ip": way.dst_ip, "dest_port": way.dst_port}
            payload = {
                "connection": ends | {"protocol": way.protocol},
                "bytes_sent": str(way.src_bytes),
                "packets_sent": str(way.src_packets),
                "reporter": reporter,
                "start_time": f"{way.time:%Y-%m-%dT%H:%M:%S.%f}123Z",
                "end_time": f"{end_of(way):%Y-%m-%dT%H:%M:%S.%f}123Z",
            }
            yield json.dumps({"insertId": "a1", "jsonPayload": payload, "timestamp": "2030-01-01T00:00:00Z"})


def fortigate(flow, separator=" ", *, old=False):
    def line(logid, action, flow):
        local = end_of(flow) + timedelta(hours=2)
        pairs = {
            "date": f"{local:%Y-%m-%d}", "time": f"{local:%H:%M:%S}", "devname": '"edge, one"', "tz": '"+0200"',
            "eventtime": f"{end_of(flow).timestamp():.0f}000000000", "logid": f'"{logid:010}"', "type": '"traffic"',
            "subtype": '"forward"', "srcname": r'"a \" dstip=6.6.6.6 b"', "srcip": flow.src_ip,
            "srcport": flow.src_port, "dstip": flow.dst_ip, "dstport": flow.dst_port, "sessionid": flow.src_port,
            "proto": flow.protocol, "action": f'"{action}"', "duration": int(flow.duration),
            "sentbyte": flow.sized("src"), "rcvdbyte": flow.sized("dst"), "sentpkt": flow.src_packets,
            "rcvdpkt": flow.dst_packets,
        }  # fmt: skip
        return separator.join(f"{name}={value}" for name, value in pairs.items() if not (old and name == "eventtime"))

    if not flow.dst_packets:
        return [line(13, "deny", replace(flow, src_packets=0, src_bytes=0))]
    so_far = replace(flow, duration=0, src_packets=1, dst_packets=1, src_bytes=0, dst_bytes=0)
    return [line(20, "accept", so_far), line(13, "close", flow)]


def panos(flow):
    def line(subtype, flow):
        logged, start = (f"{time:%Y/%m/%d %H:%M:%S}" for time in (end_of(flow), flow.time))
        sent, received = flow.sized("src", 14), flow.sized("dst", 14)
        return (
            f"1,{logged},0123456789,TRAFFIC,{subtype},2561,{logged},{flow.src_ip},{flow.dst_ip},0.0.0.0,0.0.0.0,any,,,"
            f"ssl,vsys1,in,out,ae1,ae2,default,{logged},{flow.src_port},1,{flow.src_port},{flow.dst_port},0,0,0x19,"
            f"{flow.name},allow,{sent + received},{sent},{received},{flow.packets},{start},{flow.duration:.0f},any,0,7,"
            f'0x0,"Korea, Republic Of",Norway,0,{flow.src_packets},{flow.dst_packets},tcp-fin,0,0,0,0,,edge,from-policy'
        )

    opening = replace(flow, duration=0, src_packets=1, dst_packets=0, src_bytes=0, dst_bytes=0)
    return [line("start", opening), line("end", flow)]


def ecs(flow, link=0):
    return {
        "@timestamp": end_of(flow).isoformat(),
        "event.start": flow.time.isoformat(),
        "event.duration": int(flow.duration * 1e9),
        "network.transport": flow.name,
    } | {
        f"{own}.{name}": flow.sized(side, link) if name == "bytes" else getattr(flow, f"{side}_{name}")
        for side, own in (("src", "source"), ("dst", "destination"))
        for name in ("ip", "port", "packets", "bytes")
    }


def nested(fields):
    document = {}
    for name, value in fields.items():
        parent, _, child = name.rpartition(".")
        (document.setdefault(parent, {}) if parent else document)[child] = value
    return document


def packetbeat(flow):
    so_far = replace(flow, duration=0, src_packets=1, dst_packets=1, src_bytes=0, dst_bytes=0)
    for report, final in ((so_far, False), (flow, True)):
        own = {"agent.type": "packetbeat", "flow.id": f"f{flow.src_port}", "flow.final": final}
        yield json.dumps(nested(ecs(report, 14) | own))


def elastic_netflow(flow):
    for way in directions(flow):
        fields = ecs(way)
        del fields["destination.packets"], fields["destination.bytes"]
        yield json.dumps(nested(fields))


def kibana(flow):
    def shown(name, value):
        if name in ("@timestamp", "event.start"):
            return f"{flow.time:%b %-d, %Y @ %H:%M:%S}.000"
        if name == "event.duration":
            return f"{value / 1e6:,.1f}"
        return f"{value:,}" if isinstance(value, int) else value

    return [as_csv([[*(shown(*field) for field in ecs(flow).items()), "-"]]).rstrip()]


def netflow_events(flow):
    for way in directions(flow):
        event = suricata(way)
        own = event.pop("flow")
        counts = {
            "pkts": own["pkts_toserver"],
            "bytes": own["bytes_toserver"],
            "start": own["start"],
            "end": own["end"],
        }
        flags = "1b" if flow.src_bytes else "02" if way is flow else "14"
        yield json.dumps(event | {"event_type": "netflow", "netflow": counts, "tcp": {"tcp_flags": flags}})


def zeek_row(flow):
    talked = flow.src_bytes > 0
    state, history = ("SF", "ShADdFf") if talked else ("REJ", "Sr") if flow.dst_packets else ("S0", "S")
    cells = [
        f"{flow.time.timestamp():.6f}", f"C{flow.src_port}", flow.src_ip, flow.src_port, flow.dst_ip, flow.dst_port,
        flow.name, "-", flow.duration, flow.src_bytes, flow.dst_bytes, state, "-", "-", 0, history, flow.src_packets,
        flow.sized("src"), flow.dst_packets, flow.sized("dst"), "-",
    ]  # fmt: skip
    return ["\t".join(map(str, cells))]


@dataclass
class TrafficLog:
    dialect: str
    records: Callable
    header: str = ""
    document: Callable[[list[str]], str] | None = None
    """Set if the file is one document, and so not a line format."""

    def lines(self, flows=WHOLE):
        return [line for flow in flows for line in self.records(flow)]

    def text(self, flows=WHOLE):
        if self.document:
            return self.document(self.lines(flows))
        return "".join(f"{line}\n" for line in [self.header, *self.lines(flows)] if line)


def _json_of(document):
    return lambda flow: [json.dumps(document(flow))]


def _search_results(lines, part="_source", indent=None):
    hits = [{"_index": "logs", part: json.loads(line)} for line in lines]
    pages = ({"took": 3, "hits": {"total": {"value": 9}, "hits": page}} for page in (hits[:5], hits[5:]))
    return "\n".join(json.dumps(page, indent=indent) for page in pages)


LOGS = {
    "aws": TrafficLog("aws-vpc", aws, AWS_HEADER),
    "aws without a header": TrafficLog("aws-vpc", aws),
    "aws at both ends": TrafficLog("aws-vpc", lambda flow: [*aws(flow), *aws(flow, interface="eni-0c2d")]),
    "aws custom": TrafficLog("aws-vpc", lambda flow: aws(flow, AWS_CUSTOM), AWS_CUSTOM),
    "azure nsg": TrafficLog("azure", azure_tuples, document=lambda each: json.dumps({"records": [azure_record(each)]})),
    "azure vnet at both ends": TrafficLog(
        "azure",
        lambda flow: azure_tuples(flow, True) + azure_tuples(flow, True, "I"),
        document=lambda each: json.dumps({"records": [azure_record(each, True)]}, indent=2),
    ),
    "azure lines": TrafficLog("azure", _json_of(lambda flow: azure_record(azure_tuples(flow)))),
    "gcp": TrafficLog("gcp-vpc", gcp),
    "gcloud": TrafficLog("gcp-vpc", gcp, document=lambda each: json.dumps([*map(json.loads, each)], indent=2)),
    "fortigate": TrafficLog("fortigate", fortigate),
    "fortigate with commas and local time": TrafficLog("fortigate", lambda flow: fortigate(flow, ",", old=True)),
    "panos": TrafficLog("panos", panos),
    "ecs dotted": TrafficLog("ecs", _json_of(ecs)),
    "ecs hits": TrafficLog("ecs", _json_of(lambda flow: {"_id": "a", "_source": nested(ecs(flow))})),
    "ecs array": TrafficLog("ecs", _json_of(ecs), document=lambda each: f"[{','.join(each)}]"),
    "ecs search": TrafficLog("ecs", _json_of(lambda flow: nested(ecs(flow))), document=_search_results),
    "ecs fields": TrafficLog(
        "ecs",
        _json_of(lambda flow: {name: [value] for name, value in ecs(flow).items()}),
        document=lambda each: _search_results(each, "fields", 2),
    ),
    "packetbeat": TrafficLog("ecs", packetbeat),
    "elastic netflow": TrafficLog("ecs", elastic_netflow),
    "kibana": TrafficLog("ecs", kibana, ",".join([*ecs(WHOLE[0]), "network.protocol"])),
    "suricata netflow": TrafficLog("suricata", netflow_events),
    "zeek without a header": TrafficLog("zeek", zeek_row),
}
