"""Finds the indicators in the text of a list, whose format is told by its content."""

import csv
import json
import re
from collections.abc import Iterator, Mapping
from ipaddress import ip_address
from itertools import islice, takewhile
from typing import Any, NamedTuple

from ml.detection.intel.indicators import ADDRESS, DOMAIN, is_defanged, recognise
from ml.errors import InputError

UNREADABLE, OTHER_KIND, WITHDRAWN = "not understood", "of a kind that traffic does not show", "not meant for detection"
_LONGEST_LINE = 20_000
_MOST_TITLE_ROWS = 10
_COMMENT = ("#", ";", "//", "!")
_TRAILING_COMMENT = re.compile(r"\s(?:[#;]|//)|#(?=\s)")
_SPACED_DOT = re.compile(r" ([\[({](?:\.|dot)[\])}]) ", re.IGNORECASE)
_OWN_NAMES = re.compile(r"localhost(\.localdomain)?|local|broadcasthost|ip6-.*|[0-9.]+")

# Columns and JSON keys, in lower case and with only their letters and digits.
_INDICATOR = ("indicator", "ioc", "iocvalue", "indicatorvalue", "observable", "value")
_TYPED = re.compile(
    r"(dst|dest|destination|c2|remote)?(ip(v[46])?(addr|address)?|address|cidr|network|domain(name)?|host(name)?|fqdn)"
    r"|ur[il]|ja3(md5|hash)?|ja4(fingerprint)?|(cert|certificate)?(sha1|sha256|fingerprint)"
)
_TYPE = ("indicatortype", "ioctype", "type")
_NOTE = ("metadesc", "description", "comment", "malwareprintable", "malware", "threat", "listingreason", "name")
_EXPIRY = ("validuntil", "expires", "expiry", "expiration", "expirationdate", "expiresat", "expirydate")
_UNSEEN_TYPE = re.compile(
    r"e-?mail|file|^(md5|sha\d+)(_hash)?$|^hash|imphash|ssdeep|mutex|reg(key|istry)|yara|snort|sigma|whois|user|software"
    r"|pubkey|ja3s|jarm|hassh|^(link|text|comment|other|port|datetime|attachment|vulnerability|cve|as)$|^target-"
)
_CONTEXT = {"relatedevent", "relatedattribute", "shadowattribute", "galaxy", "tag", "org", "orgc", "externalreferences"}
_OBSERVABLES = ("ipv4-addr", "ipv6-addr", "domain-name", "url")
_QUOTED = r"'((?:[^'\\]|\\.){0,2048})'"
_COMPARISON = re.compile(
    rf"(?<![\w-])([\w-]{{1,40}}):([\w.'\[\]*-]{{1,80}})\s{{0,9}}(?:=|IN|ISSUBSET)\s{{0,9}}(\((?:\s*{_QUOTED}\s*,?)+\)|{_QUOTED})"
)
_SEEN_PROPERTY = re.compile(
    r"(ipv[46]-addr|domain-name|url|hostname):value|network-traffic:(dst|src)_ref\.value|x509-certificate:hashes.*"
    r"|domain-name:resolves_to_refs.*value|.*ja[34](?!s).*"
)


class Listed(NamedTuple):
    spelling: str
    note: str = ""
    expires: Any = None
    skipped: str | None = None
    """Why it is no entry, where the format already says so."""


def listed_in(text: str) -> Iterator[Listed]:
    start = text.lstrip()[:200]
    if start.startswith("<") and not recognise(start.split()[0].strip("<>")):
        raise InputError("it is a web page or XML")
    if re.match(r'\{|\[\s*["{\]]', start):
        return _from_json(text)
    lines = [line for line in map(str.strip, text.splitlines()) if line]
    return _from_table(lines) or (each for line in lines if not line.startswith(_COMMENT) for each in _from_line(line))


