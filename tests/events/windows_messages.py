"""Messages of the protocols that Windows networks use, and whole conversations of those and of logins."""

from base64 import b64encode
from struct import pack
from uuid import UUID

from tests.events.messages import EXECUTABLE

SECRET = b"Tr0ub4dor"
SVCCTL, WMI = "367abb81-9844-35f1-ad32-98f038001003", "9556dc99-828c-11cf-a37e-00aa003240c7"


def wide(text):
    return text.encode("utf-16-le")


def ntlm(user="ann"):
    parts, fields, at = [b"", SECRET, wide("CORP"), wide(user), wide("PC7"), b""], b"", 64
    for part in parts:
        fields, at = fields + pack("<HHI", len(part), len(part), at), at + len(part)
    return b"NTLMSSP\0\x03\0\0\0" + fields + pack("<I", 1) + b"".join(parts)


def rpc(kind, body, flags=3):
    return pack("<BBBB4sHHI", 5, 0, kind, flags, b"\x10", 16 + len(body), 0, 1) + body


def bind(uuid, context=0, kind=11):
    return rpc(kind, pack("<8xB3xHBx16s24x", 1, context, 1, UUID(uuid).bytes_le))


def call(number, context=0, flags=3):
    return rpc(0, pack("<4xHH", context, number) + SECRET * 9, flags)


def framed(message):
    return pack("!I", len(message)) + message


def smb2(command, number, body=b"", *, reply=False, status=0, tree=0, chained=b""):
    body += bytes(-len(body) % 8 if chained else 0)
    following = 64 + len(body) if chained else 0
    return pack("<4sH2xIH2xIIQ4xI24x", b"\xfeSMB", 64, status, command, reply, following, number, tree) + body + chained


def create(name, options=0):
    return pack("<40xIHH8x", options, 120, len(wide(name))) + wide(name)


def write(handle, data, offset=0):
    return pack("<2xHIQ16s16x", 112, len(data), offset, handle) + data


def smb2_turns():
    def exchange(command, body, answer=b"", status=0, tree=0):
        number = len(turns)
        turns.append((True, framed(smb2(command, number, body, tree=tree))))
        turns.append((False, framed(smb2(command, number, answer + bytes(8), reply=True, status=status, tree=tree))))

    turns = []
    exchange(1, bytes(24) + ntlm("bob"), status=0xC000006D)
    exchange(1, bytes(24) + ntlm())
    for tree, share in enumerate((r"\\dc\admin$", r"\\dc\IPC$"), 1):
        exchange(3, pack("<4xHH", 72, len(wide(share))) + wide(share), tree=tree)
    exchange(5, create("run.exe"), pack("<64x16s", b"file"), tree=1)
    exchange(9, write(b"file", EXECUTABLE * 8), tree=1)
    exchange(9, write(b"file", SECRET, 50_000), tree=1)
    exchange(5, create("svcctl"), pack("<64x16s", b"pipe"), tree=2)
    exchange(9, write(b"pipe", bind(SVCCTL)), tree=2)
    exchange(11, pack("<4xI16sII24x", 0x11C017, b"pipe", 120, len(call(12))) + call(12), tree=2)
    read = smb2(8, 91, pack("<4xIQ16s17x", 99, 0, b"\xff" * 16), tree=0xFFFFFFFF)
    content = smb2(8, 91, pack("<HBxI8x", 17, 80, len(SECRET)) + SECRET, reply=True)
    turns.append((True, framed(smb2(5, 90, create("out.txt", 0x1000), tree=1, chained=read))))
    turns.append((False, framed(smb2(5, 90, pack("<64x16s", b"out"), reply=True, chained=content))))
    return turns


