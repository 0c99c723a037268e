"""How a candidate did on later traffic, and whether that is within its budget."""

from pydantic import BaseModel, Field

from app.web.formatting import count, share

INCIDENTS_PER_HOST_WEEK = 1
_WEEK_HOURS = 7 * 24


class BaselineCheck(BaseModel):
    flows: int = Field(description="Later flows that it did not learn from, and that are in no incident.")
    alerts: int = Field(description="How many of them it flagged.")
    leads: int
    incidents: int = Field(description="How many it would have opened.")
    hosts: int
    hours: float
    false_alarms: float = Field(description="The share of flows that it may flag.")

    @property
    def alert_rate(self) -> float:
        return self.alerts / max(self.flows, 1)

    @property
    def failure(self) -> str | None:
        """How it breaks its budget, if it does."""
        if self.alert_rate > self.false_alarms:
            return (
                f"it flagged {share(self.alert_rate)} of {count(self.flows, 'later flow')}, and its budget is "
                f"{self.false_alarms * 100:g}%"
            )
        if self.incidents > INCIDENTS_PER_HOST_WEEK * self.hosts * self.hours / _WEEK_HOURS:
            return (
                f"it would have opened {count(self.incidents, 'incident')} for {count(self.hosts, 'host')} in "
                f"{self.hours:.1f} h, and its budget is {INCIDENTS_PER_HOST_WEEK} a host a week"
            )
        return None
