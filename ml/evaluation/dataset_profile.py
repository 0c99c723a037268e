"""Profiles a dataset before training: duplicates, distributions, columns that leak the label, and a t-SNE plot."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ml.errors import InputError
from ml.flows.dialects import describe
from ml.flows.labels import UNLABELLED
from ml.flows.model_inputs import input_columns, model_inputs
from ml.flows.storage import read_rows
from ml.flows.table import BENIGN, plain_name
from ml.preparation.encoding import fit_features, signed_log, to_inputs, to_values
from ml.preparation.examples import as_float32, fingerprint, true_families
from ml.preparation.splits import stratified_sample
from ml.runtime.progress import Progress

SAMPLE = 20_000
TSNE_FLOWS = 1_500
BINS = 24
LEAK_ACCURACY = 0.95
"""The balanced accuracy from which one column counts as predicting the label alone."""
NEVER_INPUTS = ("time", "src_ip", "dst_ip", "src_port")


def profile_flows(path: Path, progress: Progress) -> dict[str, Any]:
    """Profile a stored flow table. Duplicates are counted on every flow, and the rest on a sample drawn by class."""
    progress.stage("Counting duplicates", 0.3)
    with pq.ParquetFile(path) as file:
        columns = input_columns(file.schema_arrow, "native")
        hashes, truths = [], []
        for group in range(file.num_row_groups):
            batch = file.read_row_group(group)
            hashes.append(fingerprint(as_float32(model_inputs(batch, columns))))
            truths.extend(true_families(batch).fill_null(UNLABELLED).chunks)
            progress.advance(group / file.num_row_groups)
    families = pa.chunked_array(truths).dictionary_encode().to_pandas()
    flows = pd.DataFrame({"hash": np.concatenate(hashes), "family": families})

    progress.stage("Measuring features", 0.5)
    random = np.random.default_rng(0)
    rows = stratified_sample(families.cat.codes.to_numpy(), SAMPLE, random)
    sample, sampled = read_rows(path, rows), families.iloc[rows].astype(str).to_numpy()
    inputs = model_inputs(sample, columns)
    kinds = np.where(np.isin(sampled, (BENIGN, UNLABELLED)), sampled, "attack")
    suspects = {name: inputs[name] for name in columns} | {
        name: sample[name] for name in NEVER_INPUTS if name in sample.column_names
    }
    profile = {
        **_duplicates(flows),
        "sample": len(rows),
        "features": [_distribution(name, inputs[name], kinds) for name in columns],
        "giveaways": _leaking_columns(suspects, kinds),
    }
    progress.stage("Drawing the map", 1.0)
    mapped = stratified_sample(pd.factorize(sampled)[0], TSNE_FLOWS, random)[: 2 * TSNE_FLOWS]
    return profile | {"map": _tsne_points(inputs.take(mapped), sampled[mapped])}


def _duplicates(flows: pd.DataFrame) -> dict[str, Any]:
    labelled = flows[flows["family"] != UNLABELLED]
    distinct = labelled.drop_duplicates()
    disputed = distinct[distinct["hash"].duplicated(keep=False)].astype({"family": str})
    sets = disputed.sort_values("family").groupby("hash")["family"].agg(tuple)
    conflicts = labelled["hash"].map(sets).dropna().value_counts() if len(sets) else pd.Series()
    return {
        "duplicates": int(flows["hash"].duplicated().sum()),
        "conflicting": int(conflicts.sum()),
        "conflicts": [{"classes": list(classes), "flows": count} for classes, count in conflicts.head(8).items()],
    }


def _distribution(name: str, column: pa.ChunkedArray, kinds: np.ndarray) -> dict[str, Any]:
    """A histogram per kind of flow: by category, or over bins that are even on a log scale."""
    described, present = describe(name), column.is_valid().to_numpy()
    values, kinds = column.drop_null().to_numpy(), kinds[present]
    distinct = pd.Series(values).value_counts().index
    if pa.types.is_string(column.type) or len(distinct) <= BINS:
        starts = distinct[:BINS] if pa.types.is_string(column.type) else distinct.sort_values()
        bins, ranged = starts.get_indexer(values), False
    else:
        unit = min(1.0, float(np.quantile(np.abs(values[values != 0]), 0.05)))
        logged = signed_log(values / unit)
        edges = np.linspace(logged.min(), logged.max(), BINS + 1)[:-1]
        starts = np.copysign(np.expm1(np.abs(edges)), edges) * unit
        bins, ranged = np.searchsorted(edges, logged, side="right") - 1, True
    return {
        "name": plain_name(name),
        "unit": described.unit,
        "meaning": described.meaning,
        "missing": float(1 - present.mean()),
        "bins": starts.tolist(),
        "ranged": ranged,
        "counts": {
            kind: np.bincount(bins[(kinds == kind) & (bins >= 0)], minlength=len(starts)).tolist()
            for kind in np.unique(kinds)
        },
    }


def _leaking_columns(columns: dict[str, pa.ChunkedArray], kinds: np.ndarray) -> list[dict[str, Any]]:
    """Columns from which a small tree alone tells attacks from benign flows, by cross-validation."""
    from sklearn.model_selection import StratifiedKFold, cross_val_score
    from sklearn.tree import DecisionTreeClassifier

    labelled = kinds != UNLABELLED
    attacks = kinds[labelled] != BENIGN
    if min(attacks.sum(), (~attacks).sum()) < 20:
        return []
    tree = DecisionTreeClassifier(max_leaf_nodes=32, class_weight="balanced", random_state=0)
    folds = StratifiedKFold(2, shuffle=True, random_state=0)
    found: list[dict[str, Any]] = []
    for name, column in columns.items():
        column = column.filter(labelled)
        # Ranks keep times and addresses distinct that the tree's float32 would round together.
        ranks = pc.rank(column, tiebreaker="dense").to_numpy()
        accuracy = cross_val_score(tree, ranks[:, None], attacks, cv=folds, scoring="balanced_accuracy").mean()
        if accuracy >= LEAK_ACCURACY:
            found.append({"name": plain_name(name), "accuracy": float(accuracy), "input": name not in NEVER_INPUTS})
    return sorted(found, key=lambda entry: -entry["accuracy"])


def _tsne_points(inputs: pa.Table, families: np.ndarray) -> dict[str, list[list[float]]]:
    """Each class's points under t-SNE. Empty if the flows are too few or all alike."""
    from sklearn.manifold import TSNE

    try:
        features = fit_features(inputs)
    except InputError:
        return {}
    if inputs.num_rows < 10:
        return {}
    points = TSNE(perplexity=min(30, inputs.num_rows // 4), max_iter=500, init="random", random_state=0).fit_transform(
        to_inputs(features, to_values(features, inputs))
    )
    return {family: points[families == family].astype(float).round(2).T.tolist() for family in np.unique(families)}
