"""The MITRE ATT&CK techniques that detectors and classes name. Traffic is consistent with one, and never proves it."""

from dataclasses import dataclass

from ml.flows.labels import BOT, DOS, GUESSING, PROBE, WEB, class_key


@dataclass(frozen=True)
class Technique:
    technique: str
    name: str
    tactic: str
    tactic_name: str


_TACTICS = {
    ("TA0043", "Reconnaissance"): {"T1595": "Active Scanning", "T1595.002": "Vulnerability Scanning"},
    ("TA0001", "Initial Access"): {"T1133": "External Remote Services", "T1190": "Exploit Public-Facing Application"},
    ("TA0002", "Execution"): {
        "T1047": "Windows Management Instrumentation",
        "T1053.002": "At",
        "T1053.005": "Scheduled Task",
        "T1569.002": "Service Execution",
    },
    ("TA0003", "Persistence"): {
        "T1112": "Modify Registry",
        "T1543.003": "Windows Service",
    },
    ("TA0006", "Credential Access"): {
        "T1110.001": "Password Guessing",
        "T1003.002": "Security Account Manager",
        "T1003.006": "DCSync",
        "T1110.003": "Password Spraying",
        "T1557": "Adversary-in-the-Middle",
        "T1557.001": "LLMNR/NBT-NS Poisoning and SMB Relay",
        "T1557.002": "ARP Cache Poisoning",
        "T1558.003": "Kerberoasting",
        "T1558.004": "AS-REP Roasting",
    },
    ("TA0007", "Discovery"): {
        "T1046": "Network Service Discovery",
        "T1087.002": "Domain Account",
        "T1135": "Network Share Discovery",
    },
    ("TA0008", "Lateral Movement"): {
        "T1210": "Exploitation of Remote Services",
        "T1021": "Remote Services",
        "T1021.002": "SMB/Windows Admin Shares",
        "T1021.003": "Distributed Component Object Model",
        "T1021.006": "Windows Remote Management",
        "T1570": "Lateral Tool Transfer",
    },
    ("TA0011", "Command and Control"): {
        "T1071": "Application Layer Protocol",
        "T1071.001": "Web Protocols",
        "T1071.004": "DNS",
        "T1095": "Non-Application Layer Protocol",
        "T1568.002": "Domain Generation Algorithms",
        "T1573": "Encrypted Channel",
    },
    ("TA0010", "Exfiltration"): {
        "T1041": "Exfiltration Over C2 Channel",
        "T1048.003": "Exfiltration Over Unencrypted Non-C2 Protocol",
    },
    ("TA0040", "Impact"): {
        "T1498.001": "Direct Network Flood",
        "T1498.002": "Reflection Amplification",
        "T1499": "Endpoint Denial of Service",
        "T1499.001": "OS Exhaustion Flood",
        "T1499.002": "Service Exhaustion Flood",
        "T1496": "Resource Hijacking",
    },
}
TECHNIQUES = {key: Technique(key, name, *tactic) for tactic, own in _TACTICS.items() for key, name in own.items()}
SCANNING, DISCOVERY = TECHNIQUES["T1595"], TECHNIQUES["T1046"]

# The classes of published datasets that say more than their group does.
_CLASSES = {
    "T1110.001": ("web attack - brute force", "brute force -web"),
    "T1499.002": (
        *(f"{prefix}{tool}" for prefix in ("dos ", "dos attacks-") for tool in ("hulk", "goldeneye", "slowloris")),
        *("dos slowhttptest", "dos attacks-slowhttptest", "http-flood", "http-loris", "quic-loris"),
    ),
    "T1498.001": ("ddos",),
    "T1595.002": ("fuzzers", "analysis"),
    "T1190": ("heartbleed", "exploits", "shellcode"),
    "T1046": ("infiltration", "infilteration", "infiltration - portscan"),
    "T1210": ("worms",),
    "T1071.001": ("bot", "botnet"),
}
_BY_CLASS = {class_key(name): key for key, names in _CLASSES.items() for name in names}
_BY_GROUP = {PROBE: "T1595", GUESSING: "T1110.001", DOS: "T1499", WEB: "T1190", BOT: "T1071"}


def class_technique(family: str, group: str | None) -> str | None:
    """A model's class declares no technique, so it has that of the published class of its name, or of its group."""
    return _BY_CLASS.get(class_key(family)) or _BY_GROUP.get(group or "")
