"""What a user may choose about selection and training. These models drive the forms and the commands."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from ml.recipes import DEFAULT_RECIPE, RECIPES


class SelectOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    features: Literal["native", "core"] = Field(
        "native",
        title="Features",
        description="The source's own columns, or the core features that every source shares.",
    )
    keep: int = Field(64, ge=1, le=1024, title="Features to keep", description="How many features the selector keeps.")
    split: Literal["70/15/15", "60/20/20", "60/15/25"] = Field(
        "70/15/15", title="Split", description="Percentages of flows for training, validation and test."
    )
    sample: int | None = Field(
        None, ge=100, title="Sample", description="Use only about this many flows, drawn by class."
    )
    withhold: list[str] = Field(
        [], title="Withhold", description="An attack class to keep out of every fitted step, and test on alone."
    )
    seed: int = Field(0, ge=0, lt=2**31, title="Seed", description="The same seed and data give the same result.")


class TrainOptions(SelectOptions):
    recipe: str = Field(
        DEFAULT_RECIPE, title="Recipe", description="What to train.", json_schema_extra={"enum": list(RECIPES)}
    )
    false_alarms: float = Field(
        0.01,
        gt=0,
        le=0.5,
        title="False-alarm budget",
        description="The share of benign flows that may alert: 0.01 is one in a hundred.",
    )
    epochs: int = Field(
        60, ge=1, le=1000, title="Most epochs", description="A network stops sooner when validation stops improving."
    )

    @field_validator("recipe")
    @classmethod
    def _known(cls, recipe: str) -> str:
        if recipe not in RECIPES:
            raise ValueError(f"choose one of {', '.join(RECIPES)}")
        return recipe
