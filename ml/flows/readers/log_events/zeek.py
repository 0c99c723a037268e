"""Zeek's protocol logs and notices as events."""

import re
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ml.events.dns import STATUSES, TYPES
from ml.events.ftp import FILE_COMMANDS
from ml.events.kerberos import ASKS_AGAIN
from ml.flows.readers.log_events.records import (
    LOCAL_NAME_SERVICES,
    LogRecords,
    account_names,
    among,
    answer_lists,
    contains,
    domain_names,
    each,
    host_names,
    http_target,
    joined,
    only,
    outcome,
    replaced,
    share_names,
    tls_versions,
)
from ml.flows.table import TCP, UDP

_MOST_LOOKED_UP = 200_000
_SMB_OPERATIONS = {"OPEN": "open", "READ": "read", "WRITE": "write", "DELETE": "delete"}
# Zeek gives a notice no severity. Most of its own are about certificates, software versions or the sensor's health.
_HIGH = re.compile(r"ATTACK::|Intel::|Malware|Heartbleed::.*Success|CVE_?\d|Exploit", re.IGNORECASE)
_MEDIUM = re.compile(r"Guess|Bruteforc|Scan::|Injection|Signatures::|Heartbleed::|Blocklist", re.IGNORECASE)


class JoinTable:
    """Rows of one log that another refers to. The first column is the key, and only the latest rows are kept."""

    def __init__(self, columns: Callable[[LogRecords], dict[str, pa.Array]]) -> None:
        self._columns = columns
        self._rows = pa.table(columns(LogRecords(pa.table({}))))

    def add(self, records: LogRecords) -> None:
        rows = pa.concat_tables([pa.table(self._columns(records)), self._rows])
        keys = pc.unique(rows.column(0)).drop_null()[:_MOST_LOOKED_UP]
        self._rows = rows.take(pc.index_in(keys, rows.column(0))).combine_chunks()

    def find(self, keys: pa.Array) -> dict[str, pa.Array]:
        found = self._rows.take(pc.index_in(keys, self._rows.column(0)))
        return {name: found[name].combine_chunks() for name in found.column_names[1:]}