def _from_line(line: str) -> list[Listed]:
    """A line of plain text, of a hosts file or of an ad blocker's list."""
    if len(line) > _LONGEST_LINE or line.startswith("@@"):
        return [Listed("", skipped=UNREADABLE)]
    if line.startswith("||"):
        return [Listed(line[2:].partition("^")[0])]
    if not re.search(r"[\s,;#\"'<]", line):
        return [Listed(line)]
    line, *note = _TRAILING_COMMENT.split(line, maxsplit=1)
    line = _SPACED_DOT.sub(r"\1", re.sub(r"(?<=[0-9]) - (?=[0-9]{1,3}\.)", "-", line))
    words = [word.strip("\"'`<>(),;") for word in re.split(r"\s+" if "://" in line else r"[\s,;#]+", line)]
    first = recognise(words[0])
    if len(words) > 1 and first and first[0] == ADDRESS and not ip_address(first[1]).is_global:
        names = [word for word in words[1:] if not _OWN_NAMES.fullmatch(word)]
        is_sink = ip_address(first[1]).is_loopback or ip_address(first[1]).is_unspecified
        if is_sink or (all((recognise(name) or [""])[0] == DOMAIN for name in names) and words[1][-1:].isalpha()):
            return [Listed(name, "".join(note).strip()) for name in names]
    return _from_words(words, "".join(note).strip())


def _from_words(words: list[str], note: str = "") -> list[Listed]:
    """Among other words, only the first indicator and defanged ones count, since the rest are often references."""
    words = list(filter(None, words))
    found = [word for word in words if recognise(word)]
    if len(found) < len(words):
        found = [word for word in found if is_defanged(word)] or found[:1]
    return [Listed(word, note) for word in found] or [Listed("", skipped=UNREADABLE)]


def _from_table(lines: list[str]) -> Iterator[Listed] | None:
    """CSV or Zeek's intel format, or None for anything else. Many feeds put their header in the last comment."""
    rows = [line for line in lines if not line.startswith(_COMMENT)]
    if not rows:
        return None
    if named := re.fullmatch(r"sep=.", rows[0]):
        rows = rows[1:]
    comments = [line.removeprefix("#fields").lstrip("#; \t") for line in lines[: lines.index(rows[0])]] if rows else []
    sample = rows[:50]
    delimiter = named[0][-1] if named else max("\t,;|", key=lambda mark: sum(mark in row for row in sample))
    # An export may have a title above its header, or a row that groups the columns.
    above_data = takewhile(lambda line: not _is_data(_cells(line, delimiter)), rows[:_MOST_TITLE_ROWS])
    candidates = [(line, place + 1) for place, line in enumerate(above_data)]
    for line, first_row in (*candidates[:1], *((line, 0) for line in reversed(comments[-50:])), *candidates[1:]):
        cells = _cells(line, delimiter)
        header = list(map(_plain, cells))
        fits = first_row == 1 or 1 < len(cells) <= len(_cells(rows[min(first_row, len(rows) - 1)], delimiter)) + 1
        is_named = _value_keys(header) and (len(cells) > 1 or re.fullmatch(r"\"?[\w ]+\"?", line))
        if fits and is_named and not _is_data(cells):
            records = (dict(zip(header, cells, strict=False)) for cells in _rows(rows[first_row:], delimiter))
            return (each for record in records for each in _from_record(record, _value_keys(header)))
    if delimiter == "," and all("," in row and "#" not in row for row in sample):
        return (each for cells in _rows(rows, delimiter) for each in _from_cells(cells))
    return None


def _is_data(cells: list[str]) -> bool:
    return any(recognise(cell) for cell in cells if not cell.startswith("meta."))


def _from_cells(cells: list[str]) -> list[Listed]:
    return _from_words(cells if any(map(recognise, cells)) else " ".join(cells).split())


def _cells(line: str, delimiter: str) -> list[str]:
    return next(_rows([line], delimiter), [])


def _rows(lines: list[str], delimiter: str) -> Iterator[list[str]]:
    quoting = csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL
    # A cell may go on in the next line.
    ended = (line + "\n" for line in lines)
    try:
        for cells in csv.reader(ended, delimiter=delimiter, skipinitialspace=True, quoting=quoting):  # type: ignore[arg-type]
            yield [cell.strip(' "') for cell in cells]
    except csv.Error as error:
        raise InputError(f"its CSV is damaged ({error})") from None


def _plain(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name[:100].lower())


