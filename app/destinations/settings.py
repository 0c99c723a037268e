"""Where file destinations write, how much they keep, and where messages link to."""

from pathlib import Path

from pydantic import Field

from app.settings import SettingsGroup, Size


class FileSettings(SettingsGroup):
    export_dir: Path | None = None
    keep_export_bytes: Size = Field(default=1 << 30, gt=0)
    """For all file destinations together."""


class LinkSettings(SettingsGroup):
    site_url: str = Field(default="", pattern=r"^(https?://[!-~]+)?$", max_length=200)
    """Where people open Flowglass. Chat, mail and pager messages link to it."""
