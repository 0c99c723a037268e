"""The JSON-RPC that miners speak with their pools: Stratum, and its variants for Monero and Ethereum."""

import re
from collections import Counter

from ml.events.parser import ParsedFlow, Parser, text

_METHOD = re.compile(rb'"method"\s*:\s*"([\w.]{1,64})"').search
# Other programs also have methods called login, job and submit, so those count only with a miner's parameters.
_MINING = re.compile(
    rb'"method"\s*:\s*"(?:mining\.\w|eth_(?:submitLogin|getWork|submitWork|submitHashrate)")'
    rb'|"job_id"\s*:(?=.{0,400}"(?:nonce|target|blob)")|"blob"\s*:\s*"[0-9a-f]{64}'
    rb'|"login"\s*:\s*"(?=.{0,400}"pass"\s*:)(?=.{0,600}"(?:agent|algo|rigid)"\s*:)'
).search
_AGENT = re.compile(rb'"agent"\s*:\s*"([^"]*)"|"mining\.(?:subscribe|hello)"').search
_FIRST_PARAMETER = re.compile(rb'"params"\s*:\s*\[\s*"([^"]*)"').search
_MOST_OF_A_METHOD, _MOST_LINES, _ENOUGH = 3, 64, 2048


class StratumParser(Parser):
    opening = rb"\{"

    def __init__(self, flow: ParsedFlow) -> None:
        self.flow = flow
        self._seen: Counter[bytes | None] = Counter()
        self._agent: str | None = None

    @staticmethod
    def recognises(client: bytes, server: bytes) -> bool:
        if client[:1] != b"{" and server[:1] != b"{":
            return False
        # Where the start of the flow was missed, the pool is the side that hands out work.
        if b'"mining.notify"' in client or b'"blob"' in client or b'"mining.submit"' in server:
            return False
        return any(side[:1] == b"{" and _MINING(side[:_ENOUGH]) for side in (client, server))

    def read(self, data: bytes, from_client: bool, time: int) -> int:
        end = data.find(b"\n") + 1
        if end:
            self._line(data[:end], from_client, time)
        return end

    def gap(self, unread: bytes, from_client: bool, time: int) -> None:
        self._line(unread, from_client, time)

    def _line(self, line: bytes, from_client: bool, time: int) -> None:
        method = found[1] if (found := _METHOD(line)) else b"job" if b'"job_id"' in line else None
        self._seen[method] += 1
        if from_client and (agent := _AGENT(line)) and (named := agent if agent[1] else _FIRST_PARAMETER(line)):
            self._agent = text(named[1])
        if method and self._seen[method] <= _MOST_OF_A_METHOD:
            self.emit("stratum", time, operation=text(method), client_software=self._agent)
        if self._seen.total() >= _MOST_LINES:
            self.flow.stop()
