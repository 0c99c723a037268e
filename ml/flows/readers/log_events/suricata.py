"""The protocol records and alerts in Suricata's EVE log as events."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ml.events.dhcp import network_of
from ml.events.ftp import FILE_COMMANDS
from ml.events.kerberos import ASKS_AGAIN
from ml.events.rpc_names import call_name, interface_name
from ml.events.table import SCHEMA, no_events
from ml.flows.readers.log_events.records import (
    LOCAL_NAME_SERVICES,
    LogRecords,
    account_names,
    among,
    answer_lists,
    domain_names,
    each,
    event_table,
    first_of,
    host_names,
    http_target,
    joined,
    only,
    outcome,
    ranks,
    replaced,
    share_names,
    tls_versions,
)

_NAME_TYPES = ("A", "AAAA", "CNAME", "MX", "NS", "PTR", "SRV", "DNAME")
_SMB_OPERATIONS = {
    "TREE_CONNECT": "tree connect",
    "CREATE": "open",
    "NT_CREATE": "open",
    "READ": "read",
    "WRITE": "write",
}
_MOST_BOUND = 2**16


class EveLogs:
    """`converters` give each event type's events, and `unanswered` those that still wait at the end."""

    def __init__(self) -> None:
        self._waiting = no_events().append_column("key", pa.array([], pa.string()))
        self._bound: dict[str, str] = {}
        """The RPC interface that each flow bound last. Older versions do not repeat it with each call."""
        self.converters: dict[str, Callable[[LogRecords], pa.Table]] = {
            **{"dns": self._dns, "tls": _tls, "quic": _quic, "http": _http, "fileinfo": _fileinfo, "ssh": _ssh},
            **{"ftp": _ftp, "smtp": _smtp, "krb5": _krb5, "smb": self._smb, "dcerpc": self._dcerpc, "dhcp": _dhcp},
            "alert": _alert,
        }

    def unanswered(self) -> pa.Table:
        """If the log goes on and brings the answer after all, the question is repeated as `late`."""
        waiting, late = self._waiting, SCHEMA.get_field_index("late")
        self._waiting = waiting.set_column(late, "late", pa.repeat(True, len(waiting)))
        return waiting.filter(waiting["late"].is_null()).select(SCHEMA.names)

    def _dns(self, log: LogRecords) -> pa.Table:
        """Questions and answers are logged apart. A question waits through one more batch for its answer."""
        question = first_of(log.items("dns.queries", "rrname", "rrtype")).flatten()
        columns = _flow(log)
        is_answer = among(log["dns.type"], "answer", "response")
        columns = _turned(columns, pc.and_(is_answer, pc.less(columns["src_port"], columns["dst_port"])))
        columns["name"] = domain_names(pc.coalesce(question[0], log["dns.rrname"]))
        columns["operation"] = each(
            pc.coalesce(question[1], log["dns.rrtype"]), lambda name: f"TYPE{name}" if name.isdecimal() else name
        )
        columns["detail"] = each(columns["dst_port"], LOCAL_NAME_SERVICES.get)
        columns["status"] = only(is_answer, log["dns.rcode"].fill_null("NOERROR"))
        key = joined(" ", *(values.fill_null(0) for values in (log.number("flow_id"), log.number("dns.id"))))
        # Version 1 writes a line for each record of an answer.
        message = joined(" ", key, is_answer, columns["time"].cast(pa.int64()).fill_null(0)).dictionary_encode()
        first = pc.index_in(message.dictionary, message.dictionary_decode()).take(message.indices).to_numpy()
        columns["answers"] = _answers(log, first, is_answer)
        rows = event_table(len(log), columns | {"kind": "dns"}).append_column("key", key)
        rows = rows.filter(~log.dropped & ((first == np.arange(len(log))) | ~is_answer.to_numpy(False)))
        rows = rows.filter(rows["time"].is_valid())
        questions = pa.concat_tables([self._waiting, rows.filter(rows["status"].is_null())])
        answers = rows.filter(rows["status"].is_valid())
        asked, given = _numbered(questions["key"]), _numbered(answers["key"])
        places = pc.index_in(asked, given)
        for name in ("status", "answers"):
            questions = questions.set_column(SCHEMA.get_field_index(name), name, answers[name].take(places))
        waits = places.is_null().to_numpy(False) & (np.arange(len(questions)) >= len(self._waiting))
        self._waiting = questions.filter(waits)
        further = pc.and_(pc.invert(pc.ends_with(given, " 0")), answers["detail"].is_null())
        detail = pc.if_else(further, "second answer", answers["detail"])
        answers = answers.set_column(SCHEMA.get_field_index("detail"), "detail", detail)
        unasked = answers.filter(pc.invert(pc.is_in(given, asked)))
        is_news = pc.or_(questions["late"].is_null(), places.is_valid()).to_numpy()
        return pa.concat_tables([questions.filter(~waits & is_news), unasked]).select(SCHEMA.names)

    def _smb(self, log: LogRecords) -> pa.Table:
        operation = each(
            log["smb.command"], lambda name: _SMB_OPERATIONS.get(name.partition("COMMAND_")[2].removesuffix("_ANDX"))
        )
        status, user = log["smb.status"], log["smb.ntlmssp.user"]
        name = pc.ascii_ltrim(replaced(log["smb.filename"], "<share_root>", ""), "\\")
        share = share_names(pc.coalesce(replaced(log["smb.share"], "", None), log["smb.named_pipe"]))
        files = _events(
            log, "smb", operation.is_valid(), operation=operation, share=share, resource=name, status=status
        )
        logins = _events(
            log,
            "ntlm",
            user.is_valid(),
            account=account_names(log["smb.ntlmssp.domain"], user),
            name=domain_names(log["smb.ntlmssp.host"]),
            outcome=outcome(pc.equal(status, "STATUS_SUCCESS")),
        )
        return pa.concat_tables([files, logins, self._calls(log, "smb.dcerpc", log.count("smb.dcerpc.opnum"))])

    def _dcerpc(self, log: LogRecords) -> pa.Table:
        return self._calls(log, "dcerpc", log.count("dcerpc.req.opnum"))

    def _calls(self, log: LogRecords, section: str, numbers: pa.Array) -> pa.Table:
        uuids = first_of(log.items(f"{section}.interfaces", "uuid")).flatten()[0]
        uuids = pc.coalesce(log[f"{section}.interface.uuid"], uuids)
        flows, interfaces, operations = log.number("flow_id").to_pylist(), [], []
        for flow, uuid, number in zip(flows, uuids.to_pylist(), numbers.to_pylist(), strict=True):
            if uuid:
                if len(self._bound) >= _MOST_BOUND:
                    self._bound.clear()
                self._bound[flow] = interface_name(uuid)
            interfaces.append(interface := self._bound.get(flow))
            operations.append(("bind" if uuid else None) if number is None else call_name(interface, number))
        operation = pa.array(operations, pa.string())
        return _events(
            log, "rpc", operation.is_valid(), operation=operation, interface=pa.array(interfaces, pa.string())
        )


