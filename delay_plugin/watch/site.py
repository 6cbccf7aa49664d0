"""What each path answers."""

from email.message import Message
from http import HTTPStatus
from importlib.resources import files
from typing import Final, NamedTuple
from urllib.parse import parse_qsl

import msgspec
from prometheus_client import generate_latest

from delay_plugin.ops.client import Operator
from delay_plugin.settings import Cluster
from delay_plugin.watch.access import TOKEN_VARIABLE, Access
from delay_plugin.watch.metrics import Metrics
from delay_plugin.watch.reading import STUCK_S, Readings
from delay_plugin.watch.views import SPANS, Views

LONGEST_SEARCH: Final = 1000
# How long the page waits for a silent partition before it shows the others.
PATIENCE_S: Final = 3.0

_SCRIPT: Final = "text/javascript; charset=utf-8"
_FILES: Final = {
    "/": ("index.html", "text/html; charset=utf-8"),
    "/page.css": ("page.css", "text/css; charset=utf-8"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
    **{f"/{name}": (name, _SCRIPT) for name in ("page.js", "charts.js", "text.js")},
}


class Response(NamedTuple):
    status: HTTPStatus
    media_type: str
    body: bytes


def plain(text: str, status: HTTPStatus = HTTPStatus.OK) -> Response:
    return Response(status, "text/plain; charset=utf-8", f"{text}\n".encode())


def _json(value: object) -> Response:
    return Response(HTTPStatus.OK, "application/json", msgspec.json.encode(value))


class Site:
    def __init__(self, cluster: Cluster, readings: Readings, access: Access) -> None:
        self._readings, self._access = readings, access
        self._metrics = Metrics(cluster.name, readings)
        self._views = Views(Operator(cluster, PATIENCE_S), readings)

    def answer(self, request_path: str, headers: Message) -> Response:
        path, _, query = request_path.partition("?")
        path = path.rstrip("/") or "/"
        if path == "/healthz":
            return self._health()
        if path == "/readyz":
            why = next(filter(None, (reading.why_not_ready for reading in self._readings())), None)
            return plain(why, HTTPStatus.SERVICE_UNAVAILABLE) if why else plain("ready")
        if not self._access.allows_host(headers.get("Host", "localhost")):
            return plain(
                "This server listens on loopback, and answers only to localhost or an IP address in the Host header.",
                HTTPStatus.FORBIDDEN,
            )
        if path == "/metrics":
            return Response(HTTPStatus.OK, "text/plain; version=0.0.4; charset=utf-8", generate_latest(self._metrics))
        if path in _FILES:
            name, media_type = _FILES[path]
            return Response(HTTPStatus.OK, media_type, (files(__package__) / "static" / name).read_bytes())
        shows_keys, asked = self._access.shows_keys(headers.get("Authorization", "")), dict(parse_qsl(query))
        if path == "/api/overview":
            return self._overview(asked.get("span", "days"), shows_keys)
        if path == "/api/search":
            return self._search(asked.get("text", ""), shows_keys)
        return plain("Not found. There are /, /healthz, /readyz and /metrics.", HTTPStatus.NOT_FOUND)

    def _health(self) -> Response:
        if any(reading.is_stuck for reading in self._readings()):
            return plain(
                f"stuck: no progress for {STUCK_S:.0f} s although Kafka answers", HTTPStatus.SERVICE_UNAVAILABLE
            )
        return plain("ok")

    def _overview(self, span: str, shows_keys: bool) -> Response:
        if span not in SPANS:
            return plain(f"The span must be one of {', '.join(SPANS)}.", HTTPStatus.BAD_REQUEST)
        access = {"shows_keys": shows_keys, "has_token": self._access.has_token}
        return _json(self._views.overview(span, shows_keys) | access)

    def _search(self, text: str, shows_keys: bool) -> Response:
        if not shows_keys:
            return plain(f"Searching needs the token that is in the worker's {TOKEN_VARIABLE}.", HTTPStatus.FORBIDDEN)
        if not 0 < len(text) <= LONGEST_SEARCH:
            return plain(f"Give a key or an id of 1 to {LONGEST_SEARCH} characters.", HTTPStatus.BAD_REQUEST)
        if (found := self._views.search(text)) is None:
            return plain("Searches take turns, to spare the workers. Try again shortly.", HTTPStatus.TOO_MANY_REQUESTS)
        return _json(found)
