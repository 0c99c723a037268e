"""What a user may choose about adapting a model. These models drive the forms and the commands."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

MAX_FALSE_ALARMS = 0.5
EARLIER_BUDGET = ", at the earlier budget"
"""Ends the description of figures that were not measured again when the model's budget changed."""


class Seeded(BaseModel):
    model_config = ConfigDict(extra="forbid")

    seed: int = Field(
        default=0, ge=0, lt=2**31, title="Seed", description="The same seed and data give the same result."
    )


class RecalibrateOptions(Seeded):
    false_alarms: float | None = Field(
        default=None,
        gt=0,
        le=MAX_FALSE_ALARMS,
        title="False-alarm budget",
        description="The share of benign flows that may alert. The model's own if unset.",
    )


class LearnOptions(RecalibrateOptions):
    features: Literal["native", "model"] = Field(
        default="native",
        title="Features",
        description="Add this source's own columns to a core model's, or keep the model's so that it stays portable.",
    )


class ProposeOptions(Seeded):
    count: int = Field(default=100, ge=1, le=1_000, title="Flows to label", description="How many to propose.")
