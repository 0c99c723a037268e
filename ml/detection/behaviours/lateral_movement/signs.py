"""Reduces events and flows to the signs of one host administering another.

Sealing hides a call's arguments, but not the interface that was bound or the call's number.
"""

import re
from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache

import numpy as np

from ml.detection.event_tracking import event_rows, matching
from ml.detection.traffic_batch import Events, Traffic
from ml.flows.records import FlowFlag, has
from ml.flows.table import TCP


class Sign(Enum):
    SERVICE_CREATED = auto()
    SERVICE_CHANGED = auto()
    SERVICE_STARTED = auto()
    SERVICES_OPENED = auto()
    SERVICES_READ = auto()
    TASK_CREATED = auto()
    JOB_ADDED = auto()
    TASKS_OPENED = auto()
    TASKS_READ = auto()
    WMI_METHOD = auto()
    WMI_WRITE = auto()
    WMI_OPENED = auto()
    WMI_QUERY = auto()
    DCOM_ACTIVATED = auto()
    DCOM_UNBOUND = auto()
    DCOM_SCRIPTED = auto()
    OTHER_INTERFACE = auto()
    PRINTING = auto()
    HIVE_SAVED = auto()
    REGISTRY_WRITE = auto()
    REPLICATION = auto()
    CHALLENGE = auto()
    LISTING = auto()
    SHARES_LISTED = auto()
    PROGRAM_WRITTEN = auto()
    PROGRAM_OPENED = auto()
    ADMIN_SHARE = auto()
    ADMIN_FILE = auto()
    FILE_READ = auto()
    SHELL_PIPE = auto()
    OUTPUT_FILE = auto()
    WINRM_REQUEST = auto()
    WINRM_OTHER = auto()
    WINRM_PORT = auto()
    UPLOAD = auto()
    MAPPER_PORT = auto()
    DYNAMIC_PORT = auto()


Seen = tuple[float, int, str, str, Sign, str]
"""The time, connection key, client, server, sign, and the call or file that shows it."""

