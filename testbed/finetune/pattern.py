"""The panel pattern that a fine-tuning run names."""

from pathlib import Path

from firmware_interface.errors import InputError
from firmware_interface.layout import PanelLayout, Pattern
from testbed.experiments.patterns import BUILT_IN, built_in_pattern, read_pattern_file
from testbed.rig import RigSettings


def stated_pattern(name: str, layout: PanelLayout, rig: RigSettings, seed: int) -> Pattern:
    """A pattern file, or one of an experiment's built-in patterns that needs no measurement."""
    if BUILT_IN.fullmatch(name) and not name.lower().startswith("search"):
        return built_in_pattern(name.lower(), layout, rig, rig.frequency_hz, seed)
    if not Path(name).is_file():
        raise InputError(
            f"there is no pattern {name[:80]!r}: give a pattern file, such as the one `ris-testbed search` saves, or "
            "plain, all-on, bench, random, stripes:N, or 0x and hex digits"
        )
    return read_pattern_file(Path(name))
