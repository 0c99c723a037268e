"""`FLOWGLASS_*` variables: sizes have units, and a bad one stops a command before it does anything."""

import os
import subprocess

import pytest
from click.testing import CliRunner

from app.cli import main
from app.server.settings_check import check_settings, setting_groups
from app.settings import RESOURCES
from tests.serving import FLOWGLASS

SIZES = {name: group for group in setting_groups() for name in group.model_fields if name.endswith("_bytes")}
BAD = {
    "KEEP_FLOW_BYTES": "lots",
    "KEEP_FLOW_DAYS": "0",
    "CACHE_BYTES": "1,5GiB",
    "PINNED_BYTES": "-1",
    "SPOOL_BYTES": "99999999PiB",
    "JOB_SECONDS": "inf",
    "STALE_SECONDS": "1e30",
    "SESSION_HOURS": "a day",
    "HTTPS": "perhaps",
    "HOSTS": "https://soc.example.org",
    "PROXIES": "nginx",
    "OIDC_ISSUER": "http://localhost.example",
    "OIDC_CLIENT_ID": "without-an-issuer",
    "DATABASE_URL": "mysql://ada:hunter2@db/flowglass",
    "KEEP_FLOWS_DAYS": "90",
}


@pytest.mark.parametrize("name", SIZES)
def test_every_size_takes_units(name, monkeypatch):
    for written, size in {"10GiB": 10 << 30, "1.5 gb": 1_500_000_000, "2097152": 2 << 20}.items():
        monkeypatch.setenv(f"FLOWGLASS_{name.upper()}", written)
        assert getattr(SIZES[name](), name) == size


@pytest.mark.parametrize("name", BAD)
def test_a_bad_or_misspelled_setting_is_named_in_one_line_that_holds_no_secret(name, tmp_path):
    command = ["user", "list", "--data-dir", str(tmp_path / "data")]
    result = CliRunner().invoke(main, command, env={f"FLOWGLASS_{name}": BAD[name]})
    (line,) = result.output.splitlines()
    assert result.exit_code == 1
    assert f"FLOWGLASS_{name}" in line and "hunter2" not in line


@pytest.mark.parametrize(
    "command",
    [
        "serve --port 0",
        "worker",
        "doctor",
        "backup {}/backup.tar",
        "token ada --name x",
        "sensor --follow {}/conn.log",
        "sensor --follow {0}/conn.log --url http://127.0.0.1:1 --token x --spool {0}/data",
    ],
)
def test_each_command_refuses_at_its_start(command, tmp_path):
    environment = os.environ | {"FLOWGLASS_KEEP_FLOW_BYTES": "lots", "FLOWGLASS_DATA_DIR": str(tmp_path / "data")}
    words = command.format(tmp_path).split()
    done = subprocess.run([FLOWGLASS, *words], env=environment, capture_output=True, text=True, timeout=60)
    assert done.stderr == "Error: Check FLOWGLASS_KEEP_FLOW_BYTES: it must be a size, such as 500MB or 10GiB.\n"
    assert (done.returncode, list(tmp_path.iterdir())) == (1, [])


def test_empty_variables_and_other_programs_variables_pass(monkeypatch):
    for name in ("URL", "TOKEN", "SERVICE_HOST", "DATABASE_PORT", "WEB_PORT"):
        monkeypatch.setenv(f"FLOWGLASS_{name}", "anything")
    monkeypatch.setenv("FLOWGLASS_CACHE_BYTES", "")
    check_settings()
    assert SIZES["cache_bytes"]().cache_bytes == 10 << 30


def test_no_group_of_settings_escapes_the_check():
    search = ["grep", "-rlE", "--include=*.py", r"^class \w+\((BaseSettings|SettingsGroup)", "app", "worker", "ml"]
    found = subprocess.check_output(search, cwd=RESOURCES, text=True).split()
    assert set(found) == {group.__module__.replace(".", "/") + ".py" for group in setting_groups()}
