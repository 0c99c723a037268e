"""Remote execution, and ordinary life in a Windows domain. Each gives (flows, events) for some hosts and seconds."""

import numpy as np

from tests.behaviours.simulated.guessing import joined
from tests.behaviours.traffic import events, flows

CONTROLLER, SECOND_CONTROLLER, PRINT_SERVER, COLLECTOR = "10.0.0.10", "10.0.0.11", "10.0.0.12", "10.0.0.14"
AES, RC4 = "aes256-cts-hmac-sha1-96", "rc4-hmac"


def calls(at, client, server, *made, port=49_670):
    """A connection at each time, with these calls, each written as "interface operation"."""
    table = flows(at, client, server, port, duration=1.0, src_bytes=3000 + 17 * (np.arange(len(at)) % 200) ** 2)
    said = (dict(zip(("interface", "operation"), each.split(), strict=True)) for each in made)
    return table, joined(*((events(table, "rpc", **each),) for each in said))[0]


def files(at, client, server, share, name, *operations, **shape):
    table = flows(at, client, server, 445, **shape)
    said = ((events(table, "smb", operation=each, share=share, resource=name),) for each in operations)
    return table, joined(*said)[0]


def tickets(at, client, services, cipher=AES, account="kim", operation="TGS", status=None):
    table = flows(at, client, CONTROLLER, 88, duration=0.01)
    said = {"operation": operation, "account": account, "resource": services, "detail": cipher, "status": status}
    return table, events(table, "kerberos", outcome=None if status else "success", **said)


def winrm(at, client, server, path="/wsman?PSVersion="):
    table = flows(at, client, server, 5985, src_bytes=9000)
    return table, events(table, "http", operation="POST", resource=path, status="200")


def psexec(at, client, server):
    copy = files(at, client, server, "ADMIN$", "qWxTzA.exe", "open", "write", src_bytes=60_000)
    return joined(copy, calls(np.add(at, 1), client, server, "svcctl bind", "svcctl CreateServiceW", "svcctl 19"))


def _by_calls(*made):
    return lambda at, client, server: calls(at, client, server, *made)


_ACTIVATION = ("IRemoteSCMActivator RemoteCreateInstance", "IRemUnknown2 RemQueryInterface")
_WMI = (*_ACTIVATION, "IWbemLevel1Login NTLMLogin", "IWbemServices bind")
MOVES = {
    "PsExec": ("T1569.002", psexec),
    "smbexec": ("T1569.002", _by_calls("svcctl OpenSCManagerW", "svcctl 12", "svcctl DeleteService")),
    "a service, cut short": ("T1569.002", lambda *given: files(*given, "IPC$", "svcctl", "open")),
    "a renamed shell's pipe": ("T1569.002", lambda *given: files(*given, "IPC$", "up-PC7-412-stdin", "open")),
    "a service altered": ("T1543.003", _by_calls("svcctl ChangeServiceConfigA", "svcctl StartServiceA")),
    "a task": ("T1053.005", _by_calls("ITaskSchedulerService bind", "ITaskSchedulerService SchRpcRegisterTask")),
    "at": ("T1053.002", _by_calls("atsvc NetrJobAdd")),
    "WMI": ("T1047", _by_calls(*_WMI, "IWbemServices GetObject", "IWbemServices ExecMethod")),
    "WMI, cut short": ("T1047", _by_calls(*_WMI)),
    "DCOM": ("T1021.003", _by_calls(*_ACTIVATION, "IDispatch GetIDsOfNames", "IDispatch Invoke")),
    "DCOM, cut short": ("T1021.003", _by_calls(*_ACTIVATION)),
    "WinRM": ("T1021.006", winrm),
    "a hive saved": ("T1003.002", _by_calls("svcctl StartServiceW", "winreg BaseRegSaveKey")),
    "a registry value": ("T1112", _by_calls("winreg BaseRegSetValue")),
    "a script": ("T1570", lambda *given: files(*given, "C$", "Users\\Public\\a.ps1", "open", "write")),
    "a program, by Zeek": ("T1570", lambda *given: files(*given, "C$", "a.exe", "open", src_bytes=90_000)),
    "a copy, cut short": ("T1021.002", lambda *given: files(*given, "C$", None, "tree connect", src_bytes=90_000)),
    "DCSync": ("T1003.006", _by_calls("drsuapi DRSBind", "drsuapi DRSCrackNames", "drsuapi DRSGetNCChanges")),
    "Zerologon": ("T1210", _by_calls(*["netlogon NetrServerAuthenticate3"] * 40)),
}


