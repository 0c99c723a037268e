"""How the meter's hot path is compiled and cached.

Compiled code allocates nothing and counts no references: Python owns every buffer that it works on.
"""

import hashlib
import os
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
import platformdirs
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])
Record = Any
"""One element of a structured array, which compiled code receives by reference."""

wide: Callable[[Any], int] = np.int64  # type: ignore[assignment]
"""Make a narrow or unsigned field a 64-bit integer, so that one compiled version of a step serves every caller."""

_SETTINGS: Any = numba.config
_OPTIONS: dict[str, Any] = {"no_cfunc_wrapper": True, "_nrt": False, "error_model": "numpy"}


def step(function: F) -> F:
    """Mark a function that only kernels call."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def kernel(function: F) -> F:
    """Compile, on first use, a function that Python calls. It runs without the interpreter lock."""
    folder = _cache_folder()
    previous, _SETTINGS.CACHE_DIR = _SETTINGS.CACHE_DIR, str(folder)
    try:
        return numba.njit(cache=folder is not None, nogil=True, **_OPTIONS)(function)
    finally:
        _SETTINGS.CACHE_DIR = previous


@cache
def _cache_folder() -> Path | None:
    """The first writable place for compiled code, named after the sources that go into it.

    Numba checks only the file of the kernel itself, so an upgrade that changed a step elsewhere would run stale code.
    """
    package = Path(__file__).parent
    digest = hashlib.sha256(repr(_SETTINGS.BOUNDSCHECK).encode())
    for path in sorted(package.glob("*.py")):
        source = path.read_bytes()
        if path.name == "records.py" or b"@step" in source or b"@kernel" in source:
            digest.update(source)
    for home in (os.environ.get("NUMBA_CACHE_DIR"), package / "__pycache__", platformdirs.user_cache_dir("flowglass")):
        if home:
            folder = Path(home) / f"meter-{digest.hexdigest()[:16]}"
            try:
                folder.mkdir(parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=folder).close()
            except OSError:
                continue
            return folder
    return None
