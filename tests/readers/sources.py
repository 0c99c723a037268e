"""One set of made-up flows, written as each source would write them."""

import csv
import io
import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial

import pyarrow as pa

from ml.flows.dialects import cicids2017
from ml.flows.readers import ReadOptions, read_flows
from ml.flows.readers.sources import ciciot2023, netflow, unsw
from ml.flows.table import CORE, plain_name

ENDPOINTS = ("src_ip", "src_port", "dst_ip", "dst_port")
EVERYTHING = ("time", *ENDPOINTS, "protocol", *CORE)


@dataclass
class Flow:
    time: datetime
    src_ip: str
    src_port: int
    dst_ip: str
    dst_port: int
    protocol: int
    duration: float
    src_packets: int
    dst_packets: int
    src_bytes: int
    dst_bytes: int
    attack: bool

    @property
    def name(self):
        return "tcp" if self.protocol == 6 else "udp"

    @property
    def packets(self):
        return self.src_packets + self.dst_packets

    def sized(self, side, link=0):
        """One side's bytes with their headers."""
        header = link + (40 if self.protocol == 6 else 28)
        return getattr(self, f"{side}_bytes") + header * getattr(self, f"{side}_packets")


def made_up(count=12):
    chance = random.Random(4)
    return [
        Flow(
            time=datetime(2024, 3, 19, 13, 5, tzinfo=UTC) + timedelta(seconds=7 * row),
            src_ip=f"10.0.0.{1 + row % 200}",
            src_port=chance.randrange(40000, 60000),
            dst_ip="192.0.2.9",
            dst_port=443 if row % 3 else 53,
            protocol=6 if row % 3 else 17,
            duration=chance.randrange(1, 800) / 16 * 2,
            src_packets=chance.randrange(3, 40),
            dst_packets=chance.randrange(3, 40),
            src_bytes=chance.randrange(1, 90000),
            dst_bytes=chance.randrange(1, 90000),
            attack=row % 4 == 1,
        )
        for row in range(count)
    ]


FLOWS = made_up()
_SHORT = {
    "Source IP": "Src IP", "Source Port": "Src Port", "Destination IP": "Dst IP", "Destination Port": "Dst Port",
    "Total Fwd Packets": "Tot Fwd Pkts", "Total Backward Packets": "Tot Bwd Pkts", "Flow Packets/s": "Flow Pkts/s",
    "Total Length of Fwd Packets": "TotLen Fwd Pkts", "Total Length of Bwd Packets": "TotLen Bwd Pkts",
    "Packet Length Mean": "Pkt Len Mean", "Average Packet Size": "Pkt Size Avg", "ACK Flag Count": "ACK Flag Cnt",
}  # fmt: skip


def _filled(dialect):
    return {plain_name(name): 1 for name in dialect.COLUMNS}


def cic(flow, *, per_second=10**6, frames=False, counted_once=False, acks=1, short=False, more=None):
    src, dst = (flow.sized(side, 14) if frames else getattr(flow, f"{side}_bytes") for side in ("src", "dst"))
    row = {
        "Flow ID": f"{flow.src_ip}-{flow.src_port}",
        "Source IP": flow.src_ip,
        "Source Port": flow.src_port,
        "Destination IP": flow.dst_ip,
        "Protocol": flow.protocol,
        "Timestamp": f"{flow.time:%d/%m/%Y %H:%M:%S}",
        **_filled(cicids2017),
        "Destination Port": flow.dst_port,
        "Flow Duration": flow.duration * per_second,
        "Total Fwd Packets": flow.src_packets,
        "Total Backward Packets": flow.dst_packets,
        "Total Length of Fwd Packets": src,
        "Total Length of Bwd Packets": dst,
        "Flow Packets/s": flow.packets / flow.duration,
        "Packet Length Mean": (src + dst) / (flow.packets + (not counted_once)),
        "Average Packet Size": (src + dst) / flow.packets,
        "ACK Flag Count": acks,
        "Init_Win_bytes_forward": 8192 if flow.protocol == 6 else -1,
        **(more or {}),
        "Label": "DoS Hulk" if flow.attack else "BENIGN",
    }
    return {_SHORT.get(name, name): value for name, value in row.items()} if short else row


def _unsw_counts(flow):
    return {
        "dur": flow.duration,
        "proto": flow.name,
        "service": "-",
        "state": "FIN" if flow.protocol == 6 else "CON",
        "sbytes": flow.sized("src"),
        "dbytes": flow.sized("dst"),
    }


