"""What every report page must do in a browser: fit a laptop, a phone and a sheet of A4, and link only what exists."""

import os
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pytest

from tests.testbed.apps.monitor.browser import CHROMIUM, open_page

A4_TEXT_WIDTH_PX = 718  # between margins of 1 cm
needs_browser = pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="needs Chromium")

_RIGHTMOST = "elements => Math.max(...elements.map(element => element.getBoundingClientRect().right))"


def check_layout(*reports):
    with open_page() as page:
        for report in reports:
            page.goto(Path(report).resolve().as_uri())
            page.emulate_media(media="screen")
            for width in (1360, 390):
                page.set_viewport_size({"width": width, "height": 900})
                assert page.evaluate("document.documentElement.scrollWidth") <= width, report
            links = page.eval_on_selector_all("a", "links => links.map(link => link.href)")
            assert links and all(Path(url2pathname(urlsplit(link).path)).exists() for link in links), report
            page.emulate_media(media="print")
            page.set_viewport_size({"width": A4_TEXT_WIDTH_PX, "height": 900})
            assert page.eval_on_selector_all("h1, p, td, th, img, pre", _RIGHTMOST) <= A4_TEXT_WIDTH_PX, report
