"""What content really is, by its first bytes. The names are the MIME types that Zeek gives."""

from functools import cache

import numpy as np

from ml.runtime.byte_patterns import compiled, match
from ml.runtime.byte_spans import first_bytes, span
from ml.runtime.jit import Record, short_kernel, step

_SIGNATURES = {
    "application/x-dosexec": rb"MZ.{0,60}[\0-\x08]",
    "application/x-executable": rb"\x7fELF",
    "application/x-mach-o-executable": rb"\xfe\xed\xfa[\xce\xcf]|[\xce\xcf]\xfa\xed\xfe|\xca\xfe\xba\xbe\0{3}[\1-\x09]",
    "application/x-ms-shortcut": rb"L\0\0\0\x01\x14\x02\0",
    "application/msword": rb"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
    "application/zip": rb"PK\x03\x04",
    "application/x-rar": rb"Rar!\x1a\x07",
    "application/x-7z-compressed": rb"7z\xbc\xaf\x27\x1c",
    "application/x-gzip": rb"\x1f\x8b\x08",
    "application/x-bzip2": rb"BZh[1-9]1AY",
    "application/x-xz": rb"\xfd7zXZ\0",
    "application/vnd.ms-cab-compressed": rb"MSCF\0\0\0\0",
    "application/pdf": rb"%PDF-",
    "application/x-shockwave-flash": rb"[CFZ]WS[\1-\x1f]",
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "image/x-icon": rb"\0\0\x01\0[^\0]\0",
    "video/mp4": rb"\0...(?:ftyp|styp|moof)",
    "audio/mpeg": rb"ID3[\2-\4]",
    "application/font-woff": rb"wOF[F2]",
    "text/rtf": rb"\{\\rt",
    "text/x-shellscript": rb"#! ?/",
    "text/x-php": rb"<\?php",
    "text/html": rb"(?:\xef\xbb\xbf)?\s*+<(?i:!doctype html|html|head|body|script|title|meta|div|iframe|h1|!--)",
    "application/xml": rb"(?:\xef\xbb\xbf)?\s*+<\?xml",
    "text/json": rb'\s*+(?:\[\s*+)?\{\s*+["}]',
    "text/plain": rb"[^\0-\x08\x0e-\x1a\x1c-\x1f]++\Z",
    "application/octet-stream": rb".",
}
FILE_TYPES = (None, *_SIGNATURES)
_ENOUGH = 256


@cache
def file_signatures() -> np.ndarray:
    return compiled(dict(enumerate(_SIGNATURES.values(), 1)))


@step
def file_type_number(signatures: Record, data: np.ndarray, content: int) -> int:
    """Its place in `FILE_TYPES`."""
    return match(signatures, data, first_bytes(content, _ENOUGH))[0]


def file_type(start: bytes) -> str | None:
    """The type of content that begins so: application/octet-stream if it is unknown, and None if there is none."""
    return FILE_TYPES[_file_type(file_signatures().reshape(1), np.frombuffer(bytearray(start[:_ENOUGH]), np.uint8))]


@short_kernel
def _file_type(signatures: np.ndarray, data: np.ndarray) -> int:
    return file_type_number(signatures[0], data, span(0, len(data)))
