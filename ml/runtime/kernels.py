"""How kernels are compiled by Numba, and where the result is kept for later runs."""

import hashlib
import os
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import platformdirs
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

from ml.runtime.terminal import is_interactive

F = TypeVar("F", bound=Callable[..., Any])

_SETTINGS: Any = numba.config
_SHARED_SOURCES = ("lanes.py", "flows/keys.py", "flows/records.py", "preparation/encoding.py")
_cached: list[Any] = []


def kernel(function: F, *, uses: tuple[Path, ...] = (), **options: Any) -> F:
    """Compile a function on first use. It runs without the interpreter lock.

    `uses` names the other files that go into it, if not those that kernels commonly share.
    """
    folder = cache_folder(uses)
    previous, _SETTINGS.CACHE_DIR = _SETTINGS.CACHE_DIR, str(folder)
    try:
        compiled: Any = numba.njit(nogil=True, **options)(function)
        if folder:
            compiled._cache = _Cache(function)
            _cached.append(compiled)
        return compiled
    finally:
        _SETTINGS.CACHE_DIR = previous


def load_kernels() -> None:
    """Load now whatever the cache holds for this machine of the kernels imported so far. It compiles nothing."""
    for compiled in _cached:
        for key in compiled._cache._cache_file._load_index():
            if key == compiled._cache._index_key(key[0], compiled.targetctx.codegen()):
                compiled.compile(key[0])


@cache
def cache_folder(uses: tuple[Path, ...]) -> Path | None:
    """The first writable place for compiled code, named after the sources that go into it.

    Numba checks only the file of the kernel itself, so an upgrade that changed a step elsewhere would run stale code.
    """
    package = Path(__file__).parent
    digest = hashlib.sha256(repr(_SETTINGS.BOUNDSCHECK).encode())
    for path in uses or map(package.joinpath, _SHARED_SOURCES):
        digest.update(path.read_bytes())
    for home in (os.environ.get("NUMBA_CACHE_DIR"), package / "__pycache__", platformdirs.user_cache_dir("flowglass")):
        if home:
            folder = Path(home) / f"kernels-{digest.hexdigest()[:16]}"
            try:
                folder.mkdir(parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=folder).close()
            except OSError:
                continue
            return folder
    return None


class _Cache(FunctionCache):
    """Numba's own loads the whole compiler first, which takes a third of a second. Compiled code needs no compiler."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        return self._load_overload(sig, target_context)


class _Notice(event.Listener):
    """Tells someone at a terminal why the first run after an install stands still."""

    given = False

    def on_start(self, started: event.Event) -> None:
        ours = started.data["dispatcher"].py_func.__module__.startswith("ml.")
        if ours and not self.given and is_interactive():
            self.given = True
            print("\rCompiling for this machine, which happens once after an install.", file=sys.stderr)

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _Notice())