class ZeekLogs:
    """`lookups` are filled from their logs first, and `converters` then give each log's events."""

    def __init__(self) -> None:
        self.lookups = {"x509": JoinTable(_certificates), "smb_files": JoinTable(_opened_files)}
        self.lookups |= {"smb_mapping": JoinTable(_disk_shares), "quic": JoinTable(_quic_connections)}
        self.converters: dict[str, Callable[[LogRecords], pa.Table]] = {
            **{"dns": _dns, "ssl": self._ssl, "quic": _quic, "http": _http, "ssh": _ssh, "ftp": _ftp, "smtp": _smtp},
            **{"kerberos": _kerberos, "ntlm": _ntlm, "smb_mapping": _smb_mapping, "smb_files": self._smb_files},
            **{"files": self._files, "dce_rpc": _dce_rpc, "dhcp": _dhcp, "notice": _notice},
        }

    def _ssl(self, log: LogRecords) -> pa.Table:
        found = self.lookups["x509"].find(pc.coalesce(log.first("cert_chain_fps"), log.first("cert_chain_fuids")))
        for name in ("subject", "issuer"):
            found[f"certificate_{name}"] = pc.coalesce(found[f"certificate_{name}"], log[name])
        columns = found | _fingerprints(log.first("cert_chain_fps"))
        columns |= {"name": host_names(replaced(log["server_name"], "", None)), "alpn": log["next_protocol"]}
        columns |= {"operation": tls_versions(log["version"]), "ja3": log["ja3"], "ja4": log["ja4"]}
        # Nothing else in this log tells the transport. QUIC's handshakes have no records, and offer only these.
        quic = pc.match_substring_regex(log["next_protocol"], "^(h3|doq)").fill_null(False)
        datagrams = pc.starts_with(log["version"], "DTLS").fill_null(False)
        columns["protocol"] = pc.if_else(pc.or_(quic, datagrams), UDP, TCP)
        columns["operation"] = pc.if_else(quic, "QUIC", columns["operation"])
        # Zeek writes a QUIC handshake to both logs.
        return _events(log, "tls", self.lookups["quic"].find(log["uid"])["version"].is_null(), **columns)

    def _share(self, given: pa.Array, connection: pa.Array) -> pa.Array:
        """Zeek often leaves a file's share unset. It is then taken to be the connection's first that holds files."""
        return pc.coalesce(given, self.lookups["smb_mapping"].find(connection)["share"])

    def _smb_files(self, log: LogRecords) -> pa.Table:
        operation = each(log["action"], lambda action: _SMB_OPERATIONS.get(action.rpartition("_")[2]))
        on_pipe = pc.starts_with(log["action"], "SMB::PIPE")
        share = pc.if_else(on_pipe, "IPC$", self._share(share_names(log["path"]), log["uid"]))
        name = _file_names(log["name"])
        return _events(log, "smb", operation.is_valid(), operation=operation, share=share, resource=name)

    def _files(self, log: LogRecords) -> pa.Table:
        """By default only this log shows that a file on a share was read or written. HTTP's log has its own types."""
        sent, content = log.flag("is_orig"), log["mime_type"]
        connection = pc.coalesce(log["uid"], log.first("conn_uids"))
        opened = self.lookups["smb_files"].find(joined(" ", connection, log["filename"]))
        columns = _connection(log)
        columns |= {name: pc.coalesce(columns[name], opened[name]) for name in ("src_port", "dst_port")}
        sender, receiver = log.first("tx_hosts"), log.first("rx_hosts")
        columns["src_ip"] = pc.coalesce(columns["src_ip"], pc.if_else(sent, sender, receiver))
        columns["dst_ip"] = pc.coalesce(columns["dst_ip"], pc.if_else(sent, receiver, sender))
        columns |= {"operation": pc.if_else(sent, "write", "read"), "resource": _file_names(log["filename"])}
        columns |= {"sent_file_type": only(sent, content), "file_type": only(pc.invert(sent), content)}
        columns["share"] = self._share(opened["share"], connection)
        return log.events("smb", columns, pc.equal(log["source"], "SMB"))


def local_addresses(log: LogRecords) -> list[str]:
    """The addresses that a conn log marks as local."""
    sides = [log.address(f"id.{side}_h").filter(log.flag(f"local_{side}")) for side in ("orig", "resp")]
    return list(pc.unique(pa.concat_arrays(sides)).drop_null().to_pylist())


def _connection(log: LogRecords) -> dict[str, Any]:
    ends = log.endpoints("id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p")
    return {"time": log.moment("ts"), **ends, "protocol": log.protocol("proto").fill_null(TCP)}


def _events(log: LogRecords, kind: str, keep: pa.Array | None = None, **columns: Any) -> pa.Table:
    return log.events(kind, _connection(log) | columns, keep)


def _certificates(log: LogRecords) -> dict[str, pa.Array]:
    return {
        "key": pc.coalesce(log["fingerprint"], log["id"]),
        "certificate_subject": log["certificate.subject"],
        "certificate_issuer": log["certificate.issuer"],
        "certificate_from": log.moment("certificate.not_valid_before"),
        "certificate_until": log.moment("certificate.not_valid_after"),
    }


def _fingerprints(digests: pa.Array) -> dict[str, pa.Array]:
    lengths = pc.binary_length(digests)
    return {
        f"certificate_{name}": only(pc.equal(lengths, size), digests) for name, size in (("sha1", 40), ("sha256", 64))
    }


def _opened_files(log: LogRecords) -> dict[str, pa.Array]:
    ports = {"src_port": log.port("id.orig_p"), "dst_port": log.port("id.resp_p")}
    return {"key": joined(" ", log["uid"], log["name"]), "share": share_names(log["path"]), **ports}


