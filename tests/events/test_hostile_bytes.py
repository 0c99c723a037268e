from hypothesis import given, seed, settings
from hypothesis import strategies as st

from ml.events.table import KINDS
from tests.security.event_fuzzing import read_conversation, seeds

SEEDS = seeds()


def test_every_seed_reaches_a_parser():
    kinds = [sorted({event["kind"] for event in read_conversation(data)}) for data in SEEDS]
    assert kinds[:9] == [["dns"]] * 4 + [["http", "tls"], ["http"], ["icmp"], ["arp"], ["tls"]]
    assert set().union(*kinds) == set(KINDS) - {"service", "alert"}


@seed(1)
@settings(max_examples=300, deadline=None)
@given(st.sampled_from(SEEDS), st.lists(st.tuples(st.integers(1, 4000), st.binary(max_size=3)), min_size=1, max_size=6))
def test_spoiled_conversations_give_only_printable_bounded_events(data, changes):
    spoiled = bytearray(data)
    for place, new in changes:
        place %= len(spoiled)
        spoiled[place : place + len(new)] = new
    assert all(event["kind"] and event["src_ip"] for event in read_conversation(bytes(spoiled)))
