"""A profile in brief: rows for a person or a spreadsheet, and keys for a script."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from calibration.elements import ElementResponses
from calibration.estimates import Curve, Estimate, Phasor, decibels
from calibration.gains import CREST_DB
from calibration.iq import IqFaults, gain_and_phase
from calibration.profile import Gains, Profile, Setup
from calibration.reflections import measured_reflections
from calibration.wiring_faults import command_of_element
from firmware_interface.layout import Pattern

MOST_LISTED = 12


class Finding(NamedTuple):
    routine: str
    quantity: str
    estimate: Estimate | None = None
    unit: str = ""
    note: str = ""

    @property
    def text(self) -> str:
        number = f"{self.estimate} {self.unit}".strip() if self.estimate else ""
        return "; ".join(part for part in (number, self.note) if part)


def findings(profile: Profile) -> list[Finding]:
    return [*_clock(profile), *_radios(profile), *_panel(profile)]


def left_out_rows(left_out: dict[str, str]) -> list[tuple[str, str]]:
    """One for each reason."""
    return [
        ("Left out", f"{', '.join(name for name in left_out if left_out[name] == reason)}: {reason}")
        for reason in dict.fromkeys(left_out.values())
    ]


def summary(profile: Profile) -> dict[str, Any]:
    """What `calibrate --json` prints of the profile. A key is None where there is no measurement to give."""
    gains, elements, iq, noise = profile.gains, profile.elements, profile.iq, profile.phase_noise
    compression = gains and gains.compression
    estimates = {
        ("clock_offset", "ppm"): profile.sample_clock or profile.clock,
        ("carrier_offset", "hz"): _carrier_offset_hz(profile),
        ("drift", "ppm_per_hour"): profile.drift and profile.drift.ppm_per_hour,
        ("noise_floor", "dbfs"): gains and _at(gains.noise_dbfs, profile.setup.rx_gain_db),
        ("compression_drive", "db"): compression and compression.one_db_drive_db,
        ("phase_jitter", "deg"): noise and noise.jitter_deg,
        ("linewidth", "hz"): noise and noise.linewidth_hz,
        ("level_reference", "db"): _level(profile),
        ("patterns", "per_s"): profile.speed,
    }
    result: dict[str, Any] = {}
    for (name, unit), estimate in estimates.items():
        result[f"{name}_{unit}"], result[f"{name}_margin_{unit}"] = (
            estimate and estimate.value,
            estimate and estimate.margin,
        )
    return result | {
        "compression_above_db": compression.highest_drive_db
        if compression and not compression.one_db_drive_db
        else None,
        "advised_tx_gain_db": gains and gains.advice.tx_gain_db,
        "advised_rx_gain_db": gains and gains.advice.rx_gain_db,
        "image_dbc": iq and max(iq.before.tx_image_dbc, iq.before.rx_image_dbc),
        "corrected_image_dbc": iq and max(iq.after.tx_image_dbc, iq.after.rx_image_dbc),
        "dead_elements": elements and np.argwhere(profile.from_front(elements.dead())).tolist(),
        "dead_columns": elements and _full_lines(profile.from_front(elements.dead())),
        "undecided_elements": elements and np.argwhere(profile.from_front(elements.undecided())).tolist(),
        "reflections": _reflection_pairs(profile) or None,
        "wiring": profile.wiring and (profile.wiring.decided or "cannot tell"),
        "possible_wirings": profile.wiring and profile.wiring.possible,
        "advised_frequency_hz": profile.contrast and profile.contrast.carrier_hz,
    }


def _at(curve: Curve, x: float) -> Estimate | None:
    if not curve.x[0] <= x <= curve.x[-1]:
        return None
    return Estimate(float(curve.at(x)), float(np.interp(x, curve.x, curve.margins)))


def _level(profile: Profile) -> Estimate | None:
    return Estimate(profile.level.reference_db, profile.level.at_ports_db.margin) if profile.level else None


def _carrier_offset_hz(profile: Profile) -> Estimate | None:
    hz_per_ppm = 1e-6 * profile.setup.frequency_hz
    return profile.clock and Estimate(hz_per_ppm * profile.clock.value, hz_per_ppm * profile.clock.margin)


def _reflection_pairs(profile: Profile) -> list[list[float]]:
    reflections = measured_reflections(profile.elements, profile.layout) if profile.elements else []
    return [[round(level_db.value, 2), round(phase_deg.value, 1)] for level_db, phase_deg in reflections]


def _clock(profile: Profile) -> Iterator[Finding]:
    if profile.clock and (offset_hz := _carrier_offset_hz(profile)):
        if profile.sample_clock:
            yield Finding("clock", "Clock offset, tx minus rx", profile.sample_clock, "ppm", "of the sample clocks")
            note = f"{profile.clock.value:+.2f} ppm of the carrier on the air"
            yield Finding("clock", "Carrier offset, tx minus rx", offset_hz, "Hz", note)
        else:
            yield Finding(
                "clock", "Clock offset, tx minus rx", profile.clock, "ppm", f"{offset_hz.value / 1e3:+.1f} kHz"
            )
    if profile.drift:
        minutes = profile.drift.offsets_ppm.x[-1] / 60
        drifting = "Carrier" if profile.sample_clock else "Clock"
        yield Finding(
            "drift", f"{drifting} drift", profile.drift.ppm_per_hour, "ppm an hour", f"over {minutes:.3g} min"
        )


def _radios(profile: Profile) -> Iterator[Finding]:
    if profile.gains:
        yield from _gains(profile.gains, profile.setup)
    if profile.iq:
        yield from _iq(profile.iq)
    if noise := profile.phase_noise:
        seen = noise.jitter_deg.if_clear and noise.corner_hz.if_clear
        corner = (
            f"corner near {noise.corner_hz.value / 1e3:.0f} kHz" if seen else "hard to tell from the receiver's noise"
        )
        yield Finding("phase_noise", "Phase jitter, both LOs", noise.jitter_deg, "degrees rms", corner)
        yield Finding("phase_noise", "Linewidth, both LOs", noise.linewidth_hz, "Hz")
    if profile.level:
        note = f"includes {profile.level.antenna_gains_dbi:g} dBi for the antennas; add the attenuator's tolerance"
        yield Finding("level", "level_reference_db", _level(profile), "dB", note)


def _gains(gains: Gains, setup: Setup) -> Iterator[Finding]:
    noise = _at(gains.noise_dbfs, setup.rx_gain_db)
    is_too_low = setup.rx_gain_db < gains.noise_dbfs.x[0]
    unread = "it lies below the last bit" if is_too_low else "it clips"
    yield Finding("gains", f"Noise floor at rx gain {setup.rx_gain_db:g} dB", noise, "dBFS", "" if noise else unread)
    for radio, curve in (("Tx", gains.errors.tx_db), ("Rx", gains.errors.rx_db)):
        worst = curve.x[int(np.argmax(np.abs(curve.y) - curve.margins))]
        note = f"at gain {worst:g} dB, of {curve.x[0]:g} to {curve.x[-1]:g}"
        yield Finding("gains", f"{radio} gain, largest error", _at(curve, worst), "dB", note)
    point = gains.compression.one_db_drive_db
    bound = f"not reached: it lies above a drive of {gains.compression.highest_drive_db:g} dB"
    yield Finding("gains", "1 dB compression", point, "dB", "of drive, which is dBFS + tx gain" if point else bound)
    advice, stated_dbfs = gains.advice, float(gains.errors.level_dbfs(setup.tx_gain_db, setup.rx_gain_db))
    verdict = f"bursts at {stated_dbfs:.0f} dBFS"
    if (noise is None and not is_too_low) or stated_dbfs > -CREST_DB:
        verdict = "they clip the receiver"
    elif setup.tx_gain_db > advice.tx_gain_db and gains.compression.amplifier():
        verdict += ", which compress the amplifier"
    else:
        noise_dbfs = max(noise.value if noise else -math.inf, gains.errors.rounding_dbfs)
        verdict += f", {stated_dbfs - noise_dbfs:.0f} dB over noise"
    advised = f"bursts at {advice.level_dbfs:.0f} dBFS, {advice.snr_db:.0f} dB over noise"
    for quantity, stated, note in (("Gains in the rig file", setup, verdict), ("Gains to use", advice, advised)):
        yield Finding(
            "gains", quantity, note=f"tx_gain_db = {stated.tx_gain_db:g}, rx_gain_db = {stated.rx_gain_db:g}: {note}"
        )


def _iq(iq: IqFaults) -> Iterator[Finding]:
    for radio, image, after_dbc in (
        ("Tx", iq.tx_image, iq.after.tx_image_dbc),
        ("Rx", iq.rx_image, iq.after.rx_image_dbc),
    ):
        gain_db, phase_deg = gain_and_phase(image.value, radio == "Tx")
        note = f"{gain_db:+.3f} dB and {phase_deg:+.2f} degrees; corrected, at most {after_dbc:.0f} dBc"
        yield _line(f"{radio} image", image, "dBc", note)
    yield _line("Tx LO leakage", iq.tx_leakage, "dBFS", f"corrected, at most {iq.after.leakage_dbc:.0f} dBc")
    yield _line("Rx DC", iq.rx_dc, "dBFS", f"corrected, at most {iq.after.dc_dbc:.0f} dBc")


def _line(quantity: str, phasor: Phasor, unit: str, note: str) -> Finding:
    size = abs(phasor.value)
    if size <= 2 * phasor.margin:
        return Finding("iq", quantity, note=f"below {math.ceil(decibels((size + phasor.margin) ** 2))} {unit}")
    return Finding(
        "iq", quantity, Estimate(20 * math.log10(size), -20 * math.log10(1 - phasor.margin / size)), unit, note
    )


def _panel(profile: Profile) -> Iterator[Finding]:
    if profile.speed:
        yield Finding("speed", "Patterns", profile.speed, "a second")
    if elements := profile.elements:
        order = (
            "" if profile.wiring is None or {profile.known_wiring} & set(profile.wiring.possible) else ", as addressed"
        )
        yield Finding("elements", f"Dead elements{order}", note=_cells(profile.from_front(elements.dead())))
        if (undecided := profile.from_front(elements.undecided())).any():
            yield Finding("elements", "Too faint to tell", note=f"{_cells(undecided)}. Bring the antennas nearer")
        yield from _tiles(profile, elements, order)
        yield from _states(profile, elements)
        yield from _model(profile, elements)
        wiring = str(profile.wiring or "not checked: it needs the rig file's [bench] positions")
        yield Finding("wiring" if profile.wiring else "elements", "Wiring", note=wiring)
    if contrast := profile.contrast:
        gain_db, (low_hz, *_, high_hz) = float(contrast.switched_db.at(contrast.carrier_hz)), contrast.switched_db.x * 2
        verdict = f"{gain_db:.1f} dB more contrast; calibrate again there" if gain_db > 0.01 else "the present one"
        swept = f"{low_hz / 1e6:.0f} to {high_hz / 1e6:.0f} MHz"
        note = f"frequency_hz = {contrast.carrier_hz / 1e9:g}e9 (of {swept}): {verdict}"
        yield Finding("contrast", "Carrier to use", note=note)


def _model(profile: Profile, elements: ElementResponses) -> Iterator[Finding]:
    counts = {"complex": elements.complex_readings, "power": elements.readings}
    readings = " and ".join(f"{count} {kind}" for kind, count in counts.items() if count)
    note = f"R² {elements.r_squared:.4f} on unseen patterns, from {readings} readings"
    if echoes := elements.echoes:
        note += f"; {len(echoes.elements)} + {len(echoes.static)} delays, by the panel and past it,"
        note += f" over {echoes.bandwidth_hz / 1e6:g} MHz"
    yield Finding("elements", "Channel model", note=note)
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
        yield Finding(
            "elements",
            f"Tile {number}{order}",
            note="no element switches: check its power and its port" if dead[block].all() else note,
        )


def _states(profile: Profile, elements: ElementResponses) -> Iterator[Finding]:
    for state, (level_db, phase_deg) in enumerate(measured_reflections(elements, profile.layout)):
        yield Finding("elements", f"State {state}, level", level_db, "dB")
        yield Finding("elements", f"State {state}, phase", phase_deg, "degrees")
    if pairs := _reflection_pairs(profile):
        doubt = "" if elements.is_sense_known else ". The phases are taken to turn the way that the rig file's do"
        yield Finding("elements", "In the panel's table", note=f"reflections = {pairs}{doubt}")


def _full_lines(mask: Pattern) -> list[int]:
    """The columns that are wholly set."""
    return np.flatnonzero(mask.all(axis=0)).tolist()


def _cells(mask: Pattern) -> str:
    columns, rows = _full_lines(mask), _full_lines(mask.T)
    single = np.argwhere(mask & ~mask.all(axis=0) & ~mask.all(axis=1, keepdims=True)).tolist()
    parts = [*(f"column {column}" for column in columns), *(f"row {row}" for row in rows), *map(str, single)]
    return f"{mask.sum()}: {', '.join(parts[:MOST_LISTED])}{', ...' * (len(parts) > MOST_LISTED)}" if parts else "none"
