"""Incidents' domains and indicators in searches, suppressions and exports."""

import csv
import io

import pytest

from tests.integrations import rules
from tests.integrations.site import HOSTILE, Api
from tests.serving import make_app, signed_in
from tests.triage.stock import assessed, listed, states, stock_found, stored

A, B, C, D = "10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.0.4"
ENTRY = "evil[.]example"


def fill(app):
    stock_found(
        app,
        assessed(A, indicators=[ENTRY], rows=range(5), next_step="Isolate it."),
        assessed(B, domains=["a.evil.example", "b_c.notevil.example"]),
        assessed(C, domains=["notevil.example", f"{HOSTILE}.example"], indicators=[HOSTILE]),
        assessed(D, family="host sweep", fully_named=False),
    )


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    fill(app := make_app(tmp_path_factory.mktemp("domains") / "data"))
    return app, signed_in(app, "admin", "ada")


@pytest.mark.parametrize(
    ("search", "found"),
    [
        ({"q": "EVIL.example."}, [A, B, D]),
        ({"q": "c2.evil[.]example"}, [A, D]),
        ({"q": "*.notevil.example"}, [B]),
        ({"q": "notev"}, [B, C]),
        ({"q": "calc"}, [C]),
        ({"domain": "c*.example"}, [A, D]),
        ({"domain": "b_c.notevil.example"}, [B]),
        ({"domain": "c_.evil.example"}, []),
        ({"domain": "vil.example"}, []),
    ],
)
def test_the_queue_finds_domains_with_their_subdomains_and_by_wildcard(filled, search, found):
    assert sorted(listed(filled[1], **search)) == found


def test_names_from_the_network_stay_text(filled):
    app, ada = filled
    for path in ("/triage", f"/incidents/{stored(app)[C].id}", f"/suppressions/new?incident={stored(app)[C].id}"):
        assert "<img src=x" not in ada.get(path).text


def test_flows_show_their_service_and_name(filled):
    app, ada = filled
    incident = stored(app)[A]
    table = ada.get(f"/incidents/{incident.id}").text.partition('id="flows"')[2]
    assert table.count(">tls<") == table.count(">c2.evil.example<") == 5
    assert "c2.evil.example" in ada.get(f"/runs/{incident.run_id}/flows/19").text


def test_every_format_carries_domains_and_indicators(filled):
    def exported(form, host):
        text = filled[1].get("/export", query_string={"format": form, "address": host}).text
        return next(csv.DictReader(io.StringIO(text, newline=""))) if form == "csv" else rules.RULES[form](text[:-1])

    domains = ["c2.evil.example", "evil.example"]
    table, eve, ecs, ocsf, cef = (exported(form, A) for form in ("csv", "eve", "ecs", "ocsf", "cef"))
    assert (table["domains"].split(), table["indicators"]) == (domains, ENTRY)
    assert (eve["alert"]["metadata"], eve["tls"]) == ({"domain": domains, "indicator": [ENTRY]}, {"sni": domains[0]})
    assert (ecs["related.hosts"], ecs["threat.enrichments"]) == (domains, [{"indicator": {"name": ENTRY}}])
    assert [each["value"] for each in ocsf["observables"] + ocsf["osint"]] == [*domains, ENTRY]
    assert (cef["FlowglassDomains"].split(), cef["FlowglassIndicators"]) == (domains, ENTRY)
    assert ecs["destination.domain"] == cef["dhost"] == ocsf["evidences"][0]["dst_endpoint"]["domain"] == domains[0]
    assert all(exported(form, C) for form in rules.RULES)


@pytest.mark.parametrize("domain", ["evil.example", "c2.evil.example", "*.evil.example"])
def test_a_domain_hides_only_the_incidents_that_lie_wholly_in_it(app, domain):
    fill(app)
    Api(app, "admin", "root")("POST", "/suppressions", {"domain": domain, "reason": "Ours"})
    assert states(app) == {A: "suppressed", B: "open", C: "open", D: "open"}


def test_suppressing_an_incident_proposes_its_domain_in_place_of_its_target(filled):
    app, ada = filled
    named, swept = (ada.get(f"/suppressions/new?incident={stored(app)[host].id}").text for host in (A, D))
    assert 'name="domain" value="c2.evil.example"' in named and 'name="target" value=""' in named
    assert 'name="domain" value=""' in swept
