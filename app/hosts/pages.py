from functools import partial
from typing import Any

import sqlalchemy as sa
from flask import Blueprint, flash, redirect, render_template, request, url_for

from app.accounts.access import ADMIN, ANALYST, VIEWER, allow, who
from app.charts import activity
from app.hosts import geoip, inventory
from app.hosts import home_networks as home
from app.hosts.identity import identity_during, identity_of
from app.hosts.profile import TOP, profile_of
from app.hosts.search import address_or_404, busiest_hosts, find_hosts
from app.hosts.timeline import TimelineQuery, timeline_of
from app.store.database import db
from app.store.detection_coverage import inferred_home, visibility_of
from app.store.hosts import names_of
from app.store.tables import Host, Incident
from app.triage.direction import is_home
from app.triage.search import Search
from app.web import concurrent_edits, forms
from app.web.formatting import zone
from app.web.row_limit import with_row_limit
from ml.flows.packed_addresses import packed

pages = Blueprint("hosts", __name__, url_prefix="/hosts")
pages.add_app_template_global(is_home)
pages.add_app_template_global(visibility_of)
pages.add_app_template_global(geoip.ownership_of)
pages.add_app_template_test(lambda text: packed(text) is not None, "ip_address")
SHOWN_INCIDENTS = 20


@pages.get("")
@allow(VIEWER)
def index() -> Any:
    if sought := request.args.get("find", "").strip():
        return _found(sought)
    busiest = {side: busiest_hosts(Search(), side, TOP) for side in ("source", "target")}
    return render_template(
        "hosts/index.html",
        busiest=busiest,
        names=names_of(address for hosts in busiest.values() for address in hosts),
        page=db.paginate(sa.select(Host).order_by(Host.name, Host.address), per_page=forms.PAGE_SIZE, error_out=False),
        home=home.home_networks(),
        options=home.HomeNetworks,
        inferred={network: f"{why} in {source.name}" for network, (why, source) in inferred_home().items()},
        databases=geoip.address_databases(),
    )


@pages.post("")
@allow(ADMIN)
def set_home() -> Any:
    home.set_home_networks(partial(concurrent_edits.merged, forms.options_from_form(home.HomeNetworks)), who())
    flash("Saved the home networks.", "success")
    return redirect(url_for(".index"))


@pages.post("/home-networks/confirm")
@allow(ADMIN)
def confirm_home() -> Any:
    posted = [] if "reject" in request.form else forms.options_from_form(home.HomeNetworks).networks
    home.confirm_home_networks(posted, who())
    flash("The home networks are set, and no more will be inferred.", "success")
    return redirect(url_for(".index", _anchor="home"))


@pages.put("/address-databases")
@allow(ADMIN)
def add_database() -> dict[str, str]:
    added = geoip.add_database(forms.receive, who())
    flash(f"Outside addresses are now looked up in {added.kind}.", "success")
    return {"next": url_for(".index")}


@pages.post("/address-databases/remove")
@allow(ADMIN)
def remove_database() -> Any:
    geoip.remove_database(request.args["kind"], who())
    return redirect(url_for(".index"))


@pages.get("/<path:address>")
@allow(VIEWER)
def show(address: str) -> str:
    address = address_or_404(address)
    incidents, total = inventory.incidents_of(address, SHOWN_INCIDENTS)
    host = inventory.host_at(address)
    return render_template(
        "hosts/show.html", host=host, incidents=incidents, total=total, options=inventory.options_of(host)
    )


@pages.get("/traffic/<path:address>")
@allow(VIEWER)
def traffic(address: str) -> str:
    profile = profile_of(inventory.canonical_address(address), zone())
    return render_template(
        "hosts/traffic.html",
        address=address,
        profile=profile,
        names=names_of(peer.address for peer in profile.peers + profile.peers_by_bytes),
        timeline=profile.timeline and activity.timeline(profile.timeline, profile.step, 240),
    )


@pages.get("/identity/<path:address>")
@allow(VIEWER)
@with_row_limit
def identity(address: str) -> str:
    return render_template("hosts/identity.html", identity=identity_of([inventory.canonical_address(address)]))


@pages.get("/of-incident/<int:incident_id>")
@allow(VIEWER)
@with_row_limit
def of_incident(incident_id: int) -> str:
    incident = db.get_or_404(Incident, incident_id)
    return render_template("hosts/identity.html", identity=identity_during(incident), incident=incident)


@pages.get("/timeline/<path:address>")
@allow(VIEWER)
@with_row_limit
def timeline(address: str) -> str:
    found = timeline_of(
        address := inventory.canonical_address(address), query := forms.options_from_query(TimelineQuery)
    )
    page = forms.RowPages(range(len(found.entries)))
    entries = [found.entries[at] for at in page.items]
    return render_template(
        "hosts/timeline.html", address=address, query=query, timeline=found, page=page, entries=entries
    )


@pages.post("/<path:address>")
@allow(ANALYST)
def describe(address: str) -> Any:
    posted = forms.options_from_form(inventory.HostOptions)
    inventory.describe_host(address_or_404(address), partial(concurrent_edits.merged, posted), who())
    flash("Saved. Its incidents' severity follows its criticality.", "success")
    return redirect(url_for(".show", address=address))


def _found(sought: str) -> Any:
    found = find_hosts(sought)
    if len(found) == 1 and "/" not in sought:
        return redirect(url_for(".show", address=found[0]))
    page = forms.RowPages(range(len(found)))
    shown = [found[at] for at in page.items]
    return render_template("hosts/found.html", sought=sought, page=page, addresses=shown, names=names_of(shown))
