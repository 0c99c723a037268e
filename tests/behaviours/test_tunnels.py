"""Tunnels in DNS and ICMP, and what only looks like them."""

import numpy as np
import pytest

from tests.behaviours.simulated import dns, pings
from tests.behaviours.traffic import scored_as_file, scored_live

HOST = "10.0.0.5"


def live(table, said=None):
    return scored_live(table, said, steps=12)


DRIVERS = pytest.mark.parametrize("run", [scored_as_file, live])


def simulated(traffic, host=HOST, seed=0):
    return traffic(np.random.default_rng(seed), host, 120)


@DRIVERS
@pytest.mark.parametrize("tool", dns.TUNNELS)
def test_a_dns_tunnel_is_one_incident_that_names_both_ends(run, tool):
    (incident,) = run(*simulated(dns.TUNNELS[tool])).incidents
    assert (incident.family, incident.sources) == ("DNS tunnel", [HOST])
    assert incident.severity in ("medium", "high")
    ends = ([dns.OUTSIDE], []) if "direct" in tool else ([dns.RESOLVER], [dns.ZONE])
    assert incident.targets == ends[0] and set(ends[1]) <= set(incident.domains)


@DRIVERS
def test_the_resolver_that_forwards_a_tunnel_is_not_blamed(run):
    (incident,) = run(*dns.forwarded(simulated(dns.TUNNELS["idle dnscat2"]))).incidents
    assert incident.sources == [HOST]
    assert (
        f"{HOST} asked for 9 new names under {dns.ZONE} (TXT, MX, CNAME), which held 162 characters"
        in incident.evidence
    )


@DRIVERS
def test_made_up_names_that_every_host_asks_for_are_no_tunnel(run):
    agents = (simulated(dns.TUNNELS["idle dnscat2"], f"10.0.1.{number}", number) for number in range(1, 30))
    assert run(*dns.both(*agents)).incidents == []


def encoded_lookups(domain, count=60, seconds=120, **given):
    rng = np.random.default_rng(0)
    names = [f"{dns.text(rng, dns.BASE32, 55)}.t.{domain}" for _ in range(count)]
    return dns.lookups(rng, HOST, seconds, names, **{"operation": "TXT", "status": "NOERROR"} | given)


def browsing(server):
    return dns.lookups(np.random.default_rng(1), HOST, 1, ["www.wikipedia.org"], server, answer="203.0.113.9")


@DRIVERS
@pytest.mark.parametrize(
    "traffic",
    [
        lambda: encoded_lookups("sophosxl.net"),
        lambda: encoded_lookups("sophosxl.net", 1200, 7200),
        lambda: encoded_lookups("mcafee.com", 1200, operation="A", answer="127.129.0.128"),
        lambda: dns.both(browsing(dns.OUTSIDE), encoded_lookups("sophosxl.net", server=dns.OUTSIDE)),
    ],
    ids=["text", "all day", "a scan of the disk", "at a provider's resolver"],
)
def test_an_antivirus_that_sends_data_to_its_vendor_is_no_tunnel(run, traffic):
    assert run(*traffic()).incidents == []


@DRIVERS
@pytest.mark.parametrize(
    ("domain", "given"),
    [
        ("cloudns.net", {"count": 8, "operation": "A", "status": "NXDOMAIN"}),
        ("duckdns.org", {}),
        ("amazonaws.com", {}),
        ("mcafee.com", {"server": dns.OUTSIDE}),
        ("mcafee.com", {"operation": "MX"}),
        ("mcafee.com", {"count": 1200}),
    ],
)
def test_a_popular_domain_does_not_hide_a_tunnel(run, domain, given):
    assert [incident.family for incident in run(*encoded_lookups(domain, **given)).incidents] == ["DNS tunnel"]


@DRIVERS
@pytest.mark.parametrize("twin", [*dns.TWINS, *pings.TWINS])
def test_innocent_lookups_and_pings_raise_nothing(run, twin):
    assert [incident.evidence for incident in run(*simulated(twin)).incidents] == []


@DRIVERS
@pytest.mark.parametrize("tool", pings.TUNNELS)
def test_an_icmp_tunnel_is_one_incident_that_names_both_ends(run, tool):
    (incident,) = run(*simulated(tool)).incidents
    assert (incident.family, incident.sources, incident.targets) == ("ICMP tunnel", [HOST], [pings.FAR_END])
    assert incident.severity in ("medium", "high") and incident.flows


@DRIVERS
def test_flows_alone_show_an_icmp_tunnel_by_its_sizes(run):
    (incident,) = run(simulated(pings.tcp_in_echoes)[0]).incidents
    assert (incident.family, incident.sources) == ("ICMP tunnel", [HOST])
    assert "60 requests averaged" in incident.evidence
