"""False incidents in a simulated week of a 500-host office, and quiet attackers in three days of it.

Each is scored with default settings and no model, with events and from flows alone.

    python -m benchmarks.office [--only week|attackers] [--seed N] [--show]
"""

import argparse
from collections import Counter

import numpy as np

from ml.pipeline.files import Scoring
from tests.behaviours.ordinary import DAY
from tests.behaviours.simulated import guessing
from tests.behaviours.simulated.command_and_control import QUIET, SERVER
from tests.behaviours.simulated.office import DESKS, SERVERS, combined, https, office, speaking
from tests.behaviours.traffic import REFUSED, UNANSWERED, Stream, changed, flows, hosts

INPUTS = ("With events", "Flows alone")


def quiet_attackers(rng, seconds):
    """Each one's name, the family that must report it, its own flows, and all that it adds to the office."""
    for place, (name, make) in enumerate(QUIET.items()):
        table = make(rng, DESKS[300 + 6 * place :], seconds)
        servers = [server.replace(SERVER[:10], f"198.18.{place}") for server in table["dst_ip"].to_pylist()]
        table = changed(table, dst_ip=servers)
        parts = speaking(table, "unknown") if "53" in name else https(table, f"cdn.quiet-{place}.example")
        yield f"Beacon: {name}", "beaconing", table, list(parts)
    slow, slower = np.arange(0, seconds, 300), np.arange(0, seconds, 900)
    ports, sources = rng.permutation(1024) + 1, hosts("203.0.114", np.arange(1000) % 100 + 1)
    for name, table in {
        "A scan at a port in 15 minutes": flows(slower, "203.0.113.71", SERVERS[30], ports[: len(slower)], **REFUSED),
        "A sweep at a host in 5 minutes": flows(
            slow, DESKS[350], hosts("10.1", np.arange(len(slow))), 445, **UNANSWERED
        ),
        "A scan shared by 100 sources": flows(
            rng.uniform(0, seconds, 1000), sources, SERVERS[31], ports[:1000], **REFUSED
        ),
    }.items():
        yield name, "sweep" if "sweep" in name else "scan", table, [(table, None)]
    for name, (table, said) in {
        "Two guesses on each of 200 hosts": guessing.two_on_each_host(rng, DESKS[351], seconds),
        "300 sources with three guesses each": guessing.three_from_each_source(rng, SERVERS[32], seconds),
        "A guess every 15 minutes": guessing.every_quarter_hour(rng, "203.0.113.72", seconds),
    }.items():
        yield name, "guessing", table, [(table, said)]


def scored(table, said):
    """The scoring with events, and that of flows alone."""
    for own in (said, None):
        scoring = Scoring(Stream(table, events=own), slim=True)
        for _ in scoring:
            pass
        yield scoring


def print_table(heading, rows):
    print(f"\n| {heading} | {' | '.join(INPUTS)} |\n|---|---|---|")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(map(str, cells))} |", flush=True)


def week(seed, show):
    table, said = office(seed, 7)
    print(f"{len(table):,} flows and {len(said):,} events")
    runs = list(scored(table, said))
    counts = [Counter(incident.family for incident in run.incidents) for run in runs]
    rows = {family: [each[family] for each in counts] for family in sorted(set().union(*counts))}
    rows["All"] = [len(run.incidents) for run in runs]
    rows["A day"] = [f"{len(run.incidents) / 7:.1f}" for run in runs]
    rows["Leads"] = [len(run.leads) for run in runs]
    print_table("False incidents in a week", rows)
    for name, run in zip(INPUTS, runs if show else (), strict=False):
        print(f"\n{name}:", *(f"{each.severity}: {each.title}. {each.evidence}" for each in run.incidents), sep="\n  ")


def attackers(seed):
    quiet = list(quiet_attackers(np.random.default_rng(seed), 3 * DAY))
    runs = list(scored(*combined([office(seed, 3), *(part for *_, parts in quiet for part in parts)])))
    print_table(
        "Quiet attacker", {name: [_outcome(family, table, run) for run in runs] for name, family, table, _ in quiet}
    )


def _outcome(family, table, scoring):
    sources, targets = (set(table[side].to_pylist()) for side in ("src_ip", "dst_ip"))
    for incident in scoring.incidents:
        if family in incident.family and sources & {*incident.sources} and targets & {*incident.targets}:
            return f"found, {incident.severity}"
    return "MISSED"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=("week", "attackers"), help="Only this table.")
    parser.add_argument("--seed", type=int, default=0, help="Another draw of the same office.")
    parser.add_argument("--show", action="store_true", help="List the false incidents.")
    options = parser.parse_args()
    if options.only != "attackers":
        week(options.seed, options.show)
    if options.only != "week":
        attackers(options.seed)


if __name__ == "__main__":
    main()
