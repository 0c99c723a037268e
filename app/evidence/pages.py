import tempfile
from pathlib import Path
from typing import Any

from flask import Blueprint, render_template, send_file

from app.accounts.access import ANALYST, allow
from app.store.datasets import uploads
from app.store.runs import flow_or_404
from ml.errors import InputError

pages = Blueprint("evidence", __name__)
SHOWN_PACKETS = 100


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
