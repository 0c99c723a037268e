from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from flask import Blueprint, render_template, send_file

from app.accounts.access import ANALYST, allow
from app.evidence.packets import packet_summary, packets_of, selection_of
from app.store import files
from app.store.database import db
from app.store.datasets import uploads
from app.store.runs import flow_or_404
from app.store.tables import Incident
from app.store.tables.sensors import Pin
from app.web.row_limit import with_row_limit
from ml.errors import InputError
from ml.flows.capture.decode.frames import write_frames

pages = Blueprint("evidence", __name__)
SHOWN_PACKETS = 100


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
@with_row_limit
def incident_packets(incident_id: int) -> str:
    incident = db.get_or_404(Incident, incident_id)
    return render_template("evidence/download.html", incident=incident, found=packet_summary(incident))


@pages.get("/incidents/<int:incident_id>/packets.pcapng")
@allow(ANALYST)
def download_incident(incident_id: int) -> Any:
    frames = packets_of(db.get_or_404(Incident, incident_id))
    return _download(f"incident-{incident_id}", lambda file: write_frames(frames, file))


@pages.get("/runs/<int:run_id>/flows/<int:row>/packets")
@allow(ANALYST)
def packets(run_id: int, row: int) -> str:
    from ml.flows.packet_extraction import flow_packets

    captures, flow = _captured(run_id, row)
    return render_template("evidence/packets.html", flow=flow, packets=flow_packets(captures, flow, SHOWN_PACKETS))


@pages.get("/runs/<int:run_id>/flows/<int:row>/packets.pcapng")
@allow(ANALYST)
def download_packets(run_id: int, row: int) -> Any:
    from ml.flows.packet_extraction import write_flow_packets

    return _download(f"flow-{run_id}-{row}", lambda file: write_flow_packets(*_captured(run_id, row), file))


def _download(name: str, write: Callable[[BinaryIO], int]) -> Any:
    """The packets go through a file, since there may be more than fit in memory."""
    with files.scratch_folder() as folder:
        path = folder / f"{name}.pcapng"
        with path.open("wb") as file:
            if not write(file):
                raise InputError("No packets are kept for this.")
        return send_file(path.open("rb"), "application/x-pcapng", as_attachment=True, download_name=path.name)


def _captured(run_id: int, row: int) -> tuple[list[Path], dict[str, Any]]:
    run, flow = flow_or_404(run_id, row)
    if not (run.dataset and run.dataset.is_capture):
        raise InputError("Packets are kept only for an uploaded capture, until its dataset is deleted.")
    return uploads(run.dataset), flow.to_pylist()[0]
