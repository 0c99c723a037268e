from typing import Any

from flask import abort
from pydantic import Field, RootModel

from app.accounts.access import ANALYST, VIEWER, who
from app.api.jobs import ApiJob
from app.api.routing import Bytes, Routes
from app.api.schemas import ApiRecord, ApiSchema, ById, FileName, Named, Page, Paging, fields
from app.datasets import actions, read_options
from app.store import tables
from app.store.datasets import upload_sizes
from app.store.detection_coverage import Visibility, visibility_of
from app.web import forms
from ml.flows.readers.mapping_preview import TablePreview
from ml.flows.readers.options import ReadOptions

routes = Routes("Datasets")


class ApiDataset(ApiRecord):
    name: str
    state: str = Field(description="uploading, uploaded, or ready once its flows are stored.")
    is_capture: bool
    is_labelled: bool
    synthetic: bool
    receipt: dict[str, Any] = Field(description="What was read, and what was skipped and why.")


class DatasetDetail(ApiDataset):
    files: list[tuple[str, int]] = Field(description="Each one's name and bytes.")
    jobs: dict[str, ApiJob] = Field(description="The latest read, profile and score jobs.")
    run_id: int | None = Field(description="Its latest scoring.")
    visibility: Visibility | None = Field(description="What that scoring could not detect, and took for home.")
    profile: dict[str, Any]


class Feature(RootModel[dict[str, Any]]):
    """A feature's name and distribution."""


class Reading(ApiSchema):
    options: ReadOptions
    preview: TablePreview | None = Field(description="For a table that no reader knows, with a proposed mapping.")


class FeatureFilter(Paging):
    name: str = Field("", description="Part of a feature's name.")


@routes.get("/datasets", VIEWER, Page[ApiDataset])
def list_datasets(query: Paging) -> Any:
    """The datasets, the newest first."""
    return query.of(actions.uploaded_datasets())


@routes.post("/datasets", ANALYST, ApiDataset, 201)
def begin_upload(body: Named) -> Any:
    """Begin an upload. Add its files one after another, then finish it."""
    return actions.begin_upload(body.name)


@routes.put("/datasets/<int:id>/files", ANALYST)
def add_file(path: ById, query: FileName, raw: Bytes) -> None:
    """Add a capture or a file of flows to an upload."""
    actions.add_file(path.find(tables.Dataset), query.name, forms.receive)


@routes.post("/datasets/<int:id>/finish", ANALYST, ApiJob, 202)
def finish_upload(path: ById) -> Any:
    """Finish an upload, and get the job that reads it. A second call adds nothing."""
    actions.finish_upload(dataset := path.find(tables.Dataset), who())
    return actions.latest_jobs(dataset).get("read") or abort(409, "This dataset has been read already.")


@routes.get("/datasets/<int:id>", VIEWER, DatasetDetail)
def get_dataset(path: ById) -> Any:
    """A dataset with its receipt, jobs and profile."""
    dataset = path.find(tables.Dataset)
    run = actions.latest_scoring(dataset)
    return fields(
        dataset,
        DatasetDetail,
        files=upload_sizes(dataset),
        jobs=actions.latest_jobs(dataset),
        run_id=run and run.id,
        visibility=run and visibility_of(run),
        profile={name: value for name, value in dataset.profile.items() if name != "features"},
    )


@routes.get("/datasets/<int:id>/features", VIEWER, Page[Feature])
def list_features(path: ById, query: FeatureFilter) -> Any:
    """The distributions of a dataset's features."""
    return query.of(actions.features_named(path.find(tables.Dataset), query.name))


@routes.get("/datasets/<int:id>/reading", ANALYST, Reading)
def get_reading(path: ById) -> Any:
    """How a dataset's files were last read."""
    options, preview = read_options.last_tried(path.find(tables.Dataset))
    return {"options": options, "preview": preview}


@routes.post("/datasets/<int:id>/reading", ANALYST, ApiJob, 202)
def read_again(path: ById, body: ReadOptions) -> Any:
    """Read the files again, with other options, label groups or column roles."""
    return actions.read_again(path.find(tables.Dataset), body, who())


@routes.patch("/datasets/<int:id>", ANALYST, ApiDataset)
def rename_dataset(path: ById, body: Named) -> Any:
    """Rename a dataset."""
    actions.rename(dataset := path.find(tables.Dataset), body.name)
    return dataset


@routes.delete("/datasets/<int:id>", ANALYST)
def delete_dataset(path: ById) -> None:
    """Delete a dataset and cancel its jobs. Its models and incidents stay."""
    actions.delete(path.find(tables.Dataset), who())
