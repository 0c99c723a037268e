"""Telling TCP options and padding from payload, where a source gives no flags that would."""

import pyarrow as pa
import pyarrow.compute as pc

_MOST_PER_PACKET = 24
"""The options of a SYN. Later packets usually have 12 bytes of them, or 6 of Ethernet padding."""


def without_options(estimate: pa.Array, packets: pa.Array) -> pa.Array:
    """An estimate of one side's payload, or 0 where options and padding, whose lengths are even, explain all of it."""
    small = pc.less_equal(
        pc.divide(estimate.cast(pa.float64(), safe=False), float(_MOST_PER_PACKET)),
        packets.cast(pa.float64(), safe=False),
    )
    return pc.if_else(pc.and_(small, pc.equal(pc.bit_wise_and(estimate, 1), 0)).fill_null(False), 0, estimate)
