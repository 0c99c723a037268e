"""Class names as files spell them, and the groups that they map to across sources."""

import re
import unicodedata

from ml.flows.table import BENIGN

DOS = "DoS/DDoS"
PROBE = "probe/recon"
BOT = "bot/infiltration"
GUESSING = "brute force"
WEB = "web attack"
EXPLOIT = "exploit"
OTHER = "other attack"
GROUPS = (BENIGN, DOS, PROBE, BOT, GUESSING, WEB, EXPLOIT, OTHER)
UNLABELLED = "unlabelled"
"""What users and pages call having no group."""

# Tried in order against a label's lower-case words. What matches nothing is unlabelled.
_RULES = [
    (re.compile(pattern), group)
    for pattern, group in (
        # An attempt that sent no payload looks like neither the attack nor ordinary use. CTU-13's "To-" flows come
        # from unknown hosts.
        (r"\b(attempted|background|unknown|unlabell?ed|suspicious)\b|^flow to ", None),
        (r"^(benign|normal|legitimate)( ?(traffic|final|flow))?$|^flow (from )?normal\b|^from benign\b", BENIGN),
        (r"\b(benign|normal|not?|non)\b", None),
        (r"^flow from botnet", BOT),
        (r"web ?attack|web based|\bxss\b|sql ?i|injection|brute force web|browser ?hijack|uploading attack", WEB),
        (r"scan|recon|\bprob(e|ing)\b|sweep|^analysis$|\bnmap\b|fingerprint", PROBE),
        (r"\b(d|dr|web ?d)?dos|flood|loris|slowhttp|\bhulk\b|goldeneye|udpplain|^http2 (concurrent|pause)$", DOS),
        (r"^(syn|udp|udp ?lag|tftp|ldap|mssql|netbios|portmap|ntp|snmp|ssdp|http stream)$", DOS),
        (r"patator|brute ?force|password|dictionary|guess", GUESSING),
        (r"\bbot(net)?s?\b|infilt|backdoor|\bc ?c\b|\bc2\b|command and control|mirai|okiru|torii|\bworms?\b", BOT),
        (r"heartbleed|exploit|shellcode|fuzz|smuggl|^quic enc$", EXPLOIT),
        (r"attack|malicious|malware|anomal|intrusion|^generic$|spoof|\bmitm\b|ransomware|theft|file ?download", OTHER),
    )
]
# The dash in "Web Attack – XSS" has reached users as a control character, a replacement character and mojibake.
_DASHES = re.compile(r"(?<= )(?:ï¿½|â€“|Â–|[\x96\ufffd?]+)(?= )|[\u2010-\u2015\x96]")


def clean_label(label: str) -> str:
    """A class name without padding, control characters or damaged dashes."""
    if label.isascii() and label.isprintable() and " " not in label:
        return label
    text = unicodedata.normalize("NFKC", _DASHES.sub("-", label))
    return " ".join(re.sub(r"[\x00-\x1f\x7f\ufeff]", " ", text).split())


def class_key(label: str) -> str:
    """A normalised class name, which is the same for all spellings of one class."""
    # A dash before a word only separates, and is often lost on the way. Before a digit it may be a minus sign.
    return re.sub(r"(?<=\w)[ _\ufffd-]+(?=[^\W\d])", " ", clean_label(label).casefold().rstrip("."))


def group_of(label: str) -> str | None:
    """The group of a class, or None where its name does not tell whether it is benign or an attack."""
    words = " ".join(re.findall(r"[^\W_]+", class_key(label)))
    return next((group for pattern, group in _RULES if pattern.search(words)), None)


def is_label_like(column: str) -> bool:
    """Whether a column's name says that it holds a class, or something decided from one."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column).lower())
    if re.search(r"label|attack|malicious|malware|benign|verdict|anomal|intrusion|threat|attempted", "".join(words)):
        return True
    alone = {"y", "target", "type", "group", "score", "result", "outcome", "normal", "tag"}
    anywhere = {"class", "category", "subcategory", "family", "pathway", "alert", "alerted", "prediction", "predicted"}
    return " ".join(words) in alone or not anywhere.isdisjoint(words)
