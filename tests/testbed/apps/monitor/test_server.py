from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from firmware_interface.errors import InputError
from testbed.apps.monitor import server
from testbed.apps.monitor.server import serve_page
from testbed.apps.monitor.view import View


@pytest.fixture(scope="module")
def port():
    with serve_page(View(), 0) as url:
        assert urlsplit(url).hostname == "127.0.0.1"
        yield urlsplit(url).port


def ask(port, method="GET", path="/state", **headers):
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(method, path, headers=headers)
        return connection.getresponse()


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Host": "site.example"}, 403),
        ({"Host": "127.0.0.1.site.example", "path": "/"}, 403),
        ({"Origin": "http://site.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"method": "POST"}, 405),
        ({"path": "/panels.html"}, 404),
    ],
)
def test_only_the_pages_own_reads_are_answered(port, request_, status):
    assert ask(port, **request_).status == status


def test_other_sites_may_not_embed_it(port):
    headers = ask(port, path="/").headers
    assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
    assert headers["Cross-Origin-Resource-Policy"] == "same-origin"
    assert "Access-Control-Allow-Origin" not in headers


def test_a_taken_port_is_refused_if_stated_and_avoided_if_not(port, view, monkeypatch):
    with pytest.raises(InputError, match="--port"), serve_page(view, port):
        pass
    monkeypatch.setattr(server, "USUAL_PORT", port)
    with serve_page(view) as url:
        assert urlsplit(url).port != port
