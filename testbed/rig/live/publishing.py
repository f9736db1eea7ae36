"""How a command joins the live view: `publishing` around its work, and `show` wherever that takes a reading."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from testbed.rig.live.endings import MOST_SAMPLES
from testbed.rig.live.feed import LiveFeed
from testbed.store.progress import Progress, no_progress
from testbed.store.run_folder import RunFolder

if TYPE_CHECKING:
    from testbed.rig import Rig


@dataclass
class _Publisher:
    feed: LiveFeed
    has_shown_rig: bool = False


_publisher: ContextVar[_Publisher | None] = ContextVar("live_publisher", default=None)


@contextmanager
def publishing(folder: RunFolder | None, title: str, progress: Progress = no_progress) -> Iterator[Progress]:
    """Give the folder a feed, to which this thread's `show` goes. Gives `progress` back, now shown there too.

    A command that is a step of another, such as one search of a comparison, shows its readings in the outer one's feed.
    """
    if folder is None or _publisher.get():
        yield progress
        return
    with LiveFeed(folder.path) as feed:

        def show_progress(task: str, done: int, total: int) -> None:
            feed.show(task=task, points_done=int(done), points=int(total))
            progress(task, done, total)

        feed.show(title=title)
        token = _publisher.set(_Publisher(feed))
        try:
            yield show_progress
        finally:
            _publisher.reset(token)


def show(on: "Rig | None" = None, /, **fields: Any) -> None:
    """As `LiveFeed.show`, with the devices of the rig `on`. Outside `publishing` it does nothing."""
    if (publisher := _publisher.get()) is None:
        return
    if on is not None and not publisher.has_shown_rig:
        publisher.feed.show(rig=on.describe(), sample_rate_hz=on.settings.sample_rate_hz, level_source=on.rx_name)
        publisher.has_shown_rig = True
    publisher.feed.show(**fields)


@contextmanager
def showing_captures(rig: "Rig") -> Iterator[None]:
    """Show each capture of the receiver in use, for routines that lie below `testbed` and so cannot call `show`."""
    show(rig)
    if not rig.has("rx"):
        yield
        return
    rx, level_gain_db = rig.rx, rig.settings.rx_gain_db
    capture = rx.capture

    def capture_and_show(samples: int) -> Any:
        taken = capture(samples)
        # A copy, since the routine may go on to change its samples.
        iq = taken.iq[:MOST_SAMPLES].copy()
        show(
            iq=iq,
            clipped=taken.clipped,
            sample_rate_hz=taken.settings.sample_rate_hz,
            rx_gain_db=taken.settings.gain_db,
            level_gain_db=level_gain_db,
        )
        return taken

    rx.capture = capture_and_show  # type: ignore[method-assign]
    try:
        yield
    finally:
        del rx.capture
