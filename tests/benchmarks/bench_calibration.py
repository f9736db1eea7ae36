"""Calibration against the simulator's hidden truth.

python -m tests.benchmarks.bench_calibration [rigs [COUNT [SEED]] | panels [COUNT [SEED [MHZ]]] | emulated | poor]
"""

import json
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import tomli_w

import testbed
from calibration.gains import HEADROOM_DB, WAVEFORM_DBFS
from calibration.level import measure_level
from calibration.profile import load_profile
from sim.truth import hidden_truth
from testbed.apps.calibrate.plan import TASKS, CalibrationPlan
from testbed.apps.calibrate.routines import measure_profile
from testbed.apps.calibrate.twin import twin_settings
from testbed.rig import load_rig
from tests.benchmarks.calibration_rigs import (
    gain_curve_errors_db,
    r_squared,
    random_rig,
    true_amplifier,
    true_contrast_db,
    true_iq,
    true_noise_dbfs,
    twin_error_db,
)
from tests.tones import read_tone, tone

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


class Scores:
    def __init__(self):
        self.errors, self.covered, self.counts = defaultdict(list), defaultdict(list), Counter()

    def add(self, name, error, margin=None):
        self.errors[name] += np.abs(np.ravel(error)).tolist()
        if margin is not None:
            self.covered[name] += np.ravel(np.abs(error) <= margin).tolist()

    def show(self):
        for name, errors in self.errors.items():
            covered = f", {np.mean(self.covered[name]):.0%} within the margin" if self.covered[name] else ""
            print(f"{name:<44} worst {max(errors):.3g}, median {np.median(errors):.3g}, of {len(errors)}{covered}")
        for name, count in sorted(self.counts.items()):
            print(f"{name:<44} {count}")


def rigs(count=50, first_seed=500):
    scores = Scores()
    for seed in range(int(first_seed), int(first_seed) + int(count)):
        settings, wiring = random_rig(seed)
        with testbed.open_rig(settings) as rig:
            truth, clocks = hidden_truth(rig), {}

            def note_clock(task, done, total, rig=rig, truth=truth, clocks=clocks):
                clocks.setdefault((task, done), (rig.clock.now_s(), truth.clock_offset_ppm()))

            profile = measure_profile(rig, CalibrationPlan(drift_s=600, seed=seed), progress=note_clock)
            scores.add("Default set, s on the rig's clock", clocks[TASKS["drift"], 0][0])
            scores.add("Clock offset, ppm", profile.clock.value - clocks[TASKS["clock"], 100][1], profile.clock.margin)
            (start_s, first_ppm), (end_s, last_ppm) = (clocks[TASKS["drift"], done] for done in (0, 100))
            drift = profile.drift.ppm_per_hour
            scores.add(
                "Drift, ppm an hour", drift.value - 3600 * (last_ppm - first_ppm) / (end_s - start_s), drift.margin
            )
            rig.begin_point(0, 0)
            score_gains(scores, rig, profile)
            score_radios(scores, rig, profile)
            score_panel(scores, rig, profile, wiring)
            score_twin(scores, rig, profile)
        score_level(scores, settings, seed)
        print(f"rig {seed} done", file=sys.stderr)
    scores.show()


def panels(count=50, first_seed=500, bandwidth_mhz=2):
    """The same benches, with only the panel and the twin scored, and in a band that is quick to simulate."""
    scores = Scores()
    for seed in range(int(first_seed), int(first_seed) + int(count)):
        settings, wiring = random_rig(seed)
        with testbed.open_rig(settings) as rig:
            profile = measure_profile(rig, CalibrationPlan(seed=seed, bandwidth_hz=1e6 * float(bandwidth_mhz)))
            scores.add("Default set, s on the rig's clock", rig.clock.now_s())
            score_panel(scores, rig, profile, wiring)
            score_twin(scores, rig, profile)
        print(f"rig {seed} done", file=sys.stderr)
    scores.show()


def score_gains(scores, rig, profile):
    gains, truth = profile.gains, hidden_truth(rig)
    noise, advice, top_db = gains.noise_dbfs, gains.advice, gains.compression.highest_drive_db
    scores.add("Noise floor, dB", noise.y - true_noise_dbfs(rig, noise.x), noise.margins)
    for radio, frontend, curve in (
        ("Tx", truth.air.tx_frontend, gains.errors.tx_db),
        ("Rx", truth.air.rx_frontend, gains.errors.rx_db),
    ):
        scores.add(f"{radio} gain errors, dB", gain_curve_errors_db(frontend, curve), curve.margins)
    true_db = true_amplifier(rig, top_db).one_db_input_db
    if point := gains.compression.one_db_drive_db:
        scores.add("Compression point, dB", point.value - true_db, point.margin)
    else:
        scores.counts[f"Compression as a bound, {'true' if true_db > top_db else 'FALSE'}"] += 1

    rig.panel.set_pattern(profile.elements.best_pattern())
    rig.tx.set_gain(advice.tx_gain_db)
    levels_dbfs, snrs_db = {}, {}
    for gain_db in noise.x:
        rig.rx.set_gain(gain_db)
        levels_dbfs[gain_db] = WAVEFORM_DBFS + 10 * np.log10(truth.power_gain())
        snrs_db[gain_db] = levels_dbfs[gain_db] - 10 * np.log10(truth.noise_power())
    best_db = max(snrs_db[gain_db] for gain_db in noise.x if levels_dbfs[gain_db] <= -HEADROOM_DB)
    scores.add("Advised gains, SNR given up, dB", max(best_db - snrs_db[advice.rx_gain_db], 0))
    rig.rx.set_gain(advice.rx_gain_db)
    rig.tx.transmit(testbed.Modem("64qam").modulate(np.random.default_rng(0).bytes(8000)))
    scores.counts["Advised gains clip 64-QAM"] += rig.rx.capture(65536).clipped