def _flow(log: LogRecords) -> dict[str, Any]:
    ends = log.endpoints("src_ip", "src_port", "dest_ip", "dest_port")
    return {"time": log.moment("timestamp"), **ends, "protocol": log.protocol("proto")}


def _turned(columns: dict[str, Any], where: pa.Array) -> dict[str, Any]:
    """Some records name the packet's sender first, even if that is the server."""
    where, pairs = where.fill_null(False), (("src", "dst"), ("dst", "src"))
    return columns | {
        f"{own}_{part}": pc.if_else(where, columns[f"{other}_{part}"], columns[f"{own}_{part}"])
        for own, other in pairs
        for part in ("ip", "port")
    }


def _events(log: LogRecords, kind: str, keep: pa.Array | None = None, **columns: Any) -> pa.Table:
    return log.events(kind, _flow(log) | columns, keep)


def _numbered(keys: pa.ChunkedArray) -> pa.Array:
    """Keys made distinct, so that the nth question with an ID gets the nth answer."""
    keys = keys.combine_chunks()
    return joined(" ", keys, pa.array(ranks(keys.dictionary_encode().indices.to_numpy())))


def _answers(log: LogRecords, first: np.ndarray, is_answer: pa.Array) -> pa.Array:
    records = log.items("dns.answers", "rrtype", "rdata")
    types, data = records.flatten().flatten()
    values = [only(among(types, *_NAME_TYPES), data), only(among(log["dns.rrtype"], *_NAME_TYPES), log["dns.rdata"])]
    rows = [pc.list_parent_indices(records).to_numpy(), np.arange(len(log))]
    for name in _NAME_TYPES[:6]:
        grouped = only(records.is_null(), log.texts(f"dns.grouped.{name}"))
        values.append(grouped.flatten())
        rows.append(np.repeat(rows[1], pc.list_value_length(grouped).fill_null(0).to_numpy()))
    owners = first[np.concatenate(rows)]
    order = np.argsort(owners, kind="stable")
    return answer_lists(pa.concat_arrays(values).take(order), owners[order], is_answer)


