"""A stored flow's explanations. The slow ones are worked out on first request, or ahead, and kept."""

import threading
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.explanations.cache import store, stored
from app.store.flow_fields import without_empty_scores
from app.store.models import loaded
from app.store.runs import find_rows, flow_or_404, flows_at, still_stored
from app.store.tables import Run, StoredExplanation
from ml.errors import InputError
from ml.explain import flow as explainers
from ml.explain.background import background_of
from ml.explain.consensus import Consensus, consensus
from ml.explain.counterfactuals import earlier_weights
from ml.explain.explained_flow import ExplainedFlow, earlier_flows
from ml.explain.reason import Reason, reason_for
from ml.flows.storage import ROW_GROUP
from ml.flows.table import PIECES
from ml.models.model import TrainedModel

# A page asks for several explanations at once, and some of them need the others.
_working = threading.Lock()


def by_row(flows: pa.Table) -> dict[int, pa.Table]:
    return {row: flows.slice(at, 1) for at, row in enumerate(flows["row"].to_pylist())}


def stored_flow(run_id: int, row: int) -> "StoredFlow":
    return StoredFlow(*flow_or_404(run_id, row))


class StoredFlow:
    """One flow of a run. Whatever needs the model raises InputError if that is gone, or never saw the flow."""

    def __init__(self, run: Run, table: pa.Table) -> None:
        self.run, self.table = run, table
        self.fields: dict[str, Any] = table.to_pylist()[0]
        self.row: int = self.fields["row"]

    @cached_property
    def model(self) -> TrainedModel:
        if self.run.model:
            return loaded(self.run.model)
        if self.run.model_name:
            raise InputError(
                f"The model that scored it, {self.run.model_name}, has been deleted, so it cannot be explained."
            )
        raise InputError("No model scored this flow: only the behaviours watched it.")

    @property
    def shown_fields(self) -> dict[str, Any]:
        """The flow's fields, without `family` and `score` if nothing scored it."""
        return without_empty_scores(self.table, self.run).to_pylist()[0]

    @cached_property
    def earlier(self) -> pa.Table | None:
        """The earlier flows that a windowed model read together with this one, oldest first."""
        if not self.model.windowed or "time" not in self.fields:
            return None
        host = self.fields.get("src_ip")
        rows = (
            find_rows(self.run, ["src_ip"], pc.field("src_ip") == host)
            if host
            else still_stored(self.run, np.arange(self.run.flows))
        )
        placing = [name for name in ("time", "duration", "src_ip", PIECES) if name in self.fields]

        def batches() -> Iterator[pa.Table]:
            return (flows_at(self.run, rows[at : at + ROW_GROUP], placing) for at in range(0, len(rows), ROW_GROUP))

        place = int(np.searchsorted(rows, self.row))
        found = earlier_flows(self.model, self.table.select([*placing, "row"]), place, batches)
        return flows_at(self.run, found["row"].to_numpy()) if found else None

    @cached_property
    def subject(self) -> ExplainedFlow:
        return explainers.require_explained_flow(self.model, self.table, self.earlier)

    @cached_property
    def reason(self) -> Reason:
        """The explanation's raw values, before they are put into words."""
        return reason_for(self.model, self.subject, self.run.spellings)

    @cached_property
    def pathways(self) -> list[dict[str, Any]]:
        return explainers.pathway_scores(self.model, self.table, self.earlier)

    @cached_property
    def attention(self) -> list[dict[str, Any]]:
        return explainers.attention_weights(self.model, self.table, self.earlier)

    @cached_property
    def learners(self) -> list[dict[str, Any]]:
        return explainers.learner_answers(self.model, self.subject)

    @cached_property
    def errors(self) -> list[dict[str, Any]]:
        return explainers.reconstruction_errors(self.model, self.table, self.run.spellings)

    @cached_property
    def window(self) -> list[dict[str, Any]]:
        """The earlier flows, the one that mattered most first, each with its `weight` and how far `back` it lies."""
        weights = earlier_weights(self.model, self.subject)
        # If the model reads flows split into pieces, the window holds pieces too.
        flows = self.earlier.to_pylist() if self.earlier else []
        flows = [flow for flow in flows for _ in flow.get(PIECES, [flow])] + [self.fields] * self.subject.piece
        found = [
            flow | {"weight": weight, "back": back}
            for back, (flow, weight) in enumerate(zip(flows[::-1], weights[::-1], strict=False), 1)
        ]
        return sorted(found, key=lambda flow: -abs(flow["weight"]))

    def kept(self, method: str) -> dict[str, Any] | None:
        return stored(self.run.id, self.row, method)

    def keep(self, method: str, content: dict[str, Any]) -> dict[str, Any]:
        return store(StoredExplanation, content, run_id=self.run.id, row=self.row, method=method)

    def explanation(self, method: explainers.Method, pathway: str | None = None) -> dict[str, Any]:
        """What `flowglass explain` prints. Only a job may ask for `gradient`, which loads TensorFlow."""
        key = f"{method} of {pathway}" if pathway else method
        if found := self.kept(key):
            return found
        with _working:
            return self.kept(key) or self.keep(
                key,
                explainers.explain(self.model, self.table, method, self.run.spellings, self.earlier, pathway=pathway),
            )

    def consensus(self, pathway: str | None = None) -> Consensus:
        """LIME counts only where its fit is good, and attention only where it weighs features."""
        found = {"SHAP": self.explanation("shap", pathway), "LIME": self.explanation("lime", pathway)}
        if found["LIME"]["fit"] < explainers.POOR_FIT:
            del found["LIME"]
        weights = {name: {each["name"]: each["weight"] for each in one["features"]} for name, one in found.items()}
        for layer in self.attention:
            if layer["labels"] == background_of(self.model).names:
                weights["attention"] = dict(zip(layer["labels"], layer["weights"], strict=True))
        return consensus(weights)
