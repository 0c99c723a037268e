"""Tell whether a capture sees both directions of its connections."""

import numpy as np

from ml.flows.capture.records import CHECKPOINT
from ml.flows.coverage import Coverage
from ml.flows.table import ACK, RST, SYN, TCP


class DirectionCounts:
    """Counts the TCP connections seen both ways, and those whose one visible side was plainly being answered.

    Unanswered scans and floods are neither: their senders never complete a handshake.
    """

    def __init__(self) -> None:
        self.one_sided = self.two_sided = 0
        self.is_firewall_log = False
        """A firewall may log only each connection's first packet, so there it takes a reply to show two directions."""

    def add(self, flows: np.ndarray) -> None:
        counted = (flows["key"]["protocol"] == TCP) & (flows["reason"] != CHECKPOINT)
        client, server = flows["src"], flows["dst"]
        from_client, from_server = client["length"]["count"] > 0, server["length"]["count"] > 0
        completed = (client["flags"] & (SYN | ACK) == SYN | ACK) & (client["ack"] > client["rst"])
        served = (server["flags"] & (SYN | RST) == SYN) & (server["data_packets"] > 0)
        self.one_sided += int(np.count_nonzero(counted & ((completed & ~from_server) | (served & ~from_client))))
        self.two_sided += int(np.count_nonzero(counted & from_client & from_server))

    @property
    def coverage(self) -> Coverage:
        lacks_replies = self.one_sided > self.two_sided or (self.is_firewall_log and not self.two_sided)
        return Coverage(both_directions=not lacks_replies)
