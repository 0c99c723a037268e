"""ARP spoofing, and addresses that move for good reasons. Each gives (flows, events) for some hosts and seconds."""

import numpy as np

from ml.flows.table import ARP
from tests.behaviours.simulated.guessing import joined
from tests.behaviours.traffic import DATAGRAM, events, flows

GATEWAY, SPOOFER = "10.1.0.254", "10.1.0.66"


def card(address, maker="02:00:00"):
    return ":".join([maker, *(f"{int(part):02x}" for part in address.split(".")[1:])])


def claims(at, mac, address, target, operation="reply"):
    table = flows(at, address, target, 0, **DATAGRAM | {"protocol": ARP, "src_bytes": 28, "dst_bytes": 28})
    return table, events(table, "arp", mac=mac, address=address, operation=operation)


def neighbours(rng, clients, seconds):
    """Hosts ask for their gateway every few minutes."""
    at = rng.uniform(0, seconds, int(len(clients) * seconds / 240) + 1)
    who = rng.choice(clients, len(at))
    asked = claims(at, [card(each) for each in who], who, GATEWAY, "request")
    return joined(asked, claims(at + 0.001, card(GATEWAY), GATEWAY, who))


def poisons_both_ways(rng, clients, seconds):
    at, mac = np.arange(seconds / 2, seconds, 60), card(SPOOFER)
    own = claims([at[0] - 1], mac, SPOOFER, clients[0], "request")
    return joined(own, claims(at, mac, GATEWAY, clients[0]), claims(at + 0.01, mac, clients[0], GATEWAY))


def poisons_one_way(rng, clients, seconds):
    at, mac = np.arange(seconds / 2, seconds, 60), card(SPOOFER)
    return joined(claims([at[0] - 1], mac, SPOOFER, clients[0], "request"), claims(at, mac, GATEWAY, clients[0]))


def poisons_by_announcement(rng, clients, seconds):
    at, mac = np.arange(seconds / 2, seconds, 60), card(SPOOFER)
    return joined(claims([at[0] - 1], mac, SPOOFER, clients[0], "request"), claims(at, mac, GATEWAY, GATEWAY))


def poisons_and_asks(rng, clients, seconds):
    mac = card(SPOOFER)
    return joined(claims([5], mac, "10.1.0.200", clients[0]), claims([15], mac, SPOOFER, "10.1.0.200", "request"))


def dhcp_churn(rng, clients, seconds, pool="10.1.9"):
    """Visitors take over one another's addresses within minutes, and not all of them say so."""
    parts = []
    for visit, at in enumerate(np.arange(0, seconds - 5, seconds / 12)):
        mac, address = card(f"0.0.7.{visit % 5}", f"06:00:{visit % 5:02x}"), f"{pool}.{visit % 2 + 1}"
        parts += claims([at], mac, address, GATEWAY, "request"), claims([at + 5], mac, address, GATEWAY)
    return joined(*parts)


def failover(rng, clients, seconds, shared="10.1.8.3"):
    """A cluster's address moves to the other node, which announces it, and later moves back."""
    parts = []
    for turn, node in enumerate(("10.1.8.1", "10.1.8.2", "10.1.8.1")):
        at = np.linspace(turn, turn + 0.9, 4) * seconds / 3
        parts += claims(at, card(node), node, GATEWAY, "request"), claims(at[:1], card(node), shared, shared, "request")
        parts.append(claims(at + 1, card(node), shared, rng.choice(clients, 4)))
    return joined(*parts)


def proxy_arp(rng, clients, seconds, router="10.1.7.1"):
    """A VPN server answers for its clients, one of which has just left the office."""
    at, remote = rng.uniform(0, seconds, 60), [f"10.1.7.{each % 6 + 2}" for each in range(60)]
    office = claims([seconds / 2], card("10.1.7.9", "06:00:00"), "10.1.7.9", GATEWAY, "request")
    away = claims(seconds / 2 + np.array([60, 200]), card(router), "10.1.7.9", GATEWAY)
    return joined(claims(at, card(router), remote, rng.choice(clients, 60)), office, away)


def bonded_cards(rng, clients, seconds, server="10.1.6.1"):
    """A server with two addresses shares its clients between two cards."""
    at, addresses = np.sort(rng.uniform(0, seconds, 80)), [server, server, "10.1.6.2", "10.1.6.2"] * 20
    return claims(at, [card(server), card("10.1.6.2")] * 40, addresses, rng.choice(clients, 80))
