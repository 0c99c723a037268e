"""Flowglass in a notebook or a script: start with `read`, `score`, `train` and `load`, which `ml` implements."""

from typing import TYPE_CHECKING

from ml import InputError, __all__, __dir__, __getattr__  # noqa: F401

if TYPE_CHECKING:
    from ml import *  # noqa: F403
