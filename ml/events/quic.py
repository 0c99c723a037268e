"""The TLS hello in QUIC's Initial packets, whose keys anyone can derive from the packet (RFC 9001, section 5.2)."""

import hmac
import re
from contextlib import suppress

from ml.events.parser import MALFORMED, Event, ParsedFlow, Parser
from ml.events.tls import client_hello

_VERSION_2 = 0x6B3343CF
_SALTS = {
    version.to_bytes(4): bytes.fromhex(salt)
    for versions, salt in (
        ((1, 0xFF000021, 0xFF000022), "38762cf7f55934b34d179ae6a4c80cadccbb7f0a"),
        ((_VERSION_2,), "0dede3def700a6db819381be6e269dcbf9bd2ed9"),
        (range(0xFF00001D, 0xFF000021), "afbfec289993d24c9e9786f19c6111e04390a899"),
        ((*range(0xFF000017, 0xFF00001D), 0xFACEB002, 0xFACEB00E), "c3eef712c72ebb5a11a7d2432bb46365bef9f502"),
        ((0xFF000015, 0xFF000016, 0xFACEB001), "7fbcdb0e7c66bbe9193a96cd21519ebd7a02644a"),
    )
    for version in versions
}
_PADDING, _PING, _ACK, _ACK_WITH_ECN, _CRYPTO = 0, 1, 2, 3, 6
_MOST_DATAGRAMS, _MOST_FRAMES, _LONGEST_HELLO = 24, 256, 1 << 14


class QuicParser(Parser):
    transports = ("udp",)
    opening = rb"[\x80-\xdf](?:%b)" % b"|".join(map(re.escape, _SALTS))

    def __init__(self, flow: ParsedFlow) -> None:
        self.flow = flow
        self._event: Event | None = None
        self._keys: _InitialKeys | None = None
        self._hello = b""
        self._pieces: dict[int, bytes] = {}
        """Parts of the hello that came early, by offset. Chrome shuffles them on purpose."""
        self._datagrams = 0

    @staticmethod
    def recognises(client: bytes, server: bytes) -> bool:
        return _is_initial(client)

    def read(self, data: bytes, from_client: bool, time: int) -> int:
        if self._event is None:
            self._event = self.begin("tls", time, operation="QUIC")
        with suppress(*MALFORMED):
            for _ in range(4):
                if from_client and _is_initial(data):
                    data = self._packet(data)
        self._datagrams += 1
        for offset in sorted(self._pieces):
            if offset <= len(self._hello):
                self._hello += self._pieces.pop(offset)[len(self._hello) - offset :]
        end = 4 + int.from_bytes(self._hello[1:4])
        if self._hello[:1] == b"\x01":
            self._event |= client_hello(self._hello[:end], "q") | {"operation": "QUIC"}
        kept = len(self._hello) + sum(map(len, self._pieces.values()))
        self.flow.keeps(kept)
        if len(self._hello) >= end or kept > _LONGEST_HELLO or self._datagrams >= _MOST_DATAGRAMS:
            self.flow.stop()
        return 0

    def _packet(self, data: bytes) -> bytes:
        """Read an Initial packet, and return the rest of its datagram."""
        at = 6 + data[5]
        destination = data[6:at]
        token, at = _number(data, at + 1 + data[at])
        size, at = _number(data, at + token)
        packet = data[: at + size]
        # The keys follow the first destination that the client chose, until a Retry gives it another.
        frames = self._keys.decrypt(packet, at) if self._keys else None
        if frames is None:
            keys = _InitialKeys(data[1:5], destination)
            if (frames := keys.decrypt(packet, at)) is not None:
                self._keys = keys
        self._frames(frames or b"")
        return data[at + size :]

    def _frames(self, frames: bytes) -> None:
        at = 0
        for _ in range(_MOST_FRAMES):
            if at >= len(frames):
                return
            kind, at = frames[at], at + 1
            if kind == _CRYPTO:
                offset, at = _number(frames, at)
                size, at = _number(frames, at)
                if offset < _LONGEST_HELLO and size > len(self._pieces.get(offset, b"")):
                    self._pieces[offset] = frames[at : at + size]
                at += size
            elif kind in (_PADDING, _PING):
                at = len(frames) - len(frames[at:].lstrip(b"\0\x01"))
            elif kind in (_ACK, _ACK_WITH_ECN):
                ranges, at = _number(frames, _number(frames, _number(frames, at)[1])[1])
                for _ in range(1 + 2 * min(ranges, _MOST_FRAMES) + 3 * (kind == _ACK_WITH_ECN)):
                    at = _number(frames, at)[1]
            else:
                return


class _InitialKeys:
    def __init__(self, version: bytes, destination: bytes) -> None:
        from cryptography.hazmat.primitives.ciphers import Cipher, aead, algorithms, modes

        secret = _expand(hmac.digest(_SALTS[version], destination, "sha256"), b"client in", 32)
        prefix = b"quicv2" if int.from_bytes(version) == _VERSION_2 else b"quic"
        self._cipher = aead.AESGCM(_expand(secret, prefix + b" key", 16))
        self._nonce = int.from_bytes(_expand(secret, prefix + b" iv", 12))
        self._masks = Cipher(algorithms.AES(_expand(secret, prefix + b" hp", 16)), modes.ECB()).encryptor()

    def decrypt(self, packet: bytes, number_at: int) -> bytes | None:
        """The packet's frames, or None if these are not its keys or it was cut."""
        from cryptography.exceptions import InvalidTag

        if len(packet) < number_at + 20:
            return None
        mask = self._masks.update(packet[number_at + 4 : number_at + 20])
        first = packet[0] ^ mask[0] & 15
        size = (first & 3) + 1
        number = int.from_bytes(packet[number_at : number_at + size]) ^ int.from_bytes(mask[1 : 1 + size])
        header = bytes([first]) + packet[1:number_at] + number.to_bytes(size)
        try:
            return self._cipher.decrypt((self._nonce ^ number).to_bytes(12), packet[number_at + size :], header)
        except InvalidTag:
            return None


def _is_initial(data: bytes) -> bool:
    return data[1:5] in _SALTS and data[0] & 0xB0 == (0x90 if int.from_bytes(data[1:5]) == _VERSION_2 else 0x80)


def _expand(secret: bytes, label: bytes, size: int) -> bytes:
    """HKDF-Expand-Label of TLS 1.3, for at most one block and with no context."""
    return hmac.digest(secret, b"\0%c%ctls13 %b\0\x01" % (size, len(label) + 6, label), "sha256")[:size]


def _number(data: bytes, at: int) -> tuple[int, int]:
    """A variable-length integer, and where the next field begins."""
    size = 1 << (data[at] >> 6)
    return int.from_bytes(data[at : at + size]) & ((1 << 8 * size - 2) - 1), at + size
