"""Trained models, what they were made from, and what the site has taught them."""

from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column, relationship

from app.store.database import Table, now
from app.store.tables.base import Record, link, part_of


class StoredModel(Record):
    __tablename__ = "models"

    name: Mapped[str]
    file: Mapped[str]
    manifest: Mapped[dict[str, Any]]
    metrics: Mapped[dict[str, Any]]
    """The report's headline figures, for lists."""
    report: Mapped[dict[str, Any]] = mapped_column(deferred=True)
    synthetic: Mapped[bool] = mapped_column(default=False)
    automatic: Mapped[bool] = mapped_column(default=False, server_default=sa.false())
    """Whether a sensor learnt it by itself. It is then in no list of models, and is deleted once nothing needs it."""


class Derivation(Table):
    """How a model was made from another, or that it came from a file."""

    __tablename__ = "derivations"

    model_id: Mapped[int] = part_of("models")
    model: Mapped[StoredModel] = relationship(foreign_keys="Derivation.model_id")
    parent_id: Mapped[int | None] = link("models", "SET NULL")
    parent: Mapped[StoredModel | None] = relationship(foreign_keys="Derivation.parent_id")
    step: Mapped[str]
    """recalibrate, learn, budget, candidate or import."""
    user: Mapped[str]
    comparison: Mapped[dict[str, Any]] = mapped_column(default=dict, deferred=True)
    """A candidate's `app.adaptation.candidates.ModelChange` with its parent, and under `parent` that model's
    `Evaluation` on the flows that this one's own figures come from."""


class Promotion(Record):
    """One model put in the place of another."""

    __tablename__ = "promotions"

    user: Mapped[str]
    model_id: Mapped[int | None] = link("models", "SET NULL")
    model_name: Mapped[str]
    previous_id: Mapped[int | None] = link("models", "SET NULL")
    previous_name: Mapped[str]
    rolled_back_by: Mapped[str | None]


class UntickedVerdict(Table):
    """An incident whose verdict an analyst has kept out of training."""

    __tablename__ = "unticked_verdicts"

    incident_id: Mapped[int] = part_of("incidents")


class Labelling(Record):
    """A sample of a site's flows, from which some are proposed for labels. It outlives their source."""

    __tablename__ = "labellings"

    name: Mapped[str]
    model_id: Mapped[int | None] = link("models", "SET NULL")
    model: Mapped[StoredModel | None] = relationship()
    run_id: Mapped[int | None] = link("runs", "SET NULL")
    """The run that the flows' `row` counts in, if they came from one."""
    file: Mapped[str]
    synthetic: Mapped[bool] = mapped_column(default=False)
    proposals: Mapped[list["Proposal"]] = relationship(passive_deletes="all", order_by="Proposal.position")


class Proposal(Table):
    __tablename__ = "proposals"

    labelling_id: Mapped[int] = part_of("labellings")
    position: Mapped[int] = mapped_column(primary_key=True)
    """The flow's position in the labelling's file."""
    round: Mapped[int]
    label: Mapped[str | None]


class Drift(Table):
    """The latest measurement of a run's drift."""

    __tablename__ = "drift"

    run_id: Mapped[int] = part_of("runs")
    checked: Mapped[datetime] = mapped_column(default=now)
    flows: Mapped[int] = mapped_column(sa.BigInteger)
    """How many flows the run had when it was measured."""
    summary: Mapped[str] = mapped_column(default="")
    """Empty until the first measurement ends."""
    drifted: Mapped[bool] = mapped_column(default=False)
    since: Mapped[datetime | None]
    findings: Mapped[dict[str, Any]] = mapped_column(default=dict, deferred=True)
    """`ml.evaluation.drift.DriftReport`, or nothing if the summary says why there are none."""
