"""Ask the processor to fetch memory before it is needed. The flow table is far larger than its caches."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_CACHE_LINE = 64


def _load_early(_: Any, array: Any, index: Any) -> Any:
    """For compiled code: begin loading `array[index]`. A hint never faults, so any index is safe."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        byte, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        element = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [arguments[1]])
        kind = ir.FunctionType(ir.VoidType(), [byte, word, word, word])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for offset in range(0, context.get_abi_sizeof(context.get_data_type(array.dtype)), _CACHE_LINE):
            # The constants say: for reading, into every level of the cache, as data.
            builder.call(hint, [builder.gep(builder.bitcast(element, byte), [word(offset)]), word(0), word(3), word(1)])
        return context.get_dummy_value()

    return types.none(array, types.int64), generate


load_early: Any = intrinsic(_load_early)
