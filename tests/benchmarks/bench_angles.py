"""The figures of docs/figures.md: `python -m tests.benchmarks.bench_angles STUDY [--count N] [--seed N]`."""

import argparse
import time
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

import testbed
from sim.tr38901 import SCENARIOS
from sim.tr38901.arrivals import draw_arrivals
from testbed.learn.scenario.builtin import builtin_angle_classifier
from testbed.learn.scenario.generate_fields import as_measured, generate_fields
from testbed.measure.sounding.aperture import FedAperture, angles_deg
from testbed.measure.sounding.features import delay_spread, is_angle_feature
from testbed.rig import load_rig

OUTDOOR_RIG = Path(__file__).parents[2] / "docs" / "examples" / "outdoor-panel.toml"
FEED_M = (0.0, -0.15, 0.4)
CLASSES = sorted(SCENARIOS)
FUSED_SITES = 5

BENCHES = {
    "feed 3 cm from its stated place": {"sim.rx.position_m": [0.017, -0.133, 0.417]},
    "panel tilted by 5 degrees": {"sim.panel.rotation_deg": [0, 5, 0]},
    "a dead column and ten times the linewidth": {
        "sim.panel.dead_columns": [5],
        "sim.tx.linewidth_hz": 5,
        "sim.rx.linewidth_hz": 5,
    },
    "20 dB less power": {"sim.tx.external_gain_db": 26, "level_reference_db": 66},
    "Wi-Fi bursts for 20% of the time": {"sim.interference.bursts": [{"power_dbm": -60, "duty": 0.2}]},
}
APERTURES = {
    "default": FedAperture(testbed.PanelLayout(), 5.53e9, FEED_M, 10e6),
    "20 MHz": FedAperture(testbed.PanelLayout(), 5.53e9, FEED_M, 20e6),
    "2 MHz": FedAperture(testbed.PanelLayout(), 5.53e9, FEED_M, 2e6),
    "feed at 2 m": FedAperture(testbed.PanelLayout(), 5.53e9, (0.2, 0.0, 2.0), 10e6),
    "8 x 8, 2 bits, 3.5 GHz": FedAperture(testbed.PanelLayout(8, 8, 0.043, 0.043, 4), 3.5e9, FEED_M, 10e6),
}
ROOMS = {
    "no walls": ("sim", {}),
    "lab": ("office", {"sim.room.walls_m": [[-3.6, 3.9], [-1.2, 1.6], [-1, 6]], "sim.room.bounces": 4}),
    "corridor": ("office", {"sim.room.walls_m": [[-2.1, 2.3], [-1.3, 1.5], [-10, 25]]}),
    "office": ("office", {}),
    "hall": ("hall", {}),
}


def share(is_right):
    low, high = binomtest(int(np.sum(is_right)), len(is_right)).proportion_ci(method="wilson")
    return f"{np.mean(is_right):.1%} ({low:.1%} to {high:.1%}) of {len(is_right)}"


def describe(truth, probabilities, answered):
    """Rows that are not `answered` were unknown or refused. They count as wrong, and give no evidence."""
    is_right = answered & (probabilities.argmax(axis=1) == truth)
    stated = probabilities.max(axis=1)
    print(f"  right {share(is_right)}, without an answer {np.sum(~answered)}")
    for low, high in ((0, 1), (0, 0.7), (0.7, 0.9), (0.9, 1)):
        if (rows := answered & (low < stated) & (stated <= high)).any():
            print(f"  stated {low} to {high}: {stated[rows].mean():.1%} on average, right {share(is_right[rows])}")
    rng, fused = np.random.default_rng(0), []
    for index, _ in product(range(len(CLASSES)), range(2000)):
        sites = rng.choice(np.flatnonzero(truth == index), FUSED_SITES, replace=False)
        evidence = np.log(probabilities[sites][answered[sites]]).sum(axis=0)
        fused.append(2 * answered[sites].sum() >= FUSED_SITES and evidence.argmax() == index)
    print(f"  random sets of {FUSED_SITES} of these sites: {np.mean(fused):.1%}", flush=True)