# The first match of "interface operation" counts. Sources give a call's number where they do not know its name.
_CALLS = [
    (re.compile(pattern, re.IGNORECASE), sign)
    for pattern, sign in (
        (r"svcctl (R?Create(Wow)?Service.*|12|24|44|45|60)", Sign.SERVICE_CREATED),
        (r"svcctl (R?ChangeServiceConfig[AW]|11|23)", Sign.SERVICE_CHANGED),
        (r"svcctl (R?StartService.|19|31)", Sign.SERVICE_STARTED),
        (r"svcctl (bind|R?Open.*|15|16|27|28|64)", Sign.SERVICES_OPENED),
        (r"svcctl .*", Sign.SERVICES_READ),
        (r"atsvc ((Netr)?JobAdd|0)", Sign.JOB_ADDED),
        (r"ITaskSchedulerService (SchRpcRegisterTask|SchRpcRun|1|12)", Sign.TASK_CREATED),
        (r"(atsvc|ITaskSchedulerService) (bind|SchRpcHighestVersion|0)", Sign.TASKS_OPENED),
        (r"(atsvc|ITaskSchedulerService) .*", Sign.TASKS_READ),
        (r"IWbemServices (ExecMethod.*|24|25)", Sign.WMI_METHOD),
        (r"IWbemServices (Put(Class|Instance).*|8|9|14|15)", Sign.WMI_WRITE),
        (r"IWbemServices (Exec.*Query.*|Create.*Enum.*|1[2389]|2[0-3])", Sign.WMI_QUERY),
        (r"(IEnumWbem|IWbem(WCO|Fetch|Refresh|RemoteRefresh)).*", Sign.WMI_QUERY),
        (r"IWbem(Services|Level1Login|LoginClientID|CallResult) .*", Sign.WMI_OPENED),
        (r"(IDispatch|ITypeInfo|0002040[01]-0000-0000-c000-000000000046) .*", Sign.DCOM_SCRIPTED),
        (r"(IRemoteSCMActivator|ISystemActivator|I?(Remote)?Activation) .*", Sign.DCOM_ACTIVATED),
        (r"DCOM 6", Sign.DCOM_UNBOUND),  # The number of IDispatch's Invoke.
        (r"winreg ((BaseReg)?SaveKey.*|20|31)", Sign.HIVE_SAVED),
        (r"winreg ((BaseReg)?SetValue|22)", Sign.REGISTRY_WRITE),
        (r"drsuapi (.*GetNCChanges|3)", Sign.REPLICATION),
        (r"netlogon (NetrServerAuthenticate[23]?|15|26)", Sign.CHALLENGE),
        (r"samr Samr(Enumerate(Users|Groups|Aliases)InDomain|QueryDisplayInformation.?|GetMembersIn.*)", Sign.LISTING),
        (r"\w+ (NetrSessionEnum|NetrWkstaUserEnum|LsarEnumerate(Accounts|TrustedDomains.*))", Sign.LISTING),
        (r"srvsvc NetrShareEnum.*", Sign.SHARES_LISTED),
        (r"(epmapper|IObjectExporter|IOXIDResolver|IRemUnknown2?) .*", None),
        (r"(spoolss|IRemoteWinspool) .*", Sign.PRINTING),
        (r"((?-i:I[A-Z])\w+|[0-9a-f-]{36}) .*", Sign.OTHER_INTERFACE),
    )
]
_PIPES = {"svcctl": Sign.SERVICES_OPENED, "atsvc": Sign.TASKS_OPENED}
_ADMIN_SHARE = r"^(ADMIN|[A-Z])\$$"
_SHELL_PIPE = r"std(in|out|err)[^.]*$|^\\?(\w*exe?c?svc|remcom_|paexec|ahexec)[^.]*$"
_STARTUP_FOLDER = r"\\programs\\startup\\"
_PROGRAM = r"\.(exe|dll|sys|scr|com|cpl|msi|bat|cmd|ps1|vbs|vbe|jse?|wsf|hta|mof)$"
_OUTPUT_FILE = r"^\\?__(output\w*|[\d.]+)$"
_REFUSED = re.compile("DENIED|NOT_FOUND|BAD_|NOT_AVAILABLE")
_SMB, _MAPPER, _WINRM, _FIRST_DYNAMIC = 445, 135, (5985, 5986), 49152
_LEAST_PROGRAM, _LEAST_COMMAND = 15_000, 3000


@lru_cache(maxsize=4096)
def _sign_of_call(interface: str | None, operation: str | None) -> Sign | None:
    return next((sign for pattern, sign in _CALLS if pattern.fullmatch(f"{interface} {operation}")), None)


def _of_calls(calls: Events) -> Iterator[Seen]:
    # Where the bind was missed there is no interface, but the detail still shows that a call is DCOM's.
    interfaces = calls.texts("interface")
    interfaces = np.where(interfaces.astype(bool), interfaces, calls.texts("detail"))
    signs = map(_sign_of_call, interfaces, calls.texts("operation"))
    chosen = calls.where(np.fromiter((sign is not None for sign in signs), bool, len(calls)))
    for time, key, client, server, interface, detail, call in event_rows(chosen, "interface", "detail", "operation"):
        if sign := _sign_of_call(interface or detail, call):
            yield time, key, client, server, sign, f"{interface or detail} {call}"


def _of_admin_shares(files: Events) -> Iterator[Seen]:
    """Each connection's first use of an admin share, and its first file there."""
    if not len(files := files.where(matching(files, "share", _ADMIN_SHARE))):
        return
    connects = matching(files, "operation", "tree connect")
    for sign, own in ((Sign.ADMIN_SHARE, files.where(connects)), (Sign.ADMIN_FILE, files.where(~connects))):
        if len(own):
            firsts = np.isin(np.arange(len(own)), np.unique(own.connection, return_index=True)[1])
            for time, connection, client, server, share in event_rows(own.where(firsts), "share"):
                yield time, connection, client, server, sign, share


