"""Settings, read from `FLOWGLASS_*` environment variables."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import unquote, urlsplit

from platformdirs import user_data_path
from pydantic import (
    BeforeValidator,
    ByteSize,
    Field,
    SecretStr,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from app.option_fields import first_problem
from ml.errors import InputError
from ml.flows.readers.limits import UPLOAD_BYTES

_BUNDLED = Path(__file__).parent / "_bundled"
RESOURCES = _BUNDLED if _BUNDLED.is_dir() else Path(__file__).parents[1]
"""Where `templates`, `static` and `migrations` are: inside the package when installed, beside it in a checkout."""
_SCHEMES = {"database_url": ("postgresql", "postgres"), "broker_url": ("redis", "rediss")}
_NONE = SecretStr("")
PREFIX = "FLOWGLASS_"
YEAR_SECONDS = 365 * 24 * 3600


def _in_bytes(size: Any) -> Any:
    if not isinstance(size, str):
        return size
    # pydantic ignores whatever follows a size, and so would read 1,5GiB as one byte.
    if not re.fullmatch(r"\d[\d_]{0,24}((\.\d+)? ?([KMGTP]i?)?B)?", size.strip(), re.IGNORECASE):
        raise ValueError("it must be a size, such as 500MB or 10GiB")
    return int(TypeAdapter(ByteSize).validate_python(size.replace("_", "")))


Size = Annotated[int, Field(lt=1 << 63), BeforeValidator(_in_bytes)]
"""A number of bytes, which may be written with a unit."""


class SettingsGroup(BaseSettings):
    """A group of settings. One in a package's `settings` module is checked when a command starts."""

    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, allow_inf_nan=False)

    def __init__(self, **given: Any) -> None:
        try:
            super().__init__(**given)
        except ValidationError as error:
            names = {name: PREFIX + name.upper() for name in type(self).model_fields}
            # Not chained, because pydantic's own message quotes the values, secrets included.
            raise InputError(first_problem(error, names)) from None


class Settings(SettingsGroup):
    data_dir: Path = Field(default_factory=lambda: user_data_path("flowglass"))
    https: bool = False
    """Whether a proxy serves the pages over HTTPS, so that cookies may demand it."""
    most_upload_bytes: Size = Field(default=UPLOAD_BYTES, gt=0)
    job_seconds: float = Field(default=24 * 3600, gt=0, le=100 * YEAR_SECONDS)
    stale_seconds: float = Field(default=20, gt=0, le=YEAR_SECONDS)
    """How long a job, worker or sensor may go without a heartbeat before it counts as dead."""
    most_interruptions: int = Field(default=3, gt=0)
    web_processes: int = Field(default=1, gt=0, le=256)
    log_format: Literal["text", "json"] = "text"

    # Whichever of the next three is empty stays in the data directory.
    database_url: SecretStr = _NONE
    broker_url: SecretStr = _NONE
    files: str = ""
    """A folder that every machine mounts, or `s3://bucket/prefix`."""
    s3_endpoint: str = ""
    s3_region: str = "us-east-1"
    s3_access_key: SecretStr = _NONE
    s3_secret_key: SecretStr = _NONE
    cache_bytes: Size = Field(default=10 << 30, gt=0)

    @field_validator("data_dir")
    @classmethod
    def _absolute(cls, folder: Path) -> Path:
        return folder.expanduser().resolve()

    @field_validator("database_url", "broker_url")
    @classmethod
    def _server(cls, url: SecretStr, info: ValidationInfo) -> SecretStr:
        schemes = _SCHEMES[str(info.field_name)]
        try:
            parts = urlsplit(url.get_secret_value())
            # An unescaped sign in a password would make the rest of it a host, which errors then quote.
            readable = parts.port != 0 and parts.netloc.count("@") == url.get_secret_value().count("@") < 2
        except ValueError:
            readable = False
        if url and not (readable and parts.scheme in schemes):
            raise ValueError(f"it must be like {schemes[0]}://user:password@host/database, with signs percent-encoded")
        return url

    @field_validator("files", "s3_endpoint")
    @classmethod
    def _place(cls, place: str, info: ValidationInfo) -> str:
        starts = ("/", "s3://") if info.field_name == "files" else ("http://", "https://")
        if place and not place.startswith(starts):
            raise ValueError(f"it must begin with {' or '.join(starts)}")
        if "://" in place and {"@", "?"} & set(place):
            raise ValueError("keys belong in FLOWGLASS_S3_ACCESS_KEY and FLOWGLASS_S3_SECRET_KEY")
        return place

    @property
    def embedded_database(self) -> Path:
        return self.data_dir / "flowglass.sqlite"

    @property
    def embedded_broker_url(self) -> str:
        return f"sqlite:///{self.data_dir / 'broker.sqlite'}"

    @property
    def is_foreign(self) -> bool:
        """Whether another user owns the data directory. Files that we made there would lock the server out."""
        return self.data_dir.exists() and self.data_dir.stat().st_uid != os.geteuid()

    @property
    def credentials(self) -> set[str]:
        """The passwords and keys in these settings, as given and as sent."""
        given = [urlsplit(url.get_secret_value()).password or "" for url in (self.database_url, self.broker_url)]
        return {*given, *map(unquote, given), self.s3_secret_key.get_secret_value()} - {""}

    def as_environment(self) -> dict[str, str]:
        return {
            PREFIX + name.upper(): value.get_secret_value() if isinstance(value, SecretStr) else str(value)
            for name, value in self
        }
