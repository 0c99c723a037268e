"""Guessing, and the failed or short logins of ordinary life. Each gives (flows, events) for some hosts and seconds."""

import numpy as np
import pyarrow as pa

from tests.behaviours.traffic import events, flows, hosts

SERVER, CONTROLLER = "10.0.0.22", "10.0.0.10"
WRONG, UNKNOWN = "KDC_ERR_PREAUTH_FAILED", "KDC_ERR_C_PRINCIPAL_UNKNOWN"


def joined(*parts):
    return tuple(pa.concat_tables(each).sort_by("time") for each in zip(*parts, strict=True))


def ssh(rng, at, client, server=SERVER, **given):
    """Refused logins, as flows alone, unless told otherwise."""
    shape = {"src_packets": 18, "src_bytes": 1900, "dst_bytes": 2700, "duration": rng.uniform(2, 6, len(at))}
    table = flows(at, client, server, 22, **shape | given)
    return table, events(table.slice(0, 0), "ssh")


def session(rng, at, client, server=SERVER):
    return ssh(rng, at, client, server, duration=900.0, src_packets=800, src_bytes=40_000, dst_bytes=300_000)


def logins(at, client, account, status=None, server=CONTROLLER, kind="kerberos"):
    port, operation = {"kerberos": (88, "AS"), "ntlm": (445, None), "ftp": (21, "PASS"), "smtp": (587, "AUTH")}[kind]
    table = flows(at, client, server, port, duration=0.01)
    said = {"operation": operation, "account": account, "status": status, "outcome": "failure" if status else "success"}
    return table, events(table, kind, **said)


def names(number):
    return [f"user{each}@EXAMPLE.ORG" for each in range(number)]


def two_on_each_host(rng, client, seconds):
    return ssh(rng, np.sort(rng.uniform(0, seconds, 400)), client, hosts("10.0.5", rng.permutation(200).repeat(2) + 1))


def three_from_each_source(rng, server, seconds):
    return ssh(rng, rng.uniform(0, seconds, 900), hosts("45", rng.integers(0, 1 << 24, 300).repeat(3)), server)


def every_quarter_hour(rng, client, seconds):
    return ssh(rng, np.arange(0, seconds, 900), client)


def among_banner_probes(rng, client, seconds):
    at = np.arange(0, min(seconds, 70), 6.0)
    return joined(
        ssh(rng, at, client), ssh(rng, at + 1, client, src_bytes=22, dst_bytes=41, src_packets=5, duration=0.1)
    )


def spraying(rng, client, seconds, status=WRONG, kind="kerberos"):
    return logins(np.sort(rng.uniform(0, seconds, 30)), client, names(30), status, kind=kind)


def typos(rng, clients, seconds):
    """Each morning, a third of the people get their password wrong up to three times."""
    mornings = np.arange(0, seconds, 86_400)
    at = (mornings[:, None] + rng.uniform(0, min(seconds, 3600), (len(mornings), len(clients)))).ravel()
    who, accounts = np.resize(clients, len(at)), np.resize(names(len(clients)), len(at))
    slips = rng.integers(0, 9, len(at))
    wrong = [logins(at[slips < n] + 5 * n, who[slips < n], accounts[slips < n], WRONG) for n in (1, 2, 3)]
    return joined(*wrong, logins(at + 30, who, accounts))


def stale_password(rng, client, seconds, period=300):
    """A phone or a service goes on with the password that has just been changed."""
    at = np.arange(60, seconds, period)
    return joined(logins([0], client, "EXAMPLE\\kim"), logins(at, client, "kim@EXAMPLE.ORG", WRONG))


def terminal_server(rng, client, seconds):
    misspelt = logins(rng.uniform(3600, seconds, 25), client, [f"usr{each}" for each in range(25)], UNKNOWN)
    return joined(typos(rng, [client] * 80, seconds), misspelt)


def short_commands(rng, client, seconds):
    """An admin works on a server, and runs one command on it now and then."""
    return joined(session(rng, [0], client), ssh(rng, rng.uniform(1000, seconds, int(seconds / 2000)), client))


def fetches_code(rng, client, seconds):
    return ssh(rng, np.arange(0, seconds, 1200.0) + rng.uniform(0, 60), client, "198.51.100.22")
