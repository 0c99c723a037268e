"""Logs for sensors to read, and the scoring that a sensor's process does, one step at a time."""

import io
import json
from ipaddress import ip_address

import pyarrow as pa
import sqlalchemy as sa
from scapy.layers.inet import IP, TCP
from scapy.layers.l2 import Ether

from app.sensors.batches import as_parquet
from app.sensors.pushes import accept_push, waiting_pushes
from app.sensors.registrations import claim_sensor
from app.store import files
from app.store.database import db
from app.store.events import event_files
from app.store.tables import Incident, Run, Sensor
from ml.events.storage import in_time_order, read_events
from worker.sensors.recording import SensorRecorder

START = 1_700_000_000
ATTACKER, VICTIM = "10.0.0.66", "10.0.0.7"
FIELDS = "ts id.orig_h id.orig_p id.resp_h id.resp_p proto duration orig_bytes resp_bytes conn_state history"
FIELDS += " orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes"
TALK = ("tcp", 0.5, 500, 4000, "SF", "ShADadFf", 8, 900, 8, 4400)
ZEEK_HEADER = "#separator \\x09\n#path\tconn\n#fields\t" + FIELDS.replace(" ", "\t") + "\n"


def zeek(*cells):
    return "\t".join(map(str, cells)) + "\n"


def probes(ports, attacker=ATTACKER):
    """A port scan, at ten ports a second."""
    return [
        zeek(START + port / 10, attacker, 40_000, VICTIM, port, "tcp", 0, 0, 0, "REJ", "Sr", 1, 40, 1, 40)
        for port in ports
    ]


def visits(numbers, server="192.0.2.80", port=443):
    """Ordinary connections, each from a client and a port that follow from its number."""
    first = ip_address("2001:db8::" if ":" in server else "10.1.0.0")
    return [zeek(START + number, first + number, 1024 + number, server, port, *TALK) for number in numbers]


def failed_logins(numbers, pause=2):
    """Lines of Zeek's JSON logs, by log. Only the FTP log shows that these connections are password guesses."""
    logs = {"conn": [], "ftp": []}
    for number in numbers:
        cells = (START + pause * number, ATTACKER, 2000 + number, VICTIM, 21, *TALK)
        conn = dict(zip(FIELDS.split(), cells, strict=True)) | {"service": "ftp"}
        ends = {name: value for name, value in conn.items() if name.startswith(("ts", "id."))}
        logs["conn"].append(json.dumps(conn) + "\n")
        logs["ftp"].append(json.dumps(ends | {"user": "ann", "command": "PASS", "reply_code": 530}) + "\n")
    return logs


def zeek_folder(folder, logs):
    folder.mkdir(exist_ok=True)
    for name, lines in logs.items():
        with (folder / f"{name}.log").open("a") as file:
            file.writelines(lines)
    return folder


def eve(number, event="flow"):
    moment = f"2023-11-14T22:{number // 60 % 60:02}:{number % 60:02}.000000+0000"
    flow = {"pkts_toserver": 1, "pkts_toclient": 1, "bytes_toserver": 80, "bytes_toclient": 99}
    ends = {"src_ip": "10.1.0.1", "src_port": 1024 + number, "dest_ip": "10.1.0.53", "dest_port": 53, "proto": "UDP"}
    record = {"timestamp": moment, "flow_id": number, "event_type": event, **ends}
    return json.dumps(record | {"flow": flow | {"start": moment, "end": moment}}) + "\n"


def push(content, name="edge"):
    if isinstance(content, list):
        content = (ZEEK_HEADER + "".join(content)).encode()
    elif isinstance(content, pa.Table):
        content = as_parquet(content)
    return accept_push(name, io.BytesIO(content), "ada")


def sensor_named(name="edge"):
    db.session.expire_all()
    return db.session.scalar(sa.select(Sensor).filter_by(name=name))


def started(name="edge", buffer=None):
    """What a new process for the sensor holds."""
    attempt = claim_sensor(Sensor.name == name)
    return SensorRecorder(sensor_named(name), (Sensor.name == name) & (Sensor.attempt == attempt), buffer)


def score(recording, name="edge", *, store=True):
    recording.obey(sensor := sensor_named(name))
    for pushed in waiting_pushes(sensor.id, recording.pushes):
        recording.add(*pushed)
    if store:
        recording.store()
    return recording


def stored(table):
    db.session.expire_all()
    return db.session.scalars(sa.select(table).order_by(*sa.inspect(table).primary_key)).all()


def events():
    return in_time_order(part for each in event_files() for part in read_events(files.path_of(each.file)))


def totals():
    """The flows stored, and the family and flows of each incident."""
    return sum(run.flows for run in stored(Run)), [(each.family, each.flows) for each in stored(Incident)]


def hello(name, padding=0):
    """A TLS ClientHello whose last extension names a server."""

    def sized(body, width=2):
        return len(body).to_bytes(width) + body

    extensions = b"\x00\x15" + sized(bytes(padding)) + b"\x00\x00" + sized(sized(b"\x00" + sized(name)))
    body = b"\x03\x03" + bytes(33) + sized(b"\x13\x01") + b"\x01\x00" + sized(extensions)
    return b"\x16\x03\x01" + sized(b"\x01" + sized(body, 3))


def syns(pair, probes):
    """Nothing answers them, since no host has their hardware address, so their flows stay open."""
    link = Ether(src=pair.attacker.mac, dst="02:00:00:00:00:99")
    return [
        bytes(link / IP(src=host, dst=pair.victim.address) / TCP(sport=own, dport=port)) for host, own, port in probes
    ]


def web_request(pair):
    link = Ether(src=pair.attacker.mac, dst="02:00:00:00:00:99") / IP(src="10.99.0.77", dst=pair.victim.address)
    return [bytes(link / TCP(sport=5000, dport=80, flags="PA") / b"GET / HTTP/1.1\r\nHost: web.example\r\n\r\n")]


def scan(pair, first=1):
    return syns(pair, [(pair.attacker.address, 40_000, port) for port in range(first, first + 300)])
