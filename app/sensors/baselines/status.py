"""Where a sensor's learning stands, for its page and the API."""

from datetime import datetime, timedelta
from typing import Literal

from pydantic import AwareDatetime, BaseModel, Field

from app.sensors.baselines import state
from app.sensors.baselines.check import BaselineCheck
from app.sensors.settings import BaselineSettings
from app.store.database import db, now
from app.store.tables import Sensor
from app.store.tables.sensors import BaselineLearning, SensorBaseline
from app.web.formatting import count, local, span, zone

State = Literal[
    "off",
    "standing aside",
    "collecting",
    "too little traffic",
    "training",
    "checking",
    "in use",
    "rejected",
    "failed",
    "rolled back",
]
_ENDINGS: dict[str, tuple[State, str]] = {
    "rejected": ("rejected", "A new baseline was rejected at {when}: {reason}."),
    "failed": ("failed", "Its job failed at {when}. {reason}"),
    "interrupted": ("collecting", "It stopped at {when}, since {reason}."),
    "outdated": ("collecting", "Its latest baseline is out of date: {reason}."),
    "too little traffic": ("too little traffic", "At {when}, {reason}."),
    "rolled back": ("rolled back", "{reason} rolled back its baseline at {when}."),
}


class ShownBaseline(BaseModel):
    model_id: int
    name: str
    flows: int = Field(description="How many it learnt from.")
    learnt_from: AwareDatetime
    learnt_until: AwareDatetime
    adopted: AwareDatetime | None = Field(description="When the sensor first switched to it.")
    check: BaselineCheck | None = Field(description="For a candidate, the figures so far.")


class BaselineStatus(BaseModel):
    state: State
    sentence: str
    enabled: bool = Field(description="False if an admin has turned it off for this sensor.")
    due: AwareDatetime | None = Field(description="When it will next train or decide, if traffic keeps coming.")
    job_id: int | None = Field(description="The job that is training or last checked the candidate.")
    in_use: ShownBaseline | None
    candidate: ShownBaseline | None
    previous: ShownBaseline | None = Field(description="The one that rolling back would bring back.")


def status_of(sensor: Sensor) -> BaselineStatus:
    learning, current = state.learning_of(sensor), state.baseline_in_use(sensor)
    is_working = state.is_on(sensor, learning) and not state.has_chosen_model(sensor)
    left = state.wait_of(sensor, learning) - timedelta(seconds=learning.seconds)
    due = now() + left if is_working and learning.stage != "training" and left > timedelta() else None
    name, sentence = _working(learning, bool(current), due) if is_working else _idle(sensor, learning)
    candidate = db.session.get(SensorBaseline, learning.candidate_id) if is_working and learning.candidate_id else None
    return BaselineStatus(
        state=name,
        sentence=sentence,
        enabled=learning.enabled,
        due=due,
        job_id=learning.job_id if is_working else None,
        in_use=_shown(current),
        candidate=_shown(candidate),
        previous=_shown(current and state.previous_baseline(current)),
    )


def _idle(sensor: Sensor, learning: BaselineLearning) -> tuple[State, str]:
    if not BaselineSettings().baseline_learning:
        return "off", "FLOWGLASS_BASELINE_LEARNING turns this off for every sensor."
    if not (learning.enabled and sensor.model):
        return "off", "An admin has turned this off, so the sensor learns no baseline."
    return "standing aside", (
        f"It never replaces a model that someone chose, and it has {sensor.model.name}. "
        "Set its model to none, and it learns a baseline of its own."
    )


def _working(learning: BaselineLearning, has_baseline: bool, due: datetime | None) -> tuple[State, str]:
    limits = BaselineSettings()
    if learning.stage == "training":
        return "training", "It is learning a new baseline from its stored flows, without those of incidents."
    if learning.stage == "checking":
        return "checking", (
            f"A new baseline is being checked on later traffic{f' until about {_minute(due)}' if due else ''}. "
            f"That needs {span(limits.check_period.total_seconds())} and {count(limits.least_check_flows, 'flow')} "
            f"outside incidents. So far it has {_so_far(learning)}."
        )
    if not due and learning.start and learning.flows < limits.baseline_least_flows:
        return "too little traffic", (
            f"A baseline needs {count(limits.baseline_least_flows, 'flow')}, and {learning.flows:,} are stored. "
            "It learns one as soon as there are enough."
        )
    when = f"at about {_minute(due)}" if due else "shortly"
    if learning.outcome in _ENDINGS and learning.ended:
        name, ending = _ENDINGS[learning.outcome]
        return name, f"{ending.format(when=_minute(learning.ended), reason=learning.reason)} It learns again {when}."
    if has_baseline:
        return "in use", f"It learns the next one {when}."
    if learning.outcome or learning.start:
        return "collecting", f"It is collecting traffic, and has {_so_far(learning)}. It learns a baseline {when}."
    return "collecting", f"It learns a baseline once it has stored {span(limits.learning_period.total_seconds())}."


def _so_far(learning: BaselineLearning) -> str:
    return f"{count(learning.flows, 'flow')} over {span(max(learning.seconds, 1))}"


def _minute(moment: datetime) -> str:
    return f"{local(moment):%Y-%m-%d %H:%M} {zone()}"


def _shown(baseline: SensorBaseline | None) -> ShownBaseline | None:
    if baseline is None:
        return None
    copied = {name: getattr(baseline, name) for name in ShownBaseline.model_fields if name != "name"}
    return ShownBaseline(**copied, name=baseline.model.name)
