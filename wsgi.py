"""The WSGI entry point: `gunicorn wsgi:app`, with `flowglass worker` beside it."""

import sys

from app.accounts.users import first_admin_path
from app.processes.logs import start_logging
from app.server.settings_check import check_settings
from app.server.supervisor import web_app

check_settings()
start_logging("web")
app = web_app()

with app.app_context():
    if path := first_admin_path():
        print(f"Make the first admin at this server's address, followed by {path}", file=sys.stderr)
