"""What a user may choose about selection and training. These models drive the forms and the commands."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from ml.balancing import BALANCERS
from ml.detectors import DETECTORS
from ml.models.recipes import BALANCER, CROSS_VALIDATION, DEFAULT_RECIPE, PARTS, RECIPES, SELECTOR, Recipe
from ml.selection import SELECTORS

NONE = "none"


def _choice_field(names: Iterable[str], default: Any, title: str, description: str) -> Any:
    """A field that holds one or several names from a registry."""
    return Field(
        default=default, title=title, description=description, json_schema_extra={"enum": [*dict.fromkeys(names)]}
    )


class SelectOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    features: Literal["native", "core", "native+context", "core+context"] = Field(
        default="native",
        title="Features",
        description="The source's own columns, or the core features that every source shares. Context adds what each "
        "flow's hosts did in the last minute, and suits whole recordings, not samples.",
    )
    selector: str | None = _choice_field(
        SELECTORS, default=None, title="Selector", description="How to choose features. The forest if unset."
    )
    keep: int = Field(
        default=64, ge=1, le=1024, title="Features to keep", description="The most that the selector keeps."
    )
    split: Literal["70/15/15", "60/20/20", "60/15/25"] = Field(
        default="70/15/15", title="Split", description="Percentages of flows for training, validation and test."
    )
    split_by: Literal["class", "time"] = Field(
        default="class",
        title="Split by",
        description="At random within each class, or by time: the earliest flows train and the latest test.",
    )
    capture_order: bool = Field(
        default=False,
        title="In capture order",
        description="For flows without times: the rows are in the order that the traffic came.",
    )
    sample: int | None = Field(
        default=None, ge=100, title="Sample", description="Use only about this many flows, drawn by class."
    )
    withhold: list[str] = Field(
        default=[], title="Withhold", description="An attack class to keep out of every fitted step, and test on alone."
    )
    seed: int = Field(
        default=0, ge=0, lt=2**31, title="Seed", description="The same seed and data give the same result."
    )

    @field_validator("*")
    @classmethod
    def _known(cls, given: Any, info: ValidationInfo) -> Any:
        stated = cls.model_fields[info.field_name or ""].json_schema_extra
        if isinstance(stated, dict) and isinstance(names := stated.get("enum"), list) and given is not None:
            for name in given if isinstance(given, list) else [given]:
                if name not in names:
                    raise ValueError(f"choose from {', '.join(map(str, names))}")
        return given


class TrainOptions(SelectOptions):
    recipe: str = _choice_field(RECIPES, default=DEFAULT_RECIPE, title="Recipe", description="What to train.")
    false_alarms: float = Field(
        default=0.01,
        gt=0,
        le=0.5,
        title="False-alarm budget",
        description="The share of benign flows that may alert: 0.01 is one in a hundred.",
    )
    training: Literal["tuned", "published"] = Field(
        default="tuned",
        title="Training",
        description="Flowglass's schedule, or the paper's own optimizer, rate, batch and stopping rule, which takes "
        "longer. Only hybrid, sequence, ensemble and lenet-lstm have a paper.",
    )
    epochs: int = Field(
        default=60,
        ge=1,
        le=1000,
        title="Most epochs",
        description="Each network plans its own number, or stops early. This can only lower it.",
    )
    selector: str | None = _choice_field(
        [*SELECTORS, NONE], default=None, title="Selector", description="A selector in place of the recipe's."
    )
    balancer: str | None = _choice_field(
        [*BALANCERS, NONE], default=None, title="Balancer", description="A balancer in place of the recipe's."
    )
    detectors: list[str] = _choice_field(
        DETECTORS, default=[], title="Detectors", description="A detector in place of the recipe's."
    )
    columns: list[str] = Field(
        default=[],
        title="Columns",
        description="A feature to train on, in place of those that the recipe would select.",
    )
    without: list[str] = _choice_field(
        PARTS, default=[], title="Without", description="A part of the recipe to leave out, to see what it adds."
    )

    @property
    def customized(self) -> Recipe:
        """The recipe with the user's selector, balancer and detectors in place of its own."""
        recipe = RECIPES[self.recipe]
        selector = self.selector or (None if self.columns else recipe.selector)
        balancer = self.balancer or recipe.balancer
        return replace(
            recipe,
            detectors=tuple(sorted(dict.fromkeys(self.detectors), key=lambda name: DETECTORS[name].combines))
            or recipe.detectors,
            selector=None if selector == NONE else selector,
            balancer=None if balancer == NONE else balancer,
        )

    @property
    def plan(self) -> Recipe:
        """What will be trained: `customized`, without the steps and detectors that are left out."""
        recipe = self.customized
        return replace(
            recipe,
            detectors=tuple(name for name in recipe.detectors if name not in self.without),
            selector=None if SELECTOR in self.without else recipe.selector,
            balancer=None if BALANCER in self.without else recipe.balancer,
            cross_validated=recipe.cross_validated and CROSS_VALIDATION not in self.without,
        )

    @property
    def reads_names(self) -> bool:
        """Whether the flows are to be read with their events."""
        return not self.plan.needs_labels

    @property
    def _has_paper(self) -> bool:
        return self.plan.published

    @model_validator(mode="after")
    def _parts_exist(self) -> Self:
        parts = self.customized.parts
        if absent := [part for part in self.without if part not in parts]:
            raise ValueError(f"this recipe has no {absent[0]} to leave out; it has {', '.join(parts) or 'no parts'}")
        plan = self.plan
        if not plan.needs_labels and (plan.selector or plan.balancer or self.withhold):
            raise ValueError(f"{self.recipe} uses no labels, so it takes no selector, balancer or withhold")
        if not plan.needs_labels and plan.detectors not in (("novelty",), ("autoencoder",)):
            raise ValueError(f"{self.recipe} uses no labels, so its one detector is novelty or autoencoder")
        if all(DETECTORS[name].combines for name in plan.detectors):
            raise ValueError(f"{plan.detectors[0]} combines other detectors, so name at least one more")
        if self.training == "published" and not self._has_paper:
            papers = ", ".join(name for name, recipe in RECIPES.items() if recipe.published)
            raise ValueError(f"published training needs a network from a paper; choose one of the recipes {papers}")
        return self
