"""How fast the pages answer with a million alerting flows in 50,000 queued incidents, and a million leads.

    python -m benchmarks.triage FOLDER

The synthetic store is made in FOLDER once, and used again. Pages are asked of a real `flowglass serve`, each time
with other values. The dashboard is timed in Chromium, from navigation until its chart is drawn.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import sqlalchemy as sa
from flask import Flask

from app.store.daily_budget import set_daily_budget
from app.store.database import db
from app.store.incidents import save_incidents
from app.store.tables import CaseMember, Incident, IncidentDomain, IncidentHost, Run
from tests.behaviours.traffic import T0, flows, hosts
from tests.serving import PASSWORD, make_app, new_browser, serving, signed_in
from tests.triage.stock import DAY, assessed, community_id, stock

INCIDENTS, FLOWS, FLOOD = 50_000, 1_000_000, 250_015
SOURCES, TARGETS = 10_000, 2_000
LEADS, DISTINCT_LEADS = 1_000_000, 5_000
REQUESTS = 100


def traffic(random: np.random.Generator) -> list[pa.Table]:
    """One flood from forged addresses, and small attacks over thirty days. Flows of both lie among each other."""
    small = np.arange(INCIDENTS - 1).repeat((FLOWS - FLOOD) // (INCIDENTS - 1))
    # A source's attacks are days apart, so each is an incident.
    at = (small // SOURCES * 6 + random.uniform(0, 5, INCIDENTS)[small]) * DAY + random.uniform(0, 600, len(small))
    attacks = flows(
        at,
        hosts("100.1", small % SOURCES),
        hosts("10.0", random.integers(0, TARGETS, INCIDENTS)[small]),
        random.choice([22, 80, 443, 445, 3389, *range(8000, 8050)], INCIDENTS)[small],
        label=random.choice(["Scan", "Guess", "Injection"], INCIDENTS)[small],
        src_bytes=random.integers(200, 90_000, len(small)),
    )
    forged = hosts("23", np.arange(FLOOD) * 7)
    return [attacks, flows(10 * DAY + np.arange(FLOOD) / 50, forged, "10.9.9.9", 80, label="Flood")]


def add_leads(app: Flask, run_id: int, random: np.random.Generator) -> None:
    """A tenth of them are on one host. A few are stored as a sensor's are, and SQL copies those for speed."""
    sources = hosts("10.0", random.integers(0, TARGETS, DISTINCT_LEADS) * (np.arange(DISTINCT_LEADS) % 10 > 0))
    leads = []
    for number, source in enumerate(sources):
        seen = datetime.fromtimestamp(T0 + random.uniform(0, 30 * DAY), UTC)
        lead = assessed(source, "lead", [f"site{number}.example"], key=f"lead {number}")
        leads.append(replace(lead, first_seen=seen, last_seen=seen))
    with app.app_context():
        save_incidents(db.session.get_one(Run, run_id), leads, growing=True)
        first = db.session.scalar(sa.select(sa.func.min(Incident.id)).where(Incident.lead))
        for shift in range(DISTINCT_LEADS, LEADS, DISTINCT_LEADS):
            for number in (Incident.id, IncidentHost.incident_id, IncidentDomain.incident_id, CaseMember.incident_id):
                columns = dict(number.table.c) | {number.key: number + shift}
                if "key" in columns:
                    columns["key"] += f" {shift}"
                copies = sa.select(*columns.values()).where(number.between(first, first + DISTINCT_LEADS - 1))
                db.session.execute(sa.insert(number.table).from_select(list(columns), copies))
        db.session.commit()


def largest_case(app: Flask) -> int:
    with app.app_context():
        sizes = sa.select(CaseMember.case_id).group_by(CaseMember.case_id).order_by(sa.func.count().desc())
        return db.session.scalars(sizes.limit(1)).one()


def report(name: str, ask: Callable[[], object], times: int = REQUESTS) -> None:
    ask()
    taken = []
    for _ in range(times):
        began = time.perf_counter()
        ask()
        taken.append(1000 * (time.perf_counter() - began))
    print(
        f"{name:32} median {np.median(taken):5.0f} ms   95th percentile {np.percentile(taken, 95):5.0f} ms", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--requests", type=int, default=REQUESTS)
    arguments = parser.parse_args()
    folder, random = arguments.folder.resolve(), np.random.default_rng(0)
    if not folder.exists():
        app = make_app(folder)
        signed_in(app, "admin", "ada")
        with app.app_context():
            set_daily_budget(None, "ada")
        add_leads(app, stock(app, *traffic(random)), random)
    largest = largest_case(make_app(folder))

    def below(limit: int) -> int:
        return int(random.integers(limit))

    addresses: dict[str, Callable[[], str]] = {
        "The queue": lambda: "/triage",
        "A deep page of it": lambda: f"/triage?page={1 + below(1000)}",
        "Sorted by time": lambda: f"/triage?sort=last_seen&page={1 + below(20)}",
        "Search: address": lambda: f"/triage?q={hosts('10.0', [below(TARGETS)])[0]}",
        "Search: CIDR": lambda: f"/triage?q=100.1.{below(40)}.0/{random.choice([8, 20, 24])}",
        "Search: a CIDR with every lead": lambda: "/triage?q=10.0.0.0/8",
        "Search: port": lambda: f"/triage?q={8000 + below(50)}",
        "Search: Community ID": lambda: f"/triage?q={quote(community_id(below(FLOWS)))}",
        "Search: words": lambda: f"/triage?q=Guess from 100.1.{below(40)}.",
        "Search: family and time": lambda: f"/triage?family=Scan&since=2025-06-{16 + below(14)}T00:00",
        "An incident": lambda: f"/incidents/{1 + below(INCIDENTS)}",
        "The flood's incident": lambda: "/incidents/1",
        "The leads": lambda: "/triage?state=lead",
        "The list of cases": lambda: f"/cases?page={1 + below(20)}",
        "Cases: search by address": lambda: f"/cases?q={hosts('10.0', [below(TARGETS)])[0]}",
        "A case": lambda: f"/cases/{1 + below(TARGETS)}",
        "The largest case": lambda: f"/cases/{largest}",
    }
    with serving(folder) as server, new_browser() as browser:
        page = browser.new_page(base_url=server.url, viewport={"width": 1440, "height": 900})
        page.goto("/sign-in?next=/triage")
        page.get_by_label("Name").fill("ada")
        page.get_by_label("Password").fill(PASSWORD)
        page.keyboard.press("Enter")
        print(page.locator("#counts > span").inner_text())
        page.goto("about:blank")

        def fetch(address: str) -> None:
            assert page.request.get(address).ok, address

        def draw() -> None:
            page.goto("/", wait_until="commit")
            page.wait_for_function("() => document.querySelector('#figures .point path')", polling=10)

        for name, address in addresses.items():
            report(name, lambda address=address: fetch(address()), arguments.requests)
        report("The dashboard, drawn", draw, arguments.requests // 5)


if __name__ == "__main__":
    main()
