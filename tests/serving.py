"""Fixtures for the real parts: the app with its database, `flowglass serve` with its worker, and a browser."""

import gc
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from flask.testing import FlaskClient
from jinja2 import FileSystemBytecodeCache
from werkzeug.routing import Rule
from werkzeug.security import generate_password_hash

from tests.setups import Absent, Postgres, Redis, Seaweed, settings_of

PASSWORD = "a long password"
FLOWGLASS = str(Path(sys.executable).with_name("flowglass"))
PATIENCE = 600
SETUP = os.environ.get("FLOWGLASS_TEST_SETUP", "embedded")
"""embedded; folder for PostgreSQL, Redis and a shared folder; or shared for the same with S3."""

_services = ExitStack()
_sites = {}


def pytest_sessionstart():
    """A test process holds every library at once, and would spend much of its time looking through them."""
    gc.set_threshold(50_000)
    _share_url_builders()


def _share_url_builders():
    """Werkzeug compiles two functions for each route, the same in every app, and hundreds of tests make an app."""
    compile_builder, builders = Rule._compile_builder, {}

    def shared(rule, append_unknown=True):
        key = (rule.rule, repr(rule.defaults), append_unknown)
        if key not in builders:
            builders[key] = compile_builder(rule, append_unknown)
        return builders[key]

    Rule._compile_builder = shared


def pytest_sessionfinish():
    _services.close()


@cache
def service(kind):
    """One server of each kind for the whole session."""
    try:
        return _services.enter_context(kind.running())
    except Absent as absent:
        pytest.skip(str(absent))


def site_environment(data_dir, setup=SETUP):
    """The variables of the site that has this data directory. Its set-up is settled by the first call."""
    data_dir = Path(data_dir)
    if data_dir not in _sites:
        environment = {}
        if setup != "embedded":
            environment = service(Postgres).new_place() | service(Redis).new_place()
        if setup == "folder":
            shared = data_dir.with_name(f"{data_dir.name}-files")
            shared.mkdir(parents=True)
            environment["FLOWGLASS_FILES"] = str(shared)
        if setup == "shared":
            environment |= service(Seaweed).new_place()
        _sites[data_dir] = environment
    return _sites[data_dir]


def eventually(check, seconds=120):
    """The first true value that `check` returns."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.1)
    return value


class Client(FlaskClient):
    """Sends the CSRF token as the pages' scripts do."""

    def open(self, *arguments, **options):
        if options.get("method", "GET") != "GET" and "headers" not in options:
            self.get("/sign-in")
            options["headers"] = {"X-CSRFToken": self.get_cookie("_csrf_token").value}
        return super().open(*arguments, **options)


@cache
def _compiled_templates():
    return FileSystemBytecodeCache(_services.enter_context(TemporaryDirectory()))


@cache
def _migrated_database():
    """An empty one, since migrating takes half of the time that making an app does."""
    from app.store.database import migrate, store_app

    settings = settings_of({}, data_dir=Path(_services.enter_context(TemporaryDirectory())))
    with store_app(settings).app_context():
        migrate()
    return settings.embedded_database


def make_app(data_dir, setup=SETUP):
    from app.server.factory import create_app

    environment = site_environment(data_dir, setup)
    if not environment and not Path(data_dir).exists():
        Path(data_dir).mkdir(0o700, parents=True)
        shutil.copy(_migrated_database(), data_dir)
    app = create_app(settings_of(environment, data_dir=data_dir))
    app.test_client_class = Client
    app.testing = True
    app.jinja_env.bytecode_cache = _compiled_templates()
    return app


def signed_in(app, role, name=None):
    """A client for a new user."""
    from app.accounts.users import add_user
    from app.store.database import db

    with app.app_context():
        # The product's own hash is slow on purpose, and hundreds of tests sign in.
        add_user(name or role, None, role).password_hash = generate_password_hash(PASSWORD, "pbkdf2:sha256:1")
        db.session.commit()
    client = app.test_client()
    assert client.post("/sign-in", data={"name": name or role, "password": PASSWORD}).status_code == 302
    return client


@pytest.fixture
def app(tmp_path):
    return make_app(tmp_path / "data")


@contextmanager
def running(*command, **environment):
    if "--data-dir" in command:
        environment = site_environment(command[command.index("--data-dir") + 1]) | environment
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | environment, cwd="/")
    try:
        yield process
    finally:
        process.terminate()
        process.communicate(timeout=60)


@dataclass
class Server:
    process: subprocess.Popen
    url: str
    link: str
    """The address that the server printed: the one that makes the first admin, or the one to sign in at."""


@contextmanager
def serving(data_dir, *options, command=(FLOWGLASS,)):
    with running(*command, "serve", "--port", "0", "--data-dir", str(data_dir), *options) as process:
        link = next(found for line in process.stdout if (found := re.search(r"(http://[^/]+)/\S*", line)))
        yield Server(process, link[1], link[0])


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path / "data") as started:
        yield started


@contextmanager
def new_browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        path = os.environ.get("FLOWGLASS_BROWSER") or shutil.which("chromium")
        if not (path or Path(playwright.chromium.executable_path).exists()):
            pytest.skip("no Chromium: install one, or set FLOWGLASS_BROWSER")
        # Refusing other hosts by a route would turn the browser's cache off.
        loopback_only = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
        yield playwright.chromium.launch(executable_path=path, args=[loopback_only])


@pytest.fixture
def browser():
    with new_browser() as started:
        yield started


@contextmanager
def admin_page(browser, server):
    """A page on which the first admin has just been made. It fails on a script error or a request to another host."""
    from playwright.sync_api import expect

    expect.set_options(timeout=120_000)
    faults, own = [], (f"{server.url}/", "data:", "blob:")
    with browser.new_context(base_url=server.url, viewport={"width": 1440, "height": 900}) as context:
        context.set_default_timeout(120_000)
        context.on("request", lambda asked: asked.url.startswith(own) or faults.append(f"request to {asked.url}"))
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("response", lambda answer: answer.status >= 500 and faults.append(f"{answer.status} {answer.url}"))
        page.goto(server.link)
        page.get_by_label("Name").fill("ada")
        page.get_by_label("Password").fill(PASSWORD)
        page.get_by_role("button", name="Make the admin").click()
        page.wait_for_url(f"{server.url}/")
        yield page
    assert faults == []


@pytest.fixture
def page(browser, server):
    with admin_page(browser, server) as opened:
        yield opened
