"""A model as one file: a zip archive of JSON, plain arrays and each detector's own files. Nothing is pickled."""

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

from ml.detectors import detector_class
from ml.detectors.neighbours import Neighbours
from ml.errors import InputError
from ml.flows.dialects.habit_features import HABITS, NEEDED
from ml.flows.table import IDENTITY
from ml.models.calibration import Calibration
from ml.models.manifest import FORMAT_VERSION, ModelManifest, TrainingReport
from ml.models.model import TrainedModel
from ml.models.out_of_distribution import TrainingDistribution
from ml.models.safety import check_archive
from ml.preparation.encoding import to_inputs
from ml.preparation.host_baseline import BaselineScope, HostBaseline
from ml.preparation.host_counts import HostCounts
from ml.preparation.windows import HOST_END, windows_within
from ml.runtime.atomic_files import atomic_write
from ml.runtime.npy import from_npy, to_npy

SUFFIX = ".flowglass"
MANIFEST = "manifest.json"
REPORT = "report.json"
KNOWN = "known-flows.npy"
SCOPE = "habits.json"


def save_model(model: TrainedModel, report: TrainingReport, path: Path) -> None:
    arrays = {
        "calibration": model.calibration.benign,
        "benign": model.benign,
        "background": model.background,
        "trained-on": model.trained_on,
        **({"habits": model.host_baseline.table} if model.host_baseline else {}),
    }
    with atomic_write(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        # A model made from an older one may have gained parts that the older format lacks.
        manifest = model.manifest.model_copy(update={"format_version": FORMAT_VERSION})
        archive.writestr(MANIFEST, manifest.model_dump_json(indent=1))
        archive.writestr(REPORT, report.model_dump_json(), zipfile.ZIP_DEFLATED)
        if model.distribution:
            archive.writestr(KNOWN, model.distribution.known.as_bytes())
        if isinstance(model.host_baseline, HostBaseline):
            archive.writestr(SCOPE, model.host_baseline.scope.model_dump_json(indent=1))
        for name, array in arrays.items():
            archive.writestr(f"{name}.npy", to_npy(array))
        for name, detector in zip(model.manifest.detectors, model.detectors, strict=True):
            for file, content in detector.files.items():
                archive.writestr(f"{name}/{file}", content)


def load_model(path: Path) -> TrainedModel:
    with _opened(path) as archive:
        stated = json.loads(archive.read(MANIFEST))
        if stated["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path.name} is in model format {stated['format_version']}, and this Flowglass reads up to "
                f"{FORMAT_VERSION}; upgrade Flowglass."
            )
        manifest, members = ModelManifest.model_validate(stated), archive.namelist()

        def array(name: str) -> np.ndarray:
            return from_npy(archive.read(f"{name}.npy"))

        def files(folder: str) -> dict[str, bytes]:
            names = [name for name in members if name.startswith(folder)]
            return {name.removeprefix(folder): archive.read(name) for name in names}

        habits: HostBaseline | HostCounts | None = None
        if SCOPE in members:
            habits = HostBaseline(array("habits"), BaselineScope.model_validate_json(archive.read(SCOPE)))
        elif "habits.npy" in members:
            habits = HostCounts(array("habits"))
        model = TrainedModel(
            manifest,
            [detector_class(name)(files(f"{name}/")) for name in manifest.detectors],
            Calibration(array("calibration"), np.array(list(manifest.thresholds.values()))),
            array("benign"),
            array("background"),
            array("trained-on"),
            TrainingDistribution(Neighbours.from_bytes(archive.read(KNOWN)), manifest.reach)
            if KNOWN in members
            else None,
            habits,
        )
        _smoke_test(model)
        return model


def load_report(path: Path) -> TrainingReport:
    with _opened(path) as archive:
        return TrainingReport.model_validate_json(archive.read(REPORT))


def _smoke_test(model: TrainedModel) -> None:
    """Use every part once, so that parts that do not fit together fail here and not in the middle of a job."""
    if not (len(model.benign) and len(model.background) and len(model.trained_on)):
        raise ValueError("an array is empty")
    values = np.concatenate([model.background, model.benign[:1]])
    places = np.zeros(len(values), HOST_END)
    windows = windows_within(model.manifest.features, values, places) if model.windowed else None
    if not np.isfinite(model.assess(values, windows, every_family=True).scores).all():
        raise ValueError("scores are not numbers")
    if model.host_baseline:
        flow = pa.table({name: pa.nulls(1, IDENTITY[name].type) for name in NEEDED})
        model.host_baseline.added_to(flow).select([name for name in model.columns if name in HABITS])
    if model.distribution:
        model.distribution.known.distances(to_inputs(model.manifest.features, values))


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                check_archive(archive, path.name)
                yield archive
        except InputError:
            raise
        # zipfile, NumPy, pydantic, LightGBM and ONNX Runtime each have their own errors for bad content.
        except Exception as error:
            raise InputError(
                f"{path.name} is damaged or is not a Flowglass model; download or train it again."
            ) from error
