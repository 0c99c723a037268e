"""What the text in the search box stands for, and which values of a column match it."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, reduce
from ipaddress import ip_network
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.store import networks
from ml.flows.packed_addresses import pack_all

_COMMUNITY_ID = r"1:[A-Za-z0-9+/ ]{27}="
_MAC = r"[0-9a-f]{2}([:-][0-9a-f]{2}){5}"
_JA4 = r"[tqd]\w{2}[di]\d{4}\w{2}_[0-9a-f]{12}_[0-9a-f]{12}"
_DIGESTS = {32: "ja3", 40: "certificate_sha1", 64: "certificate_sha256"}
_URL = r"(?:h[tx]{2}ps?|ftp)://(?:[^/@]*@)?(\[[^]]+]|[^/:?#]+).*"


@dataclass(frozen=True)
class Term:
    kind: Literal["address", "name", "exact"]
    text: str
    columns: tuple[str, ...]
    """The columns of events that it is sought in. Flows have some of them."""

    def test(self, column: str, values: pa.Array) -> pa.Array:
        if self.kind == "address":
            return in_network(values, self.text)
        if self.kind == "exact":
            return pc.equal(values, self.text)
        # Looking for plain bytes is many times faster than a pattern, and rules out most batches.
        longest, stored = max(self.text.split("*"), key=len), values.buffers()[2]
        if longest.isascii() and longest.encode() not in (stored.to_pybytes().lower() if stored else b""):
            return pa.array(np.zeros(len(values), bool))
        body = ".*".join(re.sub(r"[\\.+?()|\[\]{}^$]", r"\\\g<0>", part) for part in re.split(r"\*+", self.text))
        pattern = rf"(^|\\){body}\$?($|@)" if column == "account" else rf"(^|\.){body}$"
        return pc.match_substring_regex(values, pattern, ignore_case=True)


@lru_cache(maxsize=64)
def term_of(given: str) -> Term:
    """Text that has no other form is a domain, a host's name or an account: jo.smith could be any of them."""
    if re.fullmatch(_COMMUNITY_ID, given := given.strip()):
        return Term("exact", given.replace(" ", "+"), ("community_id",))
    # Reports write example[.]com, so that it cannot be clicked.
    text = re.sub(r"\[([.:])]", r"\1", given.lower())
    if url := re.fullmatch(_URL, text):
        text = url[1]
    with suppress(ValueError):
        return Term("address", networks.as_network(text.strip("[]")), ("src_ip", "dst_ip", "address", "answers"))
    if re.fullmatch(_MAC, text):
        return Term("exact", text.replace("-", ":"), ("mac",))
    if re.fullmatch(_JA4, text):
        return Term("exact", text, ("ja4",))
    if re.fullmatch("[0-9a-f]+", digest := text.replace(":", "")) and len(digest) in _DIGESTS:
        return Term("exact", digest, (_DIGESTS[len(digest)],))
    if re.fullmatch(r"[\d.*]+", text) and "." in text and "*" in text:
        return Term("name", text, ("src_ip", "dst_ip", "name"))
    if "." in text and not text.isascii() and not re.search(r"[@\\]", text):
        with suppress(UnicodeError):
            text = text.encode("idna").decode()
    return Term("name", text.strip(".") or text, ("name", "account"))


def in_network(addresses: pa.Array, *wanted: str) -> pa.Array:
    if len(wanted) == 1 and "/" not in wanted[0]:
        return pc.equal(addresses, wanted[0])
    # Parsing an address is slow, so only those that begin as one of the networks does are parsed.
    maybe = reduce(pc.or_, (pc.starts_with(addresses, start) for start in _beginnings(wanted)))
    packed, found = pack_all(addresses.filter(maybe).to_pylist()), np.zeros(len(addresses), bool)
    found[maybe.to_numpy(False)] = reduce(np.logical_or, (networks.inside(packed, network) for network in wanted))
    return pa.array(found)


@lru_cache(maxsize=64)
def _beginnings(wanted: tuple[str, ...]) -> set[str]:
    """The whole bytes of each IPv4 network, and how an IPv4 address begins when it is written as IPv6."""
    parsed = [ip_network(network, strict=False) for network in wanted]
    starts = {".".join(str(each[0]).split(".")[: each.prefixlen // 8]) if each.version == 4 else "" for each in parsed}
    return {""} if "" in starts else starts | {"::"}


def where(column: pa.ChunkedArray | pa.Array, test: Callable[[pa.Array], pa.Array]) -> np.ndarray:
    """The rows whose text passes a test, which sees each distinct text once. In a list, any item may pass."""
    values, found = whole(column), np.zeros(len(column), bool)
    if values.null_count == len(values):
        return found
    if pa.types.is_list(values.type):
        if (items := where(values.flatten(), test)).any():
            found[pc.list_parent_indices(values).to_numpy()[items]] = True
        return found
    values = values.dictionary_encode()
    passed = test(values.dictionary)
    return passed.take(values.indices).fill_null(False).to_numpy(False) if passed.true_count else found


def whole(column: pa.ChunkedArray | pa.Array) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
