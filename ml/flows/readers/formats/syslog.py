"""Finds and removes the prefix that syslog puts before each message (RFC 3164 and RFC 5424)."""

import pyarrow as pa
import pyarrow.compute as pc

# Over TCP, the message's length may come first.
_PRIORITY = r"(?:\d{1,7} )?<\d{1,3}>"
_RFC_5424 = r"1 (?:\S+ ){5}(?:-|(?:\[(?:[^\]\\]|\\.)*\])+) \x{feff}?"
_TIME = (
    r"(?:[A-Z][a-z]{2} +\d\d? (?:\d{4} )?\d\d:\d\d:\d\d(?:\.\d+)?"
    r"|\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[-+]\d\d:?\d\d)?) "
)
# A bare number is the first field of a record, not a host.
_HOST = r"(?:\d*[A-Za-z_.:-][\w.:-]* )"
_PROGRAM = r"(?:[\w./-]+(?:\[\d+\])?: )"
_RFC_3164 = rf"{_TIME}{_HOST}?{_PROGRAM}?"
# A relay may put its own prefix before the sender's.
_PREFIX = rf"^(?:(?:{_PRIORITY})?{_RFC_5424}|(?:{_PRIORITY} ?)?{_RFC_3164}|{_PRIORITY}){{1,2}} *(?:@cee: ?)?"
_CERTAIN = rf"^(?:{_PRIORITY}|{_TIME}{_HOST}{_PROGRAM})"


def has_prefixes(lines: pa.Array, *, certain: bool = False) -> bool:
    """Whether most lines start as syslog's do. A table's rows may start with a time too, unless it is `certain`."""
    return bool(2 * pc.match_substring_regex(lines, _CERTAIN if certain else _PREFIX).true_count > len(lines))


def without_prefixes(lines: pa.Array) -> pa.Array:
    messages = pc.replace_substring_regex(lines, _PREFIX, "", max_replacements=1)
    # This is how rsyslog writes a tab.
    return pc.replace_substring(messages, "#011", "\t")
