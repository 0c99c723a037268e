from typing import Any

import sqlalchemy as sa
from flask import Blueprint, flash, redirect, render_template, request, url_for

from app import forms
from app.accounts.access import ADMIN, ANALYST, VIEWER, allow, who
from app.charts import activity
from app.dashboard.summary import busiest_hosts
from app.hosts import home, inventory
from app.hosts.profile import TOP, profile_of
from app.store.database import db
from app.store.tables import Host
from app.triage.search import Search

pages = Blueprint("hosts", __name__, url_prefix="/hosts")
pages.add_app_template_global(home.is_home)
SHOWN_INCIDENTS = 20


@pages.get("")
@allow(VIEWER)
def index() -> Any:
    if sought := request.args.get("find", "").strip():
        named = db.session.scalar(sa.select(Host.address).where(Host.name.icontains(sought, autoescape=True)).limit(1))
        return redirect(url_for(".show", address=inventory.spelled(named or sought)))
    busiest = {side: busiest_hosts(Search(), side, TOP) for side in ("source", "target")}
    return render_template(
        "hosts/index.html",
        busiest=busiest,
        names=inventory.names_of(address for hosts in busiest.values() for address in hosts),
        page=db.paginate(sa.select(Host).order_by(Host.name, Host.address), per_page=forms.PAGE_SIZE, error_out=False),
        home=home.home_networks(),
        options=home.HomeNetworks,
    )


@pages.post("")
@allow(ADMIN)
def set_home() -> Any:
    home.set_home_networks(forms.options_from_form(home.HomeNetworks), who())
    flash("Saved the home networks.", "success")
    return redirect(url_for(".index"))


@pages.get("/<path:address>")
@allow(VIEWER)
def show(address: str) -> str:
    address = inventory.spelled(address)
    incidents, total = inventory.incidents_of(address, SHOWN_INCIDENTS)
    host = inventory.host_at(address)
    return render_template(
        "hosts/show.html", host=host, incidents=incidents, total=total, options=inventory.HostOptions
    )


@pages.get("/traffic/<path:address>")
@allow(VIEWER)
def traffic(address: str) -> str:
    profile = profile_of(inventory.spelled(address))
    return render_template(
        "hosts/traffic.html",
        address=address,
        profile=profile,
        names=inventory.names_of(peer.address for peer in profile.peers),
        timeline=profile.timeline and activity.timeline(profile.timeline, profile.step, 240),
    )


@pages.post("/<path:address>")
@allow(ANALYST)
def describe(address: str) -> Any:
    inventory.describe_host(address, forms.options_from_form(inventory.HostOptions), who())
    flash("Saved. Its incidents' severity follows its criticality.", "success")
    return redirect(url_for(".show", address=address))
