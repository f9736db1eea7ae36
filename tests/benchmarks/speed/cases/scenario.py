import itertools
import time
from functools import partial

import testbed
from tests.benchmarks.speed.harness import Job, case, command, node_rig, peer_rate

TRAINING_ROWS = (200, 20_000)
TABLE_ROWS = (2000, 1_000_000)
FEATURES = ("ds_ns", "pl_db", "kf_db", "esa_deg", "esd_deg", "asa_deg", "asd_deg")
DISTINCT_LINKS = 20_000


def links(rows, seed=11):
    """Values and labels. A larger table repeats its links, since drawing them takes longer than the work timed."""
    import numpy as np

    table = testbed.generate_scenarios(min(rows, DISTINCT_LINKS), seed=seed)
    values = np.column_stack([table[name] for name in FEATURES])
    return np.resize(values, (rows, len(FEATURES))), np.resize(table["label"], rows)


def write_links(path, rows):
    from testbed.store.tables import write_table

    values, labels = links(rows)
    write_table(path, {**dict(zip(FEATURES, values.T, strict=True)), "label": labels})


def trained():
    return testbed.train_classifier(*links(2000, seed=12), FEATURES).classifier


def rate(items, work):
    started = time.perf_counter()
    work()
    return items / (time.perf_counter() - started)


def peer_classifier(values, labels):
    """The same answers from scikit-learn: a calibrated perceptron, and a mixture's density for "unknown"."""
    import warnings

    import numpy as np
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.mixture import GaussianMixture
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer, StandardScaler

    scaling = make_pipeline(FunctionTransformer(np.arcsinh), StandardScaler())
    scaled = scaling.fit_transform(values)
    network = MLPClassifier((16,), "tanh", solver="lbfgs", alpha=1.0, max_iter=80, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        network = CalibratedClassifierCV(network, method="temperature", ensemble=False).fit(scaled, labels)
        density = GaussianMixture(16, random_state=0).fit(scaled)

    def answer(rows):
        scaled = scaling.transform(rows)
        return network.predict_proba(scaled), density.score_samples(scaled)

    return answer


@case("Generating links, seven features", "Python", (200, 20_000), "links", "link")
def generate(count):
    testbed.generate_scenarios(8)
    peer = partial(peer_rate, "Sionna", "sionna_links.py") if count > 1000 else None  # it is timed on large batches
    yield Job(lambda: testbed.generate_scenarios(count, seed=11), count, peer)


@case("Generating links, as one antenna sees 20 MHz", "Python", (200, 20_000), "links", "link")
def generate_sounded(count):
    testbed.generate_scenarios(8)
    yield Job(lambda: testbed.generate_scenarios(count, seed=11, bandwidth_hz=20e6), count)


@case("Generating links, seven features", "CLI", (200, 20_000), "links", "link")
def generate_command(count):
    runs = itertools.count()
    yield Job(lambda: command("scenario", "generate", "--links", count, "--out", f"{next(runs)}.csv"), count)


@case("Training, beside scikit-learn", "Python", TRAINING_ROWS, "rows", "row")
def train(rows):
    values, labels = links(rows)
    testbed.train_classifier(*links(40), FEATURES)
    peer_classifier(*links(40))
    yield Job(
        lambda: testbed.train_classifier(values, labels, FEATURES),
        rows,
        lambda: rate(rows, lambda: peer_classifier(values, labels)),
    )


@case("Training, with the report", "CLI", TABLE_ROWS, "rows", "row")
def train_command(rows):
    write_links("links.csv", rows)
    yield Job(lambda: command("scenario", "train", "links.csv"), rows)


@case("Predicting, beside scikit-learn", "Python", (1, 1_000_000), "rows", "row")
def predict(rows):
    classifier, (values, _) = trained(), links(rows)
    row = dict(zip(FEATURES, values[0].tolist(), strict=True))

    def peer():
        answer, repeats = peer_classifier(*links(2000, seed=12)), 200 if rows == 1 else 1
        return rate(rows * repeats, lambda: [answer(values) for _ in range(repeats)])

    yield Job(lambda: classifier.predict(row) if rows == 1 else classifier.predict_rows(values), rows, peer)


@case("Predicting", "CLI", TABLE_ROWS, "rows", "row")
def predict_command(rows):
    trained().save("model")
    write_links("links.csv", rows)
    runs = itertools.count()
    yield Job(lambda: command("scenario", "predict", "model", "links.csv", "--out", f"{next(runs)}.csv"), rows)


@case("Features of responses with 160 taps", "CLI", (100, 10_000), "rows", "row")
def features_command(rows):
    import numpy as np

    from testbed.store.tables import write_table

    rng, runs = np.random.default_rng(11), itertools.count()
    write_table("taps.csv", {f"{part}{tap}": rng.integers(-999, 999, rows) for part in "iq" for tap in range(160)})
    words = "scenario", "features", "taps.csv", "--sample-period-ns", 1
    yield Job(lambda: command(*words, "--out", f"{next(runs)}.csv"), rows)


def sounding(rig_name, snapshots):
    with testbed.open_rig(rig_name) as rig, testbed.Sounder(rig) as sounder:
        sounder.snapshot()
        yield Job(lambda: [sounder.snapshot() for _ in range(snapshots)], snapshots)


@case("Sounding, simulation included", "Python", (1, 100), "snapshots", "snapshot")
def sound(snapshots):
    yield from sounding("sim", snapshots)


@case("Sounding, simulation included", "nodes", (1, 100), "snapshots", "snapshot")
def sound_through_nodes(snapshots):
    with node_rig() as rig_file:
        yield from sounding(rig_file, snapshots)


@case("Sounding, with the built-in model's training and the report", "CLI", (1, 100), "snapshots")
def sound_command(snapshots):
    yield Job(lambda: command("scenario", "sound", "--snapshots", snapshots))


@case("The scenario paper", "CLI", (200, 6000), "training rows")
def reproduce(rows):
    write_links("links.csv", rows)
    yield Job(lambda: command("reproduce", "scenario", "--train", "links.csv"))
