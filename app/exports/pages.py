from zoneinfo import ZoneInfo

from flask import Blueprint, Response, request, stream_with_context

from app.accounts.access import VIEWER, allow, who
from app.exports.formats import FORMATS, Export
from app.store.database import db
from app.store.site import audit
from app.web import formatting, forms

pages = Blueprint("exports", __name__)
pages.add_app_template_global(lambda: FORMATS, "export_formats")


@pages.get("/export")
@allow(VIEWER)
def download() -> Response:
    return exported(forms.options_from_query(Export))


def asked_zone() -> ZoneInfo:
    """The time zone of a search that has been validated, or else the user's own."""
    return ZoneInfo(request.args["zone"]) if request.args.get("zone") else formatting.zone()


def exported(export: Export) -> Response:
    form = FORMATS[export.format]
    name = f"incident-{export.id}" if export.id else "incidents"
    audit(who(), f"exported incidents as {form.title}", request.query_string.decode(errors="replace")[:500])
    db.session.commit()
    saved_as = {"Content-Disposition": f"attachment; filename=flowglass-{name}{form.suffix}"}
    return Response(stream_with_context(export.chunks(asked_zone())), mimetype=form.file_type, headers=saved_as)
