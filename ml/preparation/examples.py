"""Labelled flows, held in memory for fitting."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from ipaddress import ip_network

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ml.errors import InputError
from ml.flows.dialects.habit_features import NEEDED
from ml.flows.host_context import CONTEXT
from ml.flows.model_inputs import input_columns, model_inputs
from ml.flows.receipt import FlowStream, Receipt
from ml.flows.table import BENIGN, COMMON
from ml.pipeline.home import Network
from ml.preparation.context_features import ContextFeatures, require_hosts
from ml.preparation.host_baseline import HostBaseline, host_observations, with_features
from ml.preparation.windows import hosts_and_ends
from ml.runtime.progress import Progress


@dataclass
class Examples:
    inputs: pa.Table
    classes: list[str]
    """Benign first, then the attack classes by name."""
    targets: np.ndarray
    """Each flow's index into `classes`."""
    rows: np.ndarray
    """Each flow's position in the source, which may also hold unlabelled flows."""
    fingerprints: np.ndarray
    receipt: Receipt
    places: np.ndarray
    """Each flow's source host and end, which order flows and are never inputs."""
    host_observations: np.ndarray | None = None
    """Input for the host baseline, if the flows have addresses and only normal traffic is learnt."""
    host_baseline: HostBaseline | None = None
    outliers: Sequence[np.ndarray] = ()
    """The positions of the flows that were left out of every part as unsupported, by conversation."""

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.fingerprints.tobytes() + self.targets.tobytes()).hexdigest()


def true_families(batch: pa.Table) -> pa.ChunkedArray:
    """What each flow's family should be: benign, its class, or null where it is unlabelled."""
    if "group" not in batch.column_names:
        return pa.chunked_array([pa.nulls(batch.num_rows, pa.string())])
    return pc.if_else(pc.equal(batch["group"], BENIGN), BENIGN, batch["label"])


def fingerprint(inputs: pa.Table) -> np.ndarray:
    """A 64-bit hash per row, equal for flows that a model cannot tell apart."""
    return pd.util.hash_pandas_object(inputs.to_pandas(), index=False).to_numpy()


def as_float32(inputs: pa.Table) -> pa.Table:
    """Model inputs at the precision that models see them."""
    fields = [(field.name, pa.float32() if pa.types.is_floating(field.type) else field.type) for field in inputs.schema]
    return inputs.cast(pa.schema(fields), safe=False)


def read_labelled(
    stream: FlowStream, features: str, progress: Progress, *, capture_order: bool = False, normal: bool = False
) -> Examples:
    """Read a stream's labelled flows, which must include benign ones and, unless it is all `normal`, attacks."""
    inputs, families, fingerprints, places, seen = [], [], [], [], []
    labelled: list[np.ndarray] = []
    traffic: list[pa.Table] = []
    for batch in progress.track(stream):
        if features.endswith("+context"):
            require_hosts(batch.column_names)
            traffic.append(batch.select([name for name in batch.column_names if name in COMMON]))
        truth = true_families(batch)
        first_row = sum(map(len, labelled)) if capture_order else None
        labelled.append(truth.is_valid().to_numpy())
        if labelled[-1].any():
            part = model_inputs(batch, input_columns(batch.schema, "core" if features.startswith("core") else "native"))
            inputs.append(as_float32(part).filter(labelled[-1]))
            fingerprints.append(fingerprint(inputs[-1]))
            places.append(hosts_and_ends(batch, first_row)[labelled[-1]])
            if normal and set(NEEDED) <= set(batch.column_names):
                seen.append(host_observations(batch, _home(stream.receipt))[labelled[-1]])
            families.extend(truth.drop_null().chunks)
    if not inputs:
        raise InputError(
            "None of these flows has a label; label them as benign and as attacks, or use the site-baseline recipe."
        )
    names = pa.chunked_array(families)
    attacks = sorted(set(names.unique().to_pylist()) - {BENIGN})
    if not (attacks or normal):
        raise InputError(
            "Every labelled flow is benign; add flows labelled as attacks, or use the site-baseline recipe."
        )
    classes = [BENIGN, *attacks]
    targets = pc.index_in(names, pa.array(classes)).to_numpy()
    if targets.all():
        raise InputError("No flow is labelled benign; add benign flows, since thresholds are set on them.")
    rows = np.flatnonzero(np.concatenate(labelled))
    table = pa.concat_tables(inputs)
    if traffic:
        # Unlabelled flows count too. Flows that differ only in context are still duplicates, and go in the same part.
        counted = pa.concat_tables(map(ContextFeatures(lambda: traffic).added_to, traffic))
        for name in CONTEXT:
            table = table.append_column(name, counted[name].take(rows).cast(pa.float32()))
    return Examples(
        table,
        classes,
        targets,
        rows,
        np.concatenate(fingerprints),
        stream.receipt,
        np.concatenate(places),
        np.concatenate(seen) if seen else None,
    )


def with_host_baseline(examples: Examples, learnt: np.ndarray, kept: np.ndarray | None = None) -> Examples:
    """The examples with features that compare each flow with the rows `learnt`.

    The baseline for later flows knows all the rows `kept`, so that what was held out is not a first contact again.
    """
    if (seen := examples.host_observations) is None:
        return examples
    if len(np.unique(seen["time"])) == 1:
        # Flows without times, or all with the same one, are taken to be in order.
        seen = seen.copy()
        seen["time"] = np.linspace(0, 1, len(seen))
    baseline = HostBaseline.of(seen[learnt], _home(examples.receipt))
    inputs = with_features(examples.inputs, baseline.features(seen))
    if kept is not None:
        baseline = replace(HostBaseline.of(seen[kept], baseline.scope.home), scope=baseline.scope)
    return replace(examples, inputs=inputs, host_baseline=baseline)


def _home(receipt: Receipt) -> list[Network]:
    return [ip_network(text) for text in receipt.home_networks or ()]