def unsw_official(flow):
    labels = {"attack_cat": "DoS" if flow.attack else "Normal", "label": int(flow.attack)}
    counts = {"spkts": flow.src_packets, "dpkts": flow.dst_packets, "rate": (flow.packets - 1) / flow.duration}
    return {"id": flow.src_port} | _filled(unsw) | _unsw_counts(flow) | counts | labels


def unsw_raw(flow):
    return (
        dict.fromkeys(unsw.RAW_HEADER.split(), 1)
        | _unsw_counts(flow)
        | {"srcip": flow.src_ip, "sport": flow.src_port, "dstip": flow.dst_ip, "dsport": flow.dst_port}
        | {"Spkts": flow.src_packets, "Dpkts": flow.dst_packets, "Stime": int(flow.time.timestamp())}
        | {"attack_cat": "DoS" if flow.attack else "", "Label": int(flow.attack)}
    )


def nf(flow):
    return _filled(netflow) | {
        "FLOW_START_MILLISECONDS": int(flow.time.timestamp()) * 1000,
        "IPV4_SRC_ADDR": flow.src_ip,
        "L4_SRC_PORT": flow.src_port,
        "IPV4_DST_ADDR": flow.dst_ip,
        "L4_DST_PORT": flow.dst_port,
        "PROTOCOL": flow.protocol,
        "IN_BYTES": flow.sized("src"),
        "IN_PKTS": flow.src_packets,
        "OUT_BYTES": flow.sized("dst"),
        "OUT_PKTS": flow.dst_packets,
        "CLIENT_TCP_FLAGS": 27,
        "SERVER_TCP_FLAGS": 27,
        "FLOW_DURATION_MILLISECONDS": flow.duration * 1000,
        "Label": int(flow.attack),
        "Attack": "DoS" if flow.attack else "Benign",
    }


def nfdump(flow):
    return {
        "ts": f"{flow.time:%Y-%m-%d %H:%M:%S}",
        "td": flow.duration,
        "sa": flow.src_ip,
        "da": flow.dst_ip,
        "sp": flow.src_port,
        "dp": flow.dst_port,
        "pr": flow.name.upper(),
        "flg": "...AP.SF" if flow.protocol == 6 else "........",
        "ipkt": flow.src_packets,
        "ibyt": flow.sized("src"),
        "opkt": flow.dst_packets,
        "obyt": flow.sized("dst"),
    }


def zeek(flow):
    return {
        "ts": flow.time.timestamp(),
        "uid": f"C{flow.src_port}",
        "id.orig_h": flow.src_ip,
        "id.orig_p": flow.src_port,
        "id.resp_h": flow.dst_ip,
        "id.resp_p": flow.dst_port,
        "proto": flow.name,
        "duration": flow.duration,
        "orig_bytes": flow.src_bytes,
        "resp_bytes": flow.dst_bytes,
        "conn_state": "SF",
        "history": "ShADadFf" if flow.protocol == 6 else "Dd",
        "orig_pkts": flow.src_packets,
        "orig_ip_bytes": flow.sized("src"),
        "resp_pkts": flow.dst_packets,
        "resp_ip_bytes": flow.sized("dst"),
    }


def iot23(flow):
    labels = "-   Malicious   DDoS" if flow.attack else "(empty)   Benign   -"
    return zeek(flow) | {"tunnel_parents   label   detailed-label": labels}


def suricata(flow):
    stamp = "%Y-%m-%dT%H:%M:%S.%f%z"
    event = {
        "timestamp": "2030-01-01T00:00:00.000000+0000",
        "flow_id": flow.src_port,
        "event_type": "flow",
        "src_ip": flow.src_ip,
        "src_port": flow.src_port,
        "dest_ip": flow.dst_ip,
        "dest_port": flow.dst_port,
        "proto": flow.name.upper(),
        "flow": {
            "pkts_toserver": flow.src_packets,
            "pkts_toclient": flow.dst_packets,
            "bytes_toserver": flow.sized("src", 14),
            "bytes_toclient": flow.sized("dst", 14),
            "start": f"{flow.time:{stamp}}",
            "end": f"{flow.time + timedelta(seconds=flow.duration):{stamp}}",
            "alerted": flow.attack,
        },
    }
    return event | ({"tcp": {"tcp_flags_ts": "1b", "tcp_flags_tc": "1b"}} if flow.protocol == 6 else {})


