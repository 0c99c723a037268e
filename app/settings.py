"""Settings, read from `FLOWGLASS_*` environment variables."""

from pathlib import Path

from platformdirs import user_data_path
from pydantic import Field, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from ml.flows.readers.limits import UPLOAD_BYTES

_BUNDLED = Path(__file__).parent / "_bundled"
RESOURCES = _BUNDLED if _BUNDLED.is_dir() else Path(__file__).parents[1]
"""Where `templates`, `static` and `migrations` are: inside the package when installed, beside it in a checkout."""


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="FLOWGLASS_")

    data_dir: Path = Field(default_factory=lambda: user_data_path("flowglass"))
    https: bool = False
    """Whether a proxy serves the pages over HTTPS, so that cookies may demand it."""
    most_upload_bytes: int = Field(default=UPLOAD_BYTES, gt=0)
    job_seconds: float = Field(default=24 * 3600, gt=0)
    stale_seconds: float = Field(default=20, gt=0)
    """How long a job or sensor may go without a heartbeat before it counts as dead."""

    @field_validator("data_dir")
    @classmethod
    def _absolute(cls, folder: Path) -> Path:
        return folder.expanduser().resolve()

    @property
    def database_url(self) -> str:
        return f"sqlite:///{self.data_dir / 'flowglass.sqlite'}"

    @property
    def broker_database_url(self) -> str:
        return f"sqlite:///{self.data_dir / 'broker.sqlite'}"