def through_radios(count, seed, keys):
    truth, probabilities, answered, times_s, refusals = [], [], [], [], Counter()
    for index, scenario in enumerate(CLASSES):
        settings = load_rig(OUTDOOR_RIG).with_keys({"sim.channel.scenario": scenario, "sim.seed": seed + index} | keys)
        with testbed.open_rig(settings) as rig, testbed.Sounder(rig, angles=True) as sounder:
            for link in range(count // len(CLASSES)):
                rig.begin_point(link, started_s := rig.clock.now_s())
                truth.append(index)
                try:
                    snapshot = sounder.snapshot()
                except testbed.MeasurementError as error:
                    refusals[f"{scenario}: {str(error)[:60]}"] += 1
                    probabilities.append(np.full(len(CLASSES), 1 / len(CLASSES)))
                    answered.append(False)
                else:
                    probabilities.append([snapshot.probabilities[name] for name in CLASSES])
                    answered.append(snapshot.label != "unknown")
                    times_s.append(rig.clock.now_s() - started_s)
    describe(np.array(truth), np.array(probabilities), np.array(answered))
    print(f"  seconds on the simulator's clock (median, 90%, most): {np.quantile(times_s, [0.5, 0.9, 1]).round(1)}")
    print(f"  refused: {dict(refusals)}")


def radios(count, seed):
    through_radios(count or 400, seed, {})


def benches(count, seed):
    for name, keys in BENCHES.items():
        print(name)
        through_radios(count or 60, seed, keys)


def generated(count, seed):
    cases = [(name, aperture, True) for name, aperture in APERTURES.items()]
    for name, aperture, has_path_loss in [*cases, ("no level reference", APERTURES["default"], False)]:
        started_s = time.process_time()
        classifier = builtin_angle_classifier(aperture, has_path_loss, True)
        print(f"{name}: trained in {time.process_time() - started_s:.1f} CPU seconds")
        links = [(label, field.features()) for label, field in generate_fields(aperture, count or 2000, seed)]
        found = classifier.predict_rows([[features[name] for name in classifier.features] for _, features in links])
        describe(np.array([CLASSES.index(label) for label, _ in links]), found.probabilities, found.known)


def spreads(count, seed):
    """Against the rays that pass through the panel."""
    rng, aperture = np.random.default_rng(seed), APERTURES["default"]
    for scenario in CLASSES:
        true, measured = [], []
        for rays in draw_arrivals(scenario, aperture.frequency_hz, count or 200, rng):
            powers = np.abs(rays.gains) ** 2 * np.maximum(rays.directions[:, 2], 0)
            true.append([delay_spread(angles, powers) for angles in angles_deg(rays.directions)])
            features = as_measured(aperture, rays, rng).features()
            measured.append([features["asa10_deg"], features["esa10_deg"]])
        ratios = np.quantile(np.divide(measured, true), [0.5, 0.1, 0.9], axis=0).T
        print(
            scenario, "true medians", np.median(true, axis=0).round(1), "measured over true", ratios.round(2).tolist()
        )


def rooms(count, seed):
    """One snapshot at each place of the transmitter. Six sites of each room train, and the others test."""
    rng, rows, sites = np.random.default_rng(seed), [], count or 18
    for built_in, keys in ROOMS.values():
        settings = load_rig(built_in).with_keys({"bench.rx_m": FEED_M, "level_reference_db": 33} | keys)
        with testbed.open_rig(settings) as rig, testbed.Sounder(rig, angles=True) as sounder:
            for _ in range(sites):
                rig.stage.move_antenna("tx", rng.uniform([-1.8, -0.3, 2], [1.8, 0.5, 5]).tolist())
                rows.append(sounder.snapshot().features)
    labels = np.repeat(list(ROOMS), sites)
    choices = {
        "one antenna": [name for name in rows[0] if not is_angle_feature(name)],
        "with angles": list(rows[0]),
        "with angles and no path loss": [name for name in rows[0] if "pl" not in name],
    }
    for choice, features in choices.items():
        values, scores = np.array([[row[name] for name in features] for row in rows]), []
        for _ in range(10):
            trains = np.concatenate([rng.permutation(sites) < 6 for _ in ROOMS])
            classifier = testbed.train_classifier(values[trains], labels[trains], features).classifier
            found = classifier.predict_rows(values[~trains])
            is_right = found.labels == labels[~trains]
            scores.append([is_right.mean(), np.mean(~found.known), found.probabilities.max(axis=1)[found.known].mean()])
        print(choice, "right {:.0%}, unknown {:.0%}, stated {:.0%}".format(*np.mean(scores, axis=0)))


def speed(count, seed):
    devices = {name: {"device": "emulated"} for name in ("tx", "rx", "panel")}
    settings = load_rig(OUTDOOR_RIG).with_keys({**devices, "sim.seed": seed})
    with testbed.open_rig(settings) as rig, testbed.Sounder(rig, angles=True) as sounder:
        for _ in range(count or 5):
            started_s = time.perf_counter()
            print(f"{sounder.snapshot().label} in {time.perf_counter() - started_s:.2f} s", flush=True)


if __name__ == "__main__":
    studies = {study.__name__: study for study in (radios, benches, generated, spreads, rooms, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--count", type=int)
    parser.add_argument("--seed", type=int, default=100)
    arguments = parser.parse_args()
    studies[arguments.study](arguments.count, arguments.seed)
