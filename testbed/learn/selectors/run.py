"""Trains a selector for a rig file, into a folder."""

from pathlib import Path
from typing import Any

from firmware_interface.layout import PanelLayout
from testbed.learn.selectors.training import train_selector
from testbed.rig import RigSettings, load_rig, open_rig
from testbed.store.folders import output_folder
from testbed.surface.selector import ProbeSelector


def train_selector_into_folder(
    out: str | Path | None, rig: str | Path | RigSettings, **options: Any
) -> tuple[ProbeSelector, Path]:
    """`train_selector`, which takes the `options`, for the rig's panel, carrier and bench. Also returns the folder."""
    settings = load_rig(rig)
    with output_folder(out, "selector", parent="models") as folder:
        selector = train_selector(_layout(settings), settings.frequency_hz, settings.bench, **options)
        return selector, selector.save(folder)


def _layout(settings: RigSettings) -> PanelLayout:
    """No device is opened unless the panel is on a node, which alone knows it."""
    if settings.layout:
        return settings.layout
    with open_rig(settings) as rig:
        return rig.panel.layout
