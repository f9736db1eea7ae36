"""Serves a view, read-only. The page asks for each state when it has drawn the last, so nothing queues up for it."""

import asyncio
import base64
import errno
import hashlib
import ipaddress
import re
import secrets
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec
from bokeh.resources import Resources
from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets
from tornado.web import Application, HTTPError, RequestHandler, StaticFileHandler

from firmware_interface.errors import InputError
from testbed.apps.monitor.panels import panel_html, shown_places
from testbed.apps.monitor.plots import plot_data, plot_items
from testbed.apps.monitor.view import View, is_doubtful

USUAL_PORT = 8770
LOOPBACK = "127.0.0.1"
TOKEN_BYTES = 16

_RUN_FILE = r"(?:figures/)?[^./\\][^/\\]*"
"""What a report links: the files beside it and its figures, and nothing hidden."""
_POLICY = "style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": f"default-src 'none'; {_POLICY}",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class _Access:
    """The host and the token that a request must name."""

    host: re.Pattern[str]
    token: str
    """The first part of every path, or empty."""


def page_state(view: View) -> bytes:
    """Return all that changes on the page, as JSON with null for NaN."""
    moment = view.now()
    classes = [moment.status.kind, "fresh" if moment.is_fresh else "old", "sweep" if moment.snapshot.points else "aim"]
    if moment.is_running:
        classes.append("running")
    if moment.snapshot.reading and is_doubtful(moment.snapshot.reading):
        classes.append("doubtful")
    parts = {"classes": " ".join(classes), "shown": shown_places(moment), "html": panel_html(moment)}
    return msgspec.json.encode(parts | plot_data(moment))


class _Guarded(RequestHandler):
    SUPPORTED_METHODS = ("GET",)

    def set_default_headers(self) -> None:
        for name, value in _HEADERS.items():
            self.set_header(name, value)

    def prepare(self) -> None:
        access: _Access = self.settings["access"]
        host = self.request.headers.get("Host", "")
        if not access.host.fullmatch(host) or self.request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            raise HTTPError(403)
        if access.token and not secrets.compare_digest(self.request.path.split("/")[1].encode(), access.token.encode()):
            raise HTTPError(404)


class _PagePart(_Guarded):
    def initialize(self, media_type: str, content: Callable[[], bytes], policy: str) -> None:
        self._media_type, self._content, self._policy = media_type, content, policy

    def get(self) -> None:
        self.set_header("Content-Type", f"{self._media_type}; charset=utf-8")
        self.set_header("Content-Security-Policy", self._policy)
        self.write(self._content())


class _RunFile(_Guarded, StaticFileHandler):
    """Serves the report and the files that it links. No script runs in them, whoever wrote the folder."""

    def initialize(self, view: View) -> None:  # type: ignore[override]
        self._folder = view.report_folder
        super().initialize(str(self._folder))

    def validate_absolute_path(self, root: str, absolute_path: str) -> str | None:
        folder, path = Path(root).resolve(), Path(absolute_path).resolve()
        is_linked = path.is_relative_to(folder) and re.fullmatch(_RUN_FILE, path.relative_to(folder).as_posix())
        if self._folder is None or not is_linked:
            raise HTTPError(404)
        return super().validate_absolute_path(root, absolute_path)

    def compute_etag(self) -> None:
        """Tornado would remember a file's first digest, though a report is written again."""


@contextmanager
def serve_page(view: View, port: int | None = None, listen: str | None = None) -> Iterator[str]:
    """Serve from a thread, and give the URL. Port 0 picks a free one, and None does so if the usual one is taken.

    With `listen`, it serves on that address of this computer in place of loopback, and the URL holds a random token.
    """
    if listen is None:
        # An SSH tunnel may change the port, so any will do. Any other name that resolves to loopback is another site's.
        address, host, hosts, token = LOOPBACK, LOOPBACK, r"127\.0\.0\.1|localhost|\[::1\]", ""
    else:
        address = _one_address(listen)
        host = f"[{address}]" if ":" in address else address
        hosts, token = re.escape(host), secrets.token_urlsafe(TOKEN_BYTES)
    application = _application(view, _Access(re.compile(rf"({hosts})(:\d+)?", re.IGNORECASE), token))
    sockets = _listen(port, address)
    loop, stopping = asyncio.new_event_loop(), asyncio.Event()

    async def serve() -> None:
        server = HTTPServer(application, max_body_size=1024)
        server.add_sockets(sockets)
        await stopping.wait()
        server.stop()
        await server.close_all_connections()

    url = f"http://{host}:{sockets[0].getsockname()[1]}/" + (f"{token}/" if token else "")
    thread = threading.Thread(target=loop.run_until_complete, args=[serve()], name="monitor page", daemon=True)
    thread.start()
    try:
        yield url
    finally:
        loop.call_soon_threadsafe(stopping.set)
        thread.join()
        loop.close()


def _one_address(text: str) -> str:
    remedy = "give this computer's IP address on the network that the phone is on, with no port"
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        raise InputError(f"--listen {text[:60]} is not an IP address: {remedy}") from None
    if (getattr(address, "ipv4_mapped", None) or address).is_unspecified or address.is_multicast:
        raise InputError(f"--listen {text} names no single interface: {remedy}")
    return str(address)


def _listen(port: int | None, address: str) -> list[socket.socket]:
    if port is None:
        # An open page finds a restarted monitor by itself there.
        with suppress(InputError):
            return _listen(USUAL_PORT, address)
    try:
        if sockets := bind_sockets(port or 0, address):
            return sockets
    except OSError as error:
        if error.errno in (errno.EADDRINUSE, errno.EACCES):
            raise InputError(f"cannot listen on port {port}: {error.strerror}. Choose another --port.") from None
    raise InputError(f"cannot listen on {address}: give --listen an address that this computer has")


def _application(view: View, access: _Access) -> Application:
    folder = files(__package__) / "page"
    # The page holds its own style and script, so that one request brings all that it needs to retry the others.
    page, style, script = ((folder / name).read_text("utf-8") for name in ("index.html", "page.css", "page.js"))
    page = page.replace("/* page.css */", style).replace("/* page.js */", script)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'self'; script-src 'self' 'sha256-{digest}'; {_POLICY}"
    bokeh_js = "\n".join(Resources(mode="inline", components=["bokeh"], log_level="warn").js_raw).encode()
    plots = msgspec.json.encode(plot_items())
    parts: dict[str, tuple[str, Callable[[], bytes]]] = {
        "": ("text/html", page.encode),
        "bokeh.js": ("text/javascript", lambda: bokeh_js),
        "plots": ("application/json", lambda: plots),
        "state": ("application/json", lambda: page_state(view)),
    }
    root = "/[^/]+/" if access.token else "/"
    routes: list[Any] = [
        (root + re.escape(path), _PagePart, {"media_type": media_type, "content": content, "policy": policy})
        for path, (media_type, content) in parts.items()
    ]
    routes.append((f"{root}run/(.+)", _RunFile, {"view": view}))
    return Application(routes, access=access, log_function=lambda handler: None)