def _distinguished_names(names: pa.Array) -> pa.Array:
    """Suricata lists the parts in the certificate's order, and RFC 4514 in the reverse."""

    def reverse(name: str) -> str:
        parts: list[str] = []
        for part in name.split(", "):
            parts.append(part if "=" in part or not parts else f"{parts.pop()}\\, {part}")
        return ",".join(reversed(parts))

    return each(names, reverse)


def _tls(log: LogRecords) -> pa.Table:
    return _events(
        log,
        "tls",
        name=host_names(log["tls.sni"]),
        operation=tls_versions(log["tls.version"]),
        alpn=log.first("tls.client_alpns"),
        ja3=log["tls.ja3.hash"],
        ja4=log["tls.ja4"],
        certificate_subject=_distinguished_names(log["tls.subject"]),
        certificate_issuer=_distinguished_names(log["tls.issuerdn"]),
        certificate_from=log.moment("tls.notbefore"),
        certificate_until=log.moment("tls.notafter"),
        certificate_sha1=pc.replace_substring(log["tls.fingerprint"], ":", ""),
    )


def _quic(log: LogRecords) -> pa.Table:
    name, ja3 = host_names(log["quic.sni"]), log["quic.ja3.hash"]
    is_hello = pc.or_(name.is_valid(), ja3.is_valid())
    return _events(log, "tls", is_hello, operation="QUIC", name=name, ja3=ja3, ja4=log["quic.ja4"])


def _content_types(descriptions: pa.Array) -> pa.Array:
    """Suricata describes a file in libmagic's words, if it is set to."""
    types = {"PE32": "application/x-dosexec", "MS-DOS exe": "application/x-dosexec", "ELF": "application/x-executable"}
    types |= {"Zip": "application/zip", "PDF": "application/pdf", "HTML": "text/html", "ASCII": "text/plain"}
    return each(descriptions, lambda text: next((it for start, it in types.items() if text.startswith(start)), None))


def _request(log: LogRecords) -> dict[str, pa.Array]:
    method = log["http.http_method"]
    return http_target(method, log["http.hostname"], log["http.url"]) | {
        "operation": method,
        "status": log.count("http.status"),
        "client_software": log["http.http_user_agent"],
        "response_bytes": only(log.count("http.status").is_valid(), log.count("http.length")),
    }


def _http(log: LogRecords) -> pa.Table:
    return _events(log, "http", **_request(log))


def _fileinfo(log: LogRecords) -> pa.Table:
    """A file's record comes apart from its request's, so only a program gets a row of its own."""
    columns, content = _flow(log), _content_types(log["fileinfo.magic"])
    by_port = pc.less(columns["src_port"], columns["dst_port"])
    received = pc.coalesce(pc.equal(log["direction"], "to_client"), by_port)
    columns = _turned(columns, received) | _request(log)
    columns |= {"file_type": only(received, content), "sent_file_type": only(pc.invert(received), content)}
    is_program = among(content, "application/x-dosexec", "application/x-executable")
    on_share = {"operation": pc.if_else(received, "read", "write"), "share": share_names(log["smb.share"])}
    on_share["resource"] = pc.ascii_ltrim(log["fileinfo.filename"], "\\")
    parts = (("http", columns), ("smb", columns | on_share))
    return pa.concat_tables(
        log.events(kind, it, pc.and_(is_program, among(log["app_proto"], kind))) for kind, it in parts
    )


