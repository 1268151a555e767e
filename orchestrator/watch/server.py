"""Serves the page, and keeps every other web page out.

- A request must name this server by a loopback name or by the address that it listens on, so a site that
  points its own name at 127.0.0.1 (DNS rebinding) is refused.
- All but the page itself needs a header that a browser lets no other site send without our consent.
- No other site may frame the page, and so trick a user into clicking on it.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import bottle
import msgspec
from cheroot import wsgi

from node_agent.arrays import to_json
from node_agent.errors import InputError
from orchestrator.figures import page
from orchestrator.watch.commands import FaultRequest
from orchestrator.watch.state import State
from orchestrator.watch.watcher import Speed, Watcher

#: How long a run waits for its page to open: in a terminal, and under another program.
PATIENCE_S, UNATTENDED_PATIENCE_S = 120.0, 20.0
MOST_REQUEST_BYTES = 65_536
HIDDEN_POLL_S = 0.5
_LOOPBACK, _EVERYWHERE = ("127.0.0.1", "localhost", "::1"), ("0.0.0.0", "::")
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

#: What a page may post, by path.
Actions = Mapping[str, Callable[[], None]]


@contextmanager
def live_view(address: str, patience_s: float | None = None) -> Iterator[Watcher]:
    """Serve the view at "HOST:PORT", and give the listener to pass to `orchestrator.run`.

    The run waits up to `patience_s` for the page to open. By default an unattended container, which
    listens on every address, does not wait.
    """
    if patience_s is None:
        unattended = 0.0 if _split(address)[0] in _EVERYWHERE else UNATTENDED_PATIENCE_S
        patience_s = PATIENCE_S if sys.stdout.isatty() else unattended
    watcher = Watcher(patience_s)

    def state() -> State:
        query = bottle.request.query
        return watcher.state(query.get("stage", default=0, type=int), query.get("page", "")[:40])

    actions: Actions = {
        "command": lambda: watcher.submit(_body(FaultRequest)),
        "speed": lambda: watcher.set_speed(_body(Speed)),
        "leave": lambda: watcher.leave(_body(str)),
    }
    with serving(address, "view.html", state, actions) as watcher.url:
        waiting = f" (the run starts when it opens, or in {patience_s:g} s)" if patience_s else ""
        print(f"Live view: {watcher.url}{waiting}", flush=True)
        try:
            yield watcher
        finally:
            watcher.finish(sys.exception())


@contextmanager
def serving(address: str, template: str, state: Callable[[], State], actions: Actions) -> Iterator[str]:
    """Gives the page's URL."""
    host, port = _split(address)
    application = _application(host, template, state, actions)
    server = wsgi.Server((host, port), application, numthreads=8, max=8, shutdown_timeout=1)
    server.max_request_body_size = server.max_request_header_size = MOST_REQUEST_BYTES
    server.expiration_interval = 0.1  # how soon it notices `stop`
    try:
        server.prepare()
    except OSError as error:
        raise InputError(f"--watch-at {address}: cannot listen there: {error}") from error
    try:
        threading.Thread(target=server.serve, daemon=True).start()
        name = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        yield f"http://{f'[{name}]' if ':' in name else name}:{server.bind_addr[1]}/"
    finally:
        server.stop()


def _split(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port is not None and parts.netloc == address:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise InputError(f"--watch-at {address}: expected HOST:PORT, such as 127.0.0.1:8765")


def _application(host: str, template: str, state: Callable[[], State], actions: Actions) -> bottle.Bottle:
    app, request = bottle.Bottle(), bottle.request
    names = {*_LOOPBACK, host} - set(_EVERYWHERE)

    def guard() -> None:
        named = request.get_header("Host", "")
        name = named if named.endswith("]") else named.rsplit(":", 1)[0]
        if name.strip("[]").lower() not in names:
            raise _refusal(403, "open the address that the command printed")
        foreign = request.get_header("Origin", f"http://{named}") != f"http://{named}"
        if foreign or (request.path != "/" and not request.get_header("X-Consensor")):
            raise _refusal(403, "only the live view itself may ask for this")

    def answer() -> bytes:
        if "slowly" in request.query:  # a hidden tab's own timers may not fire for a minute
            time.sleep(HIDDEN_POLL_S)
        bottle.response.content_type = "application/json"
        return to_json(state())

    def act(name: str) -> None:
        try:
            actions.get(name, lambda: None)()
        except InputError as error:
            raise _refusal(409, " ".join(error.problems)) from error

    app.add_hook("before_request", guard)
    app.add_hook("after_request", lambda: bottle.response.headers.update(_HEADERS))
    app.get("/", callback=lambda: page.render(template))
    app.get("/state", callback=answer)
    app.post("/<name>", callback=act)
    return app


def _body(kind: Any) -> Any:
    try:
        return msgspec.json.decode(bottle.request.body.read(), type=kind)
    except ValueError as error:
        raise _refusal(400, str(error)) from error


def _refusal(status: int, reason: str) -> bottle.HTTPResponse:
    return bottle.HTTPResponse(reason, status, {"Content-Type": "text/plain; charset=utf-8"})