def _disk_shares(log: LogRecords) -> dict[str, pa.Array]:
    share = share_names(log["path"])
    return {"key": only(pc.not_equal(share, "IPC$"), log["uid"]), "share": share}


def _quic_connections(log: LogRecords) -> dict[str, pa.Array]:
    return {"key": log["uid"], "version": log["version"].fill_null("")}


def _file_names(names: pa.Array) -> pa.Array:
    return pc.ascii_ltrim(replaced(names, "<share_root>", ""), "\\")


def _dns(log: LogRecords) -> pa.Table:
    service = each(log.port("id.resp_p"), LOCAL_NAME_SERVICES.get)
    types = each(log.count("qtype"), lambda number: TYPES.get(number) or f"TYPE{number}")
    status = each(log.count("rcode"), lambda code: STATUSES[code] if code < len(STATUSES) else f"RCODE{code}")
    lists = log.texts("answers")
    values, rows = lists.flatten(), pc.list_parent_indices(lists).to_numpy()
    # Zeek writes other records as their type and content, such as "TXT 5 hello". No name or address has a space.
    values = only(pc.invert(pc.or_(contains(values, " "), pc.starts_with(values, "<"))), values)
    answers = answer_lists(values, rows, pc.or_(status.is_valid(), lists.is_valid()))
    types = pc.if_else(among(service, "nbns"), log["qtype_name"], types)
    return _events(
        log, "dns", name=domain_names(log["query"]), operation=types, status=status, answers=answers, detail=service
    )


def _quic(log: LogRecords) -> pa.Table:
    name = host_names(log["server_name"])
    return _events(log, "tls", protocol=UDP, operation="QUIC", name=name, alpn=log["client_protocol"])


def _http(log: LogRecords) -> pa.Table:
    status = log.count("status_code")
    refused = among(status, 401, 403, 407)
    told = pc.and_(log["username"].is_valid(), pc.or_(refused, pc.less(status, 400)))
    return _events(
        log,
        "http",
        # SIP's log has the same fields, and a response whose request was missed says nothing.
        pc.and_(log["call_id"].is_null(), pc.or_(log["method"].is_valid(), log["uri"].is_valid())),
        **http_target(log["method"], log["host"], log["uri"]),
        operation=log["method"],
        status=status,
        outcome=only(told, outcome(pc.invert(refused))),
        account=log["username"],
        client_software=log["user_agent"],
        header_names=pc.binary_join(log.texts("client_header_names"), ","),
        file_type=log.first("resp_mime_types"),
        sent_file_type=log.first("orig_mime_types"),
        request_bytes=log.count("request_body_len"),
        response_bytes=only(status.is_valid(), log.count("response_body_len")),
    )


def _ssh(log: LogRecords) -> pa.Table:
    result = outcome(log.flag("auth_success"))
    return _events(log, "ssh", client_software=log["client"], server_software=log["server"], outcome=result)


def _ftp(log: LogRecords) -> pa.Table:
    command, code = pc.ascii_upper(log["command"]), log.count("reply_code")
    name = pc.replace_substring_regex(log["arg"], r"^ftp://[^/]*(/\./)?", "")
    return _events(
        log,
        "ftp",
        operation=command,
        status=code,
        account=replaced(log["user"], "<unknown>", None),
        resource=only(among(command, *FILE_COMMANDS), name),
        outcome=only(among(command, "PASS"), outcome(pc.less(code, 400))),
    )


def _smtp(log: LogRecords) -> pa.Table:
    """Zeek writes one row for a message. It becomes the commands that sent it."""
    recipients = log.texts("rcptto")
    rows = pc.list_parent_indices(recipients)
    connection = _connection(log)
    each_recipient = LogRecords(pa.table({"row": rows}))
    own = {name: values.take(rows) for name, values in connection.items()}
    code = pc.utf8_slice_codeunits(log["last_reply"], 0, 3)
    sent = log["mailfrom"].is_valid()
    return pa.concat_tables(
        [
            _events(log, "smtp", sent, operation="MAIL", resource=pc.ascii_trim(log["mailfrom"], "<>")),
            each_recipient.events(
                "smtp", own | {"operation": "RCPT", "resource": pc.ascii_trim(recipients.flatten(), "<>")}
            ),
            _events(
                log, "smtp", pc.greater(pc.list_value_length(log.texts("fuids")), 0), operation="DATA", status=code
            ),
            _events(log, "smtp", log.flag("tls"), operation="STARTTLS"),
        ]
    )


