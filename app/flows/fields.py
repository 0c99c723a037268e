"""A flow's identity and core, as the API and the exports give them."""

from pydantic import AwareDatetime, BaseModel


class FlowFields(BaseModel):
    """What its source does not record is None."""

    time: AwareDatetime | None = None
    src_ip: str | None = None
    src_port: int | None = None
    dst_ip: str | None = None
    dst_port: int | None = None
    protocol: int | None = None
    community_id: str | None = None
    duration: float | None = None
    src_packets: int | None = None
    dst_packets: int | None = None
    src_bytes: int | None = None
    dst_bytes: int | None = None
