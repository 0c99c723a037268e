"""Refusing a bad or misspelled `FLOWGLASS_*` variable at the start, and not hours later when it is first used."""

import os
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path

from app.settings import PREFIX, SettingsGroup
from ml.errors import InputError


def check_settings() -> None:
    groups = setting_groups()
    for group in groups:
        group()
    known = {name.upper() for group in groups for name in group.model_fields}
    given = {name.upper().removeprefix(PREFIX) for name in os.environ if name.upper().startswith(PREFIX)}
    for name in sorted(given - known):
        # Names that resemble no setting pass, since scripts and Kubernetes make variables with this prefix too.
        if meant := get_close_matches(name, known, n=1, cutoff=0.85):
            raise InputError(f"{PREFIX}{name} is not a setting; did you mean {PREFIX}{meant[0]}?")


def setting_groups() -> list[type[SettingsGroup]]:
    for path in sorted(Path(__file__).parents[1].glob("*/settings.py")):
        import_module(f"app.{path.parent.name}.settings")
    return SettingsGroup.__subclasses__()
