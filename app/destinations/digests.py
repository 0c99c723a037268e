"""Words incidents and notices for people: one in full, or several as a digest."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

from app.destinations.messages import Message
from app.destinations.settings import LinkSettings
from app.exports.records import ExportedIncident, Notice
from ml.correlation.incidents import SEVERITIES

MOST_LISTED = 10
LONGEST_TITLE, LONGEST_LINE = 140, 400
_NOTICE_PRIORITY = 45
"""A notice comes after signs of compromise, and before attacks from outside."""
_LOOKALIKES = str.maketrans(
    {"<": "\u2039", ">": "\u203a", "[": "(", "]": ")", "*": "\u2217", "~": "\u223c", "`": "'", "|": "¦", "@": "(at)"}
    | {"\u3002": "."}
)
_DEFANGED = (
    (r"\.(?=[^\W\d_])", "[.]"),
    (r"(?<![\d.])(\d+\.\d+\.\d+)\.(?=\d)", r"\1[.]"),
    (r":(?=//)", "[:]"),
    (r"\\(?=\\)", "\u29f5"),
    (r"&(?=#?\w+;)", "& "),
    # An underscore marks emphasis only at the edge of a word.
    (r"(?<![^\W_])_|_(?![^\W_])", "\u2017"),
)


def plain(text: str, longest: int = LONGEST_LINE) -> str:
    """One line that no chat or mail program turns into markup, a mention or a link.

    Each service escapes differently, and some cannot, so the signs are replaced and addresses are defanged.
    """
    text = "".join(each if each.isprintable() else " " for each in unicodedata.normalize("NFKC", text))
    text = " ".join(text.translate(_LOOKALIKES).split())
    for pattern, replacement in _DEFANGED:
        text = re.sub(pattern, replacement, text)
    return text if len(text) <= longest else f"{text[: longest - 1]}…"


def status(incident: ExportedIncident) -> str:
    """People hear of an incident again only when this changes, and not as its traffic goes on."""
    return f"{incident.severity}, {incident.state}" if incident.state in ("escalated", "closed") else incident.severity


def message(message_id: str, subjects: Sequence[ExportedIncident | Notice], longest: int) -> Message:
    """What needs attention comes first, and the last lines give way until title and text fit in `longest`."""
    ranked = sorted(subjects, key=lambda each: (_is_closed(each), -getattr(each, "priority", _NOTICE_PRIORITY)))
    first, groups = ranked[0], _by_case(ranked)
    if len(ranked) > 1:
        title, lines = _counted(ranked), [_case_line(group) for group in groups[:MOST_LISTED]]
        path = f"/cases/{first.case}" if len(groups) == 1 and isinstance(first, ExportedIncident) else "/cases"
    else:
        title, lines = _headline(first), _details(first)
        path = "" if isinstance(first, Notice) else f"/incidents/{first.id}"
    link = [site + path] if (site := LinkSettings().site_url.rstrip("/")) else []
    while True:
        left_out = sum(map(len, groups[len(lines) :]))
        text = "\n".join([*lines, *[f"And {left_out:,} more."] * bool(left_out), *link])
        if len(title) + len(text) <= longest or len(lines) == 1:
            return Message(message_id, _severity(ranked), text, first.time, title)
        lines.pop()


def _by_case(ranked: Sequence[ExportedIncident | Notice]) -> list[list[ExportedIncident | Notice]]:
    groups: defaultdict[int, list[ExportedIncident | Notice]] = defaultdict(list)
    for place, each in enumerate(ranked):
        groups[getattr(each, "case", None) or -1 - place].append(each)
    return list(groups.values())


def _case_line(group: Sequence[ExportedIncident | Notice]) -> str:
    """A case by its most urgent incident, and the families of the others."""
    first, *others = group
    if isinstance(first, Notice) or not first.case:
        return _headline(first)
    line = f"Case {first.case}, i{_headline(first)[1:]}"
    families = ", ".join(dict.fromkeys(each.family for each in others if isinstance(each, ExportedIncident)))
    return f"{line}; and {len(others):,} more: {plain(families, LONGEST_TITLE)}" if others else line


def _severity(subjects: Sequence[ExportedIncident | Notice]) -> str:
    return max((each.severity for each in subjects if not _is_closed(each)), key=SEVERITIES.index, default="low")


def _is_closed(about: ExportedIncident | Notice) -> bool:
    return isinstance(about, ExportedIncident) and about.state == "closed"


def _headline(about: ExportedIncident | Notice) -> str:
    if isinstance(about, Notice):
        return f"Notice: {plain(about.title, LONGEST_TITLE)}"
    return (
        f"Incident {about.id} ({status(about)}{', demo data' * about.synthetic}): {plain(about.title, LONGEST_TITLE)}"
    )


def _details(about: ExportedIncident | Notice) -> list[str]:
    """Each line starts with a label, since the start of a line is where headings and lists are marked."""
    if isinstance(about, Notice):
        return [f"Details: {plain(about.text)}"]
    facts = {
        "Why": about.reason,
        "Case": str(about.case or ""),
        "Verdict": about.verdict,
        "Next step": None if _is_closed(about) else about.next_step,
        "Domains": ", ".join(about.domains),
        "Owner": about.owner,
        "Note": about.note,
        "Seen by": about.origin,
    }
    return [f"{label}: {plain(text)}" for label, text in facts.items() if text]


def _counted(ranked: Sequence[ExportedIncident | Notice]) -> str:
    groups = Counter(
        "about Flowglass itself" if isinstance(each, Notice) else "closed" if _is_closed(each) else each.severity
        for each in ranked
    )
    noun = "updates" if "about Flowglass itself" in groups else "incidents"
    return f"Flowglass: {len(ranked):,} {noun} ({', '.join(f'{count:,} {name}' for name, count in groups.items())})"
