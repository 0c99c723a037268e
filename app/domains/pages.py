from flask import Blueprint, abort, render_template

from app.accounts.access import VIEWER, allow
from app.domains.profile import domain_profile, incidents_of_domain
from app.search.pages import is_domain
from app.search.terms import term_of
from app.store.hosts import names_of
from app.web.row_limit import with_row_limit
from ml.detection.domain_names import registered_domain

pages = Blueprint("domains", __name__, url_prefix="/domains")


def domain_or_404(text: str) -> str:
    """Any domain has a page, however it is spelled."""
    name = term_of(text).text
    return name if is_domain(name) else abort(404, "That is no domain.")


@pages.get("/<name>")
@allow(VIEWER)
def show(name: str) -> str:
    name = domain_or_404(name)
    return render_template(
        "domains/show.html", name=name, parent=registered_domain(name), incidents=incidents_of_domain(name)
    )


@pages.get("/<name>/traffic")
@allow(VIEWER)
@with_row_limit
def traffic(name: str) -> str:
    profile = domain_profile(name := domain_or_404(name))
    hosts = names_of(fact.value for fact in profile.clients + profile.addresses)
    return render_template("domains/traffic.html", name=name, profile=profile, hosts=hosts)
