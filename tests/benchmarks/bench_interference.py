"""Every measurement beside other signals, against the simulator's truth: `... power | sounding | calibration`."""

import sys
from collections import Counter

import numpy as np

from calibration.clock import measure_clock_offset
from calibration.compression import measure_compression
from calibration.elements import measure_elements
from calibration.gains import measure_gain_errors
from calibration.iq import measure_iq
from calibration.measure.tone import TONE_AMPLITUDE
from calibration.noise_floor import measure_noise_floor
from calibration.phase_noise import measure_phase_noise
from sim.truth import hidden_truth
from testbed import MeasurementError, PowerMeter, Sounder, load_rig, open_rig
from testbed.measure.sounding.tones import frequency_response, sounded_features
from tests.benchmarks.calibration_rigs import gain_curve_errors_db, true_iq, true_noise_dbfs

PLAIN_DBM = -81.5
"""The default bench's tone at the receiver's antenna, through the plain reflector."""
DBFS_OVER_DBM = 50
KINDS = ("quiet", "carrier", "late carrier", "spur", "bursts", "long bursts", "all")


def sources(kind, rng, rate_hz, own_dbm, over_db):
    """`[sim.interference]`, with each source `over_db` above the rig's own signal."""
    power_dbm, offsets_hz = own_dbm + over_db, (rng.uniform(-0.5, 0.5, 2) * rate_hz).tolist()
    start_s = 1.0 if kind == "late carrier" else 0.0
    carriers = {"carriers": [{"offset_hz": offsets_hz[0], "power_dbm": power_dbm, "start_s": start_s}]}
    spurs = {"spurs": [{"offset_hz": offsets_hz[1], "level_dbfs": min(power_dbm + DBFS_OVER_DBM, -30)}]}
    duration_s = 5e-3 if kind == "long bursts" else 300e-6
    bursts = {"bursts": [{"power_dbm": power_dbm, "duty": rng.uniform(0.02, 0.3), "duration_s": duration_s}]}
    by_kind = {"quiet": {}, "spur": spurs, "all": carriers | spurs | bursts}
    return by_kind.get(kind, carriers if "carrier" in kind else bursts)


def bench(kind, rng, rate_hz=4e6, own_dbm=PLAIN_DBM, over_db=30.0, keys=None):
    ppm = rng.uniform(-50, 50)
    clocks = {"sim.tx.clock_ppm": ppm / 2, "sim.rx.clock_ppm": -ppm / 2, "sample_rate_hz": rate_hz}
    interference = {"sim.interference": sources(kind, rng, rate_hz, own_dbm, over_db)}
    return open_rig(load_rig("sim").with_keys(clocks | interference | (keys or {})))


def power_errors(kind, rng):
    """Ten readings on a bench of any rate."""
    with bench(kind, rng, round(521e3 * (61.44e6 / 521e3) ** rng.random())) as rig, PowerMeter(rig) as meter:
        truth, errors_db = hidden_truth(rig), []
        rig.clock.sleep(1)
        for _ in range(10):
            power, gain_db = meter.read(), rig.rx.settings().gain_db
            tilt = abs(truth.channel(offset_hz=meter.meters[0].link.sent_hz) / truth.channel()) ** 2
            referred_db = truth.air.rx_frontend.true_gain_db(40) - truth.air.rx_frontend.true_gain_db(gain_db)
            errors_db.append(10 * np.log10(power / (TONE_AMPLITUDE**2 * truth.power_gain() * tilt)) - referred_db)
    return {"power_db": errors_db}


def sounding_errors(kind, rng):
    """One outdoor link, which arrives at -70 dBm, with the others from 20 dB below that to 20 dB above."""
    channel = {"scenario": str(rng.choice(["rma_los", "rma_nlos", "uma_los", "uma_nlos"]))}
    keys = {"sim.channel": channel, "sim.seed": int(rng.integers(1000)), "bench": None}
    with open_rig(load_rig("sim").with_keys(keys)) as rig:
        loss_db = -10 * np.log10(np.sum(np.abs(hidden_truth(rig).paths()[1]) ** 2))
    keys |= {"sim.tx.external_gain_db": float(loss_db - 50), "level_reference_db": float(loss_db - 17)}
    with bench(kind, rng, 30e6, -70.0, rng.uniform(-20, 20), keys) as rig, Sounder(rig) as sounder:
        rig.clock.sleep(1)
        measured = sounder.snapshot().features
        true = sounded_features(frequency_response(*hidden_truth(rig).paths(), 20e6), 20e6)
    true["pl20_db"] += 20  # the level reference includes the antennas
    return {name: [measured[name] - float(true[name])] for name in measured}


def calibration_errors(kind, rng):
    """An 8 x 8 bench, with the others up to 30 dB above its tone at the working gain."""
    keys = {"panel.rows": 8, "panel.columns": 8, "sim.tx.drift_ppm_per_hour": 0, "sim.panel.stuck": [[2, 3]]}
    with bench(kind, rng, over_db=rng.uniform(0, 30), keys=keys) as rig:
        truth, elements = hidden_truth(rig), measure_elements(rig)
        rig.panel.set_pattern(elements.best_pattern())
        faults, phase, noise = measure_iq(rig), measure_phase_noise(rig), measure_noise_floor(rig)
        gains = measure_gain_errors(rig, noise, measure_compression(rig))
        iq_errors = [abs(getattr(faults, name).value - true) for name, true in true_iq(rig).items()]
        return {
            "cells misjudged": [int(elements.dead().sum() + 1 - 2 * elements.dead()[2, 3])],
            "clock_ppm": [measure_clock_offset(rig).value - truth.clock_offset_ppm()],
            "iq": iq_errors,
            "jitter_deg": [phase.jitter_deg.value - 0.6 * 2**0.5],
            "jitter over its margin": [(phase.jitter_deg.value - 0.6 * 2**0.5) / phase.jitter_deg.margin],
            "linewidth over its margin": [(phase.linewidth_hz.value - 1) / phase.linewidth_hz.margin],
            "noise_db": noise.y - true_noise_dbfs(rig, noise.x),
            "noise over its margin": (noise.y - true_noise_dbfs(rig, noise.x)) / noise.margins,
            "rx_gain_db": gain_curve_errors_db(truth.air.rx_frontend, gains.rx_db),
        }


PARTS = {"power": (power_errors, 200), "sounding": (sounding_errors, 60), "calibration": (calibration_errors, 6)}


def main(part, benches=None, *kinds):
    study, usual = PARTS[part]
    for kind in kinds or KINDS:
        errors, refusals = {}, Counter()
        for seed in range(int(benches or usual)):
            try:
                for name, values in study(kind, np.random.default_rng(seed)).items():
                    errors.setdefault(name, []).extend(np.abs(values))
            except MeasurementError as error:
                refusals[str(error)[:60]] += 1
        worst = ", ".join(f"{name} {np.quantile(each, 0.95):.2g} / {max(each):.2g}" for name, each in errors.items())
        print(f"{kind}: 95th percentile / worst: {worst}. Refused: {dict(refusals) or 'none'}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
