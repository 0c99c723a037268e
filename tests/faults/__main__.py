"""The fault drill: `make faults`. It needs root, to mount the small disk that it fills."""

import argparse
import logging
import os
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa

from app.store.tables import Incident, Job
from tests.faults import reckoning
from tests.faults.faults import KINDS, Faults
from tests.faults.site import new_site, wait_for
from tests.faults.users import LOOKUPS, Accepted, Caller, Refused, Users, webhook
from tests.setups import Absent
from tests.synthetic import cicids_frame

CLIENTS = 50
CHANGES_EACH = 3
INCIDENTS = 25


def drill(setup, folder, kills, seed):
    """What was done, and what went wrong."""
    accepted, counts, found = Accepted(), Counter(), []
    with new_site(setup, folder) as site, webhook(accepted) as address:
        users, faults = Users(site, accepted, seed), Faults(site, random.Random(seed))
        try:
            wait_for(site, "the web server", site.is_serving)
            call = Caller(site, accepted)
            call("POST", "/destinations", json={"name": "drill", "kind": "webhook", "address": address})
            users.push(call)
            users.labelled = call.upload("labelled", {"flows.csv": cicids_frame(600).to_csv(index=False).encode()})
            for _ in range(INCIDENTS):
                users.write_log(call)
                users.finish_log()
            with users.busy(write_log=1):
                found += crowd(site, accepted, users, seed, counts)
            say(f"{setup}: {CLIENTS} clients made {counts['crowd']} changes")
            if kills:
                with users.busy(write_log=2, upload=2, train=5, triage=0.5, repeat=3, list_threats=3, work_cases=2):
                    faults.strike(kills)
                say(f"{setup}: the faults are over")
            with suppress(TimeoutError):
                wait_for(site, "the work to end", lambda: not reckoning.unfinished(site, accepted))
            found += [f"{number} {name} never ended" for name, number in reckoning.unfinished(site, accepted).items()]
        except (TimeoutError, Refused) as error:
            found.append(f"the drill broke off: {error}")
        if not site.is_serving(60):
            found.append("the web server did not come back")
        found += [f"{name} did not stop cleanly" for name in site.stop()]
        found += reckoning.problems(site, accepted)
        found += [f"{accepted.answers[500]} requests were answered with 500"] * bool(accepted.answers[500])
        counts.update(
            uploads=len(accepted.uploads),
            jobs=len(site.all(sa.select(Job.id))),
            interrupted=len(site.all(sa.select(Job.id).where(Job.attempt > 1))),
            verdicts=len(accepted.changes),
            incidents=len(site.all(sa.select(Incident.id))),
            deliveries=len(dict(accepted.received)),
            flows=accepted.lines,
            events=LOOKUPS * len(accepted.callers),
            lists=len(accepted.lists),
            listed=len(site.all(sa.select(Incident.id).filter_by(family=reckoning.LISTED))),
            case_changes=len(accepted.case_notes) + len(accepted.merges),
            repeats=accepted.repeats,
        )
        if site.ended_alone:
            say(f"{setup}: ended by themselves and were started again: {dict(Counter(site.ended_alone))}")
    return counts + faults.counts, found


def crowd(site, accepted, users, seed, counts):
    """Fifty analysts change the same incidents at once, beside the sensor and a training job, with nothing broken."""
    tokens = [site.new_token(f"analyst{number}", "analyst") for number in range(CLIENTS)]
    ready = sa.select(Job.id).filter_by(kind="read", state="done")
    wait_for(site, "incidents", lambda: len(site.all(sa.select(Incident.id))) >= INCIDENTS and site.all(ready))
    incidents = [number for (number,) in site.all(sa.select(Incident.id))]

    def analyst(number):
        """Told that a colleague was quicker, an analyst reads again."""
        call, chance, made = Caller(site, accepted, tokens[number]), random.Random(f"{seed} {number}"), 0
        while made < CHANGES_EACH and not errors():
            with suppress(Refused):
                call.triage(chance, incidents)
                made += 1
        return made

    def errors():
        return [status for status in list(accepted.answers) if status not in (200, 201, 202, 204, 409)]

    training = Caller(site, accepted).train(users.labelled)
    wait_for(site, "training", lambda: site.all(sa.select(Job.id).where(Job.id == training, Job.state != "queued")))
    with ThreadPoolExecutor(CLIENTS) as pool:
        counts["crowd"] = sum(pool.map(analyst, range(CLIENTS)))
    counts["conflicts"] = accepted.answers[409]
    return [f"the crowd got the status {status}" for status in errors()]


def say(text):
    print(f"{time.strftime('%H:%M:%S')} {text}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50, help="on each set-up; 0 leaves only the crowd")
    parser.add_argument("--setups", nargs="+", default=["embedded", "folder"], choices=["embedded", "folder", "shared"])
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    given = parser.parse_args()
    if os.geteuid():
        parser.error("it needs root")
    # It is the drill itself that keeps the broker away.
    logging.getLogger("app.jobs.queue").setLevel(logging.ERROR)
    began, folder, total, failures = time.monotonic(), Path(tempfile.mkdtemp(prefix="flowglass-drill-")), Counter(), []
    say(f"Seed {given.seed}. Logs are in {folder}, and stay there if the drill fails.")
    for setup in given.setups:
        try:
            counts, found = drill(setup, folder / setup, given.kills, given.seed)
        except Absent as absent:
            counts, found = Counter(), [str(absent)]
        total.update(counts)
        failures += found
        for problem in found:
            say(f"{setup}: FAILED: {problem}")
    if not failures:
        shutil.rmtree(folder)
    print(
        f"{'FAILED' if failures else 'Passed'} on {' and '.join(given.setups)} in {time.monotonic() - began:.0f} s: "
        f"{sum(total[kind] for kind in KINDS)} kills ({', '.join(f'{total[kind]} {kind}' for kind in KINDS)}), "
        f"{total['database']} database restarts, {total['broker']} broker restarts, {total['disk']} full disks, "
        f"{total['repeats']} repeated messages; {total['uploads']} uploads, {total['jobs']} jobs "
        f"({total['interrupted']} interrupted), {total['verdicts']} verdicts ({total['crowd']} by {CLIENTS} clients at "
        f"once, with {total['conflicts']} conflicts), {total['flows']} sensor flows, {total['incidents']} incidents, "
        f"{total['events']} events, {total['lists']} threat lists with {total['listed']} incidents, "
        f"{total['case_changes']} changes to cases, {total['deliveries']} deliveries; {len(failures)} problems"
    )
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
