"""The detection library: flows in, scored flows and incidents out.

For a notebook, start with `read`, `score`, `train` and `load`. They are imported on first use.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ml import runtime  # noqa: F401  (notes the time before any other module is read)
from ml.errors import InputError

if TYPE_CHECKING:
    from ml.notebook import Evaluation, Explanation, Model, Scored, load, read, score, train

__all__ = ["Evaluation", "Explanation", "InputError", "Model", "Scored", "load", "read", "score", "train"]

# OpenMP's and OpenBLAS's threads spin while they wait, which makes LightGBM and t-SNE many times slower whenever
# another job, a sensor or a page needs a core.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
# ONNX Runtime would otherwise report its use to Microsoft, under an identifier that it keeps for this machine.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("ml.notebook"), name)


def __dir__() -> list[str]:
    return __all__
