"""Serves a view on loopback. The page asks for each state when it has drawn the last, so nothing queues up for it."""

import asyncio
import re
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files

import msgspec
from bokeh.resources import Resources
from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets
from tornado.web import Application, HTTPError, RequestHandler

from firmware_interface.errors import InputError
from testbed.apps.monitor.panels import panel_html, shown_places
from testbed.apps.monitor.plots import plot_data, plot_items
from testbed.apps.monitor.view import View

USUAL_PORT = 8770

# Any port, since an SSH tunnel may change it. Another name that resolves to loopback is another site's.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def page_state(view: View) -> bytes:
    """All that changes on the page, as JSON with null for NaN."""
    moment = view.now()
    classes = [moment.status.kind, "fresh" if moment.is_fresh else "old", "sweep" if moment.snapshot.points else "aim"]
    parts = {"classes": " ".join(classes), "shown": shown_places(moment), "html": panel_html(moment)}
    return msgspec.json.encode(parts | plot_data(moment))


class _ReadOnly(RequestHandler):
    """Tornado refuses every method but GET, which alone is defined."""

    def initialize(self, media_type: str, content: Callable[[], bytes]) -> None:
        self._media_type, self._content = media_type, content

    def set_default_headers(self) -> None:
        for name, value in _HEADERS.items():
            self.set_header(name, value)

    def get(self) -> None:
        host = self.request.headers.get("Host", "")
        if not _OWN_HOST.fullmatch(host) or self.request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            raise HTTPError(403)
        self.set_header("Content-Type", f"{self._media_type}; charset=utf-8")
        self.write(self._content())


@contextmanager
def serve_page(view: View, port: int | None = None) -> Iterator[str]:
    """Serve from a thread, and give the URL. Port 0 picks a free one, and None does so if the usual one is taken."""
    application, sockets = _application(view), _listen(port)
    loop, stopping = asyncio.new_event_loop(), asyncio.Event()

    async def serve() -> None:
        server = HTTPServer(application, max_body_size=1024)
        server.add_sockets(sockets)
        await stopping.wait()
        server.stop()
        await server.close_all_connections()

    url = f"http://127.0.0.1:{sockets[0].getsockname()[1]}/"
    thread = threading.Thread(target=loop.run_until_complete, args=[serve()], name="monitor page", daemon=True)
    thread.start()
    try:
        yield url
    finally:
        loop.call_soon_threadsafe(stopping.set)
        thread.join()
        loop.close()


def _listen(port: int | None) -> list[socket.socket]:
    if port is None:
        # An open page finds a restarted monitor by itself there.
        with suppress(InputError):
            return _listen(USUAL_PORT)
    try:
        return bind_sockets(port or 0, "127.0.0.1")
    except OSError as error:
        raise InputError(f"cannot listen on port {port}: {error.strerror}. Choose another --port.") from None


def _application(view: View) -> Application:
    folder = files(__package__) / "page"
    bokeh_js = "\n".join(Resources(mode="inline", components=["bokeh"], log_level="warn").js_raw).encode()
    plots = msgspec.json.encode(plot_items())
    routes: dict[str, tuple[str, Callable[[], bytes]]] = {
        "/": ("text/html", (folder / "index.html").read_bytes),
        "/page.css": ("text/css", (folder / "page.css").read_bytes),
        "/page.js": ("text/javascript", (folder / "page.js").read_bytes),
        "/bokeh.js": ("text/javascript", lambda: bokeh_js),
        "/plots": ("application/json", lambda: plots),
        "/state": ("application/json", lambda: page_state(view)),
    }
    return Application(
        [
            (re.escape(path), _ReadOnly, {"media_type": media_type, "content": content})
            for path, (media_type, content) in routes.items()
        ],
        log_function=lambda handler: None,
    )
