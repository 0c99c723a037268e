"""The shapes that the whole API shares."""

from collections.abc import Sequence
from typing import Annotated, Any, Generic, TypeVar
from urllib.parse import urlencode

import sqlalchemy as sa
from flask import request
from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field

from app.store.database import db
from app.triage.search import Id
from app.web import forms

Item = TypeVar("Item")
MOST_IN_A_PAGE = 500


class ApiSchema(BaseModel):
    model_config = ConfigDict(defer_build=True, json_schema_serialization_defaults_required=True)


class Error(ApiSchema):
    error: str = Field(description="One sentence for a person, which says what to do.")


class ApiRecord(ApiSchema):
    id: int
    created: AwareDatetime


class Page(ApiSchema, Generic[Item]):
    items: list[Item]
    total: int | None = Field(description="On all pages. Null where counting would mean reading everything.")
    next: str | None = Field(description="The path and query of the next page, if there is one.")

    @classmethod
    def model_parametrized_name(cls, params: tuple[Any, ...]) -> str:
        return f"{params[0].__name__}Page"


class Paging(BaseModel):
    page: int = Field(1, ge=1, le=10**7)
    per_page: int = Field(forms.PAGE_SIZE, ge=1, le=MOST_IN_A_PAGE)

    @property
    def span(self) -> slice:
        return slice((self.page - 1) * self.per_page, self.page * self.per_page)

    def of(self, everything: sa.Select[Any] | Sequence[Any]) -> dict[str, Any]:
        if not isinstance(everything, sa.Select):
            return self.holding(everything[self.span], len(everything))
        page = db.paginate(everything, page=self.page, per_page=self.per_page, max_per_page=None, error_out=False)
        return self.holding(page.items, page.total or 0)

    def holding(self, items: Sequence[Any], total: int) -> dict[str, Any]:
        return {"items": items, "total": total, "next": link(page=self.page + 1) if self.span.stop < total else None}


class ById(BaseModel):
    id: Id

    def find(self, table: type[Item]) -> Item:
        return db.get_or_404(table, self.id)


class Named(BaseModel):
    name: Annotated[
        str,
        Field(max_length=forms.LONGEST_NAME, pattern=r"^[^\x00]*[^\s\x00][^\x00]*$"),
        AfterValidator(lambda name: " ".join(name.split())),
    ]


class FileName(BaseModel):
    name: str = Field(min_length=1, max_length=1_000, description="The file's name.")


def link(**changes: Any) -> str:
    return f"{request.script_root}{request.path}?{urlencode(request.args.to_dict() | changes)}"


def fields(record: Any, shape: type[BaseModel], **more: Any) -> dict[str, Any]:
    """A shape's fields as a record has them, with others given."""
    return {name: getattr(record, name) for name in shape.model_fields if name not in more} | more
