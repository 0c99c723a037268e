"""The sensors' settings, read from `FLOWGLASS_*` environment variables."""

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