def score_radios(scores, rig, profile):
    for name, true in true_iq(rig).items():
        found = getattr(profile.iq, name)
        scores.add(f"{name}, error", found.value - true, found.margin)
    scores.add("Worse image once corrected, 100 + dBc", 100 + max(corrected_images_dbc(rig, profile)))
    radios, noise = (rig.settings.sim.tx, rig.settings.sim.rx), profile.phase_noise
    jitter_deg, linewidth_hz = np.hypot(*(r.phase_noise_deg for r in radios)), sum(r.linewidth_hz for r in radios)
    for name, found, true in (
        ("Phase jitter", noise.jitter_deg, jitter_deg),
        ("Linewidth", noise.linewidth_hz, linewidth_hz),
    ):
        scores.add(f"{name}, %", 100 * (found.value / true - 1), 100 * found.margin / true)


def corrected_images_dbc(rig, profile):
    """Through the wrappers, by the true imbalances: a corrected radio's b over its a."""
    air, iq = hidden_truth(rig).air, profile.iq
    (a, b), (rx_a, rx_b), w, v = (
        air.tx_frontend.iq_terms(),
        air.rx_frontend.iq_terms(),
        iq.tx_image.value,
        iq.rx_image.value,
    )
    images = (b - a * w) / (a - b * w.conjugate()), (rx_b - v * rx_a.conjugate()) / (rx_a - v * rx_b.conjugate())
    return 20 * np.log10(np.abs(images))


def score_panel(scores, rig, profile, wiring):
    panel, counts = rig.settings.sim.panel, scores.counts
    seconds = panel.update_s + panel.settling_s
    scores.add("Patterns a second, %", 100 * (profile.speed.value * seconds - 1), 100 * profile.speed.margin * seconds)
    responses, elements = hidden_truth(rig).linear_model()[1], profile.elements
    dead, found = responses == 0, elements.dead()
    counts.update({"Dead cells": dead.sum(), "Dead cells found": (dead & found).sum(), "Live cells": (~dead).sum()})
    counts["Live cells called dead"] += (found & ~dead).sum()
    kinds = {"complex": elements.complex_readings, "power": elements.readings}
    counts[f"Elements from {' and '.join(kind for kind in kinds if kinds[kind])} readings"] += 1
    scale = np.abs(elements.weights).sum() / np.abs(responses).sum()
    turned = [
        scale * true * np.exp(1j * np.angle(np.vdot(true, elements.weights))) for true in (responses, responses.conj())
    ]
    errors = min((elements.weights - true for true in turned), key=np.linalg.norm)
    size = np.abs(elements.weights).mean() / 100
    scores.add(
        "Element response, % of the mean",
        np.array([errors.real, errors.imag]) / size,
        np.array([elements.real_margins, elements.imag_margins]) / size,
    )
    possible = profile.wiring.possible
    verdict = (
        "WRONG"
        if possible and wiring not in possible
        else {0: "fits none", 1: "right"}.get(len(possible), "cannot tell")
    )
    counts[f"Wiring {verdict}"] += 1
    curve = profile.contrast.switched_db
    here_db, chosen_db, *band_db = true_contrast_db(
        rig, [5.53e9, profile.contrast.carrier_hz, *np.arange(5.155e9, 5.871e9, 13e6)]
    )
    scores.add("Carrier, dB short of the best contrast", max(max(band_db) - chosen_db, 0))
    scores.add("Contrast curve, dB", curve.y - (true_contrast_db(rig, curve.x) - here_db), curve.margins)