def _of_files(files: Events) -> Iterator[Seen]:
    wanted = rf"^\\?({'|'.join(_PIPES)})$|{_SHELL_PIPE}|{_STARTUP_FOLDER}|{_OUTPUT_FILE}|{_PROGRAM}"
    files = files.where(matching(files, "resource", wanted) | files["sent_file_type"].is_valid().to_numpy())
    rows = event_rows(files, "operation", "share", "resource", "sent_file_type", "status")
    for time, connection, client, server, operation, share, name, content, status in rows:
        sign = _sign_of_file(operation, share, name or "", content or "")
        if sign and not _REFUSED.search(status or ""):
            yield time, connection, client, server, sign, "\\".join(filter(None, (share, (name or "").lstrip("\\"))))


def _sign_of_file(operation: str, share: str | None, name: str, content: str) -> Sign | None:
    def named(pattern: str) -> bool:
        return bool(re.search(pattern, name, re.IGNORECASE))

    pipe = Sign.SHELL_PIPE if named(_SHELL_PIPE) else _PIPES.get(name.lstrip("\\").lower())
    if pipe and share in (None, "IPC$"):
        return pipe
    # A recording may begin after the share was connected, and only an admin share leads to the system's folder.
    privileged = re.match(_ADMIN_SHARE, share) if share else named(r"^\\?windows\\")
    if privileged and named(_OUTPUT_FILE):
        return Sign.OUTPUT_FILE
    if not (named(_PROGRAM) or "exec" in content):
        return None
    if operation == "write":
        return Sign.PROGRAM_WRITTEN if privileged or named(_STARTUP_FOLDER) else None
    return {"open": Sign.PROGRAM_OPENED, "read": Sign.FILE_READ}.get(operation) if privileged else None


def _of_requests(requests: Events) -> Iterator[Seen]:
    requests = requests.where(matching(requests, "resource", r"^/(wsman|powershell/?\?PSVersion)"))
    for time, connection, client, server, method, path, status in event_rows(
        requests, "operation", "resource", "status"
    ):
        # Windows forwards its event log over WinRM too.
        runs = method == "POST" and "subscription" not in path.lower() and not (status or "").startswith("4")
        if runs or status != "401":
            yield time, connection, client, server, Sign.WINRM_REQUEST if runs else Sign.WINRM_OTHER, f"POST {path}"


def of_events(events: Events) -> Iterator[Seen]:
    for kind, read in (("rpc", _of_calls), ("smb", _of_files), ("smb", _of_admin_shares), ("http", _of_requests)):
        if len(own := events.of(kind)):
            yield from read(own)


def of_flows(traffic: Traffic) -> Iterator[Seen]:
    """What ports and sizes show, for sources without events and for encrypted SMB."""
    flows, port = traffic.flows, traffic.flows["port"]
    inside = FlowFlag.FROM_HOME | FlowFlag.TO_HOME | FlowFlag.TALKED
    wanted = (port == _SMB) | (port == _MAPPER) | (port == _WINRM[0]) | (port == _WINRM[1]) | (port >= _FIRST_DYNAMIC)
    flows = flows.compress(wanted & (flows["flags"] & (inside | FlowFlag.REPLY) == inside) & (flows["protocol"] == TCP))
    if not len(flows):
        return
    port, sent = flows["port"], flows["src_bytes"]
    upload = (port == _SMB) & (sent >= _LEAST_PROGRAM) & (sent > 2 * flows["dst_bytes"])
    # Every client calls its domain controllers and print servers in this way, so those would be most of the work.
    servers, clients = np.unique(np.unique(flows[["dst", "src"]][port == _MAPPER])["dst"], return_counts=True)
    personal = ~np.isin(flows["dst"], servers[clients > 3]) & has(flows, FlowFlag.OPENED)
    for sign, chosen in (
        (Sign.UPLOAD, upload & ~has(flows, FlowFlag.ONE_SIDED)),
        (Sign.MAPPER_PORT, personal & (port == _MAPPER)),
        (Sign.DYNAMIC_PORT, personal & (port >= _FIRST_DYNAMIC)),
        (Sign.WINRM_PORT, np.isin(port, _WINRM) & (sent >= _LEAST_COMMAND)),
    ):
        name = traffic.addresses.text
        for time, key, client, server, number in flows[["start", "connection", "src", "dst", "port"]][chosen].tolist():
            yield time, key, name(client), name(server), sign, f"port {number}"
