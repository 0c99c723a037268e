"""The limits of retention."""

from pydantic import Field

from app.settings import SettingsGroup, Size


class Retention(SettingsGroup):
    keep_flow_days: float = Field(default=30, gt=0, le=36_500)
    keep_flow_bytes: Size | None = Field(default=None, gt=0)
    """For all sensors together."""
    keep_incident_days: float = Field(default=365, gt=0, le=36_500)
