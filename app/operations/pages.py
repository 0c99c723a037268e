import errno
import logging
from typing import Any

import sqlalchemy as sa
from flask import Blueprint, Response, current_app, jsonify, render_template
from prometheus_client import CONTENT_TYPE_LATEST
from werkzeug.exceptions import BadRequest, NotFound, ServiceUnavailable

from app.accounts.access import ADMIN, ANYONE, API, VIEWER, allow, from_script
from app.destinations.settings import FileSettings
from app.operations import health
from app.operations.doctor import run_checks
from app.operations.metrics import exposition, sensor_bytes
from app.operations.retention import flow_bytes_kept
from app.operations.settings import Retention
from app.store import files
from app.store.database import db
from app.store.folder import StoreUnavailable
from app.store.tables import Sensor
from app.store.workers import all_workers, stale_before

RETRY_SECONDS = 5
OUT_OF_RANGE = "22003"

pages = Blueprint("operations", __name__)
log = logging.getLogger(__name__)


@pages.get("/system")
@allow(ADMIN)
def index() -> str:
    return render_template(
        "operations/index.html",
        findings=sorted(run_checks(thorough=False), key=lambda finding: finding.state == "ok"),
        workers=all_workers(),
        stale_before=stale_before(),
        disks=health.disks(),
        retention=Retention(),
        flow_bytes=flow_bytes_kept(Retention()),
        export_bytes=FileSettings().keep_export_bytes,
        sensors=db.session.scalars(sa.select(Sensor).order_by(Sensor.name)).all(),
        sizes=sensor_bytes(),
    )


@pages.get("/readyz")
@allow(ANYONE)
def ready() -> dict[str, str]:
    """Whether this process can serve. It can without a worker or the broker: jobs then wait."""
    db.session.execute(sa.select(1))
    files.store().check()
    return {"status": "ready"}


@pages.get(f"{API}/metrics")
@allow(VIEWER)
def metrics() -> Response:
    return Response(exposition(), content_type=CONTENT_TYPE_LATEST)


@pages.app_errorhandler(sa.exc.OperationalError)
@pages.app_errorhandler(OSError)
def _unavailable(error: Exception) -> Any:
    """Without the usual frame, which needs the database."""
    is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    if isinstance(error, OSError) and not (is_full or isinstance(error, StoreUnavailable)):
        raise error
    db.session.rollback()
    log.warning("A request was turned away. %s", error)
    sentence = "Flowglass cannot use its database or its stored files just now; try again in a moment."
    if is_full:
        sentence = "The server's disk is full, so nothing was stored; try again when an admin has made room."
    answer = jsonify(error=sentence) if from_script() else ServiceUnavailable(sentence).get_response()
    return answer, 503, {"Retry-After": RETRY_SECONDS}


@pages.app_errorhandler(sa.exc.DataError)
def _unstorable(error: sa.exc.DataError) -> Any:
    """PostgreSQL refuses an id that is too large for its column, where SQLite finds no row."""
    db.session.rollback()
    too_large = getattr(error.orig, "sqlstate", None) == OUT_OF_RANGE
    return current_app.handle_http_exception(NotFound() if too_large else BadRequest("A value cannot be stored."))
