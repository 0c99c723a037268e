from typing import Any

from pydantic import AwareDatetime, BaseModel, Field

from app.accounts.access import ADMIN, ANALYST, VIEWER, who
from app.api.incidents import Severity
from app.api.routing import Routes
from app.api.schemas import ApiRecord, ApiSchema, ById, Page, Paging, fields
from app.destinations import setup
from app.destinations.kinds import shown_address
from app.destinations.webhook import advice, missing_secrets
from app.store import outbox, tables
from app.store.database import db
from app.store.tables import destinations as stored
from app.triage.search import Id

routes = Routes("Destinations")


class ApiDestination(ApiRecord):
    name: str
    kind: str
    address: str = Field(description="Without the parts of a URL that may be secrets.")
    format: str
    least_severity: Severity
    notices: bool
    state: str = Field(description="active, failing or paused.")
    waiting: int
    sent: int
    last_sent: AwareDatetime | None
    error: str | None
    failures: int
    retry_at: AwareDatetime | None
    stopped: bool = Field(description="It was refused for so long that it waits for a retry, test or change.")
    advice: str | None = Field(description="Says if another kind of destination may suit the address.")


class SigningSecret(ApiSchema):
    secret: str | None = Field(description="Signs a webhook's messages. It is not shown again.")


class NewDestination(SigningSecret, ApiDestination):
    pass


class TestOutcome(ApiSchema):
    delivered: bool
    failure: str | None


class ApiDelivery(ApiRecord):
    destination_id: int
    incident_id: int | None
    activity: str = Field(description="create, update, close, notice, or resolve for a page.")
    title: str | None = Field(description="A notice's.")
    state: str = Field(description="waiting, sent, skipped or refused.")
    finished: AwareDatetime | None


class RefusedDelivery(ApiDelivery):
    refusal: str = Field(description="What the receiver said.")


class DeliveryStatus(ApiSchema):
    destination_id: int
    destination: str
    latest: ApiDelivery | None


class SendRequest(BaseModel):
    destination: Id


@routes.get("/destinations", ADMIN, Page[ApiDestination])
def list_destinations(query: Paging) -> Any:
    """The destinations, with the state of each one's outbox."""
    return query.of(_shown(*db.session.scalars(setup.all_destinations())))


@routes.post("/destinations", ADMIN, NewDestination, 201)
def add_destination(body: setup.DestinationOptions) -> Any:
    """Add a destination. It is told of incidents from now on. A duplicate is refused."""
    destination, secret = setup.add_destination(body, who())
    return _shown(destination)[0] | {"secret": secret}


@routes.get("/destinations/<int:id>", ADMIN, ApiDestination)
def get_destination(path: ById) -> Any:
    """A destination."""
    return _shown(path.find(stored.Destination))[0]


@routes.patch("/destinations/<int:id>", ADMIN, ApiDestination)
def change_destination(path: ById, body: setup.DestinationChange) -> Any:
    """Change, pause or resume a destination. What waits goes to the new address."""
    setup.change_destination(destination := path.find(stored.Destination), body, who())
    return _shown(destination)[0]


@routes.delete("/destinations/<int:id>", ADMIN)
def delete_destination(path: ById) -> None:
    """Delete a destination, and whatever waits for it."""
    setup.delete_destination(path.find(stored.Destination), who())


@routes.post("/destinations/<int:id>/test", ADMIN, TestOutcome)
def test_destination(path: ById) -> Any:
    """Send a notice at once."""
    failure = setup.send_test(path.find(stored.Destination), who())
    return {"delivered": not failure, "failure": failure}


@routes.post("/destinations/<int:id>/retry", ADMIN)
def retry_destination(path: ById) -> None:
    """Cut short the wait after a failure."""
    outbox.retry(path.find(stored.Destination))


@routes.post("/destinations/<int:id>/secret", ADMIN, SigningSecret)
def renew_secret(path: ById) -> Any:
    """Give a webhook a new secret."""
    return {"secret": setup.renew_secret(path.find(stored.Destination), who())}


@routes.get("/destinations/<int:id>/outbox", ADMIN, Page[ApiDelivery])
def list_waiting(path: ById, query: Paging) -> Any:
    """What waits for a destination, in the order that it will go."""
    return query.of(outbox.waiting_for(path.find(stored.Destination)))


@routes.get("/destinations/<int:id>/refused", ADMIN, Page[RefusedDelivery])
def list_refused(path: ById, query: Paging) -> Any:
    """The messages that the receiver refused for good, the latest first."""
    return query.of(setup.refused_by(path.find(stored.Destination)))


@routes.post("/destinations/<int:id>/resend", ADMIN)
def resend_refused(path: ById) -> None:
    """Put the refused messages back in the outbox."""
    setup.resend_refused(path.find(stored.Destination), who())


@routes.post("/deliveries/<int:id>/skip", ADMIN)
def skip_delivery(path: ById) -> None:
    """Give up a message that the receiver will never take."""
    outbox.skip(path.find(stored.Delivery), who())


@routes.get("/incidents/<int:id>/deliveries", VIEWER, Page[DeliveryStatus])
def list_deliveries(path: ById, query: Paging) -> Any:
    """An incident's latest delivery to each destination."""
    found = outbox.deliveries_of(path.find(tables.Incident))
    return query.of([{"destination_id": to.id, "destination": to.name, "latest": latest} for to, latest in found])


@routes.post("/incidents/<int:id>/deliveries", ANALYST)
def send_incident(path: ById, body: SendRequest) -> None:
    """Queue an incident for a destination, whatever its filter says."""
    setup.send_now(path.find(tables.Incident), body.destination, who())


def _shown(*destinations: stored.Destination) -> list[dict[str, Any]]:
    backlogs = outbox.backlogs()
    return [
        fields(
            each,
            ApiDestination,
            address=shown_address(each),
            waiting=backlogs.get(each.id, 0),
            error=missing_secrets(each) or each.error,
            retry_at=None if each.stopped else each.retry_at,
            advice=advice(each),
        )
        for each in destinations
    ]
