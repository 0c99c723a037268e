"""Adding the API and its pages to the app. Failures are answered by the app's own handlers, as JSON."""

from flask import Flask, Response, current_app, request
from werkzeug.exceptions import MethodNotAllowed, ServiceUnavailable

from app.accounts.access import bearer, in_api
from app.api import reference, tokens
from app.api.blueprint import blueprint
from app.api.routing import refuse


def install(app: Flask) -> None:
    api = blueprint()
    app.validation_error_callback = refuse  # type: ignore[attr-defined]
    app.extensions["csrf"].exempt(api)
    api.before_request(_check_csrf)
    api.register_error_handler(ServiceUnavailable, _unavailable)
    api.register_error_handler(RecursionError, lambda _: ({"error": "The body is nested too deeply."}, 400))
    api.after_app_request(_complete)
    for each in (api, reference.pages, tokens.pages):
        app.register_blueprint(each)


def _check_csrf() -> None:
    """Another site can make a browser send its cookies, but never a token."""
    if not bearer():
        current_app.extensions["csrf"].protect()


def _unavailable(error: ServiceUnavailable) -> tuple[dict[str, str | None], int, dict[str, str]]:
    return {"error": error.description}, 503, {"Retry-After": str(error.retry_after or 30)}


def _complete(response: Response) -> Response:
    """Add the headers that HTTP demands with some failures."""
    if response.status_code == 401 and in_api():
        response.headers["WWW-Authenticate"] = "Bearer"
    if isinstance(request.routing_exception, MethodNotAllowed):
        response.allow.update(request.routing_exception.valid_methods or ())
    return response
