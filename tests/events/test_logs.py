import gzip
import json
import shutil
from datetime import UTC, datetime

import pyarrow as pa
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from ml.errors import InputError, NeedsMapping
from ml.flows.readers import read_flows
from ml.flows.readers.log_events import files

ENDS = {"ts": 1700000000.5, "uid": "C1", "id.orig_h": "10.0.0.5", "id.orig_p": 5000, "id.resp_h": "192.0.2.1"}
ENDS["id.resp_p"] = 53
CONN = {"proto": "tcp", "orig_bytes": 9, "resp_bytes": 9, "conn_state": "SF", "history": "ShADad", "orig_pkts": 3}
CONN |= {"resp_pkts": 3, "local_orig": True, "local_resp": False}
PRINT = "ab" * 32
PROGRAM = "application/x-dosexec"
ZEEK = {
    "conn": [CONN | {"service": "ssl"}, CONN | {"uid": "C2", "service": "rfb"}],
    "dns": [
        {"trans_id": 1, "query": "A.Example", "qtype": 16, "rcode": 0, "answers": ["B.example", "TXT 6 secret"]},
        {"trans_id": 2, "query": "x" * 600, "qtype": 65399, "rcode": None, "answers": None},
    ],
    "http": [
        {
            "request_body_len": 0,
            "method": "GET",
            "host": "",
            "uri": "/a?key=secret",
            "user_agent": '"odd',
            "username": None,
            "password": None,
            "status_code": 200,
            "resp_mime_types": [PROGRAM],
        },
        {
            "request_body_len": 0,
            "method": "GET",
            "host": "p",
            "uri": "http://u:secret@Far.example:81",
            "user_agent": None,
            "username": "u",
            "password": "secret",
            "status_code": 401,
            "resp_mime_types": None,
        },
    ],
    "ssl": [
        {"established": True, "version": "TLSv12", "server_name": "tls.example", "cert_chain_fps": [PRINT]},
        {"uid": "C9", "established": True, "version": "TLSv13", "server_name": "q.example", "cert_chain_fps": None},
    ],
    "quic": [{"uid": "C9", "client_initial_dcid": "00", "version": "1", "server_name": "q.example"}],
    "x509": [{"fingerprint": PRINT, "certificate.serial": "1", "certificate.subject": "O=A\\, B"}],
    "ssh": [{"auth_attempts": 3, "version": 2, "auth_success": False, "client": "SSH-2.0-Go"}],
    "ftp": [{"reply_code": 530, "user": "ann", "password": "secret", "command": "PASS", "arg": "secret"}],
    "smtp": [{"mailfrom": "a@x", "rcptto": ["b@y", "c@y"], "subject": "secret"}],
    "kerberos": [
        {"request_type": "AS", "client": "ann/CORP", "success": False, "error_msg": "KDC_ERR_PREAUTH_REQUIRED"}
    ],
    "ntlm": [{"domainname": "CORP", "username": "ann", "hostname": "PC7", "success": True}],
    "smb_mapping": [{"share_type": "DISK", "path": "\\\\dc\\admin$"}],
    "smb_files": [{"action": "SMB::FILE_OPEN", "name": "\\Temp\\a.exe"}],
    "files": [{"seen_bytes": 9, "source": "SMB", "is_orig": True, "filename": "\\Temp\\a.exe", "mime_type": PROGRAM}],
    "dce_rpc": [{"endpoint": "svcctl", "operation": "unknown-99", "named_pipe": "\\pipe\\ntsvcs"}],
    "dhcp": [{"msg_types": ["REQUEST", "ACK"], "assigned_addr": "10.0.0.5", "host_name": "PC7"}],
    "notice": [{"note": "ATTACK::Execution", "msg": "svcctl", "sub": "T1569.002 Service Execution"}],
}
FROM_ZEEK = [
    "alert ATTACK::Execution high T1569.002 Zeek ATTACK",
    "dhcp pc7 lease 10.0.0.5",
    "dns a.example TXT NOERROR ['b.example']",
    f"dns {'x' * 512} TYPE65399",
    "ftp PASS 530 failure ann",
    f'http  GET 200 /a?key= "odd {PROGRAM}',
    "http far.example GET 401 failure / u proxied",
    "kerberos AS KDC_ERR_PREAUTH_REQUIRED ann@CORP",
    "ntlm pc7 success CORP\\ann",
    "rpc 99 ntsvcs svcctl",
    "service vnc",
    "smb open Temp\\a.exe ADMIN$",
    "smb tree connect ADMIN$",
    f"smb write Temp\\a.exe ADMIN$ {PROGRAM}",
    "smtp MAIL a@x",
    "smtp RCPT b@y",
    "smtp RCPT c@y",
    "ssh failure SSH-2.0-Go",
    "tls q.example QUIC",
    f"tls tls.example TLS 1.2 O=A\\, B {PRINT}",
]
UNSAID = ("time", "src_ip", "src_port", "dst_ip", "dst_port", "protocol", "request_bytes", "response_bytes")


