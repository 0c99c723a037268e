"""What a user may state about a file. Only pydantic is imported, so that building a form or `--help` is quick."""

from collections import Counter
from typing import Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

Role = Literal[
    "feature", "category", "ignore", "label", "time", "src_ip", "src_port", "dst_ip", "dst_port", "protocol",
    "duration", "src_packets", "dst_packets", "src_bytes", "dst_bytes",
]  # fmt: skip
Unit = Literal["", "s", "ms", "us", "ns", "payload bytes", "IP bytes", "frame bytes"]
Group = Literal[
    "benign", "DoS/DDoS", "probe/recon", "bot/infiltration", "brute force", "web attack", "exploit", "other attack",
    "unlabelled",
]  # fmt: skip

SHARED_ROLES = ("feature", "category", "ignore")
"""The roles that any number of columns may have."""
TIME_UNITS: tuple[Unit, ...] = ("s", "ms", "us", "ns")
BYTE_UNITS: tuple[Unit, ...] = ("payload bytes", "IP bytes", "frame bytes")
UNITS: dict[str, tuple[Unit, ...]] = {
    "time": ("", *TIME_UNITS),
    "duration": TIME_UNITS,
    "src_bytes": BYTE_UNITS,
    "dst_bytes": BYTE_UNITS,
    "feature": ("", *TIME_UNITS),
}
"""The units that each role allows. Other roles have none."""


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid")


class ColumnRole(_StrictModel):
    """What one column of a table holds."""

    role: Role = Field(title="Role", description="A feature is a number and a category is text; both are model inputs.")
    unit: Unit = Field(default="", title="Unit", description="For times and durations, and what a byte count includes.")

    @model_validator(mode="after")
    def _unit_suits_role(self) -> Self:
        allowed = UNITS.get(self.role)
        if allowed is None:
            self.unit = ""
        elif self.unit not in allowed:
            raise ValueError(f"the unit of {self.role} must be one of {', '.join(filter(None, allowed))}")
        return self


class Mapping(_StrictModel):
    """How to read a table that no reader recognises."""

    columns: dict[str, ColumnRole] = Field(title="Columns", description="Each column's role. Others are ignored.")
    benign: list[str] = Field(default=[], title="Benign labels", description="The labels that mean harmless traffic.")
    unlabelled: list[str] = Field(
        default=[],
        title="Labels that say nothing",
        description="Once benign labels are named, every label in neither list is an attack.",
    )
    signature: str = Field(
        default="", title="Header signature", description="Matches a saved mapping to the next file."
    )

    @model_validator(mode="after")
    def _roles_are_usable(self) -> Self:
        roles = Counter(column.role for column in self.columns.values())
        if repeated := [role for role, count in roles.items() if count > 1 and role not in SHARED_ROLES]:
            raise ValueError(f"only one column can have the role {repeated[0]}")
        if not set(roles) - {"ignore", "label"}:
            raise ValueError("at least one column must have a role other than label or ignore")
        return self


class ReadOptions(_StrictModel):
    """Everything here is worked out from the file unless it is stated."""

    date_order: Literal["day-first", "month-first"] | None = Field(
        default=None,
        title="Date order",
        description="Whether 6/7/2017 is 6 July or June 7, where no date in the file tells.",
    )
    time_zone: str | None = Field(
        default=None,
        title="Time zone",
        description="The zone of times written without one, such as Europe/Prague. UTC if unset.",
    )
    clock: Literal["24-hour", "working-hours"] | None = Field(
        default=None,
        title="Clock",
        description="With working-hours, 1:00 to 7:59 without AM or PM is in the afternoon.",
    )
    time_unit: Literal["s", "ms", "us", "ns"] | None = Field(
        default=None, title="Time unit", description="The unit of start times written as numbers, counted from 1970."
    )
    decimal: Literal["point", "comma"] | None = Field(
        default=None,
        title="Decimal mark",
        description="Whether 1,234 is over a thousand (point) or just over one (comma).",
    )
    dialect: Literal["cicids2017", "cicids2018", "cic-corrected", "cic-java", "cic-python", "cic-python-us"] | None = (
        Field(
            default=None,
            title="CICFlowMeter version",
            description="Which version wrote the file, where its values do not tell.",
        )
    )
    groups: dict[str, Group] = Field(default={}, title="Label groups", description="Labels to put in another group.")
    mapping: Mapping | None = Field(default=None, title="Column mapping", description="How to read any other table.")

    @field_validator("time_zone")
    @classmethod
    def _zone_exists(cls, name: str | None) -> str | None:
        try:
            return ZoneInfo(name).key if name else None
        except (KeyError, ValueError, OSError):
            raise ValueError(f"{name} is not a time zone; use a name such as UTC or Europe/Prague") from None
