"""Says what a sensor has left undone to keep up."""

from app.sensors.stats import RECENT_SECONDS, SensorStats, ShedWork
from app.web.formatting import count

_WORDS = {
    "kept packets": ("keeping evidence", "packet"),
    "long flow events": ("reading long flows' events", "packet"),
    "events": ("reading events", "packet"),
    "model": ("scoring with the model", "flow"),
}


def describe(shed: ShedWork) -> str:
    work, unit = _WORDS[shed.work]
    return f"{work} for {count(shed.skipped, unit)}"


def recently_shed(figures: SensorStats) -> str:
    """A sentence, or "" if it has done all of its work in the last five minutes."""
    recent = [_WORDS[shed.work][0] for shed in figures.shed if shed.ago < RECENT_SECONDS]
    listed = " and ".join(filter(None, [", ".join(recent[:-1]), *recent[-1:]]))
    return listed and f"To keep up, it gave up {listed}."