def _ssh(log: LogRecords) -> pa.Table:
    def banner(side: str) -> pa.Array:
        version = pc.binary_join_element_wise("SSH", log[f"ssh.{side}.proto_version"], "-")
        return joined("-", version, log[f"ssh.{side}.software_version"])

    return _events(log, "ssh", client_software=banner("client"), server_software=banner("server"))


def _ftp(log: LogRecords) -> pa.Table:
    command, argument, code = (
        pc.ascii_upper(log["ftp.command"]),
        log["ftp.command_data"],
        log.first("ftp.completion_code"),
    )
    return _events(
        log,
        "ftp",
        command.is_valid(),
        operation=command,
        status=code,
        account=only(among(command, "USER"), argument),
        resource=only(among(command, *FILE_COMMANDS), argument),
        outcome=only(among(command, "PASS"), outcome(pc.less(code, "4"))),
    )


def _smtp(log: LogRecords) -> pa.Table:
    addresses = {"MAIL": log["smtp.mail_from"], "RCPT": log.first("smtp.rcpt_to")}
    return pa.concat_tables(
        _events(log, "smtp", address.is_valid(), operation=command, resource=pc.ascii_trim(address, "<>"))
        for command, address in addresses.items()
    )


def _krb5(log: LogRecords) -> pa.Table:
    """Only replies and errors, since each request that is logged has one of those too."""
    message, error = log["krb5.msg_type"], log["krb5.error_code"]
    columns = _flow(log)
    client = replaced(log["krb5.cname"], "<empty>", None)
    columns = _turned(columns, pc.equal(columns["src_port"], 88)) | {
        "operation": each(
            pc.coalesce(log["krb5.failed_request"], message),
            lambda it: "TGS" if "TGS" in it else "AS" if "AS" in it else None,
        ),
        "account": pc.coalesce(joined("@", client, replaced(log["krb5.realm"], "<empty>", None)), client),
        "resource": replaced(log["krb5.sname"], "<empty>", None),
        "status": error,
        "outcome": only(pc.invert(among(error, *ASKS_AGAIN)), outcome(error.is_null())),
        "detail": replaced(pc.coalesce(log["krb5.ticket_encryption"], log["krb5.encryption"]), "<none>", None),
    }
    return log.events("kerberos", columns, pc.or_(error.is_valid(), among(message, "KRB_AS_REP", "KRB_TGS_REP")))


def _dhcp(log: LogRecords) -> pa.Table:
    message, columns = log["dhcp.dhcp_type"], _flow(log)
    address = pc.coalesce(replaced(log.address("dhcp.assigned_ip"), "0.0.0.0", None), log.address("dhcp.client_ip"))
    columns = _turned(columns, pc.equal(columns["src_port"], 67)) | {
        "operation": pc.if_else(among(message, "ack"), "lease", "release"),
        "mac": log["dhcp.client_mac"],
        "address": address,
        "name": domain_names(log["dhcp.hostname"]),
        "detail": each(joined("/", address, log["dhcp.subnet_mask"]), network_of),
    }
    return log.events("dhcp", columns, among(message, "ack", "release"))


def _alert(log: LogRecords) -> pa.Table:
    columns = _flow(log)
    name = pc.coalesce(log["http.hostname"], log["tls.sni"], first_of(log.items("dns.query", "rrname")).flatten()[0])
    name = pc.coalesce(name, first_of(log.items("dns.queries", "rrname")).flatten()[0])
    columns = _turned(columns, pc.equal(log["direction"], "to_client")) | {
        "operation": log["alert.signature"],
        "status": each(log.count("alert.severity"), lambda level: {1: "high", 2: "medium"}.get(level, "low")),
        "detail": log["alert.category"],
        "resource": log.count("alert.signature_id"),
        "interface": log.first("alert.metadata.mitre_technique_id"),
        "client_software": "Suricata",
        "name": host_names(name),
    }
    return log.events("alert", columns)
