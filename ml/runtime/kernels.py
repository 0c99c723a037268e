"""Compiles kernels with Numba, and caches the machine code on disk for later runs."""

import hashlib
import os
import re
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any, TypeVar

import numba
import platformdirs
from numba.core import event

from ml.runtime import IMPORTED_AT
from ml.runtime.terminal import is_interactive

F = TypeVar("F", bound=Callable[..., Any])

_IMPORT = re.compile(r"^ *(?:from ([\w.]+) )?import (\([^)]*|.*)", re.MULTILINE)
_SETTINGS: Any = numba.config
_cached: list[Any] = []


def kernel(function: F, nogil: bool = True, **options: Any) -> F:
    """Compile a function on first use. By default it runs without the interpreter lock."""
    folder = _cache_folder(function.__module__)
    previous, _SETTINGS.CACHE_DIR = _SETTINGS.CACHE_DIR, str(folder)
    try:
        compiled: Any = numba.njit(nogil=nogil, cache=folder is not None, **options)(function)
    finally:
        _SETTINGS.CACHE_DIR = previous
    if folder:
        _load_without_compiler(compiled)
        _cached.append(compiled)
    return compiled


def load_kernels() -> None:
    """Load the cached code of every kernel imported so far, without compiling any.

    This needs private parts of Numba. Where they are missing, each kernel loads on first use instead.
    """
    for compiled in _cached:
        with suppress(AttributeError, TypeError):
            for key in compiled._cache._cache_file._load_index():
                if key == compiled._cache._index_key(key[0], compiled.targetctx.codegen()):
                    compiled.compile(key[0])


def _load_without_compiler(compiled: Any) -> None:
    """Numba imports its whole compiler before it reads its cache, which takes a third of a second and is not needed.

    Skipping that takes private parts of Numba. Where they are missing or fail, Numba's own way is used.
    """
    with suppress(AttributeError, ImportError):
        from numba.core.runtime import rtsys

        quick, ordinary = compiled._cache._load_overload, compiled._cache.load_overload

        def load(*arguments: Any) -> Any:
            with suppress(Exception):
                rtsys.initialize(compiled.targetctx)
                return quick(*arguments)
            return ordinary(*arguments)

        compiled._cache.load_overload = load


@cache
def _cache_folder(module: str) -> Path | None:
    """A cache folder named after the source of a module and of all that it imports from its own top package.

    Numba checks only the kernel's own file, so by itself it would miss a changed function or constant in another.
    """
    root = Path(sys.modules[module].__file__ or "").parents[
        module.count(".") + hasattr(sys.modules[module], "__path__")
    ]
    sources: dict[str, str] = {}
    waiting = [module, __name__]
    while waiting:
        name = waiting.pop()
        if name not in sources:
            if (source := _source(root, name)) is None:
                return None
            sources[name], imported = source
            # What this module imports never goes into a kernel.
            waiting += imported if name != __name__ else []
    digest = hashlib.sha256(repr((_SETTINGS.BOUNDSCHECK, sorted(sources.items()))).encode()).hexdigest()
    home = _cache_home()
    return home / f"kernels-{digest[:16]}" if home else None


@cache
def _source(root: Path, module: str) -> tuple[str, list[str]] | None:
    """The hash of a module's source, and the modules that it imports from its own top package.

    None if the file changed after this process started, since the code in memory may then be an older version.
    """
    path = Path(__file__) if module == __name__ else _file(root, module)
    if not path:
        return None
    text = path.read_text("utf-8")
    if path.stat().st_ctime > IMPORTED_AT:
        return None
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    names: list[str] = []
    for parent, listed in _IMPORT.findall(text):
        parent, members = parent and resolve_name(parent, package), re.findall(r"[\w.]+", listed)
        names += [parent, *(f"{parent}.{member}" for member in members)] if parent else members
    own = [name for name in names if name.partition(".")[0] == module.partition(".")[0] and _file(root, name)]
    return hashlib.sha256(text.encode()).hexdigest(), own


@cache
def _file(root: Path, module: str) -> Path | None:
    path = root.joinpath(*module.split("."))
    return next(filter(Path.is_file, (path / "__init__.py", path.with_suffix(".py"))), None)


@cache
def _cache_home() -> Path | None:
    """The first writable place for compiled code."""
    in_package = str(Path(__file__).parents[1] / "__pycache__")
    for home in filter(None, (os.environ.get("NUMBA_CACHE_DIR"), in_package, platformdirs.user_cache_dir("flowglass"))):
        with suppress(OSError):
            Path(home).mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=home).close()
            return Path(home)
    return None


class _CompilingNotice(event.Listener):
    """Tells someone at a terminal why the first run after an install pauses."""

    given = False

    def on_start(self, started: event.Event) -> None:
        ours = started.data["dispatcher"].py_func.__module__.startswith("ml.")
        if ours and not self.given and is_interactive():
            self.given = True
            print("\rCompiling for this machine, which happens once after an install.", file=sys.stderr)

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompilingNotice())
