"""How to give a sensor the right to capture, and nothing more."""

import os
import shlex
import sys
from pathlib import Path


def grant_command(interface: str, data_dir: Path) -> str:
    """A command that runs one sensor as the data directory's owner, with only CAP_NET_RAW added."""
    user, group = (data_dir.stat().st_uid, data_dir.stat().st_gid) if data_dir.exists() else (os.getuid(), os.getgid())
    identity = [f"--reuid={user}", f"--regid={group}", "--init-groups", "--reset-env"]
    rights = ["--inh-caps=+net_raw", "--ambient-caps=+net_raw"]
    flowglass = str(Path(sys.executable).with_name("flowglass"))
    return shlex.join(["sudo", "setpriv", *identity, *rights, flowglass, "sensor", interface, f"--data-dir={data_dir}"])
