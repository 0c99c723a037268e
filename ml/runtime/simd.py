"""Rows of `LANES` numbers that stay in the processor's vector registers, for Numba's kernels.

Numba vectorises only loops over memory, where a running sum costs a load and a store at every step. LLVM maps these
operations to whichever vector instructions the processor has. Nothing here checks bounds.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import models, register_model

LANES = 32
intrinsic: Any = extending.intrinsic


class SimdVector(types.Type):
    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(SimdVector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, known: Any, kind: SimdVector) -> None:
        super().__init__(known, kind, ir.VectorType(known.lookup(kind.dtype).get_value_type(), LANES))


def _address(context: Any, builder: Any, kind: Any, array: Any, at: Any) -> Any:
    start = builder.gep(context.make_array(kind)(context, builder, array).data, [at])
    return builder.bitcast(start, context.get_value_type(SimdVector(kind.dtype)).as_pointer())


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    """The numbers of a contiguous array from a flat position on."""

    def build(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return builder.load(_address(context, builder, array, *given), align=1)

    return SimdVector(array.dtype)(array, types.intp), build


@intrinsic
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        builder.store(given[2], _address(context, builder, array, *given[:2]), align=1)

    return types.void(array, types.intp, SimdVector(array.dtype)), build


@intrinsic
def broadcast(_: Any, number: Any) -> Any:
    """One number in every lane."""

    def build(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        blank, whole = ir.Constant(context.get_value_type(SimdVector(number)), ir.Undefined), ir.IntType(32)
        first = builder.insert_element(blank, given[0], whole(0))
        return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(whole, LANES), None))

    return SimdVector(number)(number), build


@intrinsic
def add_squared_difference(_: Any, total: Any, one: Any, other: Any) -> Any:
    """`total + (one - other) ** 2`."""

    def build(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        gap = builder.fsub(*given[1:])
        return builder.fadd(given[0], builder.fmul(gap, gap, flags=["contract"]), flags=["contract"])

    return total(total, total, total), build


@intrinsic
def mask_where_greater(_: Any, bits: Any, mask: Any, values: Any, limits: Any) -> Any:
    """`bits if values <= limits else bits & mask`."""

    def build(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return builder.select(builder.fcmp_unordered(">", *given[2:]), builder.and_(*given[:2]), given[0])

    return bits(bits, bits, values, values), build
