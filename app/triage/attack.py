"""The ATT&CK technique that a family is consistent with. Flow statistics never prove a technique."""

import re
from dataclasses import dataclass
from functools import lru_cache

from app.hosts.home import is_home
from app.store.tables import Incident
from ml.flows.labels import BOT, DOS, GUESSING, PROBE, WEB, class_key, group_of


@dataclass(frozen=True)
class Hint:
    technique: str
    name: str
    tactic: str
    tactic_name: str


_IMPACT, _CONTROL = ("TA0040", "Impact"), ("TA0011", "Command and Control")
_RECONNAISSANCE = ("TA0043", "Reconnaissance")
SCANNING = Hint("T1595", "Active Scanning", *_RECONNAISSANCE)
DISCOVERY = Hint("T1046", "Network Service Discovery", "TA0007", "Discovery")
_GUESSING = Hint("T1110.001", "Password Guessing", "TA0006", "Credential Access")
_PUBLIC_FACING = Hint("T1190", "Exploit Public-Facing Application", "TA0001", "Initial Access")
_APPLICATION_LAYER = Hint("T1071", "Application Layer Protocol", *_CONTROL)

# A family's own words are tried first, in this order, and then its group.
_BY_WORDS = {
    r"^(generic|unknown)$": None,
    r"brute|patator|guess": _GUESSING,
    r"hulk|goldeneye|slow|loris|http.flood": Hint("T1499.002", "Service Exhaustion Flood", *_IMPACT),
    r"syn flood": Hint("T1499.001", "OS Exhaustion Flood", *_IMPACT),
    r"ddos": Hint("T1498.001", "Direct Network Flood", *_IMPACT),
    r"fuzzers|analysis": Hint("T1595.002", "Vulnerability Scanning", *_RECONNAISSANCE),
    r"heartbleed|exploit|shellcode": _PUBLIC_FACING,
    r"infilt": DISCOVERY,
    r"worm": Hint("T1210", "Exploitation of Remote Services", "TA0008", "Lateral Movement"),
    r"^bot(net)?$": Hint("T1071.001", "Web Protocols", *_CONTROL),
    r"beaconing": _APPLICATION_LAYER,
}
_BY_GROUP = {
    PROBE: SCANNING,
    GUESSING: _GUESSING,
    DOS: Hint("T1499", "Endpoint Denial of Service", *_IMPACT),
    WEB: _PUBLIC_FACING,
    BOT: _APPLICATION_LAYER,
}


@lru_cache(maxsize=1024)
def family_hint(family: str, group: str | None = None) -> Hint | None:
    words = next((words for words in _BY_WORDS if re.search(words, class_key(family))), None)
    return _BY_WORDS[words] if words else _BY_GROUP.get(group or group_of(family) or "")


def hint_for(incident: Incident) -> Hint | None:
    """A scan from a home address is discovery, and one from outside is reconnaissance."""
    hint = family_hint(incident.family, incident.group)
    return DISCOVERY if hint is SCANNING and is_home(incident.top_source) else hint
