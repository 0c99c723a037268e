"""What a user may choose about a study. One model drives every study's form and command."""

from copy import copy
from functools import cache
from typing import Any, Literal

from pydantic import ConfigDict, Field, create_model

from ml.balancing import BALANCERS
from ml.models.recipes import BASELINE_RECIPE, DEFAULT_RECIPE, PARTS, RECIPES
from ml.models.train_options import TrainOptions
from ml.selection import SELECTORS
from ml.studies import STUDIES

BASELINES = ("random-forest", "adaboost", "mlp", "cnn", "rnn", "lstm", "majority-vote")


def _choices(names: Any, default: Any, title: str, description: str) -> Any:
    return Field(list(default), title=title, description=description, json_schema_extra={"enum": list(names)})


LABELLED = [name for name, recipe in RECIPES.items() if recipe.needs_labels]


class StudyOptions(TrainOptions):
    recipe: str = Field(
        DEFAULT_RECIPE, title="Recipe", description="What to train.", json_schema_extra={"enum": [*LABELLED]}
    )
    folds: int = Field(
        5,
        ge=1,
        le=20,
        title="Folds",
        description="Stratified folds, each fitted with its own seed. With 1, the ordinary split.",
    )
    recipes: list[str] = _choices(
        LABELLED,
        (DEFAULT_RECIPE, BASELINE_RECIPE),
        "Recipes",
        "A recipe to compare. The rest are tested against the first.",
    )
    baselines: list[str] = _choices(BASELINES, (), "Baselines", "A baseline from the papers to compare as well.")
    selectors: list[str] = _choices(SELECTORS, SELECTORS, "Selectors", "A selector to compare with keeping all.")
    balancers: list[str] = _choices(BALANCERS, BALANCERS, "Balancers", "A balancer to compare with having none.")
    parts: list[str] = _choices(PARTS, (), "Parts", "A part to study. All of the recipe's if none is named.")
    steps: Literal["leave-one-out", "stepwise"] = Field(
        "leave-one-out", title="Steps", description="Leave each part out in turn, or add them one after another."
    )
    choose: Literal["each", "separation"] = Field(
        "each",
        title="If no class is named",
        description="With no class named, withhold each in turn, or together those with the best separation scores.",
    )
    adapt: int = Field(
        1000, ge=100, title="Flows to adapt on", description="How many labelled flows of the target to adapt on."
    )
    lose: Literal["all", "udp"] = Field("all", title="Packets at risk", description="Lose any packets, or only UDP.")

    @property
    def _has_paper(self) -> bool:
        return self.plan.published or any(RECIPES[name].published for name in self.recipes)

    def train_options(self, **changes: Any) -> TrainOptions:
        """The options of one of the study's models. One that has no paper is trained as usual."""
        options = TrainOptions(**self.model_dump(include=set(TrainOptions.model_fields) - {"training"}) | changes)
        return options.model_copy(update={"training": self.training}) if options.plan.published else options


@cache
def options_for(name: str) -> type[StudyOptions]:
    """`StudyOptions` with one study's defaults, and a schema that lists only the fields which that study reads."""
    study, changed = STUDIES[name], dict[str, Any]()
    for field, default in study.defaults.items():
        info = copy(StudyOptions.model_fields[field])
        info.default = default
        changed[field] = (info.annotation, info)

    def narrow(schema: dict[str, Any]) -> None:
        schema["properties"] = {field: schema["properties"][field] for field in study.fields}

    config = ConfigDict(json_schema_extra=narrow)
    return create_model(study.title, __base__=StudyOptions, __config__=config, **changed)
