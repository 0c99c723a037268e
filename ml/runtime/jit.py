"""The Numba decorators for decoding and metering, whose code allocates nothing: Python owns every buffer."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numba.extending import register_jitable

from ml.runtime.kernels import F
from ml.runtime.kernels import kernel as cached_kernel

Record = Any
"""One element of a structured array, which compiled code receives by reference."""

int64: Callable[[Any], int] = np.int64  # type: ignore[assignment]
"""Widens a narrow or unsigned field, so that one compiled version of a step serves every caller."""

_OPTIONS: dict[str, Any] = {"error_model": "numpy"}
with suppress(ImportError):
    from numba.core.cpu import CPUTargetOptions

    # These undocumented options only save time: no reference counting, and no C wrapper to compile.
    _FASTER = {"_nrt": False, "no_cfunc_wrapper": True}
    _OPTIONS |= {name: value for name, value in _FASTER.items() if hasattr(CPUTargetOptions, name)}


def step(function: F) -> F:
    """Mark a function that only kernels call."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def subroutine(function: F) -> F:
    """Mark a step that is too long to be compiled again at each place that calls it."""
    return register_jitable(**_OPTIONS)(function)


def kernel(function: F) -> F:
    """Mark a function that Python calls."""
    return cached_kernel(function, **_OPTIONS)


def short_kernel(function: F) -> F:
    """Mark a kernel that keeps the interpreter lock, because getting it back would take longer than the work."""
    return cached_kernel(function, nogil=False, **_OPTIONS)
