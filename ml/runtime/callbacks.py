"""Lets a kernel call Python for its rare cases. The interpreter lock is held only during the call."""

import ctypes
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types

FAILED = -1
intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic


class Callback:
    """A function of so many integers that returns one. If it raises, the kernel gets `FAILED`."""

    def __init__(self, function: Callable[..., int], arguments: int) -> None:
        self._errors: list[BaseException] = []
        errors = self._errors

        def guarded(*values: int) -> int:
            try:
                return function(*values)
            except BaseException as error:
                errors.append(error)
                return FAILED

        self._pointer = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * arguments)(guarded)
        self.address = ctypes.cast(self._pointer, ctypes.c_void_p).value

    def raise_error(self) -> None:
        """Raise what the function raised first, if anything. Call this when the kernel has returned."""
        if self._errors:
            error, self._errors[:] = self._errors[0], []
            raise error


@intrinsic
def call(_: Any, address: Any, values: Any) -> Any:
    """Call the `Callback` at an address with a tuple of integers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = ir.IntType(64)
        function = builder.inttoptr(arguments[0], ir.FunctionType(word, [word] * len(values)).as_pointer())
        given = (builder.extract_value(arguments[1], place) for place in range(len(values)))
        widened = [context.cast(builder, value, kind, types.int64) for value, kind in zip(given, values, strict=True)]
        return builder.call(function, widened)

    return types.int64(address, values), generate
