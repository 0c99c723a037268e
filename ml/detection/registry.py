"""Every behaviour. Where two claim a flow of a file, the earlier one has it."""

from ml.detection.behaviours import (
    beaconing,
    host_sweep,
    http_flood,
    password_guessing,
    port_scan,
    slow_connections,
    syn_flood,
)

DETECTORS = (
    port_scan.BEHAVIOUR,
    host_sweep.BEHAVIOUR,
    syn_flood.BEHAVIOUR,
    beaconing.BEHAVIOUR,
    password_guessing.BEHAVIOUR,
    http_flood.BEHAVIOUR,
    slow_connections.BEHAVIOUR,
)
