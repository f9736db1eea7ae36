"""Whether the panel, and each of its tiles, changes what a receiver or an analyser reads."""

from collections.abc import Callable, Iterator

from calibration.measure.panel_effect import PATTERNS, PanelEffect, measure_panel_effect
from firmware_interface.layout import PanelLayout, Pattern
from testbed.apps.doctor.findings import Diagnosis

Measure = Callable[[Pattern], float]


def check_panel_effect(measure: Measure, layout: PanelLayout) -> Iterator[Diagnosis]:
    effect = measure_panel_effect(measure, layout, seed=1)
    seen = (
        f"{PATTERNS} patterns differ by {effect.between_patterns.spread_db:.2f} dB rms, and repeat within "
        f"{effect.between_repeats.spread_db:.2f} dB"
    )
    if not effect.is_clear():
        fix = (
            "on a cable this is as it should be. Over the air, aim both antennas at the panel, match their "
            "polarisation to it, screen the direct path, and check its supply"
        )
        yield Diagnosis("panel effect", "warning", f"{seen}: the panel does not change the signal", fix)
        return
    yield Diagnosis("panel effect", "ok", seen)
    if len(layout.tiles) > 1:
        yield _check_tiles(measure, layout)


def _check_tiles(measure: Measure, layout: PanelLayout) -> Diagnosis:
    """One tile without its supply still acknowledges every pattern, and the others hide it."""
    effects = [_effect_of_block(measure, layout, block) for block in layout.tile_blocks()]
    spreads = ", ".join(f"{effect.between_patterns.spread_db:.2f}" for effect in effects)
    seen = f"patterns on one tile at a time differ by {spreads} dB rms"
    if idle := [str(number) for number, effect in enumerate(effects, 1) if not effect.is_clear()]:
        fix = "check its supply, that it faces both antennas, and that their beams are wide enough to reach it"
        return Diagnosis("tiles", "warning", f"{seen}: tile {' and '.join(idle)} does not change the signal", fix)
    return Diagnosis("tiles", "ok", seen)


def _effect_of_block(measure: Measure, layout: PanelLayout, block: tuple[slice, slice]) -> PanelEffect:
    def measure_tile(tile_pattern: Pattern) -> float:
        pattern = layout.plain_reflector()
        pattern[block] = tile_pattern
        return measure(pattern)

    return measure_panel_effect(measure_tile, layout.tile_layout, seed=1)
