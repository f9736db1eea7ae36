"""What a pattern's name means, in an experiment's grid and in a command's `--pattern`."""

import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from firmware_interface.errors import InputError, check_whole_number
from firmware_interface.layout import BenchGeometry, PanelLayout, Pattern, check_same_panel
from testbed.measure import PowerMeter
from testbed.rig import Rig
from testbed.rig.found_pattern import origin_of
from testbed.store.seeds import derived_seed
from testbed.surface.beam_choice import bench_of, choose_beam
from testbed.surface.codebooks import focused_pattern
from testbed.surface.objectives.named import OBJECTIVES
from testbed.surface.pattern_files import load_pattern_source
from testbed.surface.pattern_reading import STATE_NUMBERS
from testbed.surface.selector import ProbeSelector

if TYPE_CHECKING:
    from testbed.surface.search import SearchResult

PatternSource = str | Pattern | ProbeSelector
"""A built-in name in lower case, or what a file or folder held."""

AS_RECORDED = "as-recorded"
BUILT_IN = re.compile(
    r"as-recorded|plain|all-on|state:\d+|bench|random(:\d+)?|stripes:[1-9]\d*|0x[0-9a-f]+|search(:.+)?", re.IGNORECASE
)
VALID_PATTERNS = (
    "plain, all-on, state:N, bench, random, random:N, stripes:N, 0x and hex digits, search, search:METHOD, "
    "search:OBJECTIVE, as-recorded, a file of states or of hex, or the folder of a search or a selector"
)


def built_in_name(name: str) -> str | None:
    """`name` in lower case if it is a built-in one, and None if it has to be a path."""
    if not BUILT_IN.fullmatch(name):
        return None
    kind, _, method = name.lower().partition(":")
    if kind == "search" and method:
        from testbed.surface.search import METHODS

        if method not in (*METHODS, *OBJECTIVES):
            raise InputError(
                f"there is no search method {method!r}: use {', '.join(METHODS)}, or an objective: "
                f"{', '.join(OBJECTIVES)}"
            )
    return name.lower()


def pattern_source(name: str) -> PatternSource:
    """Check a name, or read the file or folder that it names. No rig is needed."""
    if built_in := built_in_name(name):
        return built_in
    if not (path := Path(name).expanduser().resolve()).exists():
        raise InputError(f"pattern = {name!r} is not valid, and {path} does not exist: use {VALID_PATTERNS}")
    return load_pattern_source(path)


def needs_readings(source: PatternSource) -> bool:
    return isinstance(source, ProbeSelector) or (isinstance(source, str) and source.partition(":")[0] == "search")


def stated_pattern(
    source: PatternSource, layout: PanelLayout, bench: BenchGeometry | None, frequency_hz: float, seed: int
) -> Pattern:
    """The pattern of a source that needs no readings."""
    if isinstance(source, np.ndarray):
        if origin := origin_of(source):
            check_same_panel(origin.layout, layout, "the search")
        _check_not_flat(source, layout)
        _check_states(source, layout)
        return layout.check_pattern(source)
    kind, _, number = str(source).partition(":")
    match kind:
        case "plain":
            return layout.plain_reflector()
        case "all-on":
            return np.full(layout.shape, layout.states - 1, layout.dtype)
        case "state":
            return np.full(layout.shape, check_whole_number("state", int(number), 0, layout.states - 1), layout.dtype)
        case "random":
            return layout.random_pattern(np.random.default_rng(derived_seed(seed, "random", int(number or 0))))
        case "stripes":
            is_on = np.arange(layout.columns) % int(number) < int(number) / 2
            return layout.check_pattern(np.tile(is_on * _opposite_state(layout), (layout.rows, 1)))
        case "as-recorded":
            raise InputError("it needs a scenario_model that knows the pattern of its scenes: name another pattern")
        case "bench":
            if bench is None:
                raise InputError('pattern "bench" focuses on the rig file\'s [bench] positions: give tx_m and rx_m')
            return focused_pattern(layout, frequency_hz, bench)
    return layout.pattern_from_hex(str(source))


def _check_not_flat(pattern: Pattern, layout: PanelLayout) -> None:
    if pattern.shape != layout.shape and layout.size in pattern.shape and min(layout.shape) > 1:
        raise InputError(
            f"the pattern has shape {pattern.shape}, which looks like flattened patterns, and numpy flattens by rows "
            f"where MATLAB does by columns: reshape each to (rows, columns) = {layout.shape} before saving"
        )


def _check_states(pattern: Pattern, layout: PanelLayout) -> None:
    """A file is read before the panel is known, so it may be for one with other states."""
    if pattern.dtype == bool and layout.states > 2:
        raise InputError(
            f"the pattern has one bit an element, and this panel has {layout.states} states: write "
            f"{_opposite_state(layout)} for ON, or begin its file with the line `{STATE_NUMBERS}` if it means the "
            "states 0 and 1"
        )
    if pattern.ndim == 2 and len(beyond := np.argwhere(pattern >= layout.states)):
        row, column = beyond[0]
        raise InputError(
            f"the pattern has {pattern[row, column]} in row {row + 1}, column {column + 1}, counted from 1, and this "
            f"panel has only the states 0 to {layout.states - 1}"
        )


def _opposite_state(layout: PanelLayout) -> int:
    """The state whose reflection differs most from that of state 0, and the first if several do."""
    reflections = layout.state_reflections()
    return int(abs(reflections - reflections[0]).round(9).argmax())


def measured_pattern(
    source: PatternSource, meter: PowerMeter, seed: int, budget: int | None = None
) -> tuple[Pattern, int]:
    """The pattern of a source that needs readings, and how many it took."""
    rig = meter.rig
    if isinstance(source, ProbeSelector):
        return choose_beam(rig, source, meter).pattern, len(source.probes)
    from testbed.surface.search import DEFAULT_METHOD, search_pattern
    from testbed.surface.search.on_rig import search_rig

    method, frequency_hz = str(source).partition(":")[2] or DEFAULT_METHOD, rig.settings.frequency_hz
    if method in OBJECTIVES:
        found = search_rig(rig, objective=method, budget=budget, seed=seed)
    else:
        found = search_pattern(
            meter, rig.panel.layout, frequency_hz, budget=budget, seed=seed, method=method, bench=bench_of(meter)
        )
    warn_if_short(found)
    return found.pattern, len(found.readings)


def warn_if_short(found: "SearchResult") -> None:
    """Warn of a search that has not converged, or has a warning of its own, where nobody sees its summary."""
    if found.converged is False:
        warnings.warn(found.what_is_left("Raise search_budget in an experiment"), RuntimeWarning, stacklevel=2)
    if "warning" in found.notes:
        warnings.warn(str(found.notes["warning"]), RuntimeWarning, stacklevel=2)


def pattern_on_rig(source: PatternSource, rig: Rig, seed: int) -> Pattern:
    """The pattern of any source on an open rig, measured now if need be."""
    rig.require("a pattern", "panel")
    if needs_readings(source):
        with PowerMeter(rig) as meter:
            return np.array(measured_pattern(source, meter, seed)[0])
    if isinstance(source, np.ndarray) and (origin := origin_of(source)):
        origin.check_carriers([rig.settings.frequency_hz])
        return np.array(rig.panel.convert_pattern(source))
    return stated_pattern(source, rig.panel.layout, rig.settings.bench, rig.settings.frequency_hz, seed)
