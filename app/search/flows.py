"""Filtering a run's flows. A search is the flow list's query string."""

import operator
from functools import reduce

import numpy as np
import pyarrow.compute as pc
from pydantic import BaseModel, Field, IPvAnyAddress

from app.store.runs import find_rows, run_columns
from app.store.tables import Run
from ml.errors import InputError
from ml.flows.table import BENIGN


class FlowSearch(BaseModel):
    alert: bool | None = None
    family: str | None = None
    truth: str | None = None
    attack: bool | None = None
    """Whether the flow's true class is an attack."""
    address: IPvAnyAddress | None = None
    port: int | None = Field(None, ge=0, le=65535)

    def rows(self, run: Run) -> np.ndarray | range:
        sought = {
            ("alert",): self.alert,
            ("family",): self.family,
            ("truth",): self.truth,
            ("src_ip", "dst_ip"): self.address and str(self.address),
            ("src_port", "dst_port"): self.port,
        }
        present, conditions, columns = run_columns(run), [], set()
        for names, value in sought.items():
            if value is None:
                continue
            if not (usable := [name for name in names if name in present]):
                raise InputError(f"These flows have no {names[-1]} column to search.")
            conditions.append(reduce(operator.or_, (_matches(name, value) for name in usable)))
            columns.update(usable)
        if self.attack is not None and "truth" in present:
            conditions.append((pc.field("truth") != BENIGN) == self.attack)
            columns.add("truth")
        return find_rows(run, sorted(columns), reduce(operator.and_, conditions)) if conditions else range(run.flows)


def _matches(column: str, value: object) -> pc.Expression:
    return pc.utf8_lower(pc.field(column)) == value.lower() if isinstance(value, str) else pc.field(column) == value