def _value_keys(names: list[str]) -> list[str]:
    return [name for name in _INDICATOR if name in names][:1] or list(filter(_TYPED.fullmatch, names))


def _first(record: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    return next((record[name] for name in names if record.get(name) not in (None, "", "-")), "")


def _from_record(record: Mapping[str, Any], keys: list[str]) -> Iterator[Listed]:
    """A table's row, a MISP attribute or any other JSON object."""
    kind, skipped = str(_first(record, _TYPE)).lower().removeprefix("intel::"), None
    if keys[0] in _INDICATOR and _UNSEEN_TYPE.search(kind):
        skipped = OTHER_KIND
    elif str(record.get("toids")).lower() in ("false", "0") or str(record.get("deleted")).lower() in ("true", "1"):
        skipped = WITHDRAWN
    values = [record[key].strip() for key in keys if isinstance(record.get(key), str) and record[key] not in ("", "-")]
    for value in values or [""]:
        # MISP joins two values with a bar, as in ip-dst|port and domain|ip.
        for part in value.split("|")[: 1 if kind.endswith("port") else 2] if "|" in kind else [value]:
            yield Listed(part, str(_first(record, _NOTE)), _first(record, _EXPIRY), skipped)


def _from_json(text: str) -> Iterator[Listed]:
    try:
        try:
            documents = [json.loads(text)]
        except json.JSONDecodeError:
            documents = [json.loads(line) for line in text.splitlines() if line.strip()]
    except (ValueError, RecursionError):
        raise InputError("its JSON is damaged or cut short") from None
    waiting: list[tuple[Any, str, bool]] = [(document, "", True) for document in reversed(documents)]
    indicators: dict[str, dict[str, Any]] = {}
    observables: list[Listed] = []
    while waiting:
        node, about, is_bare = waiting.pop()
        if isinstance(node, str) and is_bare:
            yield Listed(node.strip())
        elif isinstance(node, list):
            waiting += [(each, about, is_bare) for each in reversed(node)]
        elif isinstance(node, dict):
            record = {_plain(name): value for name, value in node.items()}
            if record.get("type") == "indicator" and "pattern" in record:
                # A bundle may hold several versions of one indicator, and only the latest counts.
                name = str(record.get("id", len(indicators)))
                indicators[name] = max(record, indicators.get(name, record), key=lambda it: str(it.get("modified")))
            elif "--" in str(record.get("id")) and record.get("type") != "bundle":
                observables += [Listed(str(record.get("value")))] if record.get("type") in _OBSERVABLES else []
            elif keys := _value_keys([name for name, value in record.items() if isinstance(value, str)]):
                yield from (each._replace(note=each.note or about) for each in _from_record(record, keys))
            elif not record.get("deleted"):
                about = str(record.get("info", about))
                parts = ((name, part) for name, part in reversed(record.items()) if isinstance(part, list | dict))
                waiting += [(part, about, _holds_indicators(name)) for name, part in parts if name not in _CONTEXT]
    # Beside indicators, STIX's observables are context, such as the victim.
    yield from (each for record in indicators.values() for each in _from_stix(record)) if indicators else observables


def _holds_indicators(name: str) -> bool:
    return bool(name == "list" or _value_keys([name, name.removesuffix("s"), name.removesuffix("es")]))


def _from_stix(indicator: Mapping[str, Any]) -> list[Listed]:
    if indicator.get("revoked") or indicator.get("indicatortypes") == ["benign"]:
        return [Listed("", skipped=WITHDRAWN)]
    pattern = str(indicator["pattern"]) if indicator.get("patterntype", "stix") == "stix" else ""
    note, expires = str(_first(indicator, ("name", "description"))), indicator.get("validuntil")
    has_server = "dst_ref.value" in pattern
    found = [
        Listed(re.sub(r"\\(.)", r"\1", value), note, expires)
        for match in islice(_COMPARISON.finditer(pattern), 10_000)
        if _SEEN_PROPERTY.fullmatch(f"{match[1]}:{match[2]}") and not (has_server and "src_ref" in match[2])
        for value in re.findall(_QUOTED, match[3])
    ]
    return found or [Listed("", skipped=OTHER_KIND)]
