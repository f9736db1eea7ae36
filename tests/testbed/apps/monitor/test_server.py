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


def ask(port, method="GET", path="/state", address="127.0.0.1", **headers):
    with closing(HTTPConnection(address, port)) as connection:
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


def test_a_named_address_answers_only_reads_that_carry_its_token(view, tmp_path):
    for name in ("report.html", ".live", "figures/ser.pdf", "code/mine.py"):
        (tmp_path / "run" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "run" / name).touch()
    (tmp_path / "outside").touch()
    (tmp_path / "run" / "link").symlink_to(tmp_path / "outside")
    with serve_page(view, 0, "127.0.0.2") as url, serve_page(view, 0, "127.0.0.2") as other:
        parts = urlsplit(url)
        assert parts.hostname == "127.0.0.2" and len(parts.path) > 20 and parts.path != urlsplit(other).path

        def status(path, **request):
            return ask(parts.port, path=path, address="127.0.0.2", **request).status

        assert status(parts.path + "run/report.html") == 404
        view.report_folder = tmp_path / "run"
        for name in ("", "state", "run/report.html", "run/figures/ser.pdf"):
            assert [status(root + name) for root in (parts.path, "/", urlsplit(other).path)] == [200, 404, 404]
            assert status(parts.path + name, method="POST") == 405
            assert status(parts.path + name, Host="site.example") == 403
        for name in (".live", "code/mine.py", "link", "../outside", "%2e%2e/outside"):
            assert status(f"{parts.path}run/{name}") in (403, 404)


@pytest.mark.parametrize("address", ["0.0.0.0", "::", "::ffff:0.0.0.0", "", "localhost", "127.0.0.2:80"])
def test_what_is_not_one_address_is_refused(address):
    with pytest.raises(InputError, match="--listen"):
        server._one_address(address)
