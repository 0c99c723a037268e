import io
import tempfile
from pathlib import Path
from typing import Any

from flask import Blueprint, render_template, send_file

from app.accounts.access import ANALYST, allow
from app.evidence.packets import is_full, packets_of, selection_of
from app.store.database import db
from app.store.datasets import uploads
from app.store.runs import flow_or_404
from app.store.tables import Incident
from app.store.tables.sensors import Pin
from ml.errors import InputError
from ml.flows.capture.frames import write_frames
from ml.flows.capture.names import MOST_DISSECTED, names_in

pages = Blueprint("evidence", __name__)
SHOWN_PACKETS = 100
SHOWN_NAMES = 100


@pages.app_template_global()
def wireshark_filter_of(incident: Incident) -> str | None:
    selection = selection_of(incident)
    return selection.wireshark_filter() if selection else None


@pages.app_template_global()
def has_packets_of(incident: Incident) -> bool:
    dataset = incident.run.dataset
    return dataset.is_capture if dataset else db.session.get(Pin, incident.id) is not None


@pages.get("/incidents/<int:incident_id>/packets")
@allow(ANALYST)
def incident_packets(incident_id: int) -> str:
    incident = db.get_or_404(Incident, incident_id)
    frames = packets_of(incident)
    return render_template(
        "evidence/names.html",
        incident=incident,
        frames=frames,
        full=is_full(frames),
        names=names_in(frames),
        shown=SHOWN_NAMES,
        dissected=MOST_DISSECTED,
    )


@pages.get("/incidents/<int:incident_id>/packets.pcapng")
@allow(ANALYST)
def download_incident(incident_id: int) -> Any:
    if not (frames := packets_of(db.get_or_404(Incident, incident_id))):
        raise InputError("No packets are kept for this incident.")
    write_frames(frames, file := io.BytesIO())
    file.seek(0)
    return send_file(file, "application/x-pcapng", as_attachment=True, download_name=f"incident-{incident_id}.pcapng")


@pages.get("/runs/<int:run_id>/flows/<int:row>/packets")
@allow(ANALYST)
def packets(run_id: int, row: int) -> str:
    from ml.flows.capture.packets import flow_packets

    captures, flow = _captured(run_id, row)
    return render_template("evidence/packets.html", flow=flow, packets=flow_packets(captures, flow, SHOWN_PACKETS))


@pages.get("/runs/<int:run_id>/flows/<int:row>/packets.pcapng")
@allow(ANALYST)
def download_packets(run_id: int, row: int) -> Any:
    from ml.flows.capture.packets import write_flow_packets

    file = tempfile.TemporaryFile()  # noqa: SIM115 - the response closes it
    write_flow_packets(*_captured(run_id, row), file)
    file.seek(0)
    return send_file(file, "application/x-pcapng", as_attachment=True, download_name=f"flow-{run_id}-{row}.pcapng")


def _captured(run_id: int, row: int) -> tuple[list[Path], dict[str, Any]]:
    run, flow = flow_or_404(run_id, row)
    if not (run.dataset and run.dataset.is_capture):
        raise InputError("Packets are kept only for an uploaded capture, until its dataset is deleted.")
    return uploads(run.dataset), flow.to_pylist()[0]
