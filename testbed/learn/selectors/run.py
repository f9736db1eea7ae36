"""Trains a selector for a rig file, into a folder."""

from pathlib import Path
from typing import Any

from firmware_interface.errors import InputError
from firmware_interface.layout import BenchGeometry, PanelLayout
from testbed.learn.selectors.training import train_selector
from testbed.rig import RigSettings, load_rig, open_rig
from testbed.rig.live.publishing import publishing
from testbed.store.progress import Progress, no_progress
from testbed.store.run_folder import RunFolder
from testbed.surface.selector import ProbeSelector


def train_selector_into_folder(
    out: str | Path | None,
    rig: str | Path | RigSettings,
    *,
    tx: str | None = None,
    rx: str | None = None,
    progress: Progress = no_progress,
    **options: Any,
) -> tuple[ProbeSelector, Path]:
    """`train_selector`, which takes the `options`, for the rig's panel, carrier and bench. Also returns the folder.

    `tx` and `rx` name other radios than the rig's main ones. An analyser as `rx` has its antennas at `[bench]`.
    """
    settings = load_rig(rig)
    settings.require("a selector", "panel")
    place: dict[str, Any] = {
        "layout": _layout(settings),
        "frequency_hz": settings.frequency_hz,
        "bench": _bench(settings, tx, rx),
    }
    with (
        RunFolder.open(out, "selector", place | options, parent="models") as folder,
        publishing(folder, "Training a selector", progress) as progress,
    ):
        selector = train_selector(progress=progress, **place, **options)
        folder.keep(selector.save)
        folder.finish({"digest": selector.digest})
    return selector, folder.path


def _bench(settings: RigSettings, tx: str | None, rx: str | None) -> BenchGeometry | None:
    readers = [name for name, kind in settings.kinds.items() if kind in ("receiver", "instrument")]
    for name, what, known in ((tx, "transmitter", settings.transmitter_keys), (rx, "receiver or analyser", readers)):
        if name is not None and name not in known:
            others = f"use {' or '.join(known)}, or add it" if known else "add it"
            raise InputError(f"this rig has no {what} `{name}`: {others} to the rig file (see docs/rigs.md)")
    return settings.using(tx, rx if rx in settings.receiver_keys else None).bench


def _layout(settings: RigSettings) -> PanelLayout:
    """No device is opened unless only the open panel knows its layout, as on a node."""
    if settings.layout:
        return settings.layout
    with open_rig(settings) as rig:
        return rig.panel.layout
