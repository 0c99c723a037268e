"""Domain names' registered parts, by the Public Suffix List that its package carries."""

from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any


@cache
def _suffixes(punycode: bool) -> Any:
    """Spelling the list in Punycode takes most of its loading time, and few names need that."""
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList(accept_encoded_idn=punycode)


def _suffixes_for(name: str) -> Any:
    return _suffixes("xn--" in name.lower())


@lru_cache(maxsize=1 << 17)
def registered_domain(name: str) -> str | None:
    """Such as example.co.uk for a.b.example.co.uk. None for an address, a single label or a bare suffix."""
    is_address = ":" in name or name.rpartition(".")[2].isdigit()
    return None if is_address else _suffixes_for(name).privatesuffix(name)


def has_public_suffix(name: str) -> bool:
    return _suffixes_for(name).publicsuffix(name, accept_unknown=False) is not None


def public_domain(name: str) -> str | None:
    """The registered domain, unless the name is a local one such as printer.lan."""
    domain = registered_domain(name)
    return domain if domain and has_public_suffix(name) else None


def with_registered(names: Iterable[str]) -> list[str]:
    """Each name that is a domain, followed by its registered domain, without repeats."""
    pairs = ((name, registered_domain(name)) for name in names)
    return list(dict.fromkeys(each for name, parent in pairs if parent for each in (name, parent)))
