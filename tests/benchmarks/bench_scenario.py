"""The scenario classifier's accuracy. Prints the figures in docs/figures.md.

    python -m tests.benchmarks.bench_scenario [accuracy] [live] [--data FOLDER]

FOLDER holds outside tables: tr38901_{train,test}.csv and tr38901_20mhz_{train,test}.csv. Without it, all are generated.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.stats import ks_2samp

from sim.truth import hidden_truth
from testbed.learn.scenario.builtin import builtin_classifier
from testbed.learn.scenario.generate import generate_scenarios
from testbed.learn.scenario.live import Sounder
from testbed.learn.scenario.training import train_classifier
from testbed.measure.sounding.estimate import sounding_waveform
from testbed.measure.sounding.features import PATH_FEATURES, sounded_names
from testbed.measure.sounding.tones import frequency_response, sounded_features
from testbed.rig import RigSettings, open_rig
from testbed.store.tables import read_table

SCENARIOS = ("rma_los", "rma_nlos", "uma_los", "uma_nlos")


def generated(links, seed, features, bandwidth_hz=None):
    table = generate_scenarios(links, seed=seed, bandwidth_hz=bandwidth_hz)
    return np.column_stack([table[name] for name in features]), table["label"]


def outside(path, features):
    table = read_table(path)
    return table.numbers(features), np.array(table.texts("label"), object)


def score(said, truth):
    sight = np.mean([one.split("_")[-1] == other.split("_")[-1] for one, other in zip(said, truth, strict=True)])
    said = np.asarray(said, object)
    return f"{np.mean(said == truth):.2%} right, LoS/NLoS {sight:.2%}, unknown {np.mean(said == 'unknown'):.2%}"


def sound_once(keys):
    with open_rig(RigSettings().with_keys(keys)) as rig, Sounder(rig) as sounder:
        return sounder.snapshot()


def accuracy(options):
    for stem, features, bandwidth_hz in (
        ("tr38901", PATH_FEATURES, None),
        ("tr38901_20mhz", sounded_names(20e6), 20e6),
    ):
        trainings = {f"{links} generated": generated(links, 0, features, bandwidth_hz) for links in (2000, 20_000)}
        values, truth = generated(20_000, 1, features, bandwidth_hz)
        if options.data:
            ours, labels = values, truth
            values, truth = outside(options.data / f"{stem}_test.csv", features)
            trainings["outside"] = outside(options.data / f"{stem}_train.csv", features)
            distances = [ks_2samp(ours[labels == name], values[truth == name]).statistic for name in SCENARIOS]
            print(f"{stem}: largest Kolmogorov-Smirnov distance {np.max(distances):.3f}")
        rng = np.random.default_rng(0)
        fives = np.concatenate([rng.permutation(np.flatnonzero(truth == name)) for name in SCENARIOS * 20])
        for name, rows in trainings.items():
            classifier = train_classifier(*rows, features).classifier
            predictions = classifier.predict_rows(values)
            stated, right = predictions.probabilities.max(axis=1), predictions.labels == truth
            bins = np.array_split(np.argsort(stated), 10)
            calibration = np.mean([abs(stated[rows].mean() - right[rows].mean()) for rows in bins])
            fused = classifier.fuse(classifier.predict_rows(values[fives]), np.arange(len(fives)) // 5, True)
            print(
                f"{stem}, trained on {name}: {score(predictions.labels, truth)}, calibration error {calibration:.1%}, "
                f"five fused {np.mean(fused.labels == truth[fives]):.2%}"
            )


def live(options):
    """Each link gets the declared external gain that brings it to 30 dB SNR over the sounded band."""
    truth = np.array(SCENARIOS * (options.links // 4), object)
    sent_dbfs = 10 * np.log10(np.mean(abs(sounding_waveform()) ** 2))
    said, ideal, shape_only, snrs_db = [], [], [], []
    for seed, scenario in enumerate(truth, options.seed):
        keys = {"frequency_hz": 3.5e9, "sample_rate_hz": 30e6, "sim.seed": seed, "sim.channel.scenario": scenario}
        with open_rig(RigSettings().with_keys(keys)) as rig:
            rig.tx.set_gain(rig.settings.tx_gain_db)
            air = hidden_truth(rig)
            delays_s, gains = air.paths()
            features = sounded_features(frequency_response(delays_s, gains / 10, 20e6), 20e6)
            level_db = air.level_reference_db() + rig.settings.tx_gain_db + rig.settings.rx_gain_db + sent_dbfs
            gain_db = float(30 + 10 * np.log10(air.noise_power() / 1.5) + features["pl20_db"] - level_db)
            keys |= {"sim.tx.external_gain_db": gain_db, "level_reference_db": air.level_reference_db() + gain_db}
        snapshot = sound_once(keys | {"outdoors": True})
        said.append(snapshot.label)
        snrs_db.append(snapshot.snr_db)
        ideal.append(builtin_classifier(20e6, 3.5e9).predict(features).label)
        shape_only.append(builtin_classifier(20e6, None).predict(snapshot.features).label)
    print(f"{len(truth)} links through simulated radios, SNR {np.median(snrs_db):.1f} dB: {score(said, truth)}")
    print(f"and without radios: {score(ideal, truth)}; same answer {np.mean(np.equal(said, ideal)):.1%}")
    print(f"without a level reference, or not said to be outdoors: {score(shape_only, truth).split(', ')[1]}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, live)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--data", type=Path)
    parser.add_argument("--links", type=int, default=2000, help="how many are sounded")
    parser.add_argument("--seed", type=int, default=0, help="the first link's")
    options = parser.parse_args()
    for part in options.parts:
        parts[part](options)
