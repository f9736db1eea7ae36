"""What a profile found of the panel, and whether it is good."""

from collections.abc import Iterator

import numpy as np

from calibration.elements import ElementResponses
from calibration.estimates import Estimate, Phasor, decibels
from calibration.profile import Profile
from calibration.reflections import measured_reflections
from calibration.wiring_faults import command_of_element
from firmware_interface.layout import Pattern
from testbed.apps.calibrate.verdicts import Finding, Verdict, within

MOST_LISTED = 12
MOST_UNEXPLAINED = 0.1
"""The largest good 1 - R², which is the share of the variance of unseen patterns' powers that the model misses."""
MOST_CONTRAST_GAIN_DB = 1.0


def has_known_places(profile: Profile) -> bool:
    """Whether an element's row and column are those on the board. Otherwise they are those that address it."""
    return bool(profile.wiring and profile.wiring.decided)


def reflection_pairs(profile: Profile) -> list[list[float]]:
    reflections = measured_reflections(profile.elements, profile.layout) if profile.elements else []
    return [[round(level_db.value, 2), round(phase_deg.value, 1)] for level_db, phase_deg in reflections]


def panel_findings(profile: Profile) -> Iterator[Finding]:
    if profile.speed:
        yield Finding("speed", "Patterns", profile.speed, "a second")
    if elements := profile.elements:
        order = "" if has_known_places(profile) else ", as addressed"
        dead = profile.from_front(elements.dead())
        yield Finding("elements", f"Dead elements{order}", note=_cells(dead), verdict=_dead_verdict(dead))
        if (undecided := profile.from_front(elements.undecided())).any():
            action = "Bring the antennas nearer to the panel, and calibrate again with `--only elements`."
            verdict = Verdict("doubtful", "none", f"whether {undecided.sum()} faint elements work", action)
            yield Finding("elements", "Too faint to tell", note=_cells(undecided), verdict=verdict)
        yield from _tiles(profile, elements, order)
        yield from _states(profile, elements)
        yield from _model(profile, elements)
        wiring = str(profile.wiring or "not checked: it needs the rig file's [bench] positions")
        yield Finding(
            "wiring" if profile.wiring else "elements", "Wiring", note=wiring, verdict=_wiring_verdict(profile)
        )
    if contrast := profile.contrast:
        gain_db = float(contrast.switched_db.at(contrast.carrier_hz))
        low_hz, high_hz = contrast.switched_db.x[0], contrast.switched_db.x[-1]
        effect = f"{gain_db:.1f} dB more contrast; calibrate again there" if gain_db > 0.01 else "the present one"
        swept = f"{low_hz / 1e6:.0f} to {high_hz / 1e6:.0f} MHz"
        note = f"frequency_hz = {contrast.carrier_hz / 1e9:g}e9 (of {swept}): {effect}"
        action = f"Set frequency_hz = {contrast.carrier_hz / 1e9:g}e9 in the rig file, and calibrate again."
        fault = f"a carrier {gain_db:.1f} dB from the panel's best"
        verdict = within(gain_db, MOST_CONTRAST_GAIN_DB, "within 1 dB of the best", fault, action)
        yield Finding("contrast", "Carrier to use", note=note, verdict=verdict)


def _dead_verdict(dead: Pattern) -> Verdict:
    count, cost_db = int(dead.sum()), -decibels(max(1 - dead.mean(), 1e-5) ** 2)
    action = f"Dead elements cost a beam about {cost_db:.1f} dB, and no profile can mend them. "
    if full_lines(dead) or full_lines(dead.T):
        action += "A whole row or column points to a connector or a driver chip: check those."
    else:
        action += "A search works around them."
    return within(count, 0, "none", f"{count} dead element{'' if count == 1 else 's'}", action)


def _wiring_verdict(profile: Profile) -> Verdict:
    wiring, again = profile.wiring, "calibrate again with `--only elements,wiring`."
    if wiring is None:
        return Verdict(
            "doubtful", "straight", "the wiring", f"Give tx_m and rx_m in the rig file's [bench], and {again}"
        )
    if wiring.decided == "straight":
        return Verdict("good", "straight")
    if wiring.decided:
        return Verdict("bad", "straight", f"a miswired panel ({wiring.decided})", is_corrected=True)
    if not wiring.possible:
        return Verdict("doubtful", "straight", "the wiring", f"Measure the [bench] positions afresh, and {again}")
    action = f"To settle the wiring, put one antenna nearer and higher than the other, update `[bench]`, and {again}"
    if "straight" in wiring.possible:
        return Verdict("doubtful", "straight", "the wiring", action)
    return Verdict("bad", "straight", "a miswired panel, which cannot be corrected yet", action)


