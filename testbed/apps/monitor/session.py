"""A monitor from start to stop."""

import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from testbed.apps.monitor.following import Follower
from testbed.apps.monitor.server import serve_page
from testbed.apps.monitor.tap import open_tap
from testbed.apps.monitor.view import View


def run_monitor(
    folder: Path | None,
    aiming: Mapping[str, Any],
    port: int | None,
    listen: str | None,
    tap_port: int | None,
    announce: Callable[[str, str, str | None], None],
) -> None:
    """Follow the run in `folder` or, with none, run `Aimer(**aiming)`, until a signal ends the program.

    `announce` gets what the monitor is doing, the page's URL and the tap's address once all is open.
    The rig is opened last and closed first.
    """
    with ExitStack() as stack:
        tap_address, tap = (None, None) if tap_port is None else stack.enter_context(open_tap(tap_port))
        view = View(tap)
        url = stack.enter_context(serve_page(view, port, listen))
        if folder is None:
            from testbed.apps.monitor.aiming import Aimer

            aimer = stack.enter_context(Aimer(**aiming))
            run, doing = aimer.run, "Transmitting" if aimer.transmits else "Reading the level"
        else:
            run, doing = Follower(folder).run, f"Following {folder}"
        announce(doing, url, tap_address)
        run(view, threading.Event())
