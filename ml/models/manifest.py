"""What a model file says about itself."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from ml.models.calibration import RISK
from ml.models.evaluation_report import EvaluationReport
from ml.preparation.encoding import EncodedFeature
from ml.selection import FeatureSelection

FORMAT_VERSION = 4
MAX_SUSPECTS = 100


class ModelManifest(BaseModel):
    """All that scoring needs, and where the model came from."""

    model_config = ConfigDict(allow_inf_nan=False)

    format_version: int = FORMAT_VERSION
    recipe: str
    options: dict[str, Any]
    created: datetime
    data: str
    data_hash: str
    synthetic: bool = False
    """Whether it was trained on generated traffic."""
    split: dict[str, int]
    """How many flows each part held."""
    features: list[EncodedFeature] = Field(min_length=1)
    window: int = Field(default=1, ge=1)
    """How many flows the model reads at once, the scored one included."""
    classes: list[str] = Field(min_length=1)
    groups: dict[str, str | None]
    detectors: dict[str, float] = Field(min_length=1)
    """Each detector's share of the false-alarm budget."""
    false_alarms: float = Field(gt=0, lt=1)
    risk: float = Field(default=RISK, gt=0, le=0.5)
    """The chance of exceeding that budget that was accepted when the thresholds were set."""
    namers: int | None = Field(default=None, ge=1)
    """How many of its classifiers, from the first, are averaged to predict the family. All are if unset."""
    thresholds: dict[str, float]
    """Each pathway's raw threshold."""
    adapted: list[str] = []
    """What has been done to it since it was trained, a sentence for each step."""
    reach: float = 0.0
    """The largest distance from the training flows at which a flow is still in distribution."""


class AttentionSummary(BaseModel):
    title: str
    labels: list[str]
    classes: dict[str, list[float]]
    """Mean weights over each class's validation flows."""


class ShapSummary(BaseModel):
    pathway: str
    scale: str
    weights: list[list[float]]
    """One row per explained flow, one column per feature of the model."""
    ranks: list[list[float]]
    """Where each value lies among the explained flows, from 0 (lowest) to 1."""
    explainer: str = "KernelSHAP"
    values: list[list[float]] = []
    """Like `weights`, in real units. Format 1 holds neither these nor `families`."""
    families: list[str] = []
    """Each explained flow's class."""


class SuspectFlow(BaseModel):
    row: int = Field(ge=0)
    """Its position in the training data."""
    flows: int = Field(ge=1)
    """How many flows it stands for: those with equal inputs or, if it is unsupported, those of its conversation."""
    reason: Literal["twin", "attack-like", "unsupported"]
    resembles: str | None = None

    @property
    def why(self) -> str:
        return {
            "twin": f"Equal to a flow labelled {self.resembles}",
            "attack-like": f"Resembles {self.resembles}",
            "unsupported": "No independent support",
        }[self.reason]


class SuspectFlows(BaseModel):
    """Training and validation flows that were given as benign and may not be."""

    flows: int = Field(default=0, ge=0)
    listed: list[SuspectFlow] = Field(default=[], max_length=MAX_SUSPECTS)
    """The most doubtful first."""


class TrainingReport(BaseModel):
    """The training history, the evaluation and the summary explanations of a model."""

    seconds: float
    history: dict[str, list[dict[str, float]]]
    selection: FeatureSelection | None
    evaluation: EvaluationReport
    baseline: EvaluationReport | None
    attention: list[AttentionSummary]
    shap: list[ShapSummary]
    notes: list[str]
    suspect_flows: SuspectFlows | None = None
    """Older files lack it."""
