"""Where file destinations write, and how much they keep."""

from pathlib import Path

from pydantic import Field

from app.settings import SettingsGroup, Size


class FileSettings(SettingsGroup):
    export_dir: Path | None = None
    keep_export_bytes: Size = Field(default=1 << 30, gt=0)
    """For all file destinations together."""