def _kerberos(log: LogRecords) -> pa.Table:
    error, succeeded = log["error_msg"], log.flag("success")
    # Zeek puts the realm after a slash, with no name before it if it saw none.
    account = pc.replace_substring_regex(log["client"], "/([^/]*)$", r"@\1")
    return _events(
        log,
        "kerberos",
        pc.or_(log["request_type"].is_valid(), succeeded.is_valid()),
        operation=log["request_type"],
        account=only(pc.invert(pc.starts_with(account, "@")), account),
        resource=log["service"],
        status=error,
        outcome=only(pc.invert(among(error, *ASKS_AGAIN)), outcome(succeeded)),
        detail=log["cipher"],
    )


def _ntlm(log: LogRecords) -> pa.Table:
    account, name = account_names(log["domainname"], log["username"]), domain_names(log["hostname"])
    return _events(log, "ntlm", account=account, name=name, outcome=outcome(log.flag("success")))


def _smb_mapping(log: LogRecords) -> pa.Table:
    share = pc.coalesce(share_names(log["path"]), only(among(log["share_type"], "PIPE"), "IPC$"))
    return _events(log, "smb", operation="tree connect", share=share)


def _dce_rpc(log: LogRecords) -> pa.Table:
    interface, operation = (
        each(log[name], lambda it: it.removeprefix("unknown-")) for name in ("endpoint", "operation")
    )
    pipe = each(log["named_pipe"], lambda name: None if name.isdecimal() else name.rpartition("\\")[2])
    return _events(log, "rpc", interface=interface, operation=operation, resource=pipe)


def _dhcp(log: LogRecords) -> pa.Table:
    messages = pc.binary_join(log.texts("msg_types"), ",")
    released = pc.match_substring(messages, "RELEASE").fill_null(False)
    client = log.address("client_addr")
    address = pc.coalesce(log.address("assigned_addr"), log.address("assigned_ip"), client)
    columns = {
        **{"time": log.moment("ts"), "src_ip": address, "dst_ip": log.address("server_addr"), "protocol": UDP},
        **{"src_port": 68, "dst_port": 67, "mac": pc.ascii_lower(log["mac"]), "address": address},
        "operation": pc.if_else(released, "release", "lease"),
        "name": domain_names(pc.coalesce(log["host_name"], log["client_fqdn"])),
    }
    # Before version 2.6, Zeek logged only acknowledgements, and no message types.
    acknowledged = pc.match_substring(messages, "ACK").fill_null(True)
    return log.events("dhcp", columns, pc.and_(address.is_valid(), pc.or_(acknowledged, released)))


def _notice(log: LogRecords) -> pa.Table:
    columns, note = _connection(log), log["note"]
    for column, value in (("src_ip", log.address("src")), ("dst_ip", log.address("dst")), ("dst_port", log.port("p"))):
        columns[column] = pc.coalesce(columns[column], value)
    columns |= {
        "protocol": log.protocol("proto"),
        "operation": note,
        "status": each(note, lambda it: "high" if _HIGH.search(it) else "medium" if _MEDIUM.search(it) else "low"),
        "detail": each(note, lambda it: it.partition("::")[0]),
        "interface": pc.extract_regex(
            joined(" ", log["msg"].fill_null(""), log["sub"].fill_null("")), r"\b(?P<id>T1\d{3}(?:\.\d{3})?)\b"
        ).flatten()[0],
        "client_software": "Zeek",
    }
    # A notice without an address is about the sensor itself.
    return log.events("alert", columns, pc.and_(note.is_valid(), columns["src_ip"].is_valid()))