def read(*paths):
    stream = read_flows(paths, events=True)
    table = pa.concat_tables([*(stream.take_events() for _ in stream), stream.take_events()])
    table.validate(full=True)
    assert sum(stream.receipt.events.values()) == len(table)
    return table.to_pylist(), stream.receipt


def said(events):
    return sorted(
        " ".join(str(it) for name, it in row.items() if it is not None and name not in UNSAID) for row in events
    )


def as_text(log, rows):
    def cell(value):
        if isinstance(value, list):
            return ",".join(value)
        return (
            "-"
            if value is None
            else "FT"[value]
            if isinstance(value, bool)
            else str(value).replace("\\", "\\\\") or "(empty)"
        )

    lines = ["#fields\t" + "\t".join(ENDS | rows[0]), *("\t".join(map(cell, (ENDS | row).values())) for row in rows)]
    return "\n".join(["#separator \\x09", f"#path\t{log}", *lines, "#close\t2023\n"])


def as_json(rows, **more):
    return "".join(
        json.dumps(more | {name: it for name, it in (ENDS | row).items() if it is not None}) + "\n" for row in rows
    )


@pytest.mark.parametrize("form", ["text", "rotated", "archive", "json", "unnamed json", "one json file"])
def test_every_form_of_zeek_s_logs_gives_the_same_events(tmp_path, form):
    folder = tmp_path / "logs"
    folder.mkdir()
    for place, (log, rows) in enumerate(ZEEK.items()):
        if form == "rotated":
            content = as_text(log, rows).replace("\n", "\r\n").encode()
            (folder / f"{log}.16:00:00-17:00:00.log.gz").write_bytes(gzip.compress(content))
        elif form == "one json file":
            with (folder / "dns-and-more.json").open("a") as file:
                file.write(as_json(rows, _path=log))
        else:
            name = place if form == "unnamed json" else log
            (folder / f"{name}.log").write_text(as_json(rows) if "json" in form else as_text(log, rows))
    events, receipt = read(shutil.make_archive(tmp_path / "all", "gztar", folder) if form == "archive" else folder)
    assert said(events) == FROM_ZEEK
    assert {(row["time"], row["src_ip"]) for row in events} == {(datetime.fromtimestamp(ENDS["ts"], UTC), "10.0.0.5")}
    assert (receipt.flows, receipt.local_addresses) == (2, ["10.0.0.5"])


def test_a_log_without_a_conn_log_gives_events_and_tells_of_a_cut_line(tmp_path):
    (tmp_path / "dns.log").write_text(as_text("dns", ZEEK["dns"]) + "1700000001.0\tC3\t10.0")
    events, receipt = read(tmp_path / "dns.log")
    assert said(events) == FROM_ZEEK[2:4]
    assert receipt.flows == 0
    assert "Unreadable events skipped in dns.log: 1." in receipt.notes
    with pytest.raises(InputError):
        list(read_flows([tmp_path / "dns.log"]))


def eve(kind, flow=1, **sections):
    ends = {"src_ip": "10.0.0.5", "src_port": 5000, "dest_ip": "192.0.2.1", "dest_port": 53, "proto": "UDP"}
    return json.dumps(
        {"timestamp": "2024-01-01T01:00:00.000000+0100", "flow_id": flow, "event_type": kind} | ends | sections
    )


ASKED = {"rrname": "A.example", "rrtype": "A"}
RECORDS = [
    {"rrtype": "CNAME", "rdata": "b.example"},
    {"rrtype": "TXT", "rdata": "secret"},
    {"rrtype": "A", "rdata": "192.0.2.9"},
]
FROM_SERVER = {"src_ip": "192.0.2.1", "src_port": 53, "dest_ip": "10.0.0.5", "dest_port": 5000}
DNS = {
    "1": [{"type": "query"} | ASKED, *({"type": "answer", "rcode": "NOERROR"} | record for record in RECORDS)],
    "2": [{"type": "query"} | ASKED, {"type": "answer", "rcode": "NOERROR", "answers": RECORDS} | ASKED],
    "2, grouped": [
        {"type": "query"} | ASKED,
        {"type": "answer", "grouped": {"CNAME": ["b.example"], "A": ["192.0.2.9"]}},
    ],
    "3": [{"type": "request", "queries": [ASKED]}, {"type": "response", "queries": [ASKED], "answers": RECORDS}],
}


@pytest.mark.parametrize("version", DNS)
def test_eve_s_questions_get_their_answers(tmp_path, version):
    question, *answers = DNS[version]
    lines = [
        eve("dns", 2, dns=question),
        eve("dns", dns=question),
        *(eve("dns", dns=it, **FROM_SERVER) for it in answers),
    ]
    (tmp_path / "eve.json").write_text("\n".join(lines))
    events, _ = read(tmp_path / "eve.json")
    found = [(row["name"], row["src_ip"], row["status"], sorted(row["answers"] or [])) for row in events]
    assert found == [
        ("a.example", "10.0.0.5", "NOERROR", ["192.0.2.9", "b.example"]),
        ("a.example", "10.0.0.5", None, []),
    ]


