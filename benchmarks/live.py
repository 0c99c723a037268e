"""Live capture between two network namespaces: no loss at a steady rate, and an exact drop count past the limit.

Run as root from the repository's root: python -m benchmarks.live
"""

import argparse
import itertools
import multiprocessing
import socket
import sys
import time
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.meter_traffic import MIXES, header_frames
from ml.flows.capture.live.capture import LiveCapture
from ml.flows.capture.live.ring import BLOCKS
from tests.namespaces import Host, NoNamespaces, Pair, joined_namespaces

_BURST = 500


def send(host: Host, mix: str, total: int, rate: int, seconds: Any) -> None:
    frames = itertools.cycle(header_frames(mix, min(total, 1_000_000)))
    with host.entered(), socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0) as link:
        link.bind((host.interface, 0))
        began = time.perf_counter()
        for sent in range(0, total, _BURST):
            time.sleep(max(began + sent / rate - time.perf_counter(), 0))
            for frame in itertools.islice(frames, min(_BURST, total - sent)):
                link.send(frame)
        seconds.value = time.perf_counter() - began


def packets_in(batch: pa.Table) -> int:
    ended = batch.select(["src_packets", "dst_packets"]).filter(pc.not_equal(batch["end_reason"], "checkpoint"))
    return sum(pc.sum(column, min_count=0).as_py() for column in ended.columns)


def trial(pair: Pair, title: str, mix: str, total: int, rate: int, busy_s: float, blocks: int = BLOCKS) -> bool:
    """Send `total` packets, staying busy between polls as scoring would. Return whether all came, on time."""
    context = multiprocessing.get_context("spawn")
    seconds = context.Value("d")
    sender = context.Process(target=send, args=(pair.attacker, mix, total, rate, seconds), daemon=True)
    metered = 0
    with pair.victim.entered(), LiveCapture(pair.victim.interface, ring_blocks=blocks) as capture:
        sender.start()
        while sender.is_alive():
            metered += packets_in(capture.poll(0.25))
            until = time.monotonic() + busy_s
            while time.monotonic() < until and sender.is_alive():
                pass
        metered += packets_in(capture.finish())
        counters = capture.counters()
    if sender.exitcode:
        sys.exit("The sender failed.")
    missing = total - metered - counters.kernel_drops - counters.queue_drops
    print(
        f"{title}: sent {total:,} at {total / seconds.value:,.0f}/s, {metered:,} in flows, "
        f"{counters.kernel_drops:,} kernel drops, {counters.queue_drops:,} queue drops, {missing:,} unaccounted for"
    )
    if missing:
        sys.exit("The drop count is wrong.")
    return metered == total and total / seconds.value >= 0.99 * rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=100_000, help="packets a second")
    parser.add_argument("--seconds", type=int, default=20)
    parser.add_argument("--mix", choices=MIXES, default="site")
    options = parser.parse_args()
    try:
        with joined_namespaces() as pair:
            held = trial(pair, "steady", options.mix, options.rate * options.seconds, options.rate, busy_s=1)
            trial(pair, "flat out, never polled", options.mix, 2_000_000, 10**9, busy_s=600)
            trial(pair, "flat out, a ring of two blocks", options.mix, 1_000_000, 10**9, busy_s=1, blocks=2)
    except NoNamespaces as reason:
        sys.exit(f"This benchmark cannot run here: {reason}.")
    if not held:
        sys.exit("The steady rate was not held: packets were lost, or the sender fell behind.")


if __name__ == "__main__":
    main()
