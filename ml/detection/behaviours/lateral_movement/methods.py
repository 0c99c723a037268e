"""What the signs between two hosts, in a few minutes, amount to."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from ml.detection.behaviours.lateral_movement.signs import Sign
from ml.detection.contract import LEAD
from ml.detection.event_tracking import tally

EXECUTION, REPLICATION, ENUMERATION = "execution", "replication", "enumeration"
_INVENTORY_QUERIES = 3
_MANY_CHALLENGES = 30


class RemoteAction(NamedTuple):
    signs: tuple[Sign, ...]
    """All are needed. The first one's call or file is quoted."""
    severity: str
    technique: str
    words: str
    """What the source did, up to the target's address."""
    unless: tuple[Sign, ...] = ()
    """Signs that explain it otherwise. An action that has some is only judged once they have had time to come."""
    step: str = EXECUTION


_SERVICE_CALLS = (Sign.SERVICES_READ, Sign.SERVICE_CREATED, Sign.SERVICE_CHANGED, Sign.SERVICE_STARTED)
_TASK_CALLS = (Sign.TASKS_READ, Sign.TASK_CREATED, Sign.JOB_ADDED)
_WMI_CALLS = (Sign.WMI_QUERY, Sign.WMI_METHOD, Sign.WMI_WRITE)
_OBJECTS = (Sign.WMI_OPENED, *_WMI_CALLS, Sign.DCOM_SCRIPTED, Sign.OTHER_INTERFACE)
_FILE_CALLS = (Sign.FILE_READ, Sign.PROGRAM_WRITTEN)
_COPY_AND_CALL = (Sign.UPLOAD, Sign.MAPPER_PORT, Sign.DYNAMIC_PORT)
_IDENTIFIED = (*_OBJECTS, *_SERVICE_CALLS, *_TASK_CALLS, Sign.REPLICATION, Sign.PRINTING)

# The most telling comes first, and gives an incident its title and technique.
ACTIONS = (
    RemoteAction((Sign.REPLICATION,), "high", "T1003.006", "copied directory secrets from", step=REPLICATION),
    RemoteAction((Sign.CHALLENGE,), "high", "T1210", "tried to forge a Netlogon session with"),
    RemoteAction((Sign.HIVE_SAVED,), "high", "T1003.002", "saved a registry hive on"),
    RemoteAction((Sign.SERVICE_CREATED,), "high", "T1569.002", "created a service on"),
    RemoteAction((Sign.SERVICE_CHANGED, Sign.SERVICE_STARTED), "high", "T1543.003", "altered and started a service on"),
    RemoteAction((Sign.TASK_CREATED,), "high", "T1053.005", "scheduled a task on"),
    RemoteAction((Sign.JOB_ADDED,), "high", "T1053.002", "scheduled a job on"),
    RemoteAction((Sign.WMI_METHOD,), "high", "T1047", "ran a WMI method on"),
    RemoteAction((Sign.WMI_WRITE,), "medium", "T1047", "stored a WMI object on"),
    RemoteAction((Sign.DCOM_SCRIPTED,), "medium", "T1021.003", "controlled a DCOM object on"),
    RemoteAction((Sign.SHELL_PIPE,), "high", "T1569.002", "opened a remote shell's pipe on"),
    RemoteAction((Sign.WINRM_REQUEST,), "medium", "T1021.006", "used WinRM on"),
    RemoteAction((Sign.PROGRAM_WRITTEN,), "medium", "T1570", "wrote a program to"),
    RemoteAction((Sign.OUTPUT_FILE,), "high", "T1021.002", "fetched a command's output from"),
    RemoteAction((Sign.SERVICE_CHANGED,), "medium", "T1543.003", "altered a service on"),
    RemoteAction((Sign.REGISTRY_WRITE,), "medium", "T1112", "changed the registry of"),
    # Zeek logs that a file was opened, and by default not that it was written.
    RemoteAction((Sign.PROGRAM_OPENED, Sign.UPLOAD), "medium", "T1570", "sent a program to", _FILE_CALLS),
    # A recording that is cut short ends before the decisive call. One who only reads has made a query by then.
    RemoteAction((Sign.WMI_OPENED,), "medium", "T1047", "used WMI on", _WMI_CALLS),
    RemoteAction((Sign.SERVICES_OPENED,), "medium", "T1569.002", "opened the service manager of", _SERVICE_CALLS),
    RemoteAction((Sign.TASKS_OPENED,), "medium", "T1053.005", "opened the task scheduler of", _TASK_CALLS),
    RemoteAction((Sign.DCOM_ACTIVATED,), "medium", "T1021.003", "started a DCOM object on", _OBJECTS),
    RemoteAction((Sign.ADMIN_SHARE, Sign.UPLOAD), "medium", "T1021.002", "sent a file to", (Sign.ADMIN_FILE,)),
    RemoteAction((Sign.WINRM_PORT,), "medium", "T1021.006", "used WinRM on", (Sign.WINRM_REQUEST, Sign.WINRM_OTHER)),
    RemoteAction((Sign.SERVICE_STARTED,), LEAD, "T1569.002", "started a service on"),
    RemoteAction((Sign.DCOM_UNBOUND,), LEAD, "T1021.003", "may have controlled a DCOM object on"),
    RemoteAction(_COPY_AND_CALL, LEAD, "T1021.002", "sent a file and remote calls to", _IDENTIFIED),
    RemoteAction((Sign.LISTING,), LEAD, "T1087.002", "listed accounts or sessions of", step=ENUMERATION),
    RemoteAction((Sign.SHARES_LISTED,), LEAD, "T1135", "listed the shares of", step=ENUMERATION),
)


@dataclass(eq=False)
class RemoteSession:
    """What one host has done to another without a long pause."""

    client: str
    server: str
    first: float
    last: float
    examples: dict[Sign, str] = field(default_factory=dict)
    connections: Counter[int] = field(default_factory=Counter)
    reported: set[RemoteAction] = field(default_factory=set)
    changed: float = 0.0
    """When the last new sign came."""
    _queries: Counter[int] = field(default_factory=Counter)
    _challenges: int = 0

    def add(self, time: float, connection: int, sign: Sign, example: str) -> None:
        self.first, self.last = min(self.first, time), max(self.last, time)
        tally(self.connections, connection)
        if sign is Sign.WMI_QUERY:
            tally(self._queries, connection)
        # Inventory tools read the registry through WMI methods, among their many queries.
        elif sign is Sign.WMI_METHOD and self._queries[connection] >= _INVENTORY_QUERIES:
            return
        # A computer needs one try to set up its secure channel, and Zerologon needs 256 on average.
        elif sign is Sign.CHALLENGE:
            self._challenges += 1
            if self._challenges < _MANY_CHALLENGES:
                return
        if sign not in self.examples:
            self.examples[sign], self.changed = example, self.last

    def actions(self) -> list[RemoteAction]:
        """Those that the signs so far show, and that have not been reported."""
        seen = self.examples.keys()
        return [
            action
            for action in ACTIONS
            if action.signs[0] in seen
            and seen >= set(action.signs)
            and seen.isdisjoint(action.unless)
            and action not in self.reported
        ]
