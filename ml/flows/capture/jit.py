"""How the meter's hot path is compiled.

Compiled code allocates nothing and counts no references: Python owns every buffer that it works on.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numba.extending import register_jitable

from ml.runtime import kernels

Record = Any
"""One element of a structured array, which compiled code receives by reference."""

int64: Callable[[Any], int] = np.int64  # type: ignore[assignment]
"""Make a narrow or unsigned field a 64-bit integer, so that one compiled version of a step serves every caller."""

_OPTIONS: dict[str, Any] = {"no_cfunc_wrapper": True, "_nrt": False, "error_model": "numpy"}


def step(function: kernels.F) -> kernels.F:
    """Mark a function that only kernels call."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def kernel(function: kernels.F) -> kernels.F:
    """Mark a function that Python calls."""
    return kernels.kernel(function, uses=_sources(), **_OPTIONS)


@cache
def _sources() -> tuple[Path, ...]:
    files = sorted(Path(__file__).parent.glob("*.py"))
    marks = (b"@step", b"@kernel")
    return tuple(path for path in files if path.name == "records.py" or any(map(path.read_bytes().__contains__, marks)))