def test_an_answer_in_the_next_block_finds_its_question(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "BLOCK", 10)
    (tmp_path / "eve.json").write_text("\n".join(eve("dns", dns=message) for message in DNS["2"]))
    assert said(read(tmp_path / "eve.json")[0]) == ["dns a.example A NOERROR ['b.example', '192.0.2.9']"]


SIGNATURE = {"signature": "Bad", "severity": 1, "signature_id": 7, "metadata": {"mitre_technique_id": ["T1071"]}}
REQUEST = {"hostname": "h.example", "url": "/a?b=secret", "http_method": "GET"}
EVE = {
    eve("alert", alert=SIGNATURE, direction="to_client", **FROM_SERVER): "alert Bad high 7 T1071 Suricata",
    eve(
        "tls", tls={"sni": "t.example", "version": "TLS 1.2", "subject": "O=A, B, CN=t"}
    ): "tls t.example TLS 1.2 CN=t,O=A\\, B",
    eve("quic", quic={"sni": "q.example"}): "tls q.example QUIC",
    eve("http", http=REQUEST | {"status": "404"}): "http h.example GET 404 /a?b=",
    eve(
        "fileinfo", http=REQUEST, app_proto="http", fileinfo={"magic": "PE32 executable"}, **FROM_SERVER
    ): f"http h.example GET /a?b= {PROGRAM}",
    eve("ssh", ssh={"client": {"proto_version": "2.0", "software_version": "Go"}}): "ssh SSH-2.0-Go",
    eve("ftp", ftp={"command": "PASS", "command_data": "secret", "completion_code": ["530"]}): "ftp PASS 530 failure",
    eve("smtp", smtp={"mail_from": "<a@x>"}): "smtp MAIL a@x",
    eve(
        "krb5", krb5={"msg_type": "KRB_TGS_REP", "cname": "ann", "realm": "CORP", "encryption": "rc4-hmac"}
    ): "kerberos TGS success ann@CORP rc4-hmac",
    eve("smb", smb={"command": "SMB2_COMMAND_TREE_CONNECT", "share": "\\\\dc\\c$"}): "smb tree connect C$",
    eve(
        "smb", smb={"status": "STATUS_LOGON_FAILURE", "ntlmssp": {"user": "ann", "domain": "CORP"}}
    ): "ntlm failure CORP\\ann",
    eve("dcerpc", dcerpc={"interfaces": [{"uuid": "e3514235-4b06-11d1-ab04-00c04fc2dcd2"}]}): "rpc bind drsuapi",
    eve("dcerpc", dcerpc={"req": {"opnum": 3}}): "rpc DRSGetNCChanges drsuapi",
    eve(
        "dhcp", dhcp={"dhcp_type": "ack", "assigned_ip": "10.0.0.5", "subnet_mask": "255.0.0.0"}
    ): "dhcp lease 10.0.0.5 10.0.0.0/8",
}


def test_eve_s_other_records_become_events_of_the_client(tmp_path):
    (tmp_path / "eve.json").write_text("\n".join(EVE))
    events, _ = read(tmp_path / "eve.json")
    assert said(events) == sorted(EVE.values())
    assert {(row["time"], row["src_ip"]) for row in events} == {(datetime(2024, 1, 1, tzinfo=UTC), "10.0.0.5")}


SAMPLES = [
    *(form for log, rows in ZEEK.items() for form in (as_text(log, rows), as_json(rows))),
    *EVE,
    *("\n".join(eve("dns", dns=message) for message in messages) for messages in DNS.values()),
]
SPOILERS = st.sampled_from(
    [b"", b"\t", b"\n", b"\0", b"\xff", b"-", b"9e99", b"null", b"[]", b"\\ud800", b"\\u0000", b"#"]
)


@seed(1)
@settings(max_examples=60, deadline=None)
@given(st.sampled_from(SAMPLES), st.lists(st.tuples(st.integers(0, 999), st.integers(0, 4), SPOILERS), max_size=3))
def test_spoiled_logs_give_printable_events_or_a_message(tmp_path_factory, sample, changes):
    data, path = bytearray(sample.encode()), tmp_path_factory.getbasetemp() / "spoiled.log"
    for place, size, new in changes:
        data[place % len(data) : place % len(data) + size] = new
    path.write_bytes(data + b"\n" + sample.encode())
    try:
        events, _ = read(path)
    except InputError:
        events = []
    assert all(line.isprintable() for line in said(events))


def test_unknown_json_still_asks_for_a_mapping(tmp_path):
    (tmp_path / "firewall.json").write_text('{"ts": 1700000000, "action": "allow", "sent": 5}\n')
    with pytest.raises(NeedsMapping):
        read_flows([tmp_path / "firewall.json"], events=True)