def kerberoasting(rng, client, seconds, number=6, cipher=RC4):
    at = rng.uniform(0, seconds) + np.arange(number) * 0.2
    return tickets(at, client, [f"MSSQLSvc/db{each}.example.org:1433" for each in range(number)], cipher)


def asrep_roasting(rng, client, seconds):
    at = rng.uniform(0, seconds) + np.arange(4) * 0.2
    return tickets(at, client, "krbtgt/EXAMPLE", RC4, [f"old{each}" for each in range(4)], "AS")


def _daily(rng, clients, seconds):
    days = np.arange(0, seconds, 86_400)
    at = days[:, None] + rng.uniform(0, min(seconds, 7200), (len(days), len(clients)))
    return at.ravel(), np.tile(clients, len(days))


def logons(rng, clients, seconds):
    """Tickets, group policy, a logon script, printing and the forwarding of event logs."""
    at, who = _daily(rng, clients, seconds)
    services = ("cifs/dc", "ldap/dc", "host/dc", "cifs/files", "HTTP/intranet", "MSSQLSvc/erp:1433", "HTTP/mail")
    directory = ("drsuapi DRSBind", "drsuapi DRSCrackNames", "netlogon NetrServerAuthenticate3", "samr SamrOpenUser")
    return joined(
        tickets(at, who, "krbtgt/EXAMPLE", operation="AS", status="KDC_ERR_PREAUTH_REQUIRED"),
        tickets(at + 0.1, who, "krbtgt/EXAMPLE", operation="AS"),
        *(tickets(at + 1 + place, who, service) for place, service in enumerate(services)),
        calls(at + 2, who, CONTROLLER, "epmapper ept_map", port=135),
        calls(at + 3, who, CONTROLLER, *directory),
        files(at + 4, who, CONTROLLER, "SYSVOL", "example.org\\scripts\\logon.bat", "open", "read"),
        files(at + 60, who, PRINT_SERVER, "PRINT$", "x64\\3\\driver.dll", "open", "read"),
        files(at + 61, who, PRINT_SERVER, "IPC$", "spoolss", "open", "write", src_bytes=400_000),
        calls(at + 62, who, PRINT_SERVER, "epmapper ept_map", port=135),
        calls(at + 63, who, PRINT_SERVER, "IRemoteWinspool 0"),
        winrm(at + 90, who, COLLECTOR, "/wsman/subscriptions/1"),
    )


def replication(rng, controllers, seconds):
    at, made = rng.uniform(0, seconds, int(seconds / 3600) + 2), ("drsuapi DRSBind", "drsuapi DRSGetNCChanges")
    return joined(calls(at, *controllers, *made), calls(at + 15, *controllers[::-1], *made))


def inventory(rng, targets, seconds, client="10.0.0.15"):
    at, whom = _daily(rng, targets, seconds)
    queries = (*["IWbemServices ExecQuery"] * 6, "IWbemServices GetObject", "IWbemServices ExecMethod")
    reads = ("svcctl bind", "svcctl OpenSCManagerW", "svcctl EnumServicesStatusW", "winreg BaseRegQueryValue")
    return joined(calls(at, client, whom, *_WMI, *queries), calls(at + 5, client, whom, *reads, port=445))


def backups(rng, targets, seconds, client="10.0.0.16"):
    at, whom = _daily(rng, targets, seconds)
    sizes = rng.integers(1e6, 1e9, len(at))
    return files(at, client, whom, "C$", "Windows\\notepad.exe", "open", "read", dst_bytes=sizes, duration=300.0)


def administration(rng, targets, seconds, client="10.0.0.17"):
    """An admin's host runs something on eight of the targets a day. The first days raise one incident."""
    at, _ = _daily(rng, range(8), seconds)
    return psexec(at, client, rng.choice(targets, len(at)))
