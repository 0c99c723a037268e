"""Messages of the protocols that tests send."""

import datetime
import hmac
import struct

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.ciphers import Cipher, aead, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand

EXECUTABLE = b"MZ\x90\0\x03" + bytes(range(256)) * 20
# The example that the JA4 specification works through.
CIPHERS = "1301 1302 1303 c02b c02f c02c c030 cca9 cca8 c013 c014 009c 009d 002f 0035"
SIGNATURES = "0403 0804 0401 0503 0805 0501 0806 0601"
JA4 = "13d1516h2_8daaf6152771_e5627efa2ab1"


def sized(data, width=2):
    return len(data).to_bytes(width) + data


def client_hello(name=b"Mail.Example.org", padding=1700):
    extensions = dict.fromkeys((0x2A2A, 0x1B, 0x33, 0x4469, 0x17, 0x2D, 5, 0x23, 0x12, 0xFF01), b"") | {
        0x15: bytes(padding),
        0x10: sized(b"\x02h2\x08http/1.1"),
        0x0D: sized(bytes.fromhex(SIGNATURES)),
        0x2B: sized(bytes.fromhex("7a7a 0304 0303"), 1),
        0x0B: b"\x01\0",
        0x0A: sized(bytes.fromhex("4a4a 001d 0017")),
        0: sized(b"\0" + sized(name)),
    }
    listed = b"".join(kind.to_bytes(2) + sized(data) for kind, data in extensions.items())
    body = b"\x03\x03" + bytes(33) + sized(bytes.fromhex("0a0a " + CIPHERS)) + b"\x01\0" + sized(listed)
    return b"\x01" + sized(body, 3)


def server_hello(extensions=b""):
    return b"\x02" + sized(b"\x03\x03" + bytes(33) + b"\xc0\x2b\0" + sized(extensions), 3)


def certificate():
    key, name = ec.derive_private_key(7, ec.SECP256R1()), x509.Name.from_rfc4514_string
    start = datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC)
    fields = (name("CN=Issuer"), name("CN=example.org,O=Example"), key.public_key(), 1, start, start.replace(year=2021))
    return x509.CertificateBuilder(*fields).sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.DER)


def certificates(encoded):
    return b"\x0b" + sized(sized(sized(encoded, 3) + sized(bytes(900), 3), 3), 3)


def record(messages, kind=22):
    return bytes([kind, 3, 3]) + sized(messages)


def crypto_frame(hello, start, end):
    return b"\x06" + struct.pack("!HH", 0x4000 | start, 0x4000 | len(hello[start:end])) + hello[start:end]


def quic_initial(frames, number=0, version=1, salt="38762cf7f55934b34d179ae6a4c80cadccbb7f0a"):
    def expand(secret, label, size):
        return HKDFExpand(hashes.SHA256(), size, size.to_bytes(2) + sized(b"tls13 " + label, 1) + b"\0").derive(secret)

    prefix, first = (b"quicv2", 0xD0) if version == 0x6B3343CF else (b"quic", 0xC0)
    secret = expand(hmac.digest(bytes.fromhex(salt), b"12345678", "sha256"), b"client in", 32)
    key, iv, hp = (expand(secret, prefix + label, size) for label, size in ((b" key", 16), (b" iv", 12), (b" hp", 16)))
    frames += bytes(8)
    header = struct.pack("!BIB8sxxHB", first, version, 8, b"12345678", 0x4000 | len(frames) + 17, number)
    sealed = aead.AESGCM(key).encrypt(iv[:-1] + bytes([iv[-1] ^ number]), frames, header)
    mask = Cipher(algorithms.AES(hp), modes.ECB()).encryptor().update(sealed[3:19])
    return bytes([first ^ mask[0] & 15]) + header[1:-1] + bytes([number ^ mask[1]]) + sealed


def labels(name):
    return b"".join(sized(label, 1) for label in name.split(b".")) + b"\0"


def question(name, kind=1, number=7, flags=0x0100):
    return struct.pack("!4H4x", number, flags, 1, 0) + labels(name) + struct.pack("!HH", kind, 1)


def answer(asked, *records, code=0):
    """Each record is a type and its data, and is for the name that was asked."""
    body = b"".join(struct.pack("!HHHI", 0xC00C, kind, 1, 60) + sized(data) for kind, data in records)
    return asked[:2] + struct.pack("!3H4x", 0x8180 | code, 1, len(records)) + asked[12:] + body


def get(path=b"/", host=b"example.org", more=b""):
    return b"GET %b HTTP/1.1\r\nHost: %b\r\n%b\r\n" % (path, host, more)


def response(body=b"", status=200, more=b""):
    return b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n%b\r\n%b" % (status, len(body), more, body)


def chunked(body, size, more=b""):
    chunks = [body[at : at + size] for at in range(0, len(body), size)]
    coded = b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in [*chunks, b""])
    return b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n%b\r\n%b" % (more, coded)
