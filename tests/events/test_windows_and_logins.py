from base64 import b64encode

import pytest

from tests.capture.traffic import CLIENT
from tests.events.reading import conversation, events_in, frame, segments
from tests.events.windows_messages import ADVERTISEMENT, DHCP, SECRET, STREAMS, kerberos_turns

PROGRAM = "application/x-dosexec"
KERBEROS = [
    ("kerberos", "AS", "ann@CORP", "krbtgt/CORP", "KDC_ERR_PREAUTH_REQUIRED"),
    ("kerberos", "AS", "ann@CORP", "krbtgt/CORP", "KDC_ERR_PREAUTH_FAILED", "failure"),
    ("kerberos", "TGS", "ann@CORP", "cifs/dc", "success", "rc4-hmac"),
]
EXPECTED = {
    "smb2": [
        ("ntlm", "CORP\\bob", "pc7", "STATUS_LOGON_FAILURE", "failure"),
        ("ntlm", "CORP\\ann", "pc7", "success"),
        ("smb", "tree connect", "ADMIN$", "success"),
        ("smb", "tree connect", "IPC$", "success"),
        ("smb", "open", "ADMIN$", "run.exe", "success"),
        ("smb", "write", "ADMIN$", "run.exe", "success", PROGRAM),
        ("smb", "open", "IPC$", "svcctl", "success"),
        ("rpc", "bind", "svcctl", "svcctl"),
        ("rpc", "CreateServiceW", "svcctl", "svcctl"),
        ("smb", "open", "ADMIN$", "out.txt", "success"),
        ("smb", "delete", "ADMIN$", "out.txt", "success"),
        ("smb", "read", "ADMIN$", "out.txt", "success", "text/plain"),
    ],
    "smb1": [
        ("ntlm", "CORP\\ann", "STATUS_LOGON_FAILURE", "failure"),
        ("smb", "tree connect", "C$", "success"),
        ("smb", "open", "C$", "Windows\\a.exe", "success"),
        ("smb", "write", "C$", "Windows\\a.exe", PROGRAM),
    ],
    "rpc": [
        ("rpc", "bind", "svcctl"),
        ("rpc", "bind", "IWbemServices"),
        ("ntlm", "CORP\\ann", "pc7", "failure"),
        ("rpc", "ExecMethod", "IWbemServices", "DCOM"),
        ("rpc", "99", "svcctl"),
    ],
    "kerberos": KERBEROS,
    "ftp": [
        ("ftp", "USER", "ann", "331"),
        ("ftp", "PASS", "ann", "530", "failure"),
        ("ftp", "PASS", "ann", "230", "success"),
        ("ftp", "STOR", "ann", "plan.zip", "226"),
    ],
    "smtp": [
        ("smtp", "EHLO", "pc7", "250"),
        ("smtp", "AUTH", "ann", "535", "failure"),
        ("smtp", "AUTH", "bob", "235", "success"),
        ("smtp", "MAIL", "bob", "a@example.org", "250"),
        ("smtp", "RCPT", "bob", "b@example.net", "550"),
        ("smtp", "DATA", "bob", "250"),
        ("smtp", "QUIT", "bob"),
    ],
    "ssh": [("ssh", "SSH-2.0-libssh_0.9")],
    "stratum": [("stratum", "login", "XMRig/6"), *[("stratum", "job", "XMRig/6")] * 3],
    "http": [("ntlm", "CORP\\ann", "pc7", "failure"), ("http", "POST", "/wsman", "401", "failure")],
}
SHOWN = "kind operation account name interface share resource status outcome detail sent_file_type file_type"


def said(events):
    columns = [*SHOWN.split(), "client_software", "mac", "address"]
    return [tuple(it[name] for name in columns if it.get(name, "STATUS_SUCCESS") != "STATUS_SUCCESS") for it in events]


@pytest.mark.parametrize("size", [1460, 31])
@pytest.mark.parametrize("name", EXPECTED)
def test_a_conversation_gives_its_events_and_no_secret_however_it_is_segmented(tmp_path, name, size):
    events = conversation(tmp_path, STREAMS[name], size=size)
    assert said(events) == EXPECTED[name]
    assert {event["src_ip"] for event in events} == {CLIENT}
    for secret in (SECRET, b64encode(SECRET)):
        assert secret.decode().lower() not in str(events).lower()


def test_kerberos_is_read_from_datagrams_and_from_a_reply_that_was_cut(tmp_path):
    assert said(conversation(tmp_path, kerberos_turns(), "udp")) == KERBEROS
    assert said(events_in(tmp_path, segments(STREAMS["kerberos"]), snap=300)) == KERBEROS


def test_a_program_that_is_written_shows_in_packets_that_were_cut(tmp_path):
    assert EXPECTED["smb2"][5] in said(events_in(tmp_path, segments(STREAMS["smb2"]), snap=400))


def test_smb_is_read_from_the_middle_of_a_connection_that_the_server_seems_to_begin(tmp_path):
    events = events_in(tmp_path, segments(STREAMS["smb2"][13:20])[2:])
    assert said(events) == [("smb", "open", "svcctl", "success"), *EXPECTED["smb2"][7:9]]
    assert {event["src_ip"] for event in events} == {CLIENT}


def test_a_lease_has_the_name_that_was_asked_with_and_its_network(tmp_path):
    events = conversation(tmp_path, DHCP, "udp", port=67)
    assert said(events) == [("dhcp", "lease", "pc7", "10.1.0.0/22", "02:aa:bb:cc:dd:ee", "10.1.2.3")]
    assert events[0]["src_ip"] == CLIENT


def test_a_router_s_prefix_is_reported_once(tmp_path):
    events = events_in(tmp_path, [frame(True, 58, ADVERTISEMENT)] * 3)
    assert said(events) == [("dhcp", "router advertisement", "2001:db8:1::/64")]


def test_other_json_rpc_is_not_mining(tmp_path):
    turns = [(True, b'{"id":1,"method":"login","params":{"login":"ann","pass":"x"}}\n'), (False, b'{"result":1}\n')]
    assert said(conversation(tmp_path, turns)) == [("service", "unknown")]
