"""Which attacks are named in recordings from other people's networks, with default settings and no model.

An attack is named if one of the first five incidents has the actor among its sources, and the far end among its targets
or domains. Except for scans, guessing and floods, that incident must be medium or high. Every third recording was set
aside before any detector was written for them, and is reported apart.

    python -m benchmarks.field [--part development] [--show] [NAME...]
"""

import argparse
import csv
import hashlib
import os
from collections import Counter, defaultdict
from pathlib import Path

from ml.pipeline.files import Scoring

FIELD = Path(os.environ.get("FLOWGLASS_REFERENCE_DATA", Path(__file__).parents[2] / "shared" / "data")) / "field"
PARTS = ("development", "set aside")
NOISY = ("scan", "guessing", "flood")


def recordings():
    with (FIELD / "cases.tsv").open() as file:
        cases = list(csv.DictReader(file, delimiter="\t"))
    cases.sort(key=lambda case: (case["kind"], case["fair"], hashlib.sha256(case["name"].encode()).hexdigest()))
    return [case | {"part": PARTS[place % 3 == 2]} for place, case in enumerate(cases)]


def scored(case):
    scoring = Scoring([FIELD / case["name"]], slim=True)
    for _ in scoring:
        pass
    return scoring


def is_named(case, incidents):
    actors, others = set(case["actor"].split()), set(case["other"].split())
    return any(
        (not actors or actors & set(incident.sources))
        and (not others or others & {*incident.targets, *incident.domains})
        and (case["kind"] in NOISY or incident.severity != "low")
        for incident in incidents[:5]
    )


def false_incidents(case, incidents):
    """Where a recording faces the internet, scans and guessing from outside are real."""
    home = case["home"].partition("/")[0]
    return [each for each in incidents if not (case["inbound_noise"] and home in each.targets)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="Only recordings whose names begin with one of these.")
    parser.add_argument("--part", choices=PARTS, help="Only this part.")
    parser.add_argument("--show", action="store_true", help="List each recording's first incidents and leads.")
    options = parser.parse_args()
    totals = defaultdict(Counter)
    for case in recordings():
        if options.part not in (None, case["part"]) or not case["name"].startswith(tuple(options.names) or ""):
            continue
        scoring = scored(case)
        if case["kind"] == "benign":
            shown = false_incidents(case, scoring.incidents)
            above = sum(incident.severity != "low" for incident in shown)
            totals["benign"].update({(case["part"], "all"): 1, (case["part"], "false"): len(shown)})
            totals["benign"][case["part"], "above low"] += above
            outcome = f"{len(shown)} false"
        else:
            shown, named = scoring.incidents[:5], is_named(case, scoring.incidents)
            for row in (case["kind"], "all fair attacks") if case["fair"] == "yes" else ("not fair",):
                totals[row].update({(case["part"], "all"): 1, (case["part"], "named"): int(named)})
            outcome = ("named" if named else "MISSED") + " (not fair)" * (case["fair"] != "yes")
        if options.show:
            print(f"{case['name']}: {outcome}; {len(scoring.incidents)} incidents, {len(scoring.leads)} leads")
            for each in [*shown, *scoring.leads[:3]]:
                print(f"    {'lead' if each.lead else each.severity}: {each.title}. {each.evidence}")

    print("| Kind | Development | Set aside |\n|---|---|---|")
    for row in sorted(totals, key=lambda row: (row in ("all fair attacks", "not fair", "benign"), row)):
        counts = totals[row]
        cells = [
            f"{counts[part, 'false']} incidents in {counts[part, 'all']}, {counts[part, 'above low']} above low"
            if row == "benign"
            else f"{counts[part, 'named']} of {counts[part, 'all']}"
            for part in PARTS
        ]
        print(f"| {row} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
