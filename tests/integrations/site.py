"""A site with a few incidents, and a program that uses its API."""

import sqlalchemy as sa

from app.accounts import tokens, users
from app.destinations.delivery import deliver
from app.store.database import changed, db
from app.store.tables.destinations import Destination
from ml.flows.labels import WEB
from tests.triage.stock import GROUPS, attack, stock

HOSTILE = "=cmd|' /C calc'!A0 <img src=x onerror=\"alert(1)\"> \\ a=b\r\nCEF:0|forged|\x1b[2J é\u2028"


def fill(app):
    """Four incidents: a flood, guessing, a scan over IPv6, and one whose label and file name are hostile."""
    return stock(
        app,
        attack("Flood", 80, "203.0.113.1", "10.0.0.1"),
        attack("Guess", 30, "203.0.113.2", "10.0.0.2", 22),
        attack("Scan", 20, "2001:db8::3", "2001:db8::4", 443),
        attack(HOSTILE, 10, "203.0.113.5", "10.0.0.5"),
        name=HOSTILE,
        groups=GROUPS | {HOSTILE: WEB},
    )


def token_for(app, role, name):
    """The secret of a new token. Its owner is made as an admin if there is none."""
    with app.app_context():
        owner = users.named(name) or users.add_user(name, None, "admin")
        return tokens.issue(tokens.TokenOptions(name="tests", role=role), owner)[1]


class Api:
    def __init__(self, app, role, name):
        self.secret, self._client = token_for(app, role, name), app.test_client()

    def answer(self, method, path, **options):
        headers = {"Authorization": f"Bearer {self.secret}"}
        return self._client.open("/api/v1" + path.removeprefix("/api/v1"), method=method, headers=headers, **options)

    def __call__(self, method, path, body=None, **options):
        """The JSON of an answer that must be a success."""
        answer = self.answer(method, path, **options, **{} if body is None else {"json": body})
        assert answer.status_code < 300, answer.text
        return answer.json

    def incidents(self, **search):
        return {each["family"]: each for each in self("GET", "/incidents", query_string=search)["items"]}

    def change(self, family, **action):
        incident = self.incidents(state="any")[family]
        return self("POST", f"/incidents/{incident['id']}/changes", {"revision": incident["revision"], **action})

    def destination(self, kind, address, **options):
        return self("POST", "/destinations", {"name": kind, "kind": kind, "address": address, **options})


def turn(app):
    """Do the worker's chore once, and say whether any destination was due."""
    with app.app_context():
        threads = deliver()
    for thread in threads:
        thread.join()
    return bool(threads)


def drain(app):
    for _ in range(50):
        if not turn(app):
            return
    raise AssertionError("the outbox never came to rest")


def set_destinations(app, **values):
    with app.app_context():
        changed(sa.update(Destination).values(**values))
        db.session.commit()
