"""The statistics that a sensor reports about itself."""

from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, Field

Count = Annotated[int, Field(ge=0, lt=2**63)]
Amount = Annotated[float, Field(ge=0, le=1e15, allow_inf_nan=False)]
RECENT_SECONDS = 300


class ShedWork(BaseModel):
    """The latest time in which a sensor left one kind of work undone, so as to keep up."""

    work: Literal["kept packets", "long flow events", "events", "model"] = Field(
        description="From the first to be given up to the last."
    )
    first: AwareDatetime
    last: AwareDatetime
    ago: Amount = Field(description="Seconds since `last`.")
    skipped: Count = Field(description="Flows for the model, and otherwise packets.")


class SensorStats(BaseModel):
    """Counts run from the sensor's last start. A sensor that follows a log has no figures about packets."""

    source: str = Field(default="", max_length=500, description="The interface or log that it reads.")
    fault: str = Field(default="", max_length=1000, description="Why it cannot read its source now, if it cannot.")
    packets: Count | None = None
    rate: Amount | None = Field(default=None, description="Packets a second.")
    kernel_drops: Count = 0
    queue_drops: Count = 0
    event_drops: Count | None = Field(
        default=None, description="Packets that are in flows, but were not read for events because it fell behind."
    )
    shed: list[ShedWork] = Field(default=[], max_length=4)
    loss: Amount = Field(default=0, description="The share of packets dropped in the last five minutes.")
    open_flows: Count = 0
    closed_early: Count = 0
    last_packet: AwareDatetime | None = None
    quiet: Amount = Field(default=0, description="Seconds since it last saw a packet, or its log last changed.")
    lag: Amount = Field(default=0, description="Seconds that packets wait to be metered and scored.")
    spooled: Count = Field(default=0, description="Flows on its disk, waiting to be sent.")
    held: Amount = Field(
        default=0, description="Seconds for which its flows have been turned away, though its figures get through."
    )
    lost: Count = Field(
        default=0, description="Flows that it gave up because its spool was full or the server refused them."
    )
    losing: bool = Field(default=False, description="Whether it gave up any flows in the last five minutes.")
    unreadable: Count = Field(default=0, description="Lines of its log that could not be read.")