def argus(flow):
    return {
        "StartTime": f"{flow.time:%Y/%m/%d %H:%M:%S.%f}",
        "Dur": flow.duration,
        "Proto": flow.name,
        "SrcAddr": flow.src_ip,
        "Sport": flow.src_port,
        "Dir": "   ->",
        "DstAddr": flow.dst_ip,
        "Dport": flow.dst_port,
        "State": "FSPA_FSPA" if flow.protocol == 6 else "CON",
        "TotPkts": flow.packets,
        "TotBytes": flow.sized("src", 14) + flow.sized("dst", 14),
        "SrcBytes": flow.sized("src", 14),
        "SrcPkts": flow.src_packets,
        "Label": "DDoS" if flow.attack else "flow=From-Normal-V42",
    }


def ciciot(flow):
    return _filled(ciciot2023) | {"IAT": flow.duration, "label": "DoS-SYN_Flood" if flow.attack else "BenignTraffic"}


def h23q(flow):
    def over(layer, value):
        return value if layer == flow.name else ""

    return {
        "frame.time_epoch": flow.time.timestamp(),
        "frame.time_delta": flow.duration,
        "frame.len": 100 + flow.src_packets,
        "ip.src": flow.src_ip,
        "ip.dst": flow.dst_ip,
        "ip.ttl": 64,
        "tcp.srcport": over("tcp", flow.src_port),
        "tcp.dstport": over("tcp", flow.dst_port),
        "tcp.len": over("tcp", flow.src_packets),
        "udp.srcport": over("udp", flow.src_port),
        "udp.dstport": over("udp", flow.dst_port),
        "udp.length": over("udp", 58),
        "quic.packet_length": over("udp", "20+30"),
        "Label": "quic-flood" if flow.attack else "Normal",
    }


def own(flow):
    group = "DoS/DDoS" if flow.attack else "benign"
    columns = {name: getattr(flow, name) for name in EVERYTHING} | {"time": f"{flow.time:%Y-%m-%d %H:%M:%SZ}"}
    return columns | {"flowglass:gap_mean": flow.duration / flow.packets, "label": group, "group": group}


def as_csv(rows, separator=",", **style):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n", **style).writerows(rows)
    return text.getvalue()


@dataclass
class Source:
    dialect: str
    record: Callable[[Flow], dict]
    supplies: tuple[str, ...] = EVERYTHING
    labelled: bool = True
    form: str = "csv"

    def rows(self, flows=FLOWS):
        """The header, if it has one, and a row for each flow."""
        records = [self.record(flow) for flow in flows]
        return [list(records[0])] * (self.form != "headerless") + [list(record.values()) for record in records]

    def text(self, flows=FLOWS):
        if self.form == "json":
            return "".join(json.dumps(self.record(flow)) + "\n" for flow in flows)
        if self.form == "zeek":
            return f"#separator \\x09\n#path\tconn\n#fields\t{as_csv(self.rows(flows), chr(9))}#close\t2024-03-19\n"
        return as_csv(self.rows(flows))


_CORRECTED = {"Fwd RST Flags": 0, "Bwd RST Flags": 0, "Attempted Category": -1}
_PYTHON = partial(cic, frames=True, counted_once=True, short=True)
SOURCES = {
    "cicids2017": Source("cicids2017", cic),
    "cicddos2019": Source("cicids2017", partial(cic, more={"SimillarHTTP": "example.org/a", "Inbound": 1})),
    "cicids2018": Source("cicids2018", partial(cic, short=True)),
    "java": Source("cic-java", partial(cic, short=True, acks=9)),
    "corrected": Source("cic-corrected", partial(cic, counted_once=True, acks=9, more=_CORRECTED)),
    "python": Source("cic-python", partial(_PYTHON, per_second=1)),
    "python-us": Source("cic-python-us", _PYTHON),
    "unsw": Source("unsw-nb15", unsw_official, ("protocol", *CORE)),
    "unsw-raw": Source("unsw-nb15", unsw_raw),
    "unsw-headerless": Source("unsw-nb15", unsw_raw, form="headerless"),
    "netflow": Source("netflow", nf),
    "nfdump": Source("nfdump", nfdump, labelled=False),
    "zeek": Source("zeek", zeek, labelled=False, form="zeek"),
    "iot23": Source("zeek", iot23, form="zeek"),
    "zeek-json": Source("zeek", zeek, labelled=False, form="json"),
    "suricata": Source("suricata", suricata, labelled=False, form="json"),
    "argus": Source("argus", argus),
    "ciciot2023": Source("ciciot2023-first", ciciot, ()),
    "h23q": Source("h23q", h23q, ("time", *ENDPOINTS, "protocol")),
    "flowglass": Source("flowglass", own),
}


def read(*paths, **stated):
    """All the flows in these files, and the receipt."""
    stream = read_flows(paths, ReadOptions(**stated))
    return pa.concat_tables(stream), stream.receipt
