"""What an admin can tune in the behaviour detectors."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, IPvAnyNetwork

Port = Annotated[int, Field(ge=0, le=65535)]


class _Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", validate_default=True)


class DetectorSettings(_Settings):
    """What every behaviour has."""

    enabled: bool = Field(default=True, title="Enabled", description="Raise incidents for this behaviour.")


class PortScan(DetectorSettings):
    """One source tries many ports of a host, and most attempts fail."""

    ports: int = Field(default=15, ge=5, le=500, title="Ports", description="The fewest ports that make a scan.")
    failed_share: float = Field(
        default=0.6, ge=0.1, le=1, title="Failed share", description="The share of attempts that must fail."
    )


class HostSweep(DetectorSettings):
    """One source tries the same thing on many hosts, and most attempts fail."""

    hosts: int = Field(
        default=16,
        ge=5,
        le=200,
        title="Hosts",
        description="The fewest neighbouring addresses that make a sweep. ARP and scattered addresses need more.",
    )
    failed_share: float = Field(
        default=0.7, ge=0.1, le=1, title="Failed share", description="The share of attempts that must fail."
    )


class PasswordGuessing(DetectorSettings):
    """One source holds the same short conversation with a service again and again."""

    attempts: int = Field(
        default=8,
        ge=5,
        le=200,
        title="Attempts",
        description="The fewest connections in quick succession. Slow guessing and web logins need more.",
    )
    same_share: float = Field(
        default=0.8, ge=0.5, le=1, title="Alike share", description="The share of connections that must be alike."
    )


class SynFlood(DetectorSettings):
    """A service gets a rush of connections that are never completed."""

    attempts: int = Field(
        default=100, ge=20, le=1000, title="Attempts", description="The fewest attempts that make a flood."
    )
    rate: float = Field(default=20, ge=1, le=100_000, title="Rate", description="The fewest attempts a second.")


class HttpFlood(DetectorSettings):
    """A web server gets a rush of requests that are all alike, or that it cannot answer."""

    connections: int = Field(
        default=150, ge=30, le=1000, title="Connections", description="The fewest connections that make a flood."
    )
    rate: float = Field(
        default=10, ge=1, le=100_000, title="Rate", description="The fewest connections a second from one source."
    )
    surge: float = Field(
        default=5, ge=2, le=1000, title="Surge", description="How many times its usual rate the traffic must reach."
    )


class SlowConnections(DetectorSettings):
    """Many connections to a server are held open and starved of data."""

    connections: int = Field(
        default=40, ge=10, le=500, title="Connections", description="The fewest connections held open at once."
    )
    seconds: float = Field(
        default=10, ge=3, le=600, title="Held for", description="The seconds that a connection must stay open."
    )


class Beaconing(DetectorSettings):
    """A home host keeps calling, on a schedule, an outside address that few others use."""

    contacts: int = Field(default=16, ge=8, le=200, title="Contacts", description="The fewest contacts in a row.")
    minutes: float = Field(
        default=20, ge=1, le=1440, title="Sustained for", description="The minutes that the schedule must last."
    )
    hosts: int = Field(
        default=3, ge=1, le=100, title="Hosts", description="The most home hosts that may use the outside address."
    )
    ignored_ports: list[Port] = Field(
        default=[53, 123], title="Ignored ports", description="Services that are polled by design, such as NTP."
    )


class BehaviourSettings(_Settings):
    """One group of settings for each behaviour, and the site's own addresses."""

    home_networks: list[IPvAnyNetwork] = Field(
        default=["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"],  # type: ignore[list-item]
        title="Home networks",
        description="The site's own addresses. Beacons start inside them, and a scan from inside is more severe.",
    )
    port_scan: PortScan = Field(default_factory=PortScan, title="Port scan")
    host_sweep: HostSweep = Field(default_factory=HostSweep, title="Host sweep")
    password_guessing: PasswordGuessing = Field(default_factory=PasswordGuessing, title="Password guessing")
    syn_flood: SynFlood = Field(default_factory=SynFlood, title="SYN flood")
    http_flood: HttpFlood = Field(default_factory=HttpFlood, title="HTTP flood")
    slow_connections: SlowConnections = Field(default_factory=SlowConnections, title="Slow connections")
    beaconing: Beaconing = Field(default_factory=Beaconing, title="Beaconing")
