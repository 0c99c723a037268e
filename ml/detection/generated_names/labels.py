"""Finds the part of a name that its owner chose."""

import re
import unicodedata
from typing import NamedTuple

from ml.detection.domain_names import registered_domain

# Free dynamic DNS zones that the Public Suffix List lacks. Anybody may choose a name in them.
_OPEN_ZONES = re.compile(
    r"[^.]+\.(?:(?:mooo|dynserv|chickenkiller|crabdance|ignorelist|jumpingcrab|strangled|dynu|no-ip|ddns|dyndns|changeip)"
    r"\.[a-z]+|yi\.org|3322\.org|us\.to|uk\.to)$"
)
# Providers that are on that list although they make up their customers' names themselves.
_ASSIGNING = re.compile(
    r"(?<![^.])(?:cloudfront|amazonaws|awsglobalaccelerator|amplifyapp|akamai[a-z-]*|akadns|edgekey|edgesuite|fastly|"
    r"fastlylb|azure[a-z-]*|cloudapp|windows|trafficmanager|googleapis|googleusercontent|cloudflare)\.(?:com|net)$"
)
_NAME = re.compile(r"[\w-]{1,63}(?:\.[\w-]{1,63})*")
_LABEL = re.compile(r"[a-z0-9_-]{1,63}")


class ChosenLabel(NamedTuple):
    label: str
    suffix: str

    @property
    def domain(self) -> str:
        return f"{self.label}.{self.suffix}".rstrip(".")


def chosen_label(name: str) -> ChosenLabel | None:
    """Such as (example, co.uk) for WWW.Example.co.uk. None for what is no domain or is not written in Latin letters."""
    name = name.strip().lower().removeprefix("*.").strip(".")
    if len(name) > 253 or not _NAME.fullmatch(name) or name.endswith(".arpa"):
        return None
    special = _ASSIGNING.search(name) or _OPEN_ZONES.search(name)
    domain = special[0] if special else registered_domain(name) if "." in name else name
    label, _, suffix = (domain or "").partition(".")
    if label.startswith("xn--"):
        try:
            label = label[4:].encode().decode("punycode")
        except UnicodeError:
            return None
    if not label.isascii():
        label = "".join(each for each in unicodedata.normalize("NFKD", label) if not unicodedata.combining(each))
    return ChosenLabel(label, suffix) if _LABEL.fullmatch(label) else None
