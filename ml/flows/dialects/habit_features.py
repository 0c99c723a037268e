"""Features that compare a flow with a site's baseline. `ml.preparation.host_baseline` works them out."""

from collections.abc import Collection

import pyarrow as pa

from ml.errors import InputError
from ml.flows.table import Column

MAX_COUNT = 10
NEEDED = ("src_ip", "dst_ip", "dst_port", "protocol")
_FLAGS = {
    "new_destination_for_host": "this client has not used the domain or, where there is none, the server's network",
    "new_destination_for_site": "no host has used the domain or, where there is none, the server's network",
    "new_unpopular_destination": "the destination is new to the site, and not among the world's most used",
    "new_inside_peer": "this client has not contacted this inside server",
    "new_service_for_host": "this client has not used this protocol on this port",
    "new_service_for_site": "no host has used this protocol on this port",
    "new_software_for_host": "this client has not shown this TLS fingerprint, user agent or SSH banner",
    "new_software_for_site": "no host has shown this TLS fingerprint, user agent or SSH banner",
    "new_hour_for_host": "this client has not been active within an hour of this time of day",
    "no_name": "the server is outside, and no DNS answer, TLS handshake or HTTP request names it",
    "unknown_protocol": "it is TCP, and its first bytes are those of no protocol that is known",
    "inbound": "the client is outside the home networks",
}
FLAGS = {name: Column(name, pa.float64(), "", f"Whether {meaning}") for name, meaning in _FLAGS.items()}
"""These hold 1 for yes and 0 for no."""
HABITS = FLAGS | {
    name: Column(name, pa.float64(), unit, meaning)
    for name, unit, meaning in (
        ("host_volume", "times", "Payload, against this client's usual payload on this service"),
        ("upload_share", "", "The share of the payload that the client sent"),
        ("host_service_flows", "flows", f"Flows from this client to this service in the baseline, up to {MAX_COUNT}"),
        ("host_peer_flows", "flows", f"Flows from this client to this server in the baseline, up to {MAX_COUNT}"),
    )
}


def require_habit_inputs(columns: Collection[str]) -> None:
    if missing := [name for name in NEEDED if name not in columns]:
        raise InputError(
            f"This baseline knows each host's habits, but these flows have no {missing[0]}; score flows that have it."
        )