def smb1_turns():
    def message(command, words, data=b"", reply=False, status=0):
        header = pack("<4sBIBH12xH6x", b"\xffSMB", command, status, 0x80 * reply, 0, 7)
        return not reply, framed(header + bytes([len(words) // 2]) + words + pack("<H", len(data)) + data)

    return [
        message(0x73, pack("<B13xHH8x", 255, len(SECRET), 0), SECRET + b"ann\0CORP\0"),
        message(0x73, b"", reply=True, status=0xC000006D),
        message(0x75, pack("<B5xH", 255, 1), b"\0\\\\dc\\c$\0?????\0"),
        message(0x75, pack("<B5x", 255), reply=True),
        message(0xA2, pack("<B47x", 255), b"\\Windows\\a.exe\0"),
        message(0xA2, pack("<B4xH61x", 255, 9), reply=True),
        message(0x2F, pack("<B3xH14xHH", 255, 9, 200, 59), EXECUTABLE[:200]),
    ]


def rpc_turns():
    denied = rpc(3, pack("<8xI4x", 5))
    asked = [
        bind(SVCCTL),
        bind(WMI, 1, kind=14),
        rpc(16, bytes(12) + ntlm()),
        call(24, 1, 0x81),
        call(24, 1, 2),
        call(99),
    ]
    return [*((True, message) for message in asked), (False, denied)]


def der(tag, content):
    return bytes([tag]) + (bytes([len(content)]) if len(content) < 128 else pack("!BH", 0x82, len(content))) + content


def sequence(fields):
    def encoded(value):
        return (
            der(2, bytes([value]))
            if isinstance(value, int)
            else der(0x1B, value.encode())
            if isinstance(value, str)
            else value
        )

    return der(0x30, b"".join(der(0xA0 + number, encoded(value)) for number, value in fields.items()))


def principal(name):
    return sequence({0: 1, 1: der(0x30, b"".join(der(0x1B, part.encode()) for part in name.split("/")))})


def kerberos_turns():
    def request(tag, body):
        return True, der(tag, sequence({1: 5, 2: 10, 3: der(0x30, SECRET), 4: sequence(body)}))

    login = request(0x6A, {1: principal("ann"), 2: "CORP", 3: principal("krbtgt/CORP")})
    ticket = der(
        0x61, sequence({0: 5, 1: "CORP", 2: principal("cifs/dc"), 3: sequence({0: 23, 2: der(4, SECRET * 99)})})
    )
    return [
        *(turn for code in (25, 24) for turn in (login, (False, der(0x7E, sequence({0: 5, 1: 30, 6: code}))))),
        request(0x6C, {2: "CORP", 3: principal("cifs/dc")}),
        (False, der(0x6D, sequence({0: 5, 1: 13, 3: "CORP", 4: principal("ann"), 5: ticket}))),
    ]


def dhcp(operation, message, address=bytes(4), options=b""):
    fixed = pack("!BBB13x4s8x6s202x", operation, 1, 6, address, bytes.fromhex("02aabbccddee"))
    return operation == 1, fixed + b"\x63\x82\x53\x63\x35\x01" + bytes([message]) + options + b"\xff"


DHCP = [dhcp(1, 3, options=b"\x0c\x03PC7"), dhcp(2, 5, bytes([10, 1, 2, 3]), b"\x01\x04\xff\xff\xfc\0")]
ADVERTISEMENT = b"\x86" + bytes(15) + pack("!BBB13x16s", 3, 4, 64, bytes.fromhex("20010db80001"))


def dialogue(*lines):
    """Lines that begin with a digit are the server's."""
    return [(not line[:3].isdigit(), line + b"\r\n") for line in lines]


FTP = dialogue(
    *(b"220-Welcome", b"220 Files", b"USER ann", b"331 More", b"PASS " + SECRET, b"530 No", SECRET, b"500 What"),
    *(b"PASS " + SECRET, b"230-Hello\r\n530 is not the end\r\n230 In", b"STOR plan.zip", b"150 Go", b"226 Done"),
)
SMTP = dialogue(
    *(b"220 Mail", b"EHLO PC7", b"250-Hi\r\n250 AUTH", b"AUTH LOGIN", b"334 a", b64encode(b"ann"), b"334 b"),
    *(b64encode(SECRET), b"535 No", b"AUTH PLAIN " + b64encode(b"\0bob\0" + SECRET), b"235 In"),
    *(b"MAIL FROM:<a@example.org> SIZE=9\r\nRCPT TO: <b@example.net>", b"250 Ok\r\n550 No", b"DATA", b"354 Go"),
    *(b"MAIL FROM:<%b>\r\n." % SECRET, b"250 Sent", b"QUIT"),
)
SSH = [(False, b"SSH-2.0-OpenSSH_9.6\r\n" + bytes(99)), (True, b"SSH-2.0-libssh_0.9\r\n")]
STRATUM = [
    (True, b'{"id":1,"method":"login","params":{"login":"wallet","pass":"%b","agent":"XMRig/6"}}\n' % SECRET),
    *[(False, b'{"method":"job","params":{"job_id":"1","target":"b8"}}\n')] * 5,
]
HTTP_NTLM = [
    (True, b"POST /wsman HTTP/1.1\r\nAuthorization: Negotiate %b\r\n\r\n" % b64encode(ntlm())),
    (False, b"HTTP/1.1 401 No\r\nContent-Length: 0\r\n\r\n"),
]
STREAMS = {
    **{"smb2": smb2_turns(), "smb1": smb1_turns(), "rpc": rpc_turns(), "ftp": FTP, "smtp": SMTP, "ssh": SSH},
    **{"kerberos": [(side, framed(data)) for side, data in kerberos_turns()], "stratum": STRATUM, "http": HTTP_NTLM},
}