def score_twin(scores, rig, profile):
    """By readings, a minute after the calibration began. Gains drift, so the bench is held against its own past too."""
    rig.begin_point(1, 10)
    earlier = np.array(unseen_powers(rig))
    rig.begin_point(0, 60)
    with testbed.open_rig(twin_settings(profile)) as twin:
        predicted, measured = np.array(unseen_powers(twin)), np.array(unseen_powers(rig))
        if echoes := profile.elements.echoes:
            scores.add("Twin's channel, 100 + dB of error", 100 + twin_error_db(rig, twin, echoes.bandwidth_hz))
    scores.add("Twin, 1 - R² 10 s into the calibration", 1 - r_squared(predicted, earlier))
    scores.add("The bench then, 1 - R² a minute on", 1 - r_squared(earlier, measured))
    scores.add("Twin, 1 - R² a minute on", 1 - r_squared(predicted, measured))
    scores.add(
        "The same with the mean level matched", 1 - r_squared(predicted / predicted.mean(), measured / measured.mean())
    )
    scores.counts["Twins with R² below 0.95"] += r_squared(predicted, measured) < 0.95


def unseen_powers(rig):
    """At fixed gains: a PowerMeter would choose its own, and refer readings back by their nominal difference."""
    rig.tx.set_gain(-20)
    rig.rx.set_gain(30)
    rig.tx.transmit(tone())
    patterns = np.random.default_rng(99).random((200, 16, 16)) < 0.5
    return [read_tone(rig.panel.set_pattern(pattern) or rig.rx.capture(4096)).power for pattern in patterns]


def score_level(scores, settings, seed):
    loss_db = np.random.default_rng(seed).uniform(20, 60)
    with testbed.open_rig(settings.with_keys({"sim.channel.cable_loss_db": loss_db})) as rig:
        level, truth = measure_level(rig, loss_db, settings.tx_gain_db), hidden_truth(rig)
        frontends = (truth.air.tx_frontend, level.tx_gain_db), (truth.air.rx_frontend, level.rx_gain_db)
        true_db = truth.level_reference_db() + sum(radio.true_gain_db(gain) - gain for radio, gain in frontends)
    scores.add("Absolute level at its gains, dB", level.reference_db - true_db, level.at_ports_db.margin)


def command(*arguments, folder):
    done = subprocess.run(
        [sys.executable, "-m", "testbed", *map(str, arguments), "--json"], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def emulated():
    """The command behind the real drivers, then its twin against the bench: readings and error rates alone."""
    as_emulated = {f"{key}.device": "emulated" for key in ("tx", "rx", "panel")}
    benches = {
        "built-in": load_rig("emulated"),
        "poor radios": load_rig(EXAMPLES / "poor-radios.toml").with_keys(as_emulated),
        "random": random_rig(1000, **as_emulated, sample_rate_hz=4e6)[0],
    }
    for name, settings in benches.items():
        with TemporaryDirectory() as folder:
            Path(folder, "rig.toml").write_text(tomli_w.dumps(settings.to_table()))
            result = command("calibrate", "--rig", "rig.toml", folder=folder)
            profile = load_profile(Path(folder, result["profile"]))
        (twin_powers, twin_curves), (powers, curves) = (
            behaviour(rig, profile) for rig in (twin_settings(profile), settings)
        )
        gaps_db = [abs(twin_curves[key] - curves[key]) for key in curves]
        print(
            f"{name}: {result['patterns_per_s']:.0f} patterns/s; "
            f"twin R² {r_squared(twin_powers, powers):.4f}; SER curves apart by {np.round(gaps_db, 2)} dB"
        )


def behaviour(settings, profile):
    """Powers of unseen patterns, and the tx gains at which two schemes' error rates pass 0.03 and 0.003."""
    crossings_db = {}
    with testbed.open_rig(settings) as rig:
        powers = unseen_powers(rig)
        rig.panel.set_pattern(profile.elements.best_pattern())
        rig.rx.set_gain(profile.gains.advice.rx_gain_db)
        to_gain_db = profile.gains.advice.tx_gain_db - profile.gains.advice.snr_db - 3
        for scheme, esn0s_db in (("qpsk", range(5, 13)), ("64qam", range(19, 29))):
            gains_db = [gain_db for db in esn0s_db if (gain_db := round(to_gain_db + db)) <= settings.max_tx_gain_db]
            with testbed.FrameLink(rig, scheme) as link:
                rates = [(rig.tx.set_gain(gain_db), link.count(500, 200_000).ser + 1e-7)[1] for gain_db in gains_db]
            falling = -np.log(np.minimum.accumulate(rates))
            crossings_db |= {
                (scheme, ser): np.interp(-np.log(ser), falling, gains_db, np.nan, np.nan) for ser in (0.03, 0.003)
            }
    return powers, crossings_db


def poor():
    with TemporaryDirectory() as folder:
        result = command("calibrate", "--rig", EXAMPLES / "poor-radios.toml", "--compare", folder=folder)
        print(f"images {result['image_dbc']} dBc, corrected {result['corrected_image_dbc']} dBc")
        for row in result["comparison"]:
            print(f"{row['label']}: SER {row['ser']:.2g}, Es/N0 {row['esn0_db']:.1f} dB")
        print(command("twin", result["folder"], folder=folder)["costs"])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (rigs, panels, emulated, poor)}
    for name in sys.argv[1:2] or parts:
        parts[name](*sys.argv[2:])
