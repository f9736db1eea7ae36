"""Random simulated benches, and what a calibration of each should find."""

from dataclasses import replace

import numpy as np

from calibration.compression import Amplifier
from calibration.measure.channel.alignment import Alignment
from calibration.wiring_faults import WIRINGS
from sim.radios import ROUNDING_NOISE
from sim.truth import hidden_truth
from testbed.rig import load_rig


def random_rig(seed, side=16, **keys):
    """From good radios to very poor ones, with antennas up to 3 cm from where [bench] says. Also gives the wiring."""
    rng = np.random.default_rng(seed)

    def spread(low, high):
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    def phasor(size):
        return (size * np.array([np.cos(angle := rng.uniform(0, 7)), np.sin(angle)])).tolist()

    drawn = {"sim.seed": seed, "sample_rate_hz": float(rng.choice([2e6, 4e6, 4e6, 10e6]))}
    for radio, leftmost_deg in (("tx", -55), ("rx", -10)):
        azimuth, elevation = np.radians([leftmost_deg + rng.uniform(0, 55), rng.uniform(-15, 15)])
        position_m = rng.uniform(0.8, 3) * np.array([np.sin(azimuth), np.tan(elevation), np.cos(azimuth)])
        drawn[f"bench.{radio}_m"] = position_m.tolist()
        drawn[f"sim.{radio}"] = {
            "position_m": (position_m + rng.uniform(-0.03, 0.03, 3)).tolist(),
            "clock_ppm": rng.uniform(-25, 25),
            "drift_ppm_per_hour": rng.uniform(-1, 1),
            "phase_noise_deg": spread(0.3, 3),
            "phase_noise_bandwidth_hz": spread(40e3, 200e3),
            "linewidth_hz": spread(0.1, 20),
            "iq_gain_db": rng.uniform(-1, 1),
            "iq_phase_deg": rng.uniform(-6, 6),
            "gain_step_error_db": spread(0.02, 0.3),
            "gain_errors_db": [[gain, rng.uniform(-1, 1)] for gain in (-70, -40, -10, 20, 40, 62)],
        }
    drawn["sim.tx"] |= {"lo_leakage": phasor(spread(1e-3, 0.05)), "full_scale_dbm": rng.uniform(-3, 6)}
    drawn["sim.tx"] |= {"saturation_dbm": rng.uniform(-22, 5), "smoothness": rng.uniform(1, 4)}
    drawn["sim.rx"] |= {"dc_offset": phasor(spread(1e-4, 0.02)), "noise_figure_db": rng.uniform(4, 12)}
    wiring = WIRINGS[max(rng.integers(-3, 8), 0)]
    cells = np.column_stack(np.divmod(rng.choice(side**2, rng.integers(0, 9), replace=False), side)).tolist()
    dead_columns = rng.integers(side, size=int(rng.random() < 0.3)).tolist()
    drawn["sim.panel"] = {
        "stuck": cells[::2],
        "stuck_on": [cell for cell in cells[1::2] if cell[1] not in dead_columns],
        "dead_columns": dead_columns,
        "wiring": [] if wiring == "straight" else wiring.split("+"),
        "resonance_shift_hz": rng.uniform(-250e6, 250e6),
        "update_s": rng.uniform(6e-3, 22e-3),
    }
    drawn |= {"sim.room.obstruction_db": rng.uniform(0, 30), "panel.rows": side, "panel.columns": side}
    return load_rig("sim").with_keys(drawn | keys), wiring


def true_noise_dbfs(rig, gains_db):
    air = hidden_truth(rig).air
    noise = np.array([air.rx_frontend.noise_power(replace(air.rx, gain_db=gain), 0) for gain in gains_db])
    return 10 * np.log10(noise * np.sum(np.abs(air.rx_frontend.iq_terms()) ** 2) + ROUNDING_NOISE)


def gain_curve_errors_db(frontend, curve):
    """How far a measured curve is from the true one, once the level that it cannot know is taken out."""
    errors_db = np.array([y - (frontend.true_gain_db(x) - x) for x, y in zip(curve.x, curve.y, strict=True)])
    return errors_db - np.median(errors_db)


def true_amplifier(rig, gain_db):
    """Against the input level, for a waveform scaled at `gain_db`."""
    frontend = hidden_truth(rig).air.tx_frontend
    tx = frontend.settings
    saturation_db = tx.saturation_dbm - tx.full_scale_dbm - (frontend.true_gain_db(gain_db) - gain_db)
    return Amplifier(saturation_db - Amplifier(0, tx.smoothness).saturation_db, tx.smoothness)


def true_iq(rig):
    """The four values of `IqFaults`, by name."""
    air = hidden_truth(rig).air
    (a, b), (rx_a, rx_b) = air.tx_frontend.iq_terms(), air.rx_frontend.iq_terms()
    image, leaked = b / a, complex(*air.settings.tx.lo_leakage) / a
    return {
        "tx_image": image,
        "tx_leakage": (leaked - image * leaked.conjugate()) / (1 - abs(image) ** 2),
        "rx_image": rx_b / rx_a.conjugate(),
        "rx_dc": complex(*air.settings.rx.dc_offset),
    }


def true_contrast_db(rig, carriers_hz):
    scene = hidden_truth(rig).scene
    live = ~scene.surface.stuck.ravel()
    tones = [scene.routes(hz).tone() for hz in carriers_hz]
    swings = [tone.incident * (tone.reflections[1] - tone.reflections[0]) for tone in tones]
    return np.array([20 * np.log10(np.abs(swing[live]).sum()) for swing in swings])


def wideband_error_db(predicted, true):
    """Of channels, (patterns, tones), once one gain, phase and delay for all are taken out."""
    flat = np.ones(true.shape[1])
    turned = predicted * Alignment.between(flat, (true * predicted.conj()).sum(axis=0)).apply(flat)
    scaled = turned * np.vdot(turned, true) / np.vdot(turned, turned)
    return 20 * np.log10(np.linalg.norm(scaled - true) / np.linalg.norm(true))


def twin_error_db(bench, twin, bandwidth_hz):
    """`wideband_error_db` of two rigs' true channels, for random patterns and between the measured tones too."""
    patterns = bench.panel.layout.random_patterns(np.random.default_rng(77), 60)
    offsets_hz = np.linspace(-0.48, 0.48, 41) * bandwidth_hz
    return wideband_error_db(*(hidden_truth(rig).channels(patterns, offsets_hz) for rig in (twin, bench)))


def r_squared(predicted, measured):
    return 1 - np.mean((np.asarray(predicted) - measured) ** 2) / np.var(measured)
