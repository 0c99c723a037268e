"""The sensors' settings, read from `FLOWGLASS_*` environment variables."""

from datetime import timedelta

from pydantic import Field

from app.settings import SettingsGroup, Size
from ml.flows.readers.limits import GIB, MIB


class SensorSettings(SettingsGroup):
    machine: str | None = None
    """This machine's name among several. Its host name if unset."""
    packet_buffer_bytes: Size = Field(default=64 * MIB, ge=0)
    """The latest packets that each sensor holds in memory. With 0, no packets are kept."""
    pinned_bytes: Size = Field(default=512 * MIB, ge=0)
    """All incidents' packets together."""
    spool_bytes: Size = Field(default=GIB, ge=MIB)
    """The flows that a remote sensor keeps on disk while the server is away."""


class BaselineSettings(SettingsGroup):
    baseline_learning: bool = True
    baseline_learn_hours: float = Field(default=24, gt=0, le=24 * 365)
    baseline_check_hours: float = Field(default=6, gt=0, le=24 * 365)
    baseline_every_days: float = Field(default=7, gt=0, le=365)
    baseline_false_alarms: float = Field(default=0.03, gt=0, le=0.5)
    baseline_least_flows: int = Field(default=500, ge=100, le=100_000)

    @property
    def learning_period(self) -> timedelta:
        return timedelta(hours=self.baseline_learn_hours)

    @property
    def check_period(self) -> timedelta:
        return timedelta(hours=self.baseline_check_hours)

    @property
    def interval(self) -> timedelta:
        return timedelta(days=self.baseline_every_days)

    @property
    def window(self) -> timedelta:
        """How far back a baseline's flows may lie."""
        return max(self.interval, 2 * self.learning_period)

    @property
    def longest_check(self) -> timedelta:
        """How long a candidate waits for enough later flows."""
        return self.check_period + self.window

    @property
    def least_check_flows(self) -> int:
        return self.baseline_least_flows * 2 // 5