def _model(profile: Profile, elements: ElementResponses) -> Iterator[Finding]:
    counts = {"complex": elements.complex_readings, "power": elements.readings}
    readings = " and ".join(f"{count} {kind}" for kind, count in counts.items() if count)
    note = f"R² {elements.r_squared:.4f} on unseen patterns, from {readings} readings"
    if echoes := elements.echoes:
        note += f"; {len(echoes.elements)} + {len(echoes.static)} delays, by the panel and past it,"
        note += f" over {echoes.bandwidth_hz / 1e6:g} MHz"
    action = "Keep people and things still, and calibrate again with `--only elements`."
    verdict = within(
        1 - elements.r_squared, MOST_UNEXPLAINED, "R² over 0.9", "a channel that its model fits poorly", action
    )
    yield Finding("elements", "Channel model", note=note, verdict=verdict)
    for direction, coefficient in _coupling(profile, elements).items():
        angle = f"at {np.angle(coefficient.value, deg=True):z.0f} degrees"
        note = angle if coefficient.if_clear and elements.is_sense_known else ""
        yield Finding(
            "elements", f"Coupling in a {direction}", Estimate(abs(coefficient.value), coefficient.margin), note=note
        )


def _coupling(profile: Profile, elements: ElementResponses) -> dict[str, Phasor]:
    """By the panel's own columns and rows, if all the wirings that fit agree on which those are."""
    if (coupling := elements.coupling) is None:
        return {}
    layout, both = profile.layout, (coupling.in_column, coupling.in_row)
    in_row = coupling.pairs(np.ones(layout.shape, bool))[1].T.tolist()
    wirings = profile.wiring.possible if profile.wiring else ()
    is_crosswise = {sorted(command_of_element(layout, wiring)[:2, 0].tolist()) in in_row for wiring in wirings}
    names = ("column", "row") if len(is_crosswise) == 1 else ("column, as addressed", "row, as addressed")
    return dict(zip(names, both[::-1] if is_crosswise == {True} else both, strict=True))


def _tiles(profile: Profile, elements: ElementResponses, order: str) -> Iterator[Finding]:
    powers, dead = np.abs(profile.from_front(elements.weights)) ** 2, profile.from_front(elements.dead())
    blocks = profile.layout.tile_blocks()
    strongest = max(np.median(powers[block]) for block in blocks)
    for number, block in enumerate(blocks if len(blocks) > 1 else (), 1):
        level_db = decibels(np.median(powers[block]) / strongest)
        note = f"responds at {level_db:z.1f} dB; dead, by its own rows and columns, {_cells(dead[block])}"
        verdict = None
        if dead[block].all():
            note = "no element switches: check its power and its port"
            action = f"Check tile {number}'s power and its port."
            verdict = Verdict("bad", "every tile switches", f"tile {number} not switching", action)
        yield Finding("elements", f"Tile {number}{order}", note=note, verdict=verdict)


def _states(profile: Profile, elements: ElementResponses) -> Iterator[Finding]:
    for state, (level_db, phase_deg) in enumerate(measured_reflections(elements, profile.layout)):
        yield Finding("elements", f"State {state}, level", level_db, "dB")
        yield Finding("elements", f"State {state}, phase", phase_deg, "degrees")
    if pairs := reflection_pairs(profile):
        doubt = "" if elements.is_sense_known else ". The phases are taken to turn the way that the rig file's do"
        yield Finding("elements", "In the panel's table", note=f"reflections = {pairs}{doubt}")


def full_lines(mask: Pattern) -> list[int]:
    """The columns that are wholly set."""
    return np.flatnonzero(mask.all(axis=0)).tolist()


def _cells(mask: Pattern) -> str:
    columns, rows = full_lines(mask), full_lines(mask.T)
    single = np.argwhere(mask & ~mask.all(axis=0) & ~mask.all(axis=1, keepdims=True)).tolist()
    parts = [*(f"column {column}" for column in columns), *(f"row {row}" for row in rows), *map(str, single)]
    if len(parts) > MOST_LISTED:
        parts = [*parts[:MOST_LISTED], "..."]
    return f"{mask.sum()}: {', '.join(parts)}" if parts else "none"
